"""Text as it shows: no invisible characters, single spaces, and no empty lines.

Blank space is dropped before the length is counted, so no amount of it pushes words out of view.
"""

import re
from collections.abc import Iterable

MAX_TEXT = 20_000
"""Characters kept of one mail."""

# Controls that are not white space, Unicode's default ignorable code points, and the blank
# Braille cell.
_INVISIBLE = (
    "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc"
)
_INVISIBLE_ASTRAL = "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
_UNSEEN = re.compile(f"[{_INVISIBLE}{_INVISIBLE_ASTRAL}][{_INVISIBLE}{_INVISIBLE_ASTRAL}]*")
_BLANK = f"\t-\r\x1c- \x85\xa0\u2000-\u200a\u3000{_INVISIBLE}{_INVISIBLE_ASTRAL}"
_LONG_BLANK = re.compile(f"[{_BLANK}](?<![{_BLANK}]{{2}})[{_BLANK}]{{63,}}+")
_ASCII_INVISIBLE = bytes([*range(0x09), *range(0x0E, 0x1C), 0x7F])
_ASCII_SPACES = bytes.maketrans(b"\t\x1f", b"  ")


def one_line(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = _UNSEEN.sub("", text)
    return " ".join(text.split())


class Visible:
    """Collects text that comes in pieces. Where the pieces are cut makes no difference."""

    __slots__ = ("_gap", "_text")

    def __init__(self) -> None:
        self._text = ""
        self._gap = ""

    def add(self, piece: str) -> None:
        if self.full():
            return
        # The dots stand for the text on either side, so that gaps at the edges survive.
        piece = _collapse(f".{self._gap}{piece}.")[1:-1]
        words = piece.rstrip()
        self._gap = piece[len(words) :]
        self._text += words if self._text else words.lstrip()

    def full(self) -> bool:
        return len(self._text) >= MAX_TEXT

    def text(self) -> str:
        return self._text[:MAX_TEXT].rstrip()


def tidy(pieces: Iterable[str]) -> str:
    """The first `MAX_TEXT` characters that show. It takes no more pieces than it needs."""
    visible = Visible()
    for piece in pieces:
        visible.add(piece)
        if visible.full():
            break
    return visible.text()


def _collapse(text: str) -> str:
    if len(text) > MAX_TEXT:
        # One match for a whole run of padding, where the steps below take a turn for each line.
        text = _LONG_BLANK.sub(_gap, text)
    if not text.isascii():
        lines = _UNSEEN.sub("", text).splitlines()
        return "\n".join(filter(None, map(" ".join, map(str.split, lines))))
    # Most English is ASCII, and has far fewer lines than words.
    text = text.encode().translate(_ASCII_SPACES, _ASCII_INVISIBLE).decode()
    text = "\n".join(filter(None, map(str.strip, text.splitlines())))
    while len(shorter := text.replace("  ", " ")) < len(text):
        text = shorter
    return text


def _gap(blank: re.Match[str]) -> str:
    return "\n" if "\n" in blank[0] else " " if len(f".{blank[0]}.".split(None, 1)) > 1 else ""
