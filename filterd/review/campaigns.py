"""Grouping near-identical messages into campaigns, after they are held and off the hot path.

A sketch is the smallest hashes of a text's short runs of bytes, which estimates how much two texts
share (Broder's resemblance). The very smallest are its marks, by which a campaign is looked up. A
message joins only if it resembles the campaign's first, so a campaign cannot drift. It must also
have the same account, link domains and signals. Until it is grouped, a message is listed alone.
"""

import re
import time
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import msgpack

from filterd.store import Store
from filterd.store.campaigns import Campaign, Ungrouped
from filterd.store.states import Kept
from filterd.text.fold import fold_letters

RESEMBLANCE = 0.55
"""Enough for another name, number or link in an SMS of 40 characters."""
OPENING_RESEMBLANCE = 0.3
"""Of the subject, and of the text's first letters. A long footer alone makes no campaign."""

_SKETCH = 48
_MARKS = 4
_RUN = 8
_OPENING_BYTES = 48
_NUMBER = re.compile(rb"[0-9]+")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Sketches(NamedTuple):
    whole: list[int]
    subject: list[int]
    opening: list[int]

    @classmethod
    def of(cls, message: Ungrouped) -> "_Sketches":
        seed = crc32(message.account.encode(), message.kin)
        subject, opening = (_plain(fold_letters(t)) for t in (message.subject, message.opening))
        texts = _plain(message.letters), subject, opening[:_OPENING_BYTES]
        return cls(*(_sketch(text, seed) for text in texts))

    def resembles(self, campaign: Campaign) -> bool:
        least = RESEMBLANCE, OPENING_RESEMBLANCE, OPENING_RESEMBLANCE
        return all(map(_resembles, self, msgpack.decode(campaign.sketch), least))


def gather(store: Store, shelf: Kept, seconds: float) -> None:
    """Group the newest ungrouped messages, until none is left or the time is up."""
    deadline = time.monotonic() + seconds
    while batch := store.campaigns.ungrouped(shelf):
        sketches = {message.id: _Sketches.of(message) for message in batch}
        marks = {mark for each in sketches.values() for mark in each.whole[:_MARKS]}
        known = store.campaigns.marked(list(marks))
        members: dict[str, str] = {}
        founded: dict[int, Campaign] = {}
        for id, each in sketches.items():
            own = each.whole[:_MARKS]
            candidates = dict.fromkeys(known[mark] for mark in own if mark in known)
            if not (campaign := next(filter(each.resembles, candidates), None)):
                campaign = Campaign(id, msgpack.encode(each))
                # Common words give common marks. Those that are taken stay with their campaign.
                for mark in [mark for mark in own if mark not in known] or own[:1]:
                    known[mark] = founded[mark] = campaign
            members[id] = campaign.id
        store.campaigns.assign(members, founded)
        if time.monotonic() > deadline:
            return


def _plain(letters: str) -> bytes:
    return _NUMBER.sub(b"0", letters.encode())


def _sketch(text: bytes, seed: int) -> list[int]:
    if not text:
        return []
    text = text.ljust(_RUN)
    runs = np.ndarray((len(text) - _RUN + 1,), "<u8", text, strides=(1,))
    mixed = (runs + np.uint64(seed)) * _MIXER
    hashes = ((mixed ^ (mixed >> np.uint64(29))) * _MIXER >> np.uint64(32)).astype(np.uint32)
    hashes.sort()
    return list(dict.fromkeys(hashes[: _SKETCH * 4].tolist()))[:_SKETCH]


def _resembles(sketch: list[int], other: list[int], least: float) -> bool:
    sample = sorted({*sketch, *other})[:_SKETCH]
    return len(set(sketch).intersection(other, sample)) >= least * len(sample)
