"""What the journal costs each message, and how fast `trace` searches a full one."""

import random
import statistics
import time
from collections.abc import Iterator

from benchmarks.speed.bench import Bench, command, heading, row, serving
from benchmarks.speed.sms import encoded, smsc, submit
from filterd import config
from filterd.review.trace import Query, trace
from filterd.store import Store
from filterd.store.journal import Entry
from tests.peers.sms_wire import SMPP

ENTRIES = 1_000_000
_MESSAGES, _RUNS, _PER_SAVE = 20_000, 9, 100


def _entries(first: int, began: float, chance: random.Random) -> Iterator[Entry]:
    for number in range(first, first + _PER_SAVE):
        sender = f"sender{chance.randrange(50_000)}@shop{chance.randrange(5000)}.example"
        to = "once@corp.example" if number == 7 else f"user{chance.randrange(5000)}@corp.example"
        queue_id = f"{chance.getrandbits(40):X}"
        yield Entry(
            *(began + number, "mail", "milter", "in", sender, [to], sender, "192.0.2.1", ""),
            *(queue_id, f"{chance.getrandbits(96):x}@shop.example", "", -3.0),
            *("pass", "model", "model", 0, "deliver"),
        )


def fill(store: Store, count: int) -> None:
    chance, began = random.Random(0), time.time() - count
    for first in range(0, count, _PER_SAVE):
        store.journal.add(list(_entries(first, began, chance)))


def journal(bench: Bench) -> None:
    site = bench.site()
    fill(store := Store(config.load(site.config)), ENTRIES)
    heading(f"among {ENTRIES:,} entries", "found", "the search, s", "the whole command, s")
    for recipient in "once@corp.example", "user77@corp.example", "nobody@corp.example":
        started = time.perf_counter()
        found = len(trace(store, Query(recipient=recipient)))
        seconds = time.perf_counter() - started
        row(recipient, found, seconds, command(site, 1, "trace", "--recipient", recipient).seconds)

    # An SMS is the cheapest message, so the journal's share is largest there.
    taught, unseen = bench.halves("sms-zh")
    messages = encoded(SMPP, unseen, _MESSAGES)
    with smsc(SMPP) as upstream:
        off, on = (
            bench.site(taught, smpp={"upstream": upstream}, journal={"keep_days": days})
            for days in (0, 30)
        )
        with serving(off), serving(on):
            costs = [
                [
                    1e6 / submit(SMPP, s.settings["smpp"]["listen"], [s.process.pid], messages).rate
                    for s in (off, on)
                ]
                for _ in range(_RUNS)
            ]
    without, with_it = map(statistics.median, zip(*costs, strict=True))
    print()
    heading("CPU µs an SMS over SMPP, journal off", "on", "added")
    row(without, with_it, f"{with_it / without - 1:+.0%}")
