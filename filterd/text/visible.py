"""Text as it shows: no invisible characters, single spaces, and no empty lines."""

import re
from collections.abc import Iterable

MAX_TEXT = 20_000
"""Characters kept of one mail."""

# Controls that are not white space, Unicode's default ignorable code points, and the blank
# Braille cell. A sender can put any number of them before the text at no cost to its looks.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)


def one_line(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def tidy(pieces: Iterable[str]) -> str:
    """The first `MAX_TEXT` characters that show. It takes no more pieces than it needs."""
    text = ""
    for piece in pieces:
        text += _INVISIBLE.sub("", piece)
        lines = [" ".join(line.split()) for line in text.split("\n")]
        text = "\n".join(filter(None, lines)) + (
            "\n" if not lines[-1] else " " * text[-1].isspace()
        )
        if len(text) > MAX_TEXT:
            break
    return text[:MAX_TEXT].strip()
