"""The state of things: traffic and corrections by the day, the channels, and the history."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

from filterd.config import Settings
from filterd.learning.live import ChannelModel
from filterd.message import ACTIONS, CHANNELS, LABELS, Action, Channel, Label
from filterd.review.upkeep import UNDO_SECONDS
from filterd.store import Store
from filterd.store.audit import Deed, Event
from filterd.store.states import Shelf

DAYS = 14
EXCERPT = 80


class Day(Struct):
    date: date
    traffic: dict[Action, int]
    corrections: dict[Label, int]


class ChannelState(Struct):
    state: Literal["holding", "rejecting", "tagging", "passing", "observing"]
    """The most that the model may do to a message."""
    examples: Mapping[Label, int]
    min_examples: int
    fitted: float
    unfitted: int


class Overview(Struct):
    waiting: dict[Shelf, int]
    held_bytes: int
    max_bytes: int
    channels: dict[Channel, ChannelState]
    days: list[Day]


class HistoryEntry(Struct):
    """An event, as a reviewer is shown it."""

    id: str
    time: float
    actor: str
    deed: Deed
    detail: str
    messages: int
    taught: int
    label: Label | None
    excerpt: str
    """Of an example that it taught, for as long as that is an example."""
    undone: bool
    undoable: bool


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
            {action: counts[day, action] for action in ACTIONS},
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
    )


def channel_states(
    settings: Settings, channels: Mapping[Channel, ChannelModel]
) -> dict[Channel, ChannelState]:
    states = {}
    for channel in CHANNELS:
        live, own = channels[channel], settings.channel(channel)
        needed = settings.classifier.min_examples
        states[channel] = one = ChannelState(
            "holding", live.examples, needed, live.fitted, live.unfitted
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


def history(store: Store, limit: int, before: str = "") -> list[HistoryEntry]:
    return [record(store, event) for event in store.audit.latest(limit, before)]


def record(store: Store, event: Event) -> HistoryEntry:
    label, excerpt = None, ""
    if event.lessons:
        lesson = event.lessons[0]
        label = lesson.label
        if example := store.examples.find(lesson.channel, lesson.identity):
            excerpt = (example.document.subject or example.document.text)[:EXCERPT]
    what = event.id, event.time, event.actor, event.deed, event.detail, event.messages
    restorable = event.deed in ("spam", "delete") and time.time() < event.time + UNDO_SECONDS
    undoable = not event.undone and (restorable or bool(event.lessons))
    return HistoryEntry(*what, len(event.lessons), label, excerpt, event.undone, undoable)
