"""Grouping near-identical messages into campaigns, after they are held and off the hot path.

A message's sketch is the smallest hashes of its 8-byte runs, which estimates how much text two
messages share (Broder's resemblance). The very smallest are its marks, by which a campaign is
looked up. A message joins only if it resembles the campaign's first, so a campaign cannot drift.
Until it is grouped, a message is listed alone.
"""

import re
import time

import numpy as np

from filterd.message import CHANNELS, Channel
from filterd.store import Store
from filterd.store.campaigns import Campaign
from filterd.store.states import Kept

RESEMBLANCE = 0.55
"""Enough for another name, number or link in an SMS of 40 characters."""

_SKETCH = 48
_MARKS = 4
_RUN = 8
_NUMBER = re.compile(rb"[0-9]+")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def gather(store: Store, shelf: Kept, seconds: float) -> None:
    """Group the newest ungrouped messages, until none is left or the time is up."""
    deadline = time.monotonic() + seconds
    while batch := store.campaigns.ungrouped(shelf):
        sketches = {id: _sketch(channel, letters) for id, channel, letters in batch}
        marks = {mark for sketch in sketches.values() for mark in sketch[:_MARKS]}
        known = store.campaigns.marked(list(marks))
        members: dict[str, str] = {}
        founded: dict[int, Campaign] = {}
        for id, sketch in sketches.items():
            candidates = dict.fromkeys(known[mark] for mark in sketch[:_MARKS] if mark in known)
            campaign = next((one for one in candidates if _resembles(sketch, one)), None)
            if not campaign:
                campaign = Campaign(id, np.array(sketch, "<u4").tobytes())
                # Common words give common marks. Those that are taken stay with their campaign.
                free = [mark for mark in sketch[:_MARKS] if mark not in known] or sketch[:1]
                for mark in free:
                    known[mark] = founded[mark] = campaign
            members[id] = campaign.id
        store.campaigns.assign(members, founded)
        if time.monotonic() > deadline:
            return


def _sketch(channel: Channel, letters: str) -> list[int]:
    if not letters:
        return []
    text = _NUMBER.sub(b"0", letters.encode()).ljust(_RUN)
    runs = np.ndarray((len(text) - _RUN + 1,), "<u8", text, strides=(1,))
    mixed = (runs + np.uint64(CHANNELS.index(channel))) * _MIXER
    hashes = ((mixed ^ (mixed >> np.uint64(29))) * _MIXER >> np.uint64(32)).astype(np.uint32)
    hashes.sort()
    return list(dict.fromkeys(hashes[: _SKETCH * 4].tolist()))[:_SKETCH]


def _resembles(sketch: list[int], campaign: Campaign) -> bool:
    other: list[int] = np.frombuffer(campaign.sketch, "<u4").tolist()
    sample = sorted({*sketch, *other})[:_SKETCH]
    return len(set(sketch).intersection(other, sample)) >= RESEMBLANCE * len(sample)
