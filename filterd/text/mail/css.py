"""As much of CSS as tells whether text seems hidden.

It may guess wrong, since what seems hidden is only set apart. A rule applies by the last name in
its selector, and a later one wins. Nothing here raises, and an element's cost is bounded.
"""

import re
from functools import lru_cache
from html import unescape
from operator import itemgetter

import webcolors
from msgspec import Struct

from filterd.text.bounds import cached_if_short

TINY_PIXELS = 3
"""Text smaller than this cannot be read."""
FAINT = 24
"""Text cannot be read if each of its red, green and blue is within this of the background's."""

Colour = tuple[int, int, int]
Declarations = dict[str, str]

_COMMENT = re.compile(r"/\*.*?(?:\*/|$)|<!--|-->", re.DOTALL)
_DECLARATION = re.compile(
    r";\s*+(display|visibility|opacity|color|background(?:-color|-image)?|font(?:-size)?"
    r"|overflow|(?:max-)?(?:height|width)|position|left|top|text-indent|unicode-bidi)"
    r"\s*+:\s*+([^;!]{1,64})(!?)"
)
_CONTENT = re.compile(r"[cC](?i:ontent)(?<![\w-].{7})\s*+:([^}]*+)")
_STRING = re.compile(r""""([^"]*+)"|'([^']*+)'""")
_ESCAPE = re.compile(r"\\([0-9a-fA-F]{1,6})\s?")
_BRACE = re.compile(r"([^{}]*+)([{}]|$)")
_SELECTOR = re.compile(r"(?:\s*+([a-z][a-z0-9]*+)|.*([.#][\w-]++))\s*+", re.DOTALL)
_LENGTH = re.compile(r"(?<![\w.#-])(-?\d*+\.?\d*+)(?<=\d)([a-z%]*+)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\(\s*+(\d++)[\s,]++(\d++)[\s,]++(\d++)(?:[\s,/]++(\d?\.\d++|\d))?\s*+\)")
_NO_OPACITY = re.compile(r"0+|0*\.0(?:[0-5]\d*)?|[0-5]%")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "mm": 3.78, "cm": 37.8, "in": 96, "rem": 16}
_RELATIVE = {"em": 1, "%": 0.01, "ex": 0.5}
_FAINTEST = 0.06
_OFF_SCREEN = -500
_SIDES = ("height", "max-height", "width", "max-width")
_CLEAR = (-1, -1, -1)


class Look(Struct, frozen=True, gc=False, cache_hash=True):
    """What an element hands down to its content. A colour of None is unknown."""

    gone: bool = False
    """Hidden in a way that no descendant can undo."""
    invisible: bool = False
    size: float = 16
    colour: Colour | None = (0, 0, 0)
    background: Colour | None = (255, 255, 255)

    def hidden(self) -> bool:
        if self.gone or self.invisible or self.size < TINY_PIXELS or self.colour == _CLEAR:
            return True
        if not self.colour or not self.background:
            return False
        (red, green, blue), behind = self.colour, self.background
        return max(abs(red - behind[0]), abs(green - behind[1]), abs(blue - behind[2])) <= FAINT


# Mail from one template repeats its style blocks and its style attributes.
@cached_if_short(16_384, 32)
def style_sheet(css: str) -> tuple[dict[str, Declarations], str]:
    """The rules of a style block, and the text that they would put on the page."""
    return _rules(css), _generated_text(css)


def _rules(css: str) -> dict[str, Declarations]:
    """The rules by tag, `.class` and `#id`. Those inside a block such as @media are left out."""
    rules: dict[str, Declarations] = {}
    opened: list[str] = []
    for text, brace in _BRACE.findall(_COMMENT.sub(" ", css)):
        if brace == "{":
            opened.append(text.rpartition(";")[2].lower())
        elif (
            opened and (selectors := opened.pop()) and not opened and (found := declarations(text))
        ):
            for selector in selectors.split(","):
                if name := _SELECTOR.fullmatch(selector[-200:]):
                    rules.setdefault(name[1] or name[2], {}).update(found)
    return rules


def _generated_text(css: str) -> str:
    """What the `content` of its rules would put on the page."""
    strings = ("".join(map("".join, _STRING.findall(value))) for value in _CONTENT.findall(css))
    return unescape(_ESCAPE.sub(r"&#x\1;", " ".join(strings)))


@cached_if_short(512, 1024)
def declarations(block: str) -> Declarations:
    found = _DECLARATION.findall(_COMMENT.sub(" ", f";{block.lower()}"))
    found.sort(key=itemgetter(2))  # What is !important comes last, and so wins.
    return {key.removesuffix("-color"): value.strip() for key, value, _ in found}


def restyle(look: Look, values: Declarations) -> Look:
    """The look of an element with these values, in a parent that looks like `look`."""
    invisible, size, colour, background = look.invisible, look.size, look.colour, look.background
    get = values.get
    if value := get("visibility"):
        invisible = value in ("hidden", "collapse") or (value == "inherit" and invisible)
    if (value := get("font-size") or get("font")) and value != "inherit":
        pixels = _pixels(value.partition("/")[0], size)
        size = 16 if pixels is None or pixels < 0 else pixels
    if (value := get("color")) and value != "inherit":
        colour = _colour(value)
    if (value := get("background")) and value not in ("none", "inherit"):
        background = background if _colour(value) == _CLEAR else _colour(value)
    if get("background-image", "none") != "none":
        background = None
    return Look(look.gone or _is_gone(values), invisible, size, colour, background)


def _is_gone(values: Declarations) -> bool:
    """Whether the element is not displayed, is transparent, has no room, or is off the screen."""
    get = values.get
    if get("display") == "none" or (
        "opacity" in values and _NO_OPACITY.fullmatch(values["opacity"])
    ):
        return True
    if get("overflow") == "hidden" and any(_is_below(get(side), TINY_PIXELS) for side in _SIDES):
        return True
    if get("position") in ("absolute", "fixed", "relative") and (
        _is_below(get("left"), _OFF_SCREEN) or _is_below(get("top"), _OFF_SCREEN)
    ):
        return True
    return _is_below(get("text-indent"), _OFF_SCREEN)


def _is_below(value: str | None, bound: float) -> bool:
    pixels = _pixels(value, 100) if value else None
    return pixels is not None and pixels < bound


@lru_cache(maxsize=512)
def _pixels(value: str, inherited: float) -> float | None:
    """The last length in the value, in pixels. In `font`, the size comes after the weight."""
    if not (lengths := _LENGTH.findall(value)):
        return None
    number, unit = float(lengths[-1][0]), lengths[-1][1]
    if unit in _RELATIVE:
        return number * _RELATIVE[unit] * inherited
    return number * _PIXELS[unit] if unit in _PIXELS else None


@lru_cache(maxsize=512)
def _colour(value: str) -> Colour | None:
    if value == "transparent":
        return _CLEAR
    if rgb := _RGB.fullmatch(value):
        alpha = float(rgb[4] or 1)
        red, green, blue = (min(int(each), 255) for each in rgb.groups()[:3])
        return _CLEAR if alpha < _FAINTEST else (red, green, blue) if alpha >= 1 else None
    try:
        if digits := _HEX.fullmatch(value):
            return webcolors.hex_to_rgb(f"#{digits[1]}")
        return webcolors.name_to_rgb(value)
    except ValueError:
        return None
