"""Limits that take minutes or days to reach, tried without a daemon on a clock set forward."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from filterd import config
from filterd.config import DAY
from filterd.gateways.sms import aliases, link, parts
from filterd.gateways.sms.smpp import Smpp
from filterd.store import Store
from filterd.store.sms import RECEIPT_DAYS, Alias
from tests.peers.sms_wire import SMPP
from tests.sms.rig import LONG_HAM


class Wire:
    """A client's link and its upstream's, with no sockets."""

    def __init__(self):
        loop, self.now, self.written = asyncio.get_running_loop(), 0, []
        loop.time = lambda: self.now
        bind = SimpleNamespace(codec=Smpp())
        self.client, self.upstream = link.Link(bind, inbound=False), link.Link(bind, inbound=True)
        self.client.other, self.upstream.other = self.upstream, self.client
        self.client.listening = self.upstream.listening = True
        self.client.send = self.upstream.send = self.written.append

    def request(self, pdu, side=None):
        request = link.Request(side or self.client, pdu)
        request.part = Smpp().read(pdu, bool(side))
        return request


def test_a_request_with_no_response_gives_up_its_place_in_the_window():
    async def run():
        wire = Wire()
        wire.request(SMPP.message("hi")).forward()
        for wire.now, unanswered in (
            (link.RESPONSE_SECONDS - 1, 1),
            (link.RESPONSE_SECONDS + 1, 0),
        ):
            wire.upstream.forget_overdue()
            assert len(wire.client.unanswered) == unanswered
        assert len(wire.written) == 1

    asyncio.run(run())


@pytest.mark.parametrize(
    "order, seconds, others, joined",
    [
        (1, parts.REMEMBER_SECONDS - 1, 100, True),
        (1, parts.REMEMBER_SECONDS + 1, 0, False),
        (1, 0, parts.MAX_REMEMBERED_BYTES // 1200, False),
        (-1, 0, 0, False),
    ],
)
def test_parts_are_remembered_within_bounds(order, seconds, others, joined):
    async def run():
        wire, whole = Wire(), []

        def judge(group, _):
            whole.append(group.whole)

        gathering = parts.Parts(judge, lambda *_: False)
        early, late = SMPP.messages(LONG_HAM)[::order]
        for pdu in (early, *(early.replace(b"13800138000", b"%d" % n) for n in range(others))):
            gathering.add(wire.request(pdu), 1)
        gathering.hurry(wire.client)
        wire.now = seconds
        gathering.add(wire.request(late), 1)
        assert any(whole) == joined

    asyncio.run(run())


def test_aliases_are_bounded_in_number_and_age_and_an_early_receipt_in_its_wait():
    async def run():
        wire, known, now = Wire(), aliases.Aliases(None), time.time()

        def receipted(id):
            request = wire.request(SMPP.receipt(id), wire.upstream)
            wire.written.clear()
            known.pass_receipt(request, request.part)
            return [SMPP.parse(pdu).id for pdu in wire.written]

        known.learn([Alias("", "old", "ours", now - RECEIPT_DAYS * DAY - 1)])
        assert receipted("old") == ["old"]
        known.learn(Alias("", f"n{n}", "ours", now) for n in range(aliases.MAX_ALIASES + 1))
        assert receipted("n0") + receipted("n1") == ["n0", "ours"]
        known.expect("", ["8613800138000"])
        assert receipted("early") == []
        wire.now = aliases.EARLY_SECONDS + 1
        for _ in range(2):
            await asyncio.sleep(0)
        assert [SMPP.parse(pdu).id for pdu in wire.written] == ["early"]

    asyncio.run(run())


def test_the_store_drops_old_aliases(site, engine):
    store, now = Store(config.load(site(**engine).config)), time.time()
    old, new = (
        Alias("smpp c a submit", "1", "a", now - RECEIPT_DAYS * DAY - 1),
        Alias("smpp c a submit", "2", "b", now),
    )
    store.sms.add_aliases([old, new])
    assert store.sms.news("c", 0, 10).aliases == [old, new]
    store.sms.trim(now - RECEIPT_DAYS * DAY)
    assert store.sms.news("c", 0, 10).aliases == [new]
    store.engine.close()
