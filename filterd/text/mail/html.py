"""The text and links that an HTML part shows.

libxml2 parses it as a stream, with no tree. Text that is surely hidden is dropped. Text that may
be hidden goes after the rest, where it pushes nothing out of view and is not lost. Nothing here
raises: past the budget, tags are only stripped.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from lxml import etree

from filterd.text.bounds import WINDOW, Budget
from filterd.text.mail.css import Look, Sheet, inline_declarations, restyle
from filterd.text.visible import Visible, one_line, tidy

MAX_DEPTH = 512
"""Past this many open elements they are all closed, as libxml2 searches them at each end tag."""
MAX_LINKS = 100
MAX_LINK = 500
"""Characters kept of one link."""
TAG_STEPS = 2
STYLE_STEPS = 10
"""For each different set of attributes."""

_FEED = 8192
_BREAK = "\0"
"""Stands for a line break that shows, as those in the source do not."""
_CELL = "\x1f"
"""White space that tells a cell's edge from the spaces in the source."""
_BLOCKS = """address article aside blockquote br caption center dd details dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li listing main marquee menu
    nav ol option p plaintext pre section summary table textarea tr ul xmp"""
_GAPS = dict.fromkeys(_BLOCKS.split(), _BREAK) | {"td": _CELL, "th": _CELL}
_NEVER_SHOWN = frozenset(("script", "style", "title", "iframe", "noembed", "noframes"))
# libxml2 does not know that these are empty, and would hand their style to all that follows.
_EMPTY = frozenset(("embed", "wbr", "source", "track", "keygen", "bgsound", "image"))
_TABLE = frozenset(("table", "thead", "tbody", "tfoot", "tr"))
_TABLE_PARTS = (_TABLE | {"td", "th", "caption"}) - {"table"}
# A browser ends these at start tags where libxml2 leaves them open.
_SELF_ENDING = frozenset(("p", "li", "dd", "dt", "a", "button", "nobr", "option", "head", "select"))
_DEFAULTS: dict[str, dict[str, str]] = {
    "pre": {"white-space": "pre"},
    "xmp": {"white-space": "pre"},
    "plaintext": {"white-space": "pre"},
    "textarea": {"white-space": "pre", "font-size": "medium", "color": "unknown"},
    "button": {"font-size": "medium", "color": "unknown"},
    "select": {"font-size": "medium", "color": "unknown"},
    "mark": {"color": "unknown"},
    "template": {"display": "none"},
}
_STYLING = frozenset(
    ("style", "class", "id", "hidden", "color", "text", "bgcolor", "background", "size", "href")
)
_STYLED_TAGS = frozenset((*_DEFAULTS, "body", "table"))
_LINKS = {"a": "href", "area": "href", "form": "action"}
_BARE_HEX = re.compile(r"[0-9a-f]{6}")
_STYLE_TAG = re.compile("<style", re.IGNORECASE)
_SETTINGS = re.compile(r"<(style|xml)\b.*?(?:</\1>|$)", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(r"[<&](?:(?<=<)[^>]*+>?|#?\w++;)(?:\s*+(?:<[^>]*+>|&#?\w++;)|(?!))*+")


class HtmlText(NamedTuple):
    shown: str
    aside: str
    """What may be hidden; or, when the page shows nothing, what is."""
    links: list[str]


def read_html(pieces: Iterable[str], budget: Budget) -> HtmlText:
    source = [piece.replace(_BREAK, "") for piece in pieces]
    if budget.steps < 0:
        return HtmlText(_stripped(source), "", [])
    steps = budget.steps
    reader = _Reader(Sheet(), budget, adds_rules=True)
    page = reader.read(source)
    if reader.rules_came_late:
        budget.steps = steps
        page = _Reader(reader.sheet, budget, adds_rules=False).read(source)
    return page


class _Reader:
    """A target for lxml's parser."""

    def __init__(self, sheet: Sheet, budget: Budget, *, adds_rules: bool) -> None:
        self.sheet = sheet
        self.rules_came_late = False
        self._adds_rules = adds_rules
        self._budget = budget
        self._pending: list[str] = []
        """Text since the look last changed."""
        self.data = self._pending.append
        self._look = Look()
        self._open: list[tuple[str, Look]] = [("", self._look)]
        self._looks: dict[tuple[object, ...], Look] = {}
        self._sinks: dict[Look, tuple[list[str], bool]] = {}
        self._shown: list[str] = []
        self._doubtful: list[str] = []
        self._hidden: list[str] = []
        self._sink = (self._shown, False)
        self._links: dict[str, None] = {}
        self._hider = ""
        """The element in which the text stopped showing."""
        self._conditional = False
        self._misnested = False

    def read(self, source: list[str]) -> HtmlText:
        shown, doubtful, hidden = Visible(), Visible(), Visible()
        # With no tree to build, huge_tree only lifts the limit on an inline image's size.
        parser = etree.HTMLParser(target=self, huge_tree=True)  # type: ignore[call-overload]
        feeds = _feeds(source)
        last_style = None
        stalled = False
        parser.feed("<html>")
        for index, feed in feeds:
            tags = feed.count("<")
            cost = tags * (TAG_STEPS + len(self._open) // 256) + feed.count("&") // 4
            if stalled:
                # This may be one endless tag, whose attributes would all come in one call.
                cost += (len(feed.split()) + feed.count("/") + feed.count("=")) // 2
            if not self._budget.spend(cost):
                rest = chain([feed], (feed for _, feed in feeds))
                self._finish(parser)
                self._shown.append(_stripped(rest))
                break
            if len(self._open) > MAX_DEPTH and feed.startswith("<"):
                self._finish(parser)
                self._misnested = True
            parser.feed(feed)
            stalled = not self._pending
            if self._open[-1][0] not in _NEVER_SHOWN:
                self._drain(shown, doubtful, hidden)
            if shown.full():
                # Only a style block further on could still hide what has been found.
                last_style = _last_style(source) if last_style is None else last_style
                if index > last_style and self._open[-1][0] != "style":
                    break
        else:
            self._finish(parser)
        self._drain(shown, doubtful, hidden)
        aside = [doubtful.text(), hidden.text() if self._misnested or not shown.text() else ""]
        return HtmlText(shown.text(), "\n".join(filter(None, aside)), list(self._links))

    def _finish(self, parser: etree.HTMLParser) -> None:
        parser.close()
        # A browser mends crossed tags in its own way, and may end a hidden element sooner.
        self._misnested |= bool(parser.feed_error_log)

    def _drain(self, *visibles: Visible) -> None:
        self._flush()
        sinks = (self._shown, self._doubtful, self._hidden)
        for sink, visible in zip(sinks, visibles, strict=True):
            if sink:
                visible.add("".join(sink).replace("\n", " ").replace(_BREAK, "\n"))
                sink.clear()

    def _flush(self) -> None:
        if pending := self._pending:
            sink, keeps_lines = self._sink
            sink += ["".join(pending).replace("\n", _BREAK)] if keeps_lines else pending
            pending.clear()

    def _switch(self, look: Look) -> None:
        self._look = look
        if not (sink := self._sinks.get(look)):
            unseen = self._doubtful if look.doubtful else self._hidden
            sink = self._sinks[look] = (unseen if look.hidden() else self._shown, look.keeps_lines)
        if sink[0] is not self._sink[0] or sink[1] != self._sink[1]:
            self._flush()
            self._sink = sink

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        look = self._look
        parent = self._open[-1][0]
        if self._sink[0] is self._shown:
            self._hider = tag
        elif not self._misnested:
            self._check_nesting(parent, tag)
        self._open.append((tag, look))
        if tag in _NEVER_SHOWN:
            self._flush()
            media, language = attributes.get("media", "all"), attributes.get("type", "text/css")
            self._conditional = media not in ("all", "screen") or language.lower() != "text/css"
            return
        if parent in _TABLE and tag not in _TABLE_PARTS:
            # A browser moves it out of the table, and so off the table's background.
            self._switch(look._replace(background=None))
        target = None
        if tag in _LINKS and (target := attributes.get(_LINKS[tag])):
            # Links that differ only in their target look alike.
            attributes[_LINKS[tag]] = ""
        selectors = self.sheet.selectors
        if (
            tag in _STYLED_TAGS
            or (attributes and not _STYLING.isdisjoint(attributes))
            or (selectors and (tag in selectors or "*" in selectors))
        ):
            self._restyle(tag, attributes)
            if tag in _TABLE_PARTS and parent not in _TABLE:
                # A browser ignores a cell that is in no table.
                self._misnested = True
        if target:
            self._link(target)
        if tag in _GAPS:
            self.data(_GAPS[tag])

    def end(self, tag: str) -> None:
        if len(self._open) == 1:
            return
        tag, look = self._open.pop()
        if tag in _GAPS:
            if self._sink[0] is not self._shown and not self._misnested:
                self._check_nesting(tag, "")
            self.data(_GAPS[tag])
        elif tag in _NEVER_SHOWN:
            if tag == "style" and self._adds_rules:
                self._add_rules("".join(self._pending))
            self._pending.clear()
        if look is not self._look:
            was_shown = self._sink[0] is self._shown
            self._switch(look)
            # An element that shows inside a hidden one may go on further in a browser.
            self._misnested |= was_shown and self._sink[0] is not self._shown

    def comment(self, text: str) -> None:
        if text.startswith("[if"):
            # Outlook shows what is in a conditional comment.
            content = _SETTINGS.sub("", text[:WINDOW].partition("]>")[2])
            self._budget.spend(TAG_STEPS + len(content) // 16)
            self._doubtful += _MARKUP.sub(" ", content), _BREAK

    def close(self) -> None:
        while len(self._open) > 1:
            self.end("")

    def _check_nesting(self, parent: str, tag: str) -> None:
        """Note content of a hidden element that a browser would move out of it."""
        if parent in _TABLE and self._pending:
            since_last_tag = "".join(self._pending[-8:]).rpartition(_BREAK)[2].rpartition(_CELL)[2]
            self._misnested |= bool(since_last_tag.strip())
        if tag and not self._misnested:
            ends_others = tag != "br" and (tag in _GAPS or tag in _SELF_ENDING)
            self._misnested = (parent in _TABLE) != (tag in _TABLE_PARTS) or (
                ends_others and self._hider in _SELF_ENDING
            )

    def _add_rules(self, css: str) -> None:
        maybe_inert = self._sink[0] is not self._shown
        self.sheet.add(css, self._conditional or maybe_inert, self._budget)
        # The body is always restyled, so there are no looks only while the head is being read.
        self.rules_came_late |= bool(self._looks and self.sheet.selectors)

    def _restyle(self, tag: str, attributes: Mapping[str, str]) -> None:
        key = (self._look, tag, *attributes.items())
        if not (look := self._looks.get(key)):
            style, classes = attributes.get("style", ""), attributes.get("class", "")
            cost = STYLE_STEPS + 2 * style.count(";") + len(style) // 32 + len(classes)
            affordable = self._budget.spend(cost)
            look = self._looks[key] = self._work_out(tag, attributes) if affordable else Look()
        if look is not self._look and tag not in _EMPTY:
            self._switch(look)

    def _work_out(self, tag: str, attributes: Mapping[str, str]) -> Look:
        look, sheet, get = self._look, self.sheet, attributes.get
        values = _presentation(tag, attributes)
        inline = inline_declarations(style) if (style := get("style")) else {}
        doubtful = False
        if sheet.selectors:
            names = [f".{name}" for name in set(get("class", "").lower().split())]
            names += [f"#{name.lower()}"] if (name := get("id")) else []
            values |= sheet.cascade(tag, names, inline)
            doubtful = not sheet.doubts.isdisjoint(("*", tag, *names))
        else:
            values |= {key: value for key, (_, value) in inline.items()}
        # Without a doctype, a table does not inherit its text's size and colour.
        if doubtful or (tag == "table" and not look.gone and look.hidden()):
            look = look._replace(doubtful=True)
        look = restyle(look, values) if values else look
        return self._look if look == self._look else look

    def _link(self, target: str) -> None:
        if self._sink[0] is not self._hidden and len(self._links) < MAX_LINKS:
            link = one_line(target[: 2 * MAX_LINK])[:MAX_LINK]
            if link and not link.startswith("#"):
                self._links[link] = None


def _presentation(tag: str, attributes: Mapping[str, str]) -> dict[str, str]:
    """The style that a tag and its old-fashioned attributes stand for."""
    values = dict(_DEFAULTS.get(tag, ()))
    get = attributes.get
    if "hidden" in attributes:
        values["display"] = "none"
    if tag == "a" and "href" in attributes:
        values["color"] = "unknown"
    elif colour := (tag == "font" and get("color")) or (tag == "body" and get("text")):
        values["color"] = _legacy(colour)
    if tag == "font" and get("size"):
        values["font-size"] = "medium"
    if tag in _TABLE or tag in ("td", "th", "body", "marquee"):
        if colour := get("bgcolor"):
            values["background-color"] = _legacy(colour)
        if get("background"):
            values["background-image"] = "url"
    return values


def _legacy(colour: str) -> str:
    colour = colour.strip().lower()
    if _BARE_HEX.fullmatch(colour):
        return f"#{colour}"
    # An attribute gives its own meaning to the other forms that CSS knows.
    return colour if colour != "transparent" and "(" not in colour else "unknown"


def _stripped(source: Iterable[str]) -> str:
    return tidy(_MARKUP.sub(" ", piece) for piece in source)


def _feeds(source: list[str]) -> Iterator[tuple[int, str]]:
    """Short stretches of the source, cut before a tag, each with the index of its piece."""
    for index, piece in enumerate(source):
        start = 0
        while start < len(piece):
            end = piece.find("<", start + _FEED)
            end = len(piece) if end < 0 else end
            yield index, piece[start:end]
            start = end


def _last_style(source: list[str]) -> int:
    """The index of the last piece in which a style block starts."""
    for index in reversed(range(len(source))):
        if _STYLE_TAG.search(source[index - 1][-5:] + source[index]):
            return index
    return -1
