"""Gathering the parts of long messages, across binds, and saying when to judge them.

A part waits for its siblings, unanswered. A peer that sends the next part only after a response is
found out by the first message that waits in vain, and its parts then go on as they come.

Some senders give every message the same reference, and many begin alike. So a part one always
begins a new group, and no stray part before it can decide the fate of a message that is in order.
The exception is a part that has gone on: the handset will join it with whatever comes next, so
that text is judged too.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from weakref import ref

from filterd.gateways.sms.link import Link, Pace, Request
from filterd.policy.outcome import Outcome

REMEMBER_SECONDS = 600
"""How long late and retried parts are recognised. Kannel retries after a minute."""
MAX_REPEATS = 16
"""How often one message's parts may be repeated. Each is kept, so any more begin a new message."""
MAX_REMEMBERED_BYTES = 32 * 2**20
MAX_PART_BYTES = 255
"""A handset takes 140. Anything larger is judged as a message of its own."""

_GROUP_BYTES, _ENTRY_BYTES = 1000, 200
_NEW_BIND_SHARE = 0.05
"""A new bind gets only this share of the wait if its account is known to wait for responses."""

_Key = tuple[str, str, tuple[str, ...], int, int]
_Content = tuple[bytes, str]
Contents = Mapping[int, _Content]
_Passes = Callable[[Request, Contents], bool]


def _numbered_content(request: Request) -> tuple[int, _Content]:
    part = request.part
    assert part.place and part.encoding
    return part.place[2], (part.content, part.encoding)


class Stage(Enum):
    """How far a group has come. It leaves GATHERING for good when its first parts are judged."""

    GATHERING = auto()
    """Every part that has come is still waiting."""
    OPEN = auto()
    """Some parts have stopped waiting, and nothing is settled for the others."""
    PASSED = auto()
    """It was judged whole, and held for nobody."""
    STOPPED = auto()
    """It was held or rejected, and later parts share that outcome."""


class Handset:
    """The parts that have gone on under one key, and that a handset cannot yet have shown.

    Of two parts with one number, some handsets keep the first and some the latest.
    """

    __slots__ = ("first", "latest")

    def __init__(self) -> None:
        self.first: dict[int, _Content] = {}
        self.latest: dict[int, _Content] = {}

    def receive(self, number: int, content: _Content, total: int) -> None:
        self.first.setdefault(number, content)
        self.latest[number] = content
        if len(self.latest) == total:
            self.first, self.latest = {}, {}

    def would_join(self, requests: Sequence[Request], total: int) -> Iterator[Contents]:
        """Each text that it would put together, whole or not, if these parts went on."""
        trial = Handset()
        trial.first, trial.latest = dict(self.first), dict(self.latest)
        for request in requests:
            # The part that completes a text leaves the handset with new, empty tables.
            joined = trial.latest, trial.first
            trial.receive(*_numbered_content(request), total)
            if not trial.latest or request is requests[-1]:
                yield from joined


class Group:
    """The parts of one message that have come so far. Only this module changes one."""

    def __init__(self, key: _Key, began: float, handset: Handset) -> None:
        self.began, self.total = began, key[4]
        self.handset = handset
        """Shared with the groups before and after it under the same key."""
        self.stage = Stage.GATHERING
        self.busy = False
        """Whether some of its parts are being scored or stored. Any others wait for that."""
        self.outcome: Outcome | None = None
        """What stopped it, while it is STOPPED."""
        self.parts: dict[int, _Content] = {}
        self.repeats = 0
        self.strays: Group | None = None
        """The parts that were waiting when part one came. They may be this message's, or not."""
        self.original: Contents = {}
        """The earlier message that passed, for as long as this one only repeats its parts."""
        self.waiting: list[Request] = []
        self.unanswered: list[ref[Request]] = []
        """Weak, so that a remembered message does not keep a closed connection in memory."""
        self.timer: asyncio.Handle | None = None
        self.stalled: tuple[Pace, int] | None = None
        """If its wait ran out: whose parts waited, and how many."""
        self.size = _GROUP_BYTES + _ENTRY_BYTES * len(key[2])

    @property
    def whole(self) -> bool:
        return len(self.parts) == self.total

    def takes(self, number: int, content: _Content) -> bool:
        if number == 1:
            return False
        if number in self.parts:
            return self.parts[number] == content and self.repeats < MAX_REPEATS
        return self.stage is Stage.GATHERING or number > min(self.parts)

    def take_waiting(self) -> list[Request]:
        if self.stage is Stage.GATHERING:
            self.stage = Stage.OPEN
        waiting, self.waiting = self.waiting, []
        return waiting

    def to_judge(self, requests: Sequence[Request], passes: _Passes) -> Contents:
        """Its own parts, unless a handset would join these with earlier ones into a bad text."""
        own = self.original or self.parts
        # The usual case: the handset has nothing, and gets each part once.
        if not self.handset.latest and len(requests) == len(own) and not self.repeats:
            return own
        tried = [own]
        for joined in self.handset.would_join(requests, self.total):
            stale = not any(_numbered_content(request) in joined.items() for request in requests)
            if stale or any(joined.items() <= other.items() for other in tried):
                continue
            tried.append(joined)
            if passes(requests[0], joined):
                continue
            if own.items() <= joined.items():
                # They are one message, so the next message's parts must not take their places.
                self.parts, self.original = dict(joined), {}
                return joined
            return joined if passes(requests[0], own) else own
        return own

    def began_screening(self) -> None:
        assert self.stage is not Stage.GATHERING
        self.busy = True

    def went_on(self, requests: Sequence[Request]) -> None:
        for request in requests:
            number, content = _numbered_content(request)
            self.handset.receive(number, content, self.total)

    def decided(self, requests: Sequence[Request], outcome: Outcome) -> None:
        assert self.stage is not Stage.GATHERING
        if outcome.fate in ("held", "reject"):
            self.stage, self.outcome = Stage.STOPPED, outcome
            return
        if not outcome.is_refused:
            self.went_on(requests)
        if self.stage is not Stage.STOPPED:
            self.stage = Stage.PASSED if self.whole and outcome.is_delivered_to_all else Stage.OPEN

    def lost_held_copy(self) -> None:
        assert self.stage is Stage.STOPPED
        self.stage, self.outcome = Stage.OPEN, None

    def with_strays(self) -> dict[int, _Content]:
        """Its parts and the strays'. Empty if there are no strays, or if the two disagree."""
        theirs = self.strays.parts if self.strays else {}
        joined = theirs | self.parts
        return joined if theirs and theirs.items() <= joined.items() else {}


class Parts:
    def __init__(self, judge: Callable[[Group, list[Request]], None], passes: _Passes) -> None:
        """`judge` gets the requests that wait no more. `passes` only says what it would do."""
        self._judge, self._passes = judge, passes
        self._loop = asyncio.get_running_loop()
        self._groups: OrderedDict[_Key, Group] = OrderedDict()
        self._bytes = 0
        self._timed: set[Group] = set()
        self._stepwise_routes: set[str] = set()

    def add(self, request: Request, seconds: float) -> None:
        part, link = request.part, request.link
        assert part.place and part.encoding
        reference, total, number = part.place
        content = part.content, part.encoding
        group = self._group(
            (link.route, part.sender, part.recipients, reference, total), number, content
        )
        group.waiting.append(request)
        if new := number not in group.parts:
            group.parts[number] = content
            self._charge(group, (content,))
            self._learn_pace(group, request)
        else:
            group.repeats += 1
        whole = group.whole
        if group.original and (whole or group.original.get(number) != content):
            group.original = {}
        stepwise = not group.strays and 0 < link.pace.parts <= len(group.unanswered)
        if whole or self._only_overtaken(group, request):
            group.unanswered = []
            self.flush(group)
        elif group.outcome or stepwise or not seconds:
            # It waits one turn of the loop, in case a sibling is in the same packet after all.
            self._set_timer(group, self._loop.call_soon(self.flush, group))
        elif new or not group.timer:
            if not group.strays and not link.pace.parts and link.route in self._stepwise_routes:
                seconds *= _NEW_BIND_SHARE
            self._set_timer(group, self._loop.call_soon(self._wait, group, link, seconds))

    def flush(self, group: Group) -> None:
        self._set_timer(group, None)
        self._settle_strays(group)
        if group.waiting and not group.busy:
            self._judge(group, group.take_waiting())

    def ended_screening(self, group: Group) -> None:
        if group.busy:
            group.busy = False
            self.flush(group)

    def hurry(self, link: Link) -> None:
        for group in list(self._timed):
            if any(request.link is link for request in group.waiting):
                self.flush(group)
            elif (strays := group.strays) and any(r.link is link for r in strays.waiting):
                group.strays = None
                self.flush(strays)

    def _only_overtaken(self, group: Group, request: Request) -> bool:
        """Parts on different binds often change places, and must not pay the wait each time."""
        if not group.strays or all(r.link is request.link for r in group.strays.waiting):
            return False
        joined = group.with_strays()
        return len(joined) == group.total and self._passes(request, joined)

    def _settle_strays(self, group: Group) -> None:
        """Once a group stops waiting, strays that fit join it, and others are judged alone."""
        if not (strays := group.strays):
            return
        joined, group.strays = group.with_strays(), None
        if joined:
            group.parts, group.waiting = joined, strays.waiting + group.waiting
            group.original = {}
        else:
            self.flush(strays)

    def _group(self, key: _Key, number: int, content: _Content) -> Group:
        now, groups = self._loop.time(), self._groups
        while groups and (
            self._bytes > MAX_REMEMBERED_BYTES
            or next(iter(groups.values())).began < now - REMEMBER_SECONDS
        ):
            self._bytes -= groups.popitem(last=False)[1].size
        last = groups.get(key)
        if last and last.takes(number, content):
            return last
        group = groups[key] = Group(key, now, last.handset if last else Handset())
        groups.move_to_end(key)
        self._bytes += group.size - (last.size if last else 0)
        if last:
            self._charge(group, (*last.handset.first.values(), *last.handset.latest.values()))
            if number == 1:
                self._succeed(last, group)
        return group

    def _succeed(self, last: Group, group: Group) -> None:
        self._settle_strays(last)
        if last.stage is Stage.PASSED:
            group.original = last.parts
        elif last.stage is not Stage.GATHERING:
            return
        elif last.whole or len(last.waiting) > last.total:
            # Repeats must not put off its verdict for ever.
            self.flush(last)
            return
        else:
            self._set_timer(last, None)
            group.strays = last
        self._charge(group, last.parts.values())

    def _charge(self, group: Group, parts: Iterable[_Content]) -> None:
        """Count these parts towards the memory that the group takes."""
        for content, _ in parts:
            group.size += len(content) + _ENTRY_BYTES
            self._bytes += len(content) + _ENTRY_BYTES

    def _learn_pace(self, group: Group, request: Request) -> None:
        link = request.link
        siblings, group.unanswered = group.unanswered, [ref(request)]
        for weak in siblings:
            if (sibling := weak()) and sibling in sibling.link.unanswered:
                group.unanswered.append(weak)
        if group.stalled:
            pace, parts = group.stalled
            pace.parts = link.pace.parts = parts
            group.stalled = None
            self._stepwise_routes.add(link.route)
        if len(group.unanswered) > (link.pace.parts or 1):
            link.pace.parts = 0
            self._stepwise_routes.discard(link.route)

    def _wait(self, group: Group, link: Link, seconds: float) -> None:
        """Called after a turn of the loop. Most groups are whole by then, and need no timer."""
        group.timer = self._loop.call_later(seconds, self._time_out, group, link)

    def _time_out(self, group: Group, link: Link) -> None:
        if not group.original:
            group.stalled = link.pace, len(group.waiting)
        self.flush(group)

    def _set_timer(self, group: Group, timer: asyncio.Handle | None) -> None:
        if group.timer:
            group.timer.cancel()
        group.timer = timer
        (self._timed.add if timer else self._timed.discard)(group)
