# cython: binding=False, auto_pickle=False, wraparound=False
"""Text as it shows: no invisible characters, single spaces, and no empty lines.

Blank space is dropped before the length is counted, so no amount of it pushes words out of view.
This module is compiled. Nothing here raises, and time is linear.
"""

import cython

from filterd.text.bounds import Budget, windows

MAX_TEXT = 2_000_000
"""Characters kept of one mail."""

OVERRIDE = "\u202e"
"""What follows it shows from right to left."""

# The kind of a character is made of these bits. One that shows has none of them.
_BLANK = cython.declare(cython.long, 1)
_SPACE = cython.declare(cython.long, 2)
_BREAK = cython.declare(cython.long, 4)
_UNWANTED = cython.declare(cython.long, 8)
"""Every blank character has this bit, except the plain space and the line feed."""

# The controls that are not white space, Unicode's default ignorable code points, and the blank
# Braille cell. Those above U+FFFF are in `_kind`.
_INVISIBLE = (
    "\x00-\x08 \x0e-\x1b \x7f-\x84 \x86-\x9f \xad \u034f \u061c \u115f-\u1160 \u17b4-\u17b5 "
    "\u180b-\u180f \u200b-\u200f \u202a-\u202e \u2060-\u206f \u2800 \u3164 \ufe00-\ufe0f \ufeff "
    "\uffa0 \ufff0-\ufffc"
)
# These are what `str.split` and `str.splitlines` cut at.
_OTHER_SPACES = "\t \x1f \xa0 \u1680 \u2000-\u200a \u202f \u205f \u3000"
_OTHER_BREAKS = "\v-\r \x1c-\x1e \x85 \u2028-\u2029"


def _kinds() -> bytes:
    kinds = bytearray(0x10000)
    kinds[ord(" ")], kinds[ord("\n")] = _BLANK | _SPACE, _BLANK | _BREAK
    for ranges, gap in {_INVISIBLE: 0, _OTHER_SPACES: _SPACE, _OTHER_BREAKS: _BREAK}.items():
        for each in ranges.split(" "):
            for code in range(ord(min(each.split("-"))), ord(max(each.split("-"))) + 1):
                kinds[code] = _BLANK | _UNWANTED | gap
    return bytes(kinds)


_KINDS = cython.declare(bytes, _kinds())


@cython.cfunc
@cython.inline
@cython.boundscheck(False)
@cython.exceptval(check=False)
def _kind(code: cython.long) -> cython.long:
    if code < 0x10000:
        kind: cython.long = _KINDS[code]
        return kind
    if 0x1BCA0 <= code <= 0x1BCA3 or 0x1D173 <= code <= 0x1D17A or 0xE0000 <= code <= 0xE0FFF:
        return _BLANK | _UNWANTED
    return 0


@cython.cfunc
@cython.boundscheck(False)
def _tidy_until(text: str, at: cython.long, unwanted: cython.long) -> cython.long:
    """The end of the stretch that needs no change, where single blanks stand between words."""
    after_blank: cython.long = 0
    while at < len(text):
        kind: cython.long = _kind(ord(text[at]))
        if kind & (unwanted | after_blank):
            break
        after_blank = kind & _BLANK
        at += 1
    return at - after_blank


@cython.final
@cython.cclass
class Visible:
    """Collects text that comes in pieces. Where the pieces are cut makes no difference."""

    _pieces: list[str]
    _size: cython.long
    _gap: cython.long
    """The bits of all the blanks since the last character that showed."""

    def __init__(self) -> None:
        self._pieces, self._size, self._gap = [], 0, 0

    @cython.ccall
    def add(self, piece: str) -> None:
        self._pieces.append(self._tidied(piece, True))

    @cython.cfunc
    def _tidied(self, piece: str, keeps_lines: cython.bint) -> str:
        stretches: list[str] = []
        at: cython.long = 0
        while at < len(piece):
            kind: cython.long = _kind(ord(piece[at]))
            if kind:
                self._gap |= kind
                at += 1
                continue
            if self._size and self._gap & (_SPACE | _BREAK):
                stretches.append("\n" if keeps_lines and self._gap & _BREAK else " ")
                self._size += 1
            end: cython.long = _tidy_until(
                piece, at, _UNWANTED if keeps_lines else _UNWANTED | _BREAK
            )
            stretches.append(piece[at:end])
            self._size += end - at
            self._gap, at = 0, end
        return "".join(stretches)

    @cython.ccall
    def full(self) -> cython.bint:
        return bool(self._size > MAX_TEXT)

    @cython.ccall
    def text(self, budget: Budget) -> str:
        return within_limit("".join(self._pieces), budget)


def one_line(text: str) -> str:
    visible: Visible = Visible()
    return visible._tidied(text, False)


def tidy(text: str, budget: Budget) -> str:
    visible: Visible = Visible()
    for window in windows(text):
        visible.add(window)
        if visible.full():
            break
    return visible.text(budget)


def within_limit(text: str, budget: Budget) -> str:
    if len(text) > MAX_TEXT:
        budget.unread, text = True, text[:MAX_TEXT]
    return text.rstrip()


def backwards(text: str) -> str:
    """Each line as it shows under a right-to-left override."""
    return "\n".join(reversed(text[::-1].split("\n")))
