"""Folding: one form for all the characters that a reader takes for the same one.

Traditional becomes simplified; full-width, styled, accented and upper-case letters become plain;
digits keep their values; what is drawn as nothing goes. scripts/build_tables.py derives the table
from OpenCC and Unicode's NFKD. Any string folds, lone surrogates included.
"""

import re
import unicodedata
from codecs import utf_32_le_decode, utf_32_le_encode
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DATA = Path(__file__).parent.parent / "data"
INVISIBLE, SPACE, MARK, STOP, DIGIT, LETTER, IDEOGRAPH = range(7)
"""The kinds of character. A stop is a mark that ends or encloses a clause."""
FIRST_CHINESE, LAST_CHINESE = 0x4E00, 0x9FBB
"""What the Chinese-only cleaner keeps."""
HAN = "\u3400-\u9fff"
"""The ideographs in common use, as a range for a pattern's character class."""

with np.load(DATA / "fold.npz") as _table:
    KINDS: NDArray[np.uint8] = _table["kinds"]
    FOLDED: NDArray[np.uint32] = (_table["shifts"] + np.arange(len(KINDS))).astype(np.uint32)
_LETTERS = FOLDED * (KINDS >= DIGIT)
_SPACES = re.compile("  +")


def code_points(text: str) -> NDArray[np.uint32]:
    """Indexes into `KINDS` and `FOLDED`, to be taken with `mode="clip"`."""
    return np.frombuffer(utf_32_le_encode(text, "surrogatepass")[0], np.uint32)


def as_text(codes: NDArray[np.uint32]) -> str:
    return utf_32_le_decode(codes.tobytes(), "surrogatepass", True)[0]


def fold_text(text: str) -> str:
    """The folded text, in which digits keep their values and white space shrinks to one space."""
    codes = code_points(text)
    codes = codes[KINDS.take(codes, mode="clip") != INVISIBLE]
    return _SPACES.sub(" ", as_text(FOLDED.take(codes, mode="clip")))


def fold_letters(text: str) -> str:
    """The folded letters, ideographs and digits alone. Digits keep their values."""
    return as_text(_LETTERS.take(code_points(text), mode="clip")).replace("\0", "")


def lower_nfkc(text: str) -> str:
    """In NFKC and lower case. NFKD and then NFC is the same, and far quicker on Chinese."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text))
    return text.lower()


def locate(text: str, term: str) -> list[tuple[int, int]]:
    """The spans of `text` in which a term of evidence stands, however it is disguised there."""
    letters, places = placed_letters(text)
    wanted, _ = placed_letters(term)
    if not wanted:
        letters, places = placed_letters(text, MARK)
        wanted, _ = placed_letters(term, MARK)
    if not wanted:
        return []
    spans = (
        (int(places[found.start()]), int(places[found.end() - 1]) + 1)
        for found in re.finditer(re.escape(wanted), letters)
    )
    return [span for span in spans if not any(_inside_word(text, edge) for edge in span)]


def placed_letters(text: str, least: int = DIGIT) -> tuple[str, NDArray[np.intp]]:
    """The folded characters of at least this kind, and where in the text each stands."""
    codes = code_points(text)
    places = np.flatnonzero(KINDS.take(codes, mode="clip") >= least)
    return as_text(FOLDED.take(codes[places], mode="clip")), places


def _inside_word(text: str, edge: int) -> bool:
    kinds = KINDS.take(code_points(text[max(edge - 1, 0) : edge + 1]), mode="clip")
    return kinds.tobytes() in (bytes((LETTER, LETTER)), bytes((DIGIT, DIGIT)))
