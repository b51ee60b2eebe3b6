"""Releasing many messages: the window, the binds, the rate, and live traffic beside them."""

import asyncio

import pytest

from filterd.gateways.sms import throttle
from filterd.store.states import BATCH
from tests.harness import until
from tests.peers.sms_wire import CMPP3, SMPP
from tests.peers.smsc import Smsc
from tests.sms.rig import HAM, SPAM, accepted


def hold(rig, client, count):
    """Return the id that each number's message was given."""
    numbers = [f"137{n:08}" for n in range(count)]
    responses = client.calls([rig.wire.message(SPAM, to, registered=1) for to in numbers])
    assert accepted(responses)
    return {to: response.id for to, response in zip(numbers, responses, strict=True)}


def release_all(rig, text=SPAM):
    ids = [message["id"] for message in rig.site.held() if message["text"] == text]
    status, report = rig.site.http(
        "/v1/decisions", {"action": "release", "ids": ids, "teach": False}
    )
    assert status == 200, report


def test_a_release_fills_the_window_of_each_bind_and_no_more(own_rig):
    rig = own_rig(smpp={"release_per_second": 1000, "release_window": 3})
    clients = [rig.client(), rig.client("transmitter"), rig.client("receiver")]
    hold(rig, clients[0], 20)
    rig.smsc.stalled = True
    release_all(rig)
    until(lambda: len(rig.smsc.ignored) == 6)
    # What could not be sent is no longer leased.
    until(lambda: rig.store.sms.news("smpp", 0, 1).releases)
    assert len(rig.smsc.ignored) == 6
    rig.smsc.drop()
    until(lambda: len(rig.held()) == 6)
    rig.smsc.stalled = False
    rig.client()
    until(lambda: len(rig.smsc.messages) == 14)


@pytest.mark.parametrize("wire", [SMPP, CMPP3], ids=lambda wire: wire.name)
def test_throttled_it_backs_off_and_no_live_message_is_refused(own_rig, engine, wire):
    with Smsc(wire, per_second=30, delay=0.01) as smsc:
        rig = own_rig(wire, smsc, **engine, **{wire.listener: {"release_per_second": 120}})
        clients = [rig.client(), rig.client()]
        given = hold(rig, clients[0], 100)
        release_all(rig)
        until(lambda: smsc.throttled)
        assert accepted([clients[1].submit(HAM) for _ in range(5)])
        until(lambda: sum(len(client.received) for client in clients) == len(given))
    receipts = {pdu.sender: pdu.id for client in clients for pdu in client.received}
    assert (receipts, len(smsc.messages)) == (given, len(given) + 5)
    assert {pdu.connection for pdu in smsc.messages if pdu.registered} == set(smsc.connections)


def test_one_message_does_not_wait_behind_a_campaign(own_rig):
    rig = own_rig(smpp={"release_per_second": 1000})
    with rig.client() as client:
        hold(rig, client, 600)
        client.submit(SPAM + "！")
    until(lambda: rig.smsc.connections[0].closed)
    release_all(rig, SPAM)
    release_all(rig, SPAM + "！")
    rig.client()
    until(lambda: len(rig.smsc.messages) == 601)
    assert rig.sent().index(SMPP.message(SPAM + "！")) == BATCH


class Clock:
    def __init__(self, monkeypatch):
        self.now = 1000.0
        monkeypatch.setattr(throttle, "time", self)
        monkeypatch.setattr(throttle.asyncio, "sleep", self.sleep)

    def monotonic(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds

    def sent(self, account, seconds, live=0):
        """How many releases go in each of these seconds, beside so many live messages."""

        async def run():
            counts, start, lives = [0] * seconds, self.now, 0
            while True:
                await account.wait()
                if (elapsed := self.now - start) >= seconds:
                    return counts
                for counted in (account.live, account._carrier.live):
                    counted.add(int(elapsed * live) - lives)
                lives = int(elapsed * live)
                account.spend(1)
                account.accepted(1)
                counts[int(elapsed)] += 1

        return asyncio.run(run())


@pytest.mark.parametrize(("live", "expected"), [(0, 950), (200, 750), (5000, 500)])
def test_live_traffic_takes_up_to_half_of_the_rate_first(monkeypatch, live, expected):
    account = throttle.AccountThrottle(throttle.CarrierThrottle(lambda: 1000))
    counts = Clock(monkeypatch).sent(account, 4, live)
    assert max(counts) <= 1000
    assert counts[2:] == pytest.approx([expected] * 2, abs=5)


def test_a_throttled_account_stays_under_that_rate_for_a_while_and_then_recovers(monkeypatch):
    clock = Clock(monkeypatch)
    account = throttle.AccountThrottle(throttle.CarrierThrottle(lambda: 1000))
    clock.sent(account, 2)
    sent = clock.now - 0.03
    assert [account.throttled(sent), account.throttled(sent)] == [True, False]
    counts = clock.sent(account, 12)
    assert 650 < counts[0] < counts[1] < counts[2] < 920
    assert counts[-1] == pytest.approx(950, abs=5)
