"""The text, links and images of an HTML part.

libxml2 parses it as a stream, with no tree. No text is dropped but that of scripts, style blocks
and comments: what seems hidden is set apart. Nothing here raises. Past the budget, tags are only
stripped.
"""

import re
from collections.abc import Iterator, Mapping
from html import unescape
from typing import NamedTuple

from lxml import etree

from filterd.text.bounds import WINDOW, Budget, search, windows
from filterd.text.mail.css import (
    Declarations,
    Look,
    add_rules,
    declarations,
    generated_text,
    restyle,
)
from filterd.text.mail.transfer import unbase64_run
from filterd.text.visible import MAX_TEXT, OVERRIDE, Visible, one_line, tidy

MAX_DEPTH = 512
"""Past this many open elements they are all closed, as libxml2 searches them at each end tag."""
MAX_LINK = 500
"""Characters kept of one link."""
TAG_STEPS = 2
STYLE_STEPS = 10
"""For each different set of attributes."""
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
_GAPS = dict.fromkeys(_BLOCKS.split(), _BREAK) | {"td": " ", "th": " "}
_CODE = frozenset(("script", "style"))
_KEEPING_LINES = frozenset(("pre", "xmp", "plaintext", "textarea"))
# Inside these a browser does not take a script or a style block for one.
_FOREIGN = frozenset(("svg", "math", "select"))
# libxml2 does not know that these are empty, and would hand their style to all that follows.
_EMPTY = frozenset(("embed", "wbr", "source", "track", "keygen", "bgsound", "image"))
_UNSHOWN = frozenset(("title", "template", "iframe", "noembed", "noframes"))
_SPECIAL = _CODE | _KEEPING_LINES | _FOREIGN
_STYLING = frozenset(
    ("style", "class", "id", "hidden", "color", "text", "bgcolor", "background", "size", "href")
)
_LINKS = {"a": "href", "area": "href", "form": "action", "base": "href"}
_SOURCES = {"img": ("src",), "image": ("src", "href", "xlink:href")}
_LABELS = {"img": ("alt",), "input": ("value", "placeholder"), "textarea": ("placeholder",)}
_STYLE_TAG = re.compile("<style", re.IGNORECASE)
_STYLE_END = re.compile("</style", re.IGNORECASE)
_SETTINGS = re.compile(r"<(style|xml)\b.*?(?:</\1>|$)", re.IGNORECASE | re.DOTALL)
_TAG = re.compile("<[^>]*+>?|&#[0-9]{9,}")
_MARKUP = re.compile(r"[<&](?:(?<=<)[^>]*+>?|#?\w++;)(?:\s*+(?:<[^>]*+>|&#?\w++;)|(?!))*+")


class HtmlText(NamedTuple):
    shown: str
    asides: str
    """Each line that seems hidden in whole or in part. It is whole, in case the guess is wrong."""
    links: list[str]
    captions: list[tuple[str, str]]
    """The text and the target of each link whose text has a dot."""
    has_images: bool
    images: list[bytes]
    """Those that stand in the page itself, as data: links."""
    overrides: bool
    """Whether some of its text is made to run from right to left."""


def read_html(source: str, budget: Budget) -> HtmlText:
    rules: dict[str, Declarations] = {}
    reader = _Reader(rules, budget)
    for css in _style_blocks(source, budget):
        add_rules(rules, css)
        reader.set_apart(generated_text(css))
    text = reader.read(source)
    found = reader.links, reader.captions, reader.has_images, reader.images, reader.overrides
    if _HIDE not in text:
        return HtmlText(text, "", *found)
    shown = tidy(_HIDDEN.sub("", text), budget)
    asides = "\n".join(_lines_with_hidden(text)).replace(_HIDE, "").replace(_SHOW, "")
    return HtmlText(shown, tidy(asides, budget), *found)


def _style_blocks(source: str, budget: Budget) -> Iterator[str]:
    """A style block applies to what stands before it too."""
    at = 0
    while start := search(_STYLE_TAG, source, at, len(source)):
        end = search(_STYLE_END, source, start.end(), len(source))
        at = end.start() if end else len(source)
        css = source[start.end() : at].partition(">")[2]
        if not budget.spend(STYLE_STEPS + RULE_STEPS * sum(map(css.count, "{},")) + len(css) // 16):
            break
        yield css


def _lines_with_hidden(text: str) -> Iterator[str]:
    done = 0
    for hidden in _HIDDEN.finditer(text):
        if (size := len(hidden[1].rstrip())) and (last := hidden.start(1) + size) > done:
            start = max(text.rfind("\n", done, hidden.start(1)), done)
            done = text.find("\n", last) % (len(text) + 1)
            yield text[start:done]


class _Reader:
    """A target for lxml's parser."""

    def __init__(self, rules: Mapping[str, Declarations], budget: Budget) -> None:
        self.links: list[str] = []
        self.captions: list[tuple[str, str]] = []
        self.has_images = self.overrides = False
        self.images: list[bytes] = []
        self._anchor = ""
        """The target of the link that is open."""
        self._caption = ""
        self._caption_start = 0
        """The open link's text is `_caption`, and what is pending from here on."""
        self._rules, self._budget = rules, budget
        self._pending: list[str] = []
        self.data = self._pending.append
        self._text = Visible()
        self._look, self._hidden = Look(), False
        self._open: list[tuple[str, Look, bool]] = []
        self._looks: dict[tuple[object, ...], tuple[Look, bool]] = {}
        self._special = dict.fromkeys(_SPECIAL, 0)
        """How many of each are open."""
        self._in_code = False

    def read(self, source: str) -> str:
        # With no tree to build, huge_tree only lifts the limit on an inline image's size.
        parser = etree.HTMLParser(target=self, huge_tree=True)  # type: ignore[call-overload]
        parser.feed("<html>")
        start, stalled = 0, False
        while start < len(source) and not self._text.full():
            end = source.find("<", start + _FEED, start + WINDOW)
            feed = source[start : end if end > 0 else start + WINDOW]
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

    def _flush(self) -> None:
        if self._anchor:
            self._caption, self._caption_start = self._caption_so_far(), 0
        if self._pending and not self._in_code:
            text = "".join(self._pending)
            self.overrides |= OVERRIDE in text
            if not any(map(self._special.get, _KEEPING_LINES)):
                text = text.replace("\n", " ")
            self._text.add(text.replace(_BREAK, "\n"))
        self._pending.clear()

    def _caption_so_far(self) -> str:
        return (self._caption + "".join(self._pending[self._caption_start :]))[:MAX_LINK]

    def _end_anchor(self) -> None:
        if "." in (caption := self._caption_so_far()):
            self.captions.append(
                (one_line(_HIDDEN.sub("", caption).replace(_SHOW, "")), self._anchor)
            )
        self._anchor = ""

    def _add_image(self, source: str) -> None:
        self.has_images = True
        if source.lstrip()[:5].lower() == "data:":
            self.images.append(unbase64_run(source.partition(",")[2].encode(errors="ignore")))

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append((tag, self._look, self._hidden))
        if tag in _LINKS and (target := attributes.get(_LINKS[tag])):
            link = one_line(target[: 2 * MAX_LINK])[:MAX_LINK]
            if link and not link.startswith("#"):
                self.links.append(link)
                if tag == "a":
                    self._anchor, self._caption, self._caption_start = link, "", len(self._pending)
            # Links that differ only in their target look alike.
            attributes[_LINKS[tag]] = ""
        elif tag == "bdo":
            self.overrides = True
        if tag in _SOURCES:
            self._add_image("".join(attributes.get(name, "") for name in _SOURCES[tag]))
        if tag in _LABELS:
            self.set_apart(" ".join(attributes.get(name, "") for name in _LABELS[tag]))
        elif tag == "iframe":
            self._set_markup_apart(attributes.get("srcdoc", ""))
        if tag in _SPECIAL:
            self._count(tag, 1)
        if tag in _UNSHOWN or tag in _CODE:
            self._switch(self._look._replace(gone=True), not self._in_code or self._hidden)
        elif (attributes and not _STYLING.isdisjoint(attributes)) or tag in self._rules:
            self._restyle(tag, attributes)
        if tag in _GAPS:
            self.data(_GAPS[tag])

    def end(self, tag: str) -> None:
        if not self._open:
            return
        tag, look, hidden = self._open.pop()
        if tag == "a" and self._anchor:
            self._end_anchor()
        if tag in _GAPS:
            self.data(_GAPS[tag])
        if tag in _SPECIAL:
            self._count(tag, -1)
        if look is not self._look:
            self._switch(look, hidden)

    def comment(self, text: str) -> None:
        if text[:3].lower() == "[if":
            # Outlook shows what is in a conditional comment.
            self._set_markup_apart(text.partition("]>")[2])

    def _set_markup_apart(self, markup: str) -> None:
        if self._budget.spend(TAG_STEPS + len(markup) // 16):
            self.set_apart(unescape(_TAG.sub(" ", _SETTINGS.sub("", markup))))

    def close(self) -> None:
        while self._open:
            self.end("")

    def _count(self, tag: str, step: int) -> None:
        self._budget.spend(TAG_STEPS)
        self._flush()
        self._special[tag] += step
        is_code = tag in _CODE and step > 0
        self._in_code = is_code and not any(map(self._special.get, _FOREIGN))

    def set_apart(self, text: str) -> None:
        if text.strip():
            line = f"{_BREAK}{text}{_BREAK}"
            self.data(line if self._hidden else f"{_HIDE}{line}{_SHOW}")

    def _switch(self, look: Look, hidden: bool) -> None:
        if hidden != self._hidden:
            self.data(_HIDE if hidden else _SHOW)
        self._look, self._hidden = look, hidden

    def _restyle(self, tag: str, attributes: Mapping[str, str]) -> None:
        key = (self._look, tag, *attributes.items())
        if not (found := self._looks.get(key)):
            style, classes = attributes.get("style", ""), attributes.get("class", "")
            cost = STYLE_STEPS + 2 * style.count(";") + len(style) // 32 + len(classes)
            values = self._values(tag, attributes) if self._budget.spend(cost) else None
            self.overrides |= bool(values and "override" in values.get("unicode-bidi", ""))
            look = restyle(self._look, values) if values else self._look
            found = self._looks[key] = look, look.hidden()
        if tag not in _EMPTY:
            self._switch(*found)

    def _values(self, tag: str, attributes: Mapping[str, str]) -> Declarations:
        values, get = _presentation(tag, attributes), attributes.get
        if self._rules:
            classes = (f".{name}" for name in get("class", "").lower().split())
            for name in (tag, *classes, f"#{get('id', '').lower()}"):
                values.update(self._rules.get(name, ()))
        return values | declarations(style) if (style := get("style")) else values


def _presentation(tag: str, attributes: Mapping[str, str]) -> Declarations:
    """The style that old-fashioned attributes stand for."""
    get = attributes.get
    colour = get("color") if tag == "font" else get("text") if tag == "body" else None
    values = {
        "display": "none" * ("hidden" in attributes),
        "color": "unknown" if tag == "a" and "href" in attributes else colour,
        "font-size": "medium" * (tag == "font" and "size" in attributes),
        "background": "unknown" if get("background") else get("bgcolor"),
    }
    return {key: value[:64].strip().lower() for key, value in values.items() if value}
