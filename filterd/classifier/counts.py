"""How often each term stands in each class, kept exact as examples come and go."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.arrays import pack, unpack
from filterd.classifier.recipe import Recipe
from filterd.classifier.selection import Tally
from filterd.classifier.spellings import Spellings
from filterd.classifier.terms import Terms
from filterd.config import ClassifierSettings
from filterd.errors import InputError
from filterd.message import LABELS, Channel, Document, Example

_AT_ONCE = 256


class Counts:
    """Each array has a row for ham and one for spam."""

    def __init__(self, channel: Channel, settings: ClassifierSettings) -> None:
        self._recipe = recipe = Recipe.of(channel, settings)
        self.examples = np.zeros(2, np.int64)
        # The default preset counts a term once a message, so one table serves for both.
        self._tables = np.zeros((1 + recipe.textbook, 2, recipe.size), np.int32)

    @property
    def messages(self) -> NDArray[np.int32]:
        """In how many examples each term stands."""
        return self._tables[0, :]

    @property
    def occurrences(self) -> NDArray[np.int32]:
        return self._tables[-1, :]

    @property
    def tally(self) -> Tally:
        messages = self.messages
        return Tally(
            self.examples, messages, self.occurrences if self._recipe.textbook else messages
        )

    def add(self, examples: Sequence[Example], spellings: Spellings | None = None) -> None:
        self._count(examples, np.int32(1), spellings.keep if spellings else self._recipe.terms)

    def remove(self, examples: Sequence[Example]) -> None:
        """Undo the `add` of these examples."""
        self._count(examples, np.int32(-1), self._recipe.terms)

    def _count(
        self, examples: Sequence[Example], step: np.int32, terms_of: Callable[[Document], Terms]
    ) -> None:
        for side, label in enumerate(LABELS):
            documents = [example.document for example in examples if example.label == label]
            self.examples[side] += step * len(documents)
            messages, occurrences = self.messages[side], self.occurrences[side]
            for start in range(0, len(documents), _AT_ONCE):
                rows = list(map(terms_of, documents[start : start + _AT_ONCE]))
                np.add.at(occurrences, np.concatenate(rows), step)
                if self._recipe.textbook:
                    for terms in rows:
                        messages[terms] += step
                else:
                    messages[0] = 0  # Term 0 is in every message, and says nothing.

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Counts)
            and np.array_equal(self.examples, other.examples)
            and np.array_equal(self._tables, other._tables)
        )

    def to_bytes(self) -> bytes:
        used = self._tables != 0
        arrays = {
            "examples": self.examples,
            "used": np.packbits(used),
            "counts": self._tables[used],
        }
        return zlib.compress(pack(self._recipe.fingerprint, arrays), 1)

    @classmethod
    def from_bytes(cls, data: bytes, channel: Channel, settings: ClassifierSettings) -> "Counts":
        """Raises `InputError` for damaged bytes, or those made under other settings."""
        counts = cls(channel, settings)
        try:
            arrays = unpack(counts._recipe.fingerprint, zlib.decompress(data))
        except zlib.error as error:
            raise InputError("the stored counts are damaged") from error
        counts.examples[:] = arrays["examples"]
        used = np.unpackbits(arrays["used"], count=counts._tables.size).view(bool)
        counts._tables.reshape(-1)[used] = arrays["counts"]
        return counts


def tallies(
    channel: Channel,
    settings: ClassifierSettings,
    examples: Sequence[Example],
    counts: Counts | None,
    now: float,
) -> tuple[Tally, Tally | None]:
    """The counts of all the examples and, for the `stable` selection, of the new ones."""
    if counts is None:
        counts = Counts(channel, settings)
        counts.add(examples)
    recipe = Recipe.of(channel, settings)
    if recipe.selection != "stable":
        return counts.tally, None
    new = Counts(channel, settings)
    new.add([example for example in examples if example.taught > recipe.old_until(now)])
    return counts.tally, new.tally
