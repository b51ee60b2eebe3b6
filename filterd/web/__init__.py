"""The review pages and their JSON API."""

from aiohttp import web

from filterd.services import Services
from filterd.web import api


def mount(app: web.Application, services: Services) -> None:
    api.mount(app, services)
