"""The second threshold: the action of least risk for a score."""

import math

from filterd.config import ChannelSettings
from filterd.message import Action


def threshold(cost: float) -> float:
    """The score above which acting risks less than not acting: P > k / (1 + k), in log-odds."""
    return math.log(cost)


def decide(score: float, costs: ChannelSettings) -> Action:
    if score <= threshold(costs.tag_cost):
        return "pass"
    return "quarantine" if score > threshold(costs.quarantine_cost) else "tag"


def probability(score: float) -> float:
    """The posterior for a score, in a form that cannot overflow."""
    odds = math.exp(-abs(score))
    return (1 if score >= 0 else odds) / (1 + odds)
