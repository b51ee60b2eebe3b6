"""The ids of released messages, so that a receipt reaches the client under the id it knows.

Receipts are matched in memory and never wait for the store. Aliases are written to it and read
back, so that they outlive a restart and reach the other nodes.
"""

import asyncio
import re
import sys
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from filterd.config import DAY
from filterd.gateways.sms.codec import Answer, Codec, Receipt
from filterd.gateways.sms.link import Answered, Request
from filterd.store.sms import RECEIPT_DAYS, Alias

MAX_ALIASES = 500_000
EARLY_SECONDS = 3
"""A receipt can outrun the response that gives its message's id. It waits this long at most."""

_HEX = re.compile(r"[0-9a-f]{6,16}")
_DECIMAL = re.compile(r"[0-9]{1,20}")


def _plain(id: str) -> str:
    return id.lower().lstrip("0")


def _spellings(id: str) -> Iterator[str]:
    """Some SMSCs give an id in hex in the response and in decimal in the receipt, or the reverse.

    A short id read as hex could be that of a later message from the same counter.
    """
    yield id
    if _DECIMAL.fullmatch(id):
        yield f"{int(id):x}"
    if _HEX.fullmatch(id):
        yield str(int(id, 16))


def _numbers(route: str, addresses: Iterable[str]) -> list[tuple[str, str]]:
    """Numbers are compared by their last digits, since an SMSC may add a country code."""
    return [(route, address[-7:]) for address in addresses]


def client_ids(
    codec: Codec, answer: Answer | None, id: str, everyone: Sequence[str], sent: Collection[str]
) -> dict[str, str]:
    """Map the upstream's ids to the client's, for message `id` that went only to `sent`."""
    if not answer or answer.status != "ok":
        return {}
    positions = [position for position, to in enumerate(everyone) if to in sent]
    return {
        codec.recipient_id(answer.id, theirs): codec.recipient_id(id, ours)
        for theirs, ours in enumerate(positions)
    }


class Aliases:
    def __init__(self, store: Callable[[list[Alias]], Awaitable[None]]) -> None:
        self._store, self._saving = store, asyncio.Lock()
        self._known: OrderedDict[tuple[str, str], tuple[str, float]] = OrderedDict()
        """The client's id and when it was learned, by route and the upstream's id."""
        self._awaited: Counter[tuple[str, str]] = Counter()
        self._awaited_elsewhere: set[tuple[str, str]] = set()
        self._early: dict[Request, tuple[Receipt, asyncio.TimerHandle]] = {}
        self.unsaved: list[Alias] = []

    def learn(self, aliases: Iterable[Alias]) -> None:
        known = self._known
        for alias in aliases:
            key = sys.intern(alias.route), _plain(alias.upstream_id)
            known[key] = alias.client_id, alias.made
            known.move_to_end(key)
        oldest = time.time() - RECEIPT_DAYS * DAY
        while known and (len(known) > MAX_ALIASES or next(iter(known.values()))[1] < oldest):
            known.popitem(last=False)

    async def save(self) -> None:
        async with self._saving:
            del self.unsaved[:-MAX_ALIASES]
            if unsaved := self.unsaved[:]:
                await self._store(unsaved)
                del self.unsaved[: len(unsaved)]

    def expect(self, route: str, recipients: Sequence[str]) -> None:
        """Until `answered`, receipts from these recipients may lack their alias."""
        self._awaited.update(_numbers(route, recipients))

    def answered(self, route: str, recipients: Sequence[str], ids: Mapping[str, str]) -> None:
        for upstream_id, client_id in ids.items():
            self._add(route, upstream_id, client_id)
        for number in _numbers(route, recipients):
            if (left := self._awaited.pop(number) - 1) > 0:
                self._awaited[number] = left
        self._review_early()

    def expect_elsewhere(self, sending: Iterable[tuple[str, str]]) -> None:
        self._awaited_elsewhere = {_numbers(route, [to])[0] for route, to in sending}
        self._review_early()

    def watch(self, request: Request) -> Answered:
        """How to relay a passing message's response. If it reuses an id, that alias is dropped."""
        return partial(self._passed, request) if self._known else request.relay

    def pass_receipt(self, request: Request, receipt: Receipt) -> None:
        if self._is_early(request, receipt):
            loop = asyncio.get_running_loop()
            self._early[request] = (
                receipt,
                loop.call_later(EARLY_SECONDS, self._pass_early, request),
            )
        else:
            self._forward(request, receipt)

    def _forward(self, request: Request, receipt: Receipt) -> None:
        id = self._known and self._find(request.link.other.route, receipt.ids)
        request.forward(pdu=request.link.bind.codec.with_id(request.pdu, id) if id else None)

    def _pass_early(self, request: Request) -> None:
        receipt, timer = self._early.pop(request)
        timer.cancel()
        self._forward(request, receipt)

    def _review_early(self) -> None:
        for request, (receipt, _) in list(self._early.items()):
            if not self._is_early(request, receipt):
                self._pass_early(request)

    def _passed(self, request: Request, response: bytes | None) -> None:
        link = request.link
        if response and not link.inbound:
            codec = link.bind.codec
            answer = codec.answer(response)
            for position in range(len(request.part.recipients) if answer.status == "ok" else 0):
                id = codec.recipient_id(answer.id, position)
                if self._find(link.route, [id]):
                    self._add(link.route, id, "")
        request.relay(response)

    def _add(self, route: str, upstream_id: str, client_id: str) -> None:
        if upstream_id:
            self.unsaved.append(Alias(route, upstream_id, client_id, time.time()))
            self.learn(self.unsaved[-1:])

    def _find(self, route: str, ids: Sequence[str]) -> str:
        for id in ids:
            for spelling in _spellings(_plain(id)):
                if alias := self._known.get((route, spelling)):
                    return alias[0]
        return ""

    def _is_early(self, request: Request, receipt: Receipt) -> bool:
        if not (self._awaited or self._awaited_elsewhere):
            return False
        route = request.link.other.route
        return not self._find(route, receipt.ids) and any(
            number in self._awaited or number in self._awaited_elsewhere
            for number in _numbers(route, receipt.addresses)
        )
