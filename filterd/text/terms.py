"""The default preset's terms: hashed character n-grams and words of the folded text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.message import Document
from filterd.text.fold import DIGIT, FOLDED, KINDS, code_points

BITS = 22
BUCKETS = 1 << BITS
MAX_CHARACTERS = 3000


class Rows(NamedTuple):
    """The terms of several messages: those of message i are `terms[starts[i]:starts[i + 1]]`."""

    terms: NDArray[np.int32]
    starts: NDArray[np.intp]


def _mix(values: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for factor in (0x7FEB352D, 0x846CA68B):
        values = (values ^ values >> 16) * np.uint32(factor)
    return values ^ values >> 16


_HASHES = _mix(FOLDED) | 1


def scored_text(document: Document) -> str:
    return f"{document.subject} {document.text[:MAX_CHARACTERS]}"


def text_terms(text: str) -> NDArray[np.int32]:
    codes = code_points(text)
    ones = _HASHES.take(codes[KINDS.take(codes, mode="clip") >= DIGIT])
    twos = ones[:-1] * ones[1:] * ones[1:]
    threes = ones[:-2] * twos[1:] * twos[1:]
    terms = np.sort(np.concatenate((ones, twos, threes)) >> 32 - BITS)
    return terms[np.diff(terms, prepend=BUCKETS) != 0].view(np.int32)


def batches(documents: Sequence[Document]) -> Iterator[Rows]:
    for first in range(0, len(documents), 1000):
        rows = [text_terms(scored_text(each)) for each in documents[first : first + 1000]]
        yield Rows(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
