"""Grouping near-identical messages into campaigns, in the background after they are held.

A text's sketch is the smallest hashes of its short runs of bytes. Comparing two sketches estimates
how much the texts share (Broder's resemblance). The very smallest few hashes are the text's marks,
by which a campaign is looked up.

A message joins a campaign only if it resembles the first member, so a campaign cannot drift. It
must also have the same account, carrier, link domains and signals. Until it is grouped, a message
is listed alone.
"""

import re
import time
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import repeat
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import msgpack

from filterd.store import Store
from filterd.store.campaigns import Campaign, Ungrouped
from filterd.store.states import BATCH, SHELVES, Shelf, rest
from filterd.text.fold import fold_letters

RESEMBLANCE = 0.55
"""Low enough to allow another name, number or link in an SMS of 40 characters."""
LINE_RESEMBLANCE = 0.1
"""The subject and each of the first lines must be this alike too, so that a long footer alone does
not make a campaign."""
TURN_SECONDS = 3

_BUSY_BATCH, _FLOOD_BATCH = 50, 2000
_SKETCH = 48
_MARKS = 4
_RUN = 8
_LINES, _LINE_RUN = 3, 4
_NAME_BYTES = 9
"""A line of up to this many bytes may be just a name, so it is not compared."""
_NUMBER = re.compile(rb"[0-9]+")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Sketches(NamedTuple):
    whole: list[int]
    lines: list[list[int]]

    @classmethod
    def of(cls, message: Ungrouped) -> "_Sketches":
        seed = crc32(f"{message.account} {message.carrier}".rstrip().encode(), message.kin)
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


def group(store: Store, *, is_busy: bool) -> None:
    """The daemon calls this every second."""
    for shelf in SHELVES:
        gather(store, shelf, TURN_SECONDS, is_busy=is_busy)


def gather(store: Store, shelf: Shelf, seconds: float, *, is_busy: bool = False) -> None:
    """Group the newest ungrouped messages, until none is left or the time is up.

    Grouping a new text costs more than filtering it. So a busy daemon takes one small batch, and
    goes on only through a flood of a few texts, which is cheap.
    """
    deadline, limit = time.monotonic() + seconds, _BUSY_BATCH if is_busy else BATCH
    while batch := store.campaigns.ungrouped(shelf, limit):
        # Texts that differ only in their numbers have the same sketches, so one stands for all.
        twins: dict[int, list[Ungrouped]] = {}
        for message in batch:
            twins.setdefault(_form(message), []).append(message)
        members, marks = _placed(store, twins)
        started, is_flood = time.monotonic(), len(twins) < len(batch) / 4
        store.campaigns.assign(members, marks)
        if time.monotonic() > deadline or (is_busy and not is_flood):
            return
        limit = _FLOOD_BATCH if is_flood else BATCH
        rest(started)


def _form(message: Ungrouped) -> int:
    """A mark that two messages share if they differ only in their numbers. No sketch has it."""
    texts = _plain(f"{message.subject}\0{message.opening}\0{message.letters}")
    form = f"{message.kin}\0{message.account}\0{message.carrier}\0".encode() + texts
    return 2**62 | int.from_bytes(blake2b(form, digest_size=8).digest()) >> 2


def _placed(
    store: Store, twins: Mapping[int, Sequence[Ungrouped]]
) -> tuple[dict[str, list[str]], dict[int, Campaign]]:
    """The new members of each campaign, and the marks that are new."""
    # A text that has come before goes where it went then, and needs no sketch.
    known = store.campaigns.marked(list(twins))
    sketches = {form: _Sketches.of(same[0]) for form, same in twins.items() if form not in known}
    known |= store.campaigns.marked(
        list({mark for each in sketches.values() for mark in each.whole[:_MARKS]})
    )
    added: dict[int, Campaign] = {}
    for form, each in sketches.items():
        if not (marks := each.whole[:_MARKS]):
            continue
        candidates = dict.fromkeys(known[mark] for mark in marks if mark in known)
        if not (campaign := next(filter(each.resembles, candidates), None)):
            campaign = Campaign(twins[form][0].id, msgpack.encode(each))
            # Common words give common marks. Those that are taken stay with their campaign.
            for mark in [mark for mark in marks if mark not in known] or marks[:1]:
                known[mark] = added[mark] = campaign
        known[form] = added[form] = Campaign(campaign.id, b"")
    members: dict[str, list[str]] = {}
    for form, same in twins.items():
        for message in same:
            # A message with no letters cannot resemble another, so it is a campaign by itself.
            id = known[form].id if form in known else message.id
            members.setdefault(id, []).append(message.id)
    return members, added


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
