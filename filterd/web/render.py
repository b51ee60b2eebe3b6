"""From a template to a response, in the browser's language and under a strict policy.

The style and the script are inside each page, and allowed by their hashes, so a page loads
nothing and no file is served without a sign-in. A failure that is not a bug is a page too.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from aiohttp import web

from filterd.errors import InputError, UnavailableError
from filterd.language import say
from filterd.policy import costs, signals
from filterd.policy.kinds import KINDS
from filterd.review import markup, view
from filterd.web import figures
from filterd.web.responses import Handler

if TYPE_CHECKING:
    from jinja2 import Environment

_HERE = Path(__file__).parent
_OWN_PAGE = re.compile(
    r"(\./|message|trace|reports|rules|overview|history|progress|users)(\?[\w%=&+.~:@,/-]*)?",
    re.ASCII,
)
_LANGUAGE = re.compile(r"\b(zh|en)\b[^,;]*(?:;\s*q=([01](?:\.[0-9]*)?))?", re.IGNORECASE)


def language(accepted: str) -> str:
    """Whichever of ours an Accept-Language header ranks first (RFC 9110 12.5.4)."""
    offers = _LANGUAGE.findall(accepted) or [("en", "")]
    best: str = max(offers, key=lambda offer: float(offer[1] or 1))[0]
    return best.lower()


def own_page(location: str) -> str:
    """Where a form asks to go next, as long as that is one of our pages."""
    return location if _OWN_PAGE.fullmatch(location) else "./"


def url(page: str, *fields: Mapping[str, object], **more: object) -> str:
    """A relative URL, which also works under a proxy's path. Later fields override earlier ones."""
    merged = {name: value for some in (*fields, more) for name, value in some.items()}
    query = urlencode({name: value for name, value in merged.items() if value})
    return f"{page}{'&' if '?' in page else '?'}{query}" if query else page


@cache
def _asset(name: str) -> str:
    return (_HERE / name).read_text("utf-8")


@cache
def _templates(language: str) -> "Environment":
    templates = markup.environment("filterd.web")
    templates.globals |= {
        "_": partial(say, language),
        "signal_wording": signals.WORDING,
        "kind_titles": view.KIND_TITLES,
        "language": language,
        "kinds": KINDS,
        "url": url,
        "figures": figures,
        "probability": costs.probability,
        "style": _asset("style.css"),
        "script": _asset("keys.js"),
    }
    return templates


@cache
def _headers() -> dict[str, str]:
    def allowed(name: str) -> str:
        return f"'sha256-{b64encode(sha256(_asset(name).encode()).digest()).decode()}'"

    return {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src {allowed('style.css')};"
            f" script-src {allowed('keys.js')}; form-action 'self'; base-uri 'none';"
            " frame-ancestors 'none'"
        ),
        "X-Content-Type-Options": "nosniff",
        # The URL of a recipient's page holds their secret link.
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
    }


async def render(
    request: web.Request, template: str, status: int = 200, **values: Any
) -> web.Response:
    chosen = language(request.headers.get("Accept-Language", ""))
    html = await asyncio.to_thread(
        lambda: _templates(chosen).get_template(f"{template}.html").render(values)
    )
    return web.Response(text=html, status=status, content_type="text/html", headers=_headers())


def see(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location, **_headers()})


def showing_failures(
    handler: Callable[[web.Request, dict[str, object]], Awaitable[web.Response]],
) -> Handler:
    """Show the handler's errors as pages.

    The handler puts what it learns of the visitor in `frame`, so an error page keeps its
    navigation.
    """

    async def handle(request: web.Request) -> web.StreamResponse:
        frame: dict[str, object] = {}
        try:
            return await handler(request, frame)
        except view.AbsentError as error:
            status, cause = 404, str(error)
        except InputError as error:
            status, cause = 400, str(error)
        except web.HTTPClientError as error:
            status, cause = error.status, error.text or error.reason
        except UnavailableError:
            # The cause names paths and hosts, and the visitor may be anybody.
            status, cause = 503, "filterd cannot do that just now; try again shortly"
        return await render(request, "failure", status, cause=cause, **frame)

    return handle
