# cython: binding=False, auto_pickle=False
"""The text, links and images of an HTML part.

libxml2 parses it as a stream, with no tree. No text is dropped but that of scripts, style blocks
and comments: what seems hidden is set apart. Past the budget, tags are only stripped. This module
is compiled. Nothing here raises.
"""

import re
from collections.abc import Mapping
from html import unescape
from typing import NamedTuple

import cython
from lxml import etree
from msgspec.structs import replace

from filterd.text.bounds import WINDOW, Budget, search, windows
from filterd.text.mail.css import Declarations, Look, declarations, restyle, style_sheet
from filterd.text.mail.transfer import unbase64_run
from filterd.text.visible import MAX_TEXT, OVERRIDE, Visible, one_line, tidy

MAX_DEPTH = 512
"""Past this many open elements they are all closed, as libxml2 searches them at each end tag."""
MAX_LINK = 500
"""Characters kept of one link."""
TAG_STEPS = 2
STYLE_STEPS = 10
"""For each different set of the attributes that style an element."""
RULE_STEPS = 4
"""For each brace and each further selector."""

_FEED = 8192
_BREAK = "\0"
"""Stands for a line break that shows, as those in the source do not."""
_HIDE, _SHOW = "\ud800", "\ud801"
"""They enclose the text that seems hidden. No page can spell a lone surrogate."""
_HIDDEN = re.compile(f"{_HIDE}\\s*+([^{_SHOW}]*+){_SHOW}?")
_BLOCKS = """address article aside blockquote br caption center dd details dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li listing main marquee menu
    nav ol option p plaintext pre section summary table textarea title tr ul xmp"""

# What a tag does is made of these bits.
_BLOCK = cython.declare(cython.long, 1)
_CELL = cython.declare(cython.long, 2)
_CODE = cython.declare(cython.long, 4)
_KEEPS_LINES = cython.declare(cython.long, 8)
_FOREIGN = cython.declare(cython.long, 16)
"""Inside such an element, a browser does not take a script or a style block for one."""
_EMPTY = cython.declare(cython.long, 32)
"""libxml2 does not know that it is empty, and would hand its style to all that follows."""
_UNSHOWN = cython.declare(cython.long, 64)
_ANCHOR = cython.declare(cython.long, 128)
_OFFERS = cython.declare(cython.long, 256)
"""Its attributes may hold a link, an image or words."""

_STYLING = frozenset(
    ("style", "class", "id", "hidden", "color", "text", "bgcolor", "background", "size", "href")
)
_LINKS = {"a": "href", "area": "href", "form": "action", "base": "href"}
_COLOURS = {"font": "color", "body": "text"}
_SOURCES = {"img": ("src",), "image": ("src", "href", "xlink:href")}
_LABELS = {"img": ("alt",), "input": ("value", "placeholder"), "textarea": ("placeholder",)}
_STYLE_TAG = re.compile("<(?i:style)")
_STYLE_END = re.compile("</(?i:style)")
_SETTINGS = re.compile(r"<(style|xml)\b.*?(?:</\1>|$)", re.IGNORECASE | re.DOTALL)
_TAG = re.compile("<[^>]*+>?|&#[0-9]{9,}")
_MARKUP = re.compile(r"[<&](?:(?<=<)[^>]*+>?|#?\w++;)(?:\s*+(?:<[^>]*+>|&#?\w++;)|(?!))*+")


def _roles() -> dict[str, int]:
    roles = dict.fromkeys([*_LINKS, *_SOURCES, *_LABELS, "bdo", "iframe"], _OFFERS)
    for tags, role in {
        _BLOCKS: _BLOCK,
        "td th": _CELL,
        "script style": _CODE | _UNSHOWN,
        "pre xmp plaintext textarea": _KEEPS_LINES,
        "svg math select": _FOREIGN,
        "embed wbr source track keygen bgsound image": _EMPTY,
        "title template iframe noembed noframes": _UNSHOWN,
        "a": _ANCHOR,
    }.items():
        for tag in tags.split():
            roles[tag] = roles.get(tag, 0) | role
    return roles


_ROLES = cython.declare(dict, _roles())


class HtmlText(NamedTuple):
    shown: str
    asides: str
    """Each line of which any part seems hidden. It is kept whole, as the guess may be wrong."""
    links: list[str]
    captions: list[tuple[str, str]]
    """The text and the target of each link whose text has a dot."""
    has_images: bool
    images: list[bytes]
    """Those that stand in the page itself, as data: links."""
    overrides: bool
    """Whether some of its text is made to run from right to left."""


def read_html(source: str, budget: Budget) -> HtmlText:
    reader: _Reader = _Reader(budget)
    # A style block applies to what stands before it too, so these are read first.
    reader.read_style_blocks(source)
    text = reader.read(source)
    shown, asides = text, ""
    if _HIDE in text:
        shown = tidy(_HIDDEN.sub("", text), budget)
        asides = tidy(_lines_with_hidden(text).replace(_HIDE, "").replace(_SHOW, ""), budget)
    found = reader.links, reader.captions, reader.has_images, reader.images, reader.overrides
    return HtmlText(shown, asides, *found)


@cython.cfunc
def _lines_with_hidden(text: str) -> str:
    lines = []
    done: cython.long = 0
    for hidden in _HIDDEN.finditer(text):
        first: cython.long = hidden.start(1)
        last: cython.long = first + len(hidden[1].rstrip())
        if last > max(first, done):
            start: cython.long = max(text.rfind("\n", done, first), done)
            done = text.find("\n", last) % (len(text) + 1)
            lines.append(text[start:done])
    return "\n".join(lines)


@cython.final
@cython.cclass
class _Reader:
    """A target for lxml's parser, which calls `start`, `end`, `data`, `comment` and `close`."""

    links: list[str]
    captions: list[tuple[str, str]]
    images: list[bytes]
    has_images: bool
    overrides: bool
    data = cython.declare(object, visibility="readonly")
    _budget: Budget
    _rules: dict[str, Declarations]
    _text: Visible
    _pending: list[str]
    """Text that is not yet in `_text`."""
    _anchor: str
    """The target of the link that is open."""
    _caption: str
    _caption_start: cython.long
    """The open link's text is `_caption`, and then what is pending from this index on."""
    _open: list[tuple[int, Look, bool]]
    """The role of each open element, and how the text around it looks."""
    _look: Look
    _hidden: bool
    _looks: dict[tuple[object, ...], tuple[Look, bool]]
    _open_keeping_lines: cython.long
    _open_foreign: cython.long
    _in_code: cython.bint

    def __init__(self, budget: Budget) -> None:
        self.links, self.captions, self.images = [], [], []
        self.has_images = self.overrides = False
        self._budget, self._rules = budget, {}
        self._text, self._pending = Visible(), []
        self.data = self._pending.append
        self._anchor, self._caption, self._caption_start = "", "", 0
        self._open, self._look, self._hidden, self._looks = [], Look(), False, {}
        self._open_keeping_lines, self._open_foreign, self._in_code = 0, 0, False

    @cython.cfunc
    def read_style_blocks(self, source: str) -> None:
        at = 0
        while start := search(_STYLE_TAG, source, at, len(source)):
            end = search(_STYLE_END, source, start.end(), len(source))
            at = end.start() if end else len(source)
            css = source[start.end() : at].partition(">")[2]
            cost = STYLE_STEPS + RULE_STEPS * sum(map(css.count, "{},")) + len(css) // 16
            if not self._budget.spend(cost):
                break
            rules, generated = style_sheet(css)
            for name, values in rules.items():
                self._rules[name] = self._rules[name] | values if name in self._rules else values
            self._set_apart(generated)

    @cython.cfunc
    def read(self, source: str) -> str:
        # With no tree to build, huge_tree only lifts the limit on an inline image's size.
        parser = etree.HTMLParser(target=self, huge_tree=True)  # type: ignore[call-overload]
        parser.feed("<html>")
        start: cython.long = 0
        stalled: cython.bint = False
        while start < len(source) and not self._text.full():
            end: cython.long = source.find("<", start + _FEED, start + WINDOW)
            feed: str = source[start : end if end > 0 else start + WINDOW]
            cost = feed.count("<") * (TAG_STEPS + len(self._open) // 256) + feed.count("&") // 4
            if stalled:
                # This may be one endless tag, whose attributes would all come in one call.
                cost += (len(feed.split()) + feed.count("/") + feed.count("=")) // 2
            if not self._budget.spend(cost):
                break
            if len(self._open) > MAX_DEPTH and feed.startswith("<"):
                parser.close()
            parser.feed(feed.replace(_BREAK, ""))
            start, stalled = start + len(feed), not self._pending
            self._flush()
        parser.close()
        self._flush()
        for window in windows(source[start : start + MAX_TEXT]):
            self._text.add(_MARKUP.sub(" ", window))
        return self._text.text(self._budget)

    def start(self, tag: str, given: Mapping[str, str]) -> None:
        # For a tag with no attributes, lxml gives a mapping that is not a dict.
        attributes: dict[str, str] = given if isinstance(given, dict) else {}
        role: cython.long = _ROLES.get(tag, 0)
        self._open.append((role, self._look, self._hidden))
        if role & _OFFERS:
            self._take_offers(tag, attributes)
        self._count(role, 1)
        if role & _UNSHOWN:
            self._switch(replace(self._look, gone=True), self._hidden or not self._in_code)
        elif attributes or tag in self._rules:
            self._restyle(tag, role, attributes)
        self._add_gap(role)

    def end(self, _tag: str) -> None:
        if not self._open:
            return
        role: cython.long
        role, look, hidden = self._open.pop()
        if role & _ANCHOR and self._anchor:
            self._end_anchor()
        self._add_gap(role)
        self._count(role, -1)
        if look is not self._look:
            self._switch(look, hidden)

    def comment(self, text: str) -> None:
        if text[:3].lower() == "[if":
            # Outlook shows what is in a conditional comment.
            self._set_markup_apart(text.partition("]>")[2])

    def close(self) -> None:
        while self._open:
            self.end("")

    @cython.cfunc
    def _add_gap(self, role: cython.long) -> None:
        if role & (_BLOCK | _CELL):
            self._pending.append(_BREAK if role & _BLOCK else " ")

    @cython.cfunc
    def _count(self, role: cython.long, step: cython.long) -> None:
        """Keep track of the elements that change how the text inside them is read."""
        if role & (_CODE | _KEEPS_LINES | _FOREIGN):
            self._budget.spend(TAG_STEPS)
            self._flush()
            self._open_keeping_lines += step if role & _KEEPS_LINES else 0
            self._open_foreign += step if role & _FOREIGN else 0
            self._in_code = role & _CODE != 0 and step > 0 and not self._open_foreign

    @cython.cfunc
    def _flush(self) -> None:
        if self._anchor:
            self._caption, self._caption_start = self._caption_so_far(), 0
        if self._pending and not self._in_code:
            text = "".join(self._pending)
            self.overrides |= OVERRIDE in text
            if not self._open_keeping_lines:
                text = text.replace("\n", " ")
            self._text.add(text.replace(_BREAK, "\n"))
        self._pending.clear()

    @cython.cfunc
    def _take_offers(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in _LINKS and (target := attributes.get(_LINKS[tag])):
            link: str = one_line(target[: 2 * MAX_LINK])[:MAX_LINK]
            if link and not link.startswith("#"):
                self.links.append(link)
                if tag == "a":
                    self._anchor, self._caption, self._caption_start = link, "", len(self._pending)
        elif tag == "bdo":
            self.overrides = True
        if tag in _SOURCES:
            self.has_images = True
            source: str = "".join([attributes.get(name, "") for name in _SOURCES[tag]])
            if source.lstrip()[:5].lower() == "data:":
                self.images.append(unbase64_run(source.partition(",")[2].encode(errors="ignore")))
        if tag in _LABELS:
            self._set_apart(" ".join([attributes.get(name, "") for name in _LABELS[tag]]))
        elif tag == "iframe":
            self._set_markup_apart(attributes.get("srcdoc", ""))

    @cython.cfunc
    def _caption_so_far(self) -> str:
        return (self._caption + "".join(self._pending[self._caption_start :]))[:MAX_LINK]

    @cython.cfunc
    def _end_anchor(self) -> None:
        if "." in (caption := self._caption_so_far()):
            shown = one_line(_HIDDEN.sub("", caption).replace(_SHOW, ""))
            self.captions.append((shown, self._anchor))
        self._anchor = ""

    @cython.cfunc
    def _set_markup_apart(self, markup: str) -> None:
        if self._budget.spend(TAG_STEPS + len(markup) // 16):
            self._set_apart(unescape(_TAG.sub(" ", _SETTINGS.sub("", markup))))

    @cython.cfunc
    def _set_apart(self, text: str) -> None:
        if text.strip():
            line = f"{_BREAK}{text}{_BREAK}"
            self._pending.append(line if self._hidden else f"{_HIDE}{line}{_SHOW}")

    @cython.cfunc
    def _switch(self, look: Look, hidden: bool) -> None:
        if hidden is not self._hidden:
            self._pending.append(_HIDE if hidden else _SHOW)
        self._look, self._hidden = look, hidden

    @cython.cfunc
    def _restyle(self, tag: str, role: cython.long, attributes: dict[str, str]) -> None:
        styling: list[object] = [self._look, tag]
        for name, value in attributes.items():
            if name in _STYLING:
                styling.append(name)
                # Links that differ only in their target look alike.
                styling.append("" if name == "href" else value)
        if len(styling) == 2 and tag not in self._rules:
            return
        key = tuple(styling)
        if not (found := self._looks.get(key)):
            look = self._styled(tag, attributes)
            found = self._looks[key] = look, look.hidden()
        if not role & _EMPTY:
            self._switch(found[0], found[1])

    @cython.cfunc
    def _styled(self, tag: str, attributes: dict[str, str]) -> Look:
        style: str = attributes.get("style", "")
        classes: str = attributes.get("class", "")
        cost = STYLE_STEPS + 2 * style.count(";") + len(style) // 32 + len(classes)
        if not self._budget.spend(cost):
            return self._look
        values = _presentation(tag, attributes)
        if self._rules:
            names = [f".{name}" for name in classes.lower().split()]
            for name in [tag, *names, f"#{attributes.get('id', '').lower()}"]:
                if name in self._rules:
                    values.update(self._rules[name])
        if style:
            values.update(declarations(style))
        self.overrides |= "override" in values.get("unicode-bidi", "")
        return restyle(self._look, values) if values else self._look


@cython.cfunc
def _presentation(tag: str, attributes: dict[str, str]) -> dict[str, str]:
    """The style that old-fashioned attributes stand for."""
    values = {}
    if "hidden" in attributes:
        values["display"] = "none"
    if tag == "a" and "href" in attributes:
        values["color"] = "unknown"
    elif tag in _COLOURS and (colour := attributes.get(_COLOURS[tag])):
        values["color"] = colour[:64].strip().lower()
    if tag == "font" and "size" in attributes:
        values["font-size"] = "medium"
    if attributes.get("background"):
        values["background"] = "unknown"
    elif colour := attributes.get("bgcolor"):
        values["background"] = colour[:64].strip().lower()
    return values
