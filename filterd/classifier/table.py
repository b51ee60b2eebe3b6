"""The default model's table: one 32-bit cell for each term, so a look-up is one cache miss.

From the top a cell holds the weight (20 bits, signed), how common the term is (3 bits) and its
strength (9 bits).

A site's model has a second table, the fallback. Its cells hold the starter's weight (13 bits,
signed), how far the term marks the site's own traffic (10 bits, signed) and the starter's strength.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.int32]
Floats = NDArray[np.floating]
_Amount = TypeVar("_Amount", float, Floats)

WEIGHT_UNIT = 2**-12
STRENGTH_UNIT = 2**-4
TERM_LENGTH = 0.125
"""What even an unknown term adds to the length, so that a strange message stays in doubt."""
LENGTH_FLOOR = 20
"""Added to the strengths of a message, so that two words do not weigh as much as two hundred."""
DOUBT = 2.0
"""The margin by which term 0 leans to ham. Every message has that term and no fit can change it,
so a message with little to go on passes, whatever the mix of examples. In a long message it is
divided by a large length, and hardly counts."""

WEIGHT_SHIFT = 12
MAX_STRENGTH = 2**9 - 1
_MAX_COMMONNESS = 2**3 - 1
COMMONNESS_MASK = _MAX_COMMONNESS << 9

STARTER_SHIFT, LIKENESS_SHIFT, LIKENESS_BITS = 19, 9, 10
STARTER_UNIT, LIKENESS_UNIT = 2**-7, 2**-8
NO_FALLBACK: Cells = np.zeros(0, np.int32)


class Scale(NamedTuple):
    """The line that turns a margin into log-odds."""

    slope: float
    shift: float


USUAL_SCALE = Scale(slope=4.0, shift=0.0)


class Fitted(NamedTuple):
    """What a fit gives."""

    cells: Cells
    scale: Scale
    bar: float
    """What a passage must score to count against a message."""
    fallback: Cells = NO_FALLBACK
    fallback_bias: float = 0

    @property
    def bias(self) -> float:
        # A message with no other term than term 0 stays below even odds.
        return min(self.scale.shift, self.scale.slope * DOUBT / length(0.0, 1.0) / 2)


def weights(cells: Cells) -> Cells:
    """In `WEIGHT_UNIT`s."""
    return cells >> WEIGHT_SHIFT


def strengths(cells: Cells) -> Cells:
    """In `STRENGTH_UNIT`s."""
    return cells & MAX_STRENGTH


def commonness(cells: Cells) -> Cells:
    return cells >> 9 & _MAX_COMMONNESS


def commonness_of(messages: NDArray[np.number]) -> Cells:
    """0 for a term in at most one message, and 1 more each time that their number quadruples."""
    levels = np.ceil(np.log2(np.maximum(messages, 1)) / 2)
    return np.asarray(np.minimum(levels, _MAX_COMMONNESS), np.int32)


def rarity(levels: Cells) -> Floats:
    """A term's share of a correction: about one over the number of messages that hold it."""
    return 0.25**levels


def length(strength: _Amount, terms: _Amount) -> _Amount:
    """What divides a message's weights, given the sum of its strengths and its number of terms."""
    root: _Amount = (strength + terms * TERM_LENGTH + LENGTH_FLOOR) ** 0.5
    return root


def storable(strength: Floats) -> Floats:
    """Each strength as a cell would give it back."""
    units = np.minimum(np.rint(strength / STRENGTH_UNIT), MAX_STRENGTH)
    return np.asarray(units * STRENGTH_UNIT, np.float32)


def cells(weight: Floats, levels: Cells, strength: Floats) -> Cells:
    units = _units(weight / WEIGHT_UNIT, 32 - WEIGHT_SHIFT)
    low = (storable(strength) / STRENGTH_UNIT).astype(np.int32)
    return np.asarray(units << WEIGHT_SHIFT | levels << 9 | low)


def fallback(starter: Cells, terms: NDArray[np.intp], likeness: Floats) -> Cells:
    """The fallback table, made from the starter's table and the likeness of these terms."""
    table = np.zeros(len(starter), np.int32)
    used = np.flatnonzero(starter)
    weight = _units(weights(starter[used]) * WEIGHT_UNIT / STARTER_UNIT, 32 - STARTER_SHIFT)
    table[used] = weight << STARTER_SHIFT | strengths(starter[used])
    marks = _units(likeness / LIKENESS_UNIT, LIKENESS_BITS) & 2**LIKENESS_BITS - 1
    table[terms] |= marks << LIKENESS_SHIFT
    return table


def _units(amounts: Floats, bits: int) -> Cells:
    most = 2 ** (bits - 1) - 1
    return np.asarray(np.clip(np.rint(amounts), -most, most), np.int32)


def scaled(table: Cells, factor: float) -> Cells:
    """A copy of a table that is mostly empty, with every weight multiplied."""
    copy = np.zeros(len(table), np.int32)
    used = np.flatnonzero(table)
    copy[used] = reweighted(table[used], factor)
    return copy


def reweighted(cells: Cells, factor: float) -> Cells:
    """The cells with every weight multiplied."""
    units = _units(weights(cells).astype(np.float32) * factor, 32 - WEIGHT_SHIFT)
    return np.asarray(units << WEIGHT_SHIFT | cells & 2**WEIGHT_SHIFT - 1)
