"""Grouping near-identical messages into campaigns, after they are held and off the hot path.

A sketch is the smallest hashes of a text's short runs of bytes, which estimates how much two texts
share (Broder's resemblance). The very smallest are its marks, by which a campaign is looked up. A
message joins only if it resembles the campaign's first, so a campaign cannot drift. It must also
have the same account, link domains and signals. Until it is grouped, a message is listed alone.
"""

import re
import time
from itertools import repeat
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
LINE_RESEMBLANCE = 0.1
"""Of the subject, and of each of the first lines. A long footer alone makes no campaign."""

_SKETCH = 48
_MARKS = 4
_RUN = 8
_LINES, _LINE_RUN = 3, 4
_NAME_BYTES = 9
"""A line that is no longer may be just a name."""
_NUMBER = re.compile(rb"[0-9]+")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Sketches(NamedTuple):
    whole: list[int]
    lines: list[list[int]]

    @classmethod
    def of(cls, message: Ungrouped) -> "_Sketches":
        seed = crc32(message.account.encode(), message.kin)
        lines = [_plain(fold_letters(line)) for line in message.opening.split("\n")]
        lines = [line for line in lines if len(line) > _NAME_BYTES][:_LINES]
        short = [
            _sketch(line, 0, _LINE_RUN) for line in (_plain(fold_letters(message.subject)), *lines)
        ]
        return cls(_sketch(_plain(message.letters), seed, _RUN), short)

    def resembles(self, campaign: Campaign) -> bool:
        whole, lines = msgpack.decode(campaign.sketch)
        return _resembles(self.whole, whole, RESEMBLANCE) and all(
            map(_resembles, self.lines, lines, repeat(LINE_RESEMBLANCE))
        )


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


def _sketch(text: bytes, seed: int, run: int) -> list[int]:
    if not text:
        return []
    text = text.ljust(run)
    runs = np.ndarray((len(text) - run + 1,), f"<u{run}", text, strides=(1,)).astype(np.uint64)
    mixed = (runs + np.uint64(seed)) * _MIXER
    hashes = ((mixed ^ (mixed >> np.uint64(29))) * _MIXER >> np.uint64(32)).astype(np.uint32)
    hashes.sort()
    return list(dict.fromkeys(hashes[: _SKETCH * 4].tolist()))[:_SKETCH]


def _resembles(sketch: list[int], other: list[int], least: float) -> bool:
    sample = sorted({*sketch, *other})[:_SKETCH]
    return len(set(sketch).intersection(other, sample)) >= least * len(sample)
