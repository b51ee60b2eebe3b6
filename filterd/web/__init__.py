"""The review pages and their JSON API. Each route guards itself, so other routes pay nothing."""

from aiohttp import web

from filterd.pipeline.services import Services
from filterd.web import api, auth, pages, recipient, rules
from filterd.web.auth import sign_in_link

__all__ = ["mount", "sign_in_link"]


def mount(app: web.Application, services: Services) -> None:
    for part in (api, auth, pages, recipient, rules):
        part.mount(app, services)
