"""The review pages and their JSON API. Each route guards itself, so other routes pay nothing."""

from aiohttp import web

from filterd.pipeline.services import Services
from filterd.web import api, pages, recipient, reports, rules, sign_in, trace, users
from filterd.web.sign_in import sign_in_link

__all__ = ["mount", "sign_in_link"]


def mount(app: web.Application, services: Services) -> None:
    for part in (api, pages, recipient, reports, rules, sign_in, trace, users):
        part.mount(app, services)
