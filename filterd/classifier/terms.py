"""The default preset's terms, each hashed to a number below `Scheme.size`.

They are n-grams of the folded characters, words and numbers, the shapes that those form, the
length, and the words of a mail's subject and headers. Every message also has term 0.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.reading import (
    Hashes,
    Reading,
    changes,
    grams,
    kinds,
    scrambled,
    shapes,
    spelled,
)
from filterd.message import Channel, Document
from filterd.text.fold import DIGIT, FOLDED, IDEOGRAPH, LETTER, STOP, as_text

MAX_CHARACTERS = 3000
"""How much of a text is scored as a whole."""
MAX_STRETCH = 3
"""How many times as much is read of a text that is spread out with filler."""
MAX_FIELD_CHARACTERS = 100
MAX_ATTACHMENT_NAMES = 5

# A message's number in its batch and a term share 32 bits, so that one sort serves the batch.
_TERM_BITS = 22
_BATCH_MESSAGES = 1 << 32 - _TERM_BITS
_BATCH_CHARACTERS = 50_000
_PROBE = 300
_LONGEST_SHAPE = 3
# A word is two terms, to hold its own among the many n-grams that overlap it.
_SECOND_HASH = np.uint32(0x9E3779B1)
_FIELD_WORD = re.compile(r"[a-z0]+|[^\x00-\x7f]")
_LENGTH_CLASSES = (2 * np.log2(np.arange(1, MAX_STRETCH * MAX_CHARACTERS + 2))).astype(np.uint32)
_LENGTHS = scrambled(~_LENGTH_CLASSES) * (_LENGTH_CLASSES > 0)

Terms = NDArray[np.int32]
_Number = TypeVar("_Number", np.int32, np.uint32)


class Rows(NamedTuple):
    """The terms of several messages: those of message i are `terms[starts[i]:starts[i + 1]]`."""

    terms: Terms
    starts: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Scheme:
    """Which terms a channel has."""

    characters: NDArray[np.bool_]
    """The kinds that n-grams are made of. Never spaces or marks, which anyone can sprinkle in."""
    longest_gram: int
    longest_phrase: int
    text_bits: int
    field_terms: int
    """How many numbers after the text's are for the subject, and again for the other headers.

    They are kept apart, or a header in all of a site's mail could hash to a telling subject word.
    """

    @property
    def size(self) -> int:
        return (1 << self.text_bits) + 2 * self.field_terms

    def of_text(self, terms: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Which terms come from the text, and so are not term 0 or the words of a field."""
        return (terms > 0) & (terms < 1 << self.text_bits)

    def numbers(self, hashes: Hashes) -> Terms:
        return (hashes >> 32 - self.text_bits).view(np.int32)

    def terms(self, document: Document) -> Terms:
        """One message's terms in ascending order, each once."""
        streams = self._streams(Reading([scored_text(document)]))
        hashes = [each for stream in streams for each in stream.grams]
        hashes.append(_LENGTHS[len(streams[0].hashes) - 1, None])
        terms = self.numbers(np.concatenate(hashes))
        if self.field_terms:
            terms = np.concatenate((terms, np.array(self._field_terms(document), np.int32)))
        return _distinct(terms)

    def placed(self, reading: Reading) -> Iterator[tuple[Terms, list[NDArray[np.intp]]]]:
        """The terms that are spelled out in a text, with the place of each one's every part.

        Repeats are kept. Shapes and the length are left out, since they stand in no one place.
        """
        counted = self.characters.take(reading.kinds).nonzero()[0]
        starts, run_kinds, runs = reading.runs()
        words = spelled(run_kinds)
        for places, found in (
            (counted, grams(reading.hashes.take(counted), self.longest_gram)),
            (starts[words], self._word_grams(runs[words])),
        ):
            for hashes in found:
                real = hashes.nonzero()[0]
                parts = range(len(places) - len(hashes) + 1)
                yield self.numbers(hashes.take(real)), [places[part:].take(real) for part in parts]

    def batches(self, documents: Sequence[Document]) -> Iterator[Rows]:
        """The same as `terms` for each message, and several times as fast on short ones."""
        texts = [scored_text(document) for document in documents]
        for batch in split(texts):
            yield self._rows(documents[batch], Reading(texts[batch]))

    def _rows(self, documents: Sequence[Document], reading: Reading) -> Rows:
        owners = np.arange(len(documents), dtype=np.uint32) << _TERM_BITS
        streams = self._streams(reading)
        sizes = [_sizes(stream.hashes) for stream in streams]
        keys = [owners | self.numbers(_LENGTHS[sizes[0] - 1]).view(np.uint32)]
        for stream, size in zip(streams, sizes, strict=True):
            owner = owners.repeat(size)
            keys += (
                owner[: len(each)] | self.numbers(each).view(np.uint32) for each in stream.grams
            )
        if self.field_terms:
            fields = [self._field_terms(document) for document in documents]
            terms = np.fromiter(chain.from_iterable(fields), np.uint32)
            keys.append(owners.repeat([len(each) for each in fields]) | terms)
        found = _distinct(np.concatenate(keys))
        starts = np.concatenate((found.searchsorted(owners), [len(found)]))
        return Rows((found & (1 << _TERM_BITS) - 1).view(np.int32), starts)

    def _streams(self, reading: Reading) -> tuple["_Stream", ...]:
        characters = reading.hashes[self.characters.take(reading.kinds)]
        _, run_kinds, runs = reading.runs()
        words = runs[spelled(run_kinds)]
        shape = shapes(run_kinds, runs)
        return (
            _Stream(characters, grams(characters, self.longest_gram)),
            _Stream(words, self._word_grams(words)),
            _Stream(shape, grams(shape, _LONGEST_SHAPE)[1:]),
        )

    def _word_grams(self, words: Hashes) -> list[Hashes]:
        return [*grams(words, self.longest_phrase), words * _SECOND_HASH]

    def _field_terms(self, document: Document) -> list[int]:
        terms: list[int] = []
        for name, value in fields(document):
            terms += self.field(name, value).values()
        return terms

    @lru_cache(maxsize=1024)  # noqa: B019 - there are two schemes, and both live for ever
    def field(self, name: str, value: str) -> dict[str, int]:
        """The term of each word of a field. The empty word stands for the field's presence."""
        folded = as_text(FOLDED.take(Reading([value]).codes, mode="clip"))
        first = (1 << self.text_bits) + self.field_terms * (name != "subject")
        seed = crc32(name.encode())
        return {
            word: first + crc32(word.encode(errors="replace"), seed) % self.field_terms
            for word in ("", *_FIELD_WORD.findall(folded))
        }


class _Stream(NamedTuple):
    hashes: Hashes
    grams: list[Hashes]


SCHEMES: dict[Channel, Scheme] = {
    "sms": Scheme(kinds(STOP, DIGIT, LETTER, IDEOGRAPH), 4, 2, 22, 0),
    # A mail has words enough. Longer n-grams of it cost time and, measured, accuracy too.
    "mail": Scheme(kinds(STOP, DIGIT, IDEOGRAPH), 2, 1, 21, 1 << 18),
}


def scored_text(document: Document) -> str:
    text = f"{document.subject}\n{document.text}" if document.subject else document.text
    if len(text) <= MAX_CHARACTERS:
        return text
    # Filler between the characters must not use up the allowance.
    stretch = _PROBE / len(Reading([text[:_PROBE]]).codes)
    return text[: MAX_CHARACTERS * min(round(stretch + 0.25), MAX_STRETCH)]


def fields(document: Document) -> list[tuple[str, str]]:
    named = (
        ("subject", document.subject),
        ("from", document.sender),
        *document.headers,
        *(("attachment", name) for name in document.attachments[:MAX_ATTACHMENT_NAMES]),
    )
    return [(name, value[:MAX_FIELD_CHARACTERS]) for name, value in named if value]


def split(texts: Sequence[str]) -> Iterator[slice]:
    """Batches small enough for their arrays to stay in the processor's cache."""
    ends = list(accumulate(map(len, texts)))
    first = 0
    while first < len(texts):
        fitting = bisect_right(ends, ends[first] + _BATCH_CHARACTERS)
        last = min(fitting, first + _BATCH_MESSAGES)
        yield slice(first, last)
        first = last


def _sizes(hashes: Hashes) -> NDArray[np.intp]:
    """How many of a stream's hashes each text has. np.diff would cost a small batch dearly."""
    sizes: NDArray[np.intp] = (hashes == 0).nonzero()[0] + 1
    sizes[1:] -= sizes[:-1].copy()
    return sizes


def _distinct(values: NDArray[_Number]) -> NDArray[_Number]:
    values.sort()
    return values.compress(changes(values))
