"""Templates in which whatever a message says stays text."""

import re
from datetime import date, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

# Controls, and the marks that would reorder the text around them.
_STEERING = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _inert(value: object) -> object:
    # Test for exactly `str`, since the templates' own markup is a subclass and must stay as it is.
    return _STEERING.sub("\ufffd", value) if type(value) is str else value


def _percent(probability: float) -> str:
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.1%}"


def _moment(seconds: float, whole: bool = False) -> str:
    moment = datetime.fromtimestamp(seconds)
    if whole:
        return f"{moment:%Y-%m-%d %H:%M}"
    return f"{moment:%H:%M}" if moment.date() == date.today() else f"{moment:%m-%d %H:%M}"


def environment(package: str) -> "Environment":
    """Jinja for a package's templates/ folder. Only the .html templates escape their values."""
    # A daemon whose pages nobody opens never pays for this import.
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html"]),
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"percent": _percent, "moment": _moment, "count": "{:,}".format}
    return templates
