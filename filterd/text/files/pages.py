"""An attached HTML or SVG page: its text and links, and whether it does more than show them."""

import re

from filterd.text.bounds import Budget
from filterd.text.files import kinds
from filterd.text.files.contents import Contents
from filterd.text.mail.html import read_html
from filterd.text.visible import backwards

FEW_BYTES = 150
"""A page with a script and less text than this is built by the script, where no filter sees it."""

_SCRIPT = re.compile(
    r"""<(?:\w+:)?script\b|\son(?:load|error|begin)\s*=|=\s*["']?javascript:"""
    r"""|http-equiv\s*=\s*["']?refresh""",
    re.IGNORECASE,
)
_EMPTY = r"""<script(?:\s+(?:xmlns|id|type)="[^"<>]*")*\s*"""
_EMPTY_PAIR, _EMPTY_TAG = re.compile(rf"{_EMPTY}>\s*</script>"), re.compile(f"{_EMPTY}/>")
_CHART = re.compile(
    r"Plotly\.newPlot\(|Bokeh\.|echarts\.init\(|vegaEmbed\(|new Chart\(|Highcharts\.|L\.map\("
    r"|HTMLWidgets"
)
"""A saved chart or map is also built by its script, but is harmless."""
_FORM = re.compile(r"<form\b", re.IGNORECASE)
_PASSWORD = re.compile(r"""\stype\s*=\s*["']?password""", re.IGNORECASE)
_FIELD = re.compile(
    r"""<(?:textarea|input(?![^<>]{0,500}?\stype\s*=\s*["']?(?:hidden|submit|image|button)\b))\b"""
    r"|contenteditable",
    re.IGNORECASE,
)
_VALUE = r"""\s*=\s*["']?([^\s"'>]+)"""
_ACTION = re.compile(rf"<(?:form|input|button)\b[^<>]*?\s(?:form)?action{_VALUE}", re.IGNORECASE)
_SCRIPT_SOURCE = re.compile(rf"<script\b[^<>]*?\ssrc{_VALUE}", re.IGNORECASE)
_ENVELOPE_SERVICE = re.compile(
    r"https://(?:res\.cisco\.com|outlook\.office(?:365)?\.com|(?:[\w-]+\.)*"
    r"(?:cres-aws\.com|pphosted\.com|proofpoint\.com|voltage\.com|zixmail\.net|zixcorp\.com"
    r"|secureemailportal\.com|trendmicro\.com|echoworx\.net))(?::443)?(?:/|$)",
    re.IGNORECASE,
)
"""Secure-mail services, which deliver an encrypted mail as a page with a form and a script."""


def read_page(name: str, source: str, contents: Contents) -> list[bytes]:
    """Add what the page shows to `contents`, and return the images in its data: links."""
    page = read_html(source, Budget())
    contents.add_text(f"{page.shown}\n{page.asides}")
    if page.overrides:
        contents.add_text(backwards(page.shown))
    contents.links += page.links
    script, form = _has_script(source), _FORM.search(source)
    is_bare = len(page.shown.encode()) < FEW_BYTES and not _CHART.search(source)
    # A form with nothing to fill in is only a link.
    acts = script or (form and _FIELD.search(source))
    asks = _PASSWORD.search(source) or (acts and is_bare)
    if (asks and not _is_envelope(source)) or ((script or form) and kinds.poses(name)):
        contents.note("login_page", name)
    elif script or form:
        contents.note("active_page", name)
    return page.images


def _is_envelope(source: str) -> bool:
    """Whether it has a form, and all its forms and outside scripts are a secure-mail service's."""
    actions = [each for each in _ACTION.findall(source) if each != "#"]
    addresses = (*actions, *_SCRIPT_SOURCE.findall(source))
    return bool(actions) and all(map(_ENVELOPE_SERVICE.match, addresses))


def _has_script(source: str) -> bool:
    """Browsers' add-ons leave empty script elements in the drawings that are saved."""
    source = _EMPTY_PAIR.sub("", source)
    # In HTML, <script/> is an opening tag, and what follows runs if an end tag comes.
    if "</script" not in source.lower():
        source = _EMPTY_TAG.sub("", source)
    return bool(_SCRIPT.search(source))
