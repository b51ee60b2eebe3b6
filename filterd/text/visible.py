"""Text as it shows: no invisible characters, single spaces, and no empty lines.

Blank space is dropped before the length is counted, so no amount of it pushes words out of view.
"""

import re

from filterd.text.bounds import Budget, windows

MAX_TEXT = 2_000_000
"""Characters kept of one mail."""

OVERRIDE = "\u202e"
"""What follows it shows from right to left."""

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
_LONG = 20_000
_ASCII_INVISIBLE = bytes([*range(0x09), *range(0x0E, 0x1C), 0x7F])
_ASCII_SPACES = bytes.maketrans(b"\t\x1f", b"  ")


def one_line(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = _UNSEEN.sub("", text)
    return " ".join(text.split())


def backwards(text: str) -> str:
    """Each line as it shows under a right-to-left override."""
    return "\n".join(reversed(text[::-1].split("\n")))


class Visible:
    """Collects text that comes in pieces. Where the pieces are cut makes no difference."""

    __slots__ = ("_gap", "_pieces", "_size")

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._gap = ""

    def add(self, piece: str) -> None:
        # The dots stand for the text on either side, so that gaps at the edges survive.
        piece = _collapse(f".{self._gap}{piece}.")[1:-1]
        words = piece.rstrip()
        self._gap = piece[len(words) :]
        self._pieces.append(words if self._size else words.lstrip())
        self._size += len(self._pieces[-1])

    def full(self) -> bool:
        return self._size > MAX_TEXT

    def text(self, budget: Budget) -> str:
        return within_limit("".join(self._pieces), budget)


def within_limit(text: str, budget: Budget) -> str:
    budget.unread |= len(text) > MAX_TEXT
    return text[:MAX_TEXT].rstrip()


def tidy(text: str, budget: Budget) -> str:
    visible = Visible()
    for window in windows(text):
        visible.add(window)
        if visible.full():
            break
    return visible.text(budget)


def _collapse(text: str) -> str:
    if len(text) > _LONG:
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
