"""Gathering the parts of long messages, across binds, and saying when to judge them.

A part waits for its siblings, unanswered. A peer that sends the next part only after a response is
found out by the first message that waits in vain, and its parts then go on as they come.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from weakref import ref

from filterd.gateways.sms.link import Link, Pace, Request
from filterd.message import Outcome

REMEMBER_SECONDS = 600
"""How long late and retried parts are recognised. Kannel retries after a minute."""
OUT_OF_ORDER_SECONDS = 10
"""How long after a later part an earlier one is still taken for its sibling."""
MAX_REMEMBERED_BYTES = 32 * 2**20
MAX_PART_BYTES = 255
"""A handset takes 140. Anything larger is judged as a message of its own."""

_GROUP_BYTES, _ENTRY_BYTES = 1000, 200
_NEW_BIND_SHARE = 0.05
"""Of the wait, for a new bind of an account that has been seen to wait for responses."""

_Key = tuple[str, str, tuple[str, ...], int, int]
_Content = tuple[bytes, str]


class Group:
    """The parts of one message that have come so far."""

    def __init__(self, key: _Key, began: float, earlier: "Group | None") -> None:
        self.key, self.began = key, began
        self.earlier = earlier
        """The whole message that this one has so far only repeated."""
        self.parts: dict[int, _Content] = {}
        self.whole = False
        self.waiting: list[Request] = []
        self.unanswered: list[ref[Request]] = []
        """Weak, so that a remembered message does not keep a closed connection in memory."""
        self.timer: asyncio.Handle | None = None
        self.stalled: tuple[Pace, int] | None = None
        """If its wait ran out: whose parts waited, and how many."""
        self.size: int = (
            _GROUP_BYTES + _ENTRY_BYTES * len(key[2]) + (earlier.size if earlier else 0)
        )
        self.busy = False
        """Some parts are being scored or stored, and others wait to learn how that ends."""
        self.outcome: Outcome | None = None
        """Once it is held or rejected."""
        self.ids: dict[int, str] = {}
        """Of the parts that are held."""
        self.passed: set[int] = set()
        """The parts that went on before the message was whole."""

    def takes(self, number: int, content: _Content, now: float) -> bool:
        """References are reused, by some senders for every message, so the key is not enough."""
        if self.whole or number in self.parts:
            return not self.whole and self.parts[number] == content
        if self.waiting or number > min(self.parts):
            return True
        if self.earlier:
            return self.earlier.parts[number] == content
        return now < self.began + OUT_OF_ORDER_SECONDS


class Parts:
    def __init__(self, judge: Callable[[Group], None]) -> None:
        """`judge` takes the group's waiting requests."""
        self._judge = judge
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
            group.parts[number], group.whole = content, len(group.parts) + 1 == total
            size = len(part.content) + _ENTRY_BYTES
            group.size, self._bytes = group.size + size, self._bytes + size
            self._learn_pace(group, request)
        if group.whole or (group.earlier and group.earlier.parts[number] != content):
            group.earlier = None
        if group.whole:
            group.unanswered = []
            self.flush(group)
        elif group.outcome or 0 < link.pace.parts <= len(group.unanswered) or not seconds:
            # Not at once: should a sibling be in the same packet after all, it is seen first.
            self._set_timer(group, self._loop.call_soon(self.flush, group))
        elif new or not group.timer:
            if not link.pace.parts and link.route in self._stepwise_routes:
                seconds *= _NEW_BIND_SHARE
            self._set_timer(group, self._loop.call_later(seconds, self._time_out, group, link))

    def flush(self, group: Group) -> None:
        self._set_timer(group, None)
        if group.busy or not group.waiting:
            return
        earlier = group.earlier
        if earlier and (earlier.outcome or earlier.busy):
            # These are retries of a message that is held, and they follow it.
            earlier.waiting += group.waiting
            group.waiting = []
            self._remember(earlier)
            self.flush(earlier)
        else:
            self._judge(group)

    def hurry(self, link: Link) -> None:
        for group in [g for g in self._timed if any(r.link is link for r in g.waiting)]:
            self.flush(group)

    def _group(self, key: _Key, number: int, content: _Content) -> Group:
        now, groups = self._loop.time(), self._groups
        while groups and (
            self._bytes > MAX_REMEMBERED_BYTES
            or next(iter(groups.values())).began < now - REMEMBER_SECONDS
        ):
            self._bytes -= groups.popitem(last=False)[1].size
        last = groups.get(key)
        if last and last.takes(number, content, now):
            return last
        repeats = last and last.whole and last.parts[number] == content
        if last and last.outcome and number in last.passed:
            # It may begin another message, which must not be held for the sake of this one.
            repeats = False
        return self._remember(Group(key, now, last if repeats else None))

    def _remember(self, group: Group) -> Group:
        if replaced := self._groups.pop(group.key, None):
            self._bytes -= replaced.size
        self._groups[group.key] = group
        self._bytes += group.size
        return group

    def _learn_pace(self, group: Group, request: Request) -> None:
        link = request.link
        siblings = (sibling() for sibling in group.unanswered)
        group.unanswered = [ref(r) for r in (*siblings, request) if r and r in r.link.unanswered]
        if group.stalled:
            pace, parts = group.stalled
            pace.parts = link.pace.parts = parts
            group.stalled = None
            self._stepwise_routes.add(link.route)
        if len(group.unanswered) > max(link.pace.parts, 1):
            link.pace.parts = 0
            self._stepwise_routes.discard(link.route)

    def _time_out(self, group: Group, link: Link) -> None:
        if not group.earlier:
            group.stalled = link.pace, len(group.waiting)
        self.flush(group)

    def _set_timer(self, group: Group, timer: asyncio.Handle | None) -> None:
        if group.timer:
            group.timer.cancel()
        group.timer = timer
        (self._timed.add if timer else self._timed.discard)(group)
