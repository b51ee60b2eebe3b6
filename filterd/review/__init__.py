"""Reviewing the quarantine. The pages, the API and the command line all call these modules."""

from filterd.review.campaigns import group
from filterd.review.send import send_releases
from filterd.review.upkeep import expire

__all__ = ["expire", "group", "send_releases"]
