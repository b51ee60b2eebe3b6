"""As much of CSS as decides whether text can be seen.

Inline styles and rules with a simple selector are obeyed. Any other rule that touches visibility
is only noted, as a reason to doubt that its elements are hidden. A value that does not parse is
unknown, and what is unknown never hides text. Nothing here raises.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import webcolors

from filterd.text.bounds import Budget

TINY_PIXELS = 3
"""Text smaller than this cannot be read."""
FAINT = 24
"""Text cannot be read if each of its red, green and blue is within this of the background's."""
RULE_STEPS = 4
"""For each brace and each further selector."""

Colour = tuple[int, int, int]
Declarations = dict[str, tuple[bool, str]]
"""For each property, whether it is !important, and its value."""

_COMMENT = re.compile(r"/\*(?:[^*]++|\*(?!/)|(?!))*+(?:\*/)?|<!--|-->")
_DECLARATION = re.compile(
    r";\s*+(display|visibility|opacity|color|background(?:-color|-image)?|font(?:-size)?"
    r"|overflow(?:-[xy])?|(?:max-)?(?:height|width)|position|left|top|text-indent"
    r"|white-space|text-shadow|all|animation(?:-name)?|box-shadow|filter|mix-blend-mode"
    r"|scale|transform|zoom|-webkit-text-(?:fill-color|stroke))\s*+:([^;]*+)"
)
_QUOTED = re.compile(r""""[^"]*+"|'[^']*+'|(?<=url\()[^)]++""")
# An escape can spell any property, and the rest can make a browser skip a declaration.
_TRICKY = re.compile(r"""[\\\[{"']|!(?!\s*+important\s*+(?:;|$))|\([^();]*+[(;]""")
_UNMODELLED = frozenset(
    ["all", "animation", "box-shadow", "filter", "mix-blend-mode", "scale", "transform", "zoom"]
) | {"-webkit-text-fill-color", "-webkit-text-stroke"}
_BRACE = re.compile(r"([^{}]*+)([{}]|$)")
_SIMPLE = re.compile(r"([a-z][a-z0-9]*+|\*)?+([.#][\w-]++)?")
_LAST_NAME = re.compile(r"(?:^|[\s>+~])([a-z][a-z0-9]*+)?+([.#][\w-]++)?[^\s>+~]*+$")
_LENGTH = re.compile(r"(?<![\w.#-])(-?(?:\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}))([a-z%]*+)")
_HEX = re.compile(r"#([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(
    r"rgba?\(\s*+(\d{1,3})[\s,]++(\d{1,3})[\s,]++(\d{1,3})(?:[\s,/]++([01]?\.\d{1,9}|[01]))?\s*+\)"
)
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "mm": 3.78, "cm": 37.8, "in": 96, "rem": 16}
_RELATIVE = {"em": 1, "%": 0.01, "ex": 0.5}
_OFF_SCREEN = -500
_CLEAR = (-1, -1, -1)


class Look(NamedTuple):
    """What an element hands down to its content. A colour of None is unknown."""

    gone: bool = False
    """Hidden in a way that no descendant can undo."""
    invisible: bool = False
    size: float = 16
    colour: Colour | None = (0, 0, 0)
    background: Colour | None = (255, 255, 255)
    keeps_lines: bool = False
    doubtful: bool = False
    """Whether a mail client might show the text even if this says that it is hidden."""

    def hidden(self) -> bool:
        if self.gone or self.invisible or self.size < TINY_PIXELS or self.colour == _CLEAR:
            return True
        if not self.colour or not self.background:
            return False
        (red, green, blue), behind = self.colour, self.background
        return max(abs(red - behind[0]), abs(green - behind[1]), abs(blue - behind[2])) <= FAINT


class Sheet:
    """The rules of a page's style blocks, by tag, `.class`, `#id`, `tag.class` or `*`."""

    def __init__(self) -> None:
        self.rules: dict[str, dict[str, tuple[bool, int, int, str]]] = {}
        self.doubts: set[str] = set()
        self.selectors: set[str] = set()
        """Those of the rules and the doubts together."""
        self._order = 0

    def add(self, css: str, conditional: bool, budget: Budget) -> None:
        if not budget.spend(RULE_STEPS * sum(map(css.count, "{},")) + len(css) // 16):
            self._doubt("*")
            return
        opened: list[str] = []
        for text, brace in _BRACE.findall(_plain(css)):
            if brace == "{":
                opened.append(text.rpartition(";")[2].strip())
            elif opened:
                selectors = opened.pop()
                if not selectors.startswith("@") and (found := _declarations(text)):
                    for selector in selectors.split(","):
                        self._add_rule(selector.strip(), found, conditional or bool(opened))

    def _add_rule(self, selector: str, found: Declarations, conditional: bool) -> None:
        simple = None if conditional else _SIMPLE.fullmatch(selector)
        if not simple:
            last = _LAST_NAME.search(selector[-200:])
            self._doubt((last and (last[2] or last[1])) or "*")
            return
        tag, name = (simple[1] or "").strip("*"), simple[2] or ""
        specificity = bool(tag) + {".": 10, "#": 100, "": 0}[name[:1]]
        self._order += 1
        selector = tag + name or "*"
        self.selectors.add(selector)
        rule = self.rules.setdefault(selector, {})
        for key, (important, value) in found.items():
            ranked = (important, specificity, self._order, value)
            rule[key] = max(ranked, rule.get(key, ranked))

    def _doubt(self, selector: str) -> None:
        self.doubts.add(selector)
        self.selectors.add(selector)

    def cascade(self, tag: str, names: list[str], inline: Declarations) -> dict[str, str]:
        """The winning values for an element whose classes and id are `names`."""
        ranked = [((important, 1000, 0, value), key) for key, (important, value) in inline.items()]
        for selector in ("*", tag, *names, *[tag + name for name in names]):
            if rule := self.rules.get(selector):
                ranked += zip(rule.values(), rule, strict=True)
        return {key: rank[3] for rank, key in sorted(ranked)}


def _plain(css: str) -> str:
    """Without comments, and without strings, which could pass for declarations."""
    return _QUOTED.sub("?", _COMMENT.sub(" ", css.lower()))


def inline_declarations(style: str) -> Declarations:
    """The result may be shared, since mail from one template repeats its styles."""
    return _short_declarations(style) if len(style) < 256 else _declarations(_plain(style))


@lru_cache(maxsize=1024)
def _short_declarations(style: str) -> Declarations:
    return _declarations(_plain(style))


def _declarations(block: str) -> Declarations:
    found: Declarations = {"all": (False, "")} if _TRICKY.search(block) else {}
    for key, text in _DECLARATION.findall(f";{block}"):
        value, bang, _ = text.partition("!")
        for longhand, each in _longhands(key, value.strip()):
            if bang or not found.get(longhand, (False,))[0]:
                found[longhand] = (bool(bang), each)
    return found


def _longhands(key: str, value: str) -> list[tuple[str, str]]:
    if key == "font":
        # The size comes after any weight, and before any line height.
        sizes = [size[0] for size in _LENGTH.finditer(value.partition("/")[0])]
        return [("font-size", sizes[-1] if sizes else "medium")]
    if key == "background":
        return [("background-color", value)]
    return [(key.removesuffix("-x").removesuffix("-y").removesuffix("-name"), value)]


def restyle(look: Look, values: dict[str, str]) -> Look:
    """The look of an element with these values, in a parent that looks like `look`."""
    gone, invisible, size, colour, background, keeps_lines, doubtful = look
    get = values.get
    if value := get("visibility"):
        invisible = value in ("hidden", "collapse") or (value == "inherit" and invisible)
    if (value := get("font-size")) and value != "inherit":
        pixels = _pixels(value, size)
        size = 16 if pixels is None or pixels < 0 else pixels
    if (value := get("color")) and value != "inherit":
        colour = _colour(value)
    if (value := get("background-color")) and value not in ("none", "inherit"):
        background = background if _colour(value) == _CLEAR else _colour(value)
    if get("background-image", "none") != "none" or get("text-shadow", "none") != "none":
        background = None
    if value := get("white-space"):
        keeps_lines = value.startswith("pre")
    if get("display") == "none" or _is_below(get("opacity"), 0.06):
        gone = True
    elif _is_out_of_sight(values):
        # Padding, a margin or a positioned child can bring the text back.
        gone, doubtful = True, doubtful or not gone
    if get("position") in ("absolute", "fixed"):
        # It may lie over anything.
        background = None
    doubtful = doubtful or not _UNMODELLED.isdisjoint(values)
    return Look(gone, invisible, size, colour, background, keeps_lines, doubtful)


def _is_out_of_sight(values: dict[str, str]) -> bool:
    get = values.get
    if get("overflow") in ("hidden", "clip") and any(
        _is_below(get(side), TINY_PIXELS) for side in ("height", "max-height", "width", "max-width")
    ):
        return True
    if get("position") in ("absolute", "fixed", "relative") and (
        _is_below(get("left"), _OFF_SCREEN) or _is_below(get("top"), _OFF_SCREEN)
    ):
        return True
    return _is_below(get("text-indent"), _OFF_SCREEN)


def _is_below(value: str | None, bound: float) -> bool:
    pixels = _pixels(value, 100) if value else None
    return pixels is not None and pixels < bound


def _pixels(value: str, inherited: float) -> float | None:
    if not (length := _LENGTH.fullmatch(value)):
        return None
    number, unit = float(length[1]), length[2]
    if unit in _RELATIVE:
        return number * _RELATIVE[unit] * inherited
    return number * _PIXELS[unit] if unit in _PIXELS else None


def _colour(value: str) -> Colour | None:
    return _short_colour(value) if len(value) < 64 else None


@lru_cache(maxsize=512)
def _short_colour(value: str) -> Colour | None:
    if value == "transparent":
        return _CLEAR
    if rgb := _RGB.fullmatch(value):
        alpha = float(rgb[4] or 1)
        red, green, blue = (min(int(each), 255) for each in rgb.groups()[:3])
        return _CLEAR if alpha < 0.06 else (red, green, blue) if alpha >= 1 else None
    try:
        return (
            webcolors.hex_to_rgb(value) if _HEX.fullmatch(value) else webcolors.name_to_rgb(value)
        )
    except ValueError:
        return None
