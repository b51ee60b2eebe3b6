"""The state of things: traffic and corrections by the day, and the channels."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from filterd.config import Settings
from filterd.learning.live import ChannelModel
from filterd.message import CHANNELS, LABELS, Channel, Label
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.queue import Share
from filterd.store.states import Shelf
from filterd.store.traffic import HANDLINGS, Handling

DAYS = 14


class Day(Struct):
    date: date
    traffic: dict[Handling, int]
    corrections: dict[Label, int]


class ChannelState(Struct):
    state: Literal["holding", "rejecting", "tagging", "passing", "observing"]
    """The most that the model may do to a message."""
    examples: Mapping[Label, int]
    min_examples: int
    fitted: float
    unfitted: int
    samples: bool


class Overview(Struct):
    waiting: dict[Shelf, int]
    held_bytes: int
    max_bytes: int
    channels: dict[Channel, ChannelState]
    days: list[Day]
    shares: list[Share]
    """What each account has with each carrier."""

    def by(self, key: Literal["account", "carrier"]) -> list[Share]:
        """The shares summed for each account or each carrier, the largest first."""
        sums: dict[str, Share] = {}
        for share in self.shares:
            if name := getattr(share, key):
                total = sums.setdefault(name, replace(Share("", ""), **{key: name}))
                total.held += share.held
                total.releasing += share.releasing
        return sorted(sums.values(), key=lambda total: -total.held - total.releasing)


def overview(
    settings: Settings, channels: Mapping[Channel, ChannelModel], store: Store
) -> Overview:
    dates = [date.today() - timedelta(ago) for ago in reversed(range(DAYS))]
    start = time.mktime(dates[0].timetuple())
    counts: Counter[tuple[date, str]] = Counter()
    for (hour, _, action), count in store.traffic.since(int(start // 3600)).items():
        counts[date.fromtimestamp(hour * 3600), action] += count
    corrections = store.examples.corrections(start)
    counts.update((date.fromtimestamp(at), label) for at, label in corrections)
    days = [
        Day(
            day,
            {action: counts[day, action] for action in HANDLINGS},
            {label: counts[day, label] for label in LABELS},
        )
        for day in dates
    ]
    return Overview(
        store.queue.totals(),
        store.counters()["held.bytes"],
        settings.quarantine.max_bytes,
        channel_states(settings, channels),
        days,
        store.queue.shares(),
    )


def waiting(store: Store) -> dict[str, int]:
    """The counts for the queue's tabs: each shelf, what was only observed, and the reports."""
    observed = store.queue.count(Filter(shelf="tagged", action="quarantine"))
    reports = 0 if store.reach.is_limited else store.reports.count()
    shelves = {str(shelf): count for shelf, count in store.queue.totals().items()}
    return shelves | {"observed": observed, "reports": reports}


def channel_states(
    settings: Settings, channels: Mapping[Channel, ChannelModel]
) -> dict[Channel, ChannelState]:
    states = {}
    for channel in CHANNELS:
        live, own = channels[channel], settings.channel(channel)
        needed = settings.classifier.min_examples
        states[channel] = one = ChannelState(
            "holding", live.examples, needed, live.fitted, live.unfitted, bool(own.sample_per_day)
        )
        if own.observe:
            one.state = "observing"
        elif own.on_spam == "pass":
            one.state = "passing"
        elif own.on_spam == "tag" or not live.holds:
            one.state = "tagging"
        elif own.on_spam == "reject":
            one.state = "rejecting"
    return states
