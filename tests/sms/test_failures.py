"""Failing peers and a failing store: nothing acknowledged is lost, and memory stays bounded."""

import random
import signal
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from filterd.gateways.sms.link import MAX_WINDOW
from filterd.gateways.sms.stored import read_part
from tests.harness import until
from tests.peers.sms_wire import CMPP2, DELIVER, PASSWORD, RESPONSE, SMPP, tlv
from tests.sms.rig import HAM, LONG_HAM, LONG_SPAM, PREAMBLE, SPAM, accepted


def test_a_client_that_is_not_bound_can_store_and_send_nothing(rig):
    wire, rig.smsc.bind_status = rig.wire, 3
    pdus = [wire.message(SPAM), wire.bind(rig.account), wire.message(SPAM), wire.message(HAM)]
    responses = rig.client(None).calls(pdus)
    assert all(response.status for response in responses) and responses[1].status == 3
    assert (rig.held(), rig.sent()) == ([], [])


def test_messages_sent_right_behind_a_bind_wait_for_it(rig):
    wire = rig.wire
    pdus = [wire.bind(rig.account), wire.message(SPAM), wire.message(HAM)]
    assert accepted(rig.client(None).calls(pdus))
    assert (rig.texts(), rig.sent()) == ([SPAM], pdus[2:])
    # In another process, since closing a database's file would drop this one's locks on it.
    assert subprocess.run(["grep", "-rq", PASSWORD, rig.site.folder]).returncode == 1


def test_pdus_may_come_byte_by_byte(rig):
    client, pdu = rig.client(), rig.wire.message(HAM)
    for byte in rig.wire.numbered(pdu, 7):
        client.write(bytes([byte]))
    assert (client.response(7).status, rig.sent()) == (0, [pdu])


def test_a_malformed_message_gets_an_error_and_the_connection_goes_on(rig):
    client, wire = rig.client(), rig.wire
    body = wire.message(SPAM)[wire.header :]
    responses = client.calls([wire.pack(4, body[:size]) for size in (0, 9, len(body) - 22)])
    assert [r.status for r in responses] == ([2, 2, 1] if wire is SMPP else [1, 1, 4])
    assert client.submit(HAM).status == 0
    assert (rig.held(), len(rig.sent())) == ([], 1)


@pytest.mark.parametrize("length", [0, 11, 2**20, 2**32 - 1])
def test_an_impossible_length_ends_that_connection_alone(rig, length):
    bystander, client, wire = rig.client(), rig.client(), rig.wire
    bad = length.to_bytes(4) + wire.numbered(wire.pack(4), 9)[4:]
    client.write(wire.numbered(wire.message(HAM), 8) + bad)
    if wire is SMPP:
        nack = client.response(9)
        assert (nack.command, nack.status) == (RESPONSE, 2)
    else:
        assert until(lambda: client.received)[0].command == wire.UNBIND
    until(lambda: client.closed and rig.smsc.connections[1].closed)
    assert bystander.submit(HAM).status == 0


def test_when_the_upstream_drops_nothing_unsent_is_acknowledged(rig):
    client, rig.smsc.stalled = rig.client(), True
    numbers = client.send(rig.wire.messages(LONG_HAM)[0], rig.wire.message(HAM))
    assert client.submit(SPAM).status == 0
    until(lambda: rig.smsc.ignored)
    rig.smsc.drop()
    assert all(r is None or r.status in rig.wire.RETRY for r in map(client.response, numbers))
    until(lambda: client.closed)
    assert rig.texts() == [SPAM]


def test_a_client_that_vanishes_in_mid_message_can_send_it_again(rig):
    client, pdus = rig.client(), rig.wire.messages(LONG_SPAM)
    client.write(pdus[0] + pdus[1][:30])
    client.close()
    until(lambda: rig.smsc.connections[0].closed)
    assert (rig.sent(), rig.held()) == ([], [])
    assert accepted(rig.client().calls(pdus))
    assert rig.release() == []
    assert rig.sent() == pdus


def test_a_stalled_upstream_gets_one_window_and_the_rest_follows(rig):
    client, wire, smsc = rig.client(), rig.wire, rig.smsc
    smsc.stalled = True
    numbers = client.send(*[wire.message(HAM)] * (MAX_WINDOW + 50))
    until(lambda: len(smsc.ignored) >= MAX_WINDOW)
    assert rig.client().submit(SPAM).status == 0
    assert (len(smsc.ignored), client.responses) == (MAX_WINDOW, {})
    smsc.stalled = False
    smsc.connections[0].write(b"".join(wire.response(pdu, 0, wire.id(1)) for pdu in smsc.ignored))
    assert accepted(map(client.response, numbers))


@pytest.mark.parametrize("flood", ["large messages", "unread responses", "lone parts"])
def test_a_flood_takes_bounded_memory(own_rig, flood):
    rig = own_rig(sms={"part_seconds": 1000})
    daemon, rig.smsc.stalled = psutil.Process(rig.site.process.pid), True
    assert rig.client().submit(SPAM).status == 0
    before = daemon.memory_info().rss
    chunk = {
        "large messages": SMPP.message(b"", coding=4, options=tlv(0x0424, bytes(60_000))),
        "unread responses": SMPP.pack(4) * 4000,
        "lone parts": b"".join(SMPP.messages(LONG_HAM, n)[0] for n in range(256)),
    }[flood]
    with socket.create_connection(("127.0.0.1", rig.port), timeout=1) as flooding:
        flooding.sendall(SMPP.bind())
        with pytest.raises(TimeoutError):
            for _ in range(200 * 2**20 // len(chunk)):
                flooding.sendall(chunk)
        assert rig.client().submit(SPAM).status == 0
        assert daemon.memory_info().rss - before < 40 * 2**20
        rig.smsc.drop()


@pytest.mark.parametrize("seed", [1, 2])
def test_in_a_muddle_of_parts_whatever_is_acknowledged_is_forwarded_or_kept(own_rig, seed):
    """Four binds share three references, repeat and drop parts, vanish, and are throttled."""
    rig = own_rig(sms={"part_seconds": 0.01})
    rig.smsc.statuses += random.Random(seed).choices([0, 0, 0, SMPP.THROTTLED], k=5000)

    def send(name):
        draw, acknowledged, client = random.Random(f"{seed} {name}"), set(), rig.client()
        for n in range(100):
            pieces = [
                draw.choice([HAM, HAM, SPAM]) + draw.choice(["", f"{name}{n}"]) for _ in "abc"
            ]
            text = "".join((piece + PREAMBLE)[:67] for piece in pieces)
            pdus = SMPP.messages(text, draw.randrange(3))
            pdus = draw.choice([pdus, pdus, draw.choices(pdus, k=draw.randint(1, 4))])
            if draw.random() < 0.1:
                client.send(*pdus)
                client.close()
                client = rig.client()
                continue
            responses = client.calls(pdus) if draw.random() < 0.5 else map(client.call, pdus)
            acknowledged |= {p for p, r in zip(pdus, responses, strict=True) if r.status == 0}
        return acknowledged

    with ThreadPoolExecutor(4) as pool:
        acknowledged = set().union(*pool.map(send, "wxyz"))
    with rig.store.engine.read() as transaction:
        parts = transaction.rows(
            "SELECT content FROM parts JOIN messages USING (id) WHERE kept = 'held'"
        )
    kept = {SMPP.numbered(read_part(part)[1], 0) for (part,) in parts}
    assert kept and len(acknowledged) > 300
    assert acknowledged <= kept | set(rig.sent())


def test_a_locked_store_defers_holds_and_delays_nothing_else(own_rig):
    rig = own_rig()
    client, late = rig.client(), SMPP.messages(SPAM + LONG_HAM)
    assert client.call(late[0]).status == 0
    with closing(sqlite3.connect(rig.site.state / "filterd.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        waiting = client.send(SMPP.message(SPAM), late[1])
        id = client.submit(HAM, registered=1).id
        assert until(lambda: client.receipts) == [(id, "DELIVRD")]
        assert client.responses == {}
        assert all(client.response(number).status in SMPP.RETRY for number in waiting)
    assert accepted(client.calls([SMPP.message(SPAM), late[1]]))
    assert rig.texts() == [SPAM + LONG_HAM, SPAM]


@pytest.mark.parametrize("wire", [SMPP, CMPP2], ids=lambda wire: wire.name)
def test_a_full_quarantine_defers(own_rig, wire):
    first, second = wire.messages(SPAM + LONG_HAM)
    rig = own_rig(wire)
    client = rig.client()
    assert client.call(first).status == 0
    rig.site.configure(quarantine={"max_megabytes": (rig.held()[0]["size"] + 40) / 2**20})
    rig.site.process.send_signal(signal.SIGHUP)
    until(lambda: rig.site.events("reloaded"))
    inbound = rig.smsc.connections[-1].call(wire.message(SPAM, command=DELIVER))
    assert all(r.status in wire.RETRY for r in (client.call(second), client.submit(SPAM), inbound))
    assert (len(rig.held()), rig.sent()) == (1, [])


def test_sigterm_waits_for_the_responses_in_flight(own_rig):
    rig = own_rig(sms={"part_seconds": 1000})
    client, rig.smsc.stalled = rig.client(), True
    part, ham = client.send(SMPP.messages(LONG_HAM)[0], SMPP.message(HAM))
    [forwarded] = until(lambda: rig.smsc.ignored)
    rig.site.process.terminate()
    assert client.response(part).status in SMPP.RETRY
    assert client.submit(HAM).status in SMPP.RETRY
    rig.smsc.connections[0].write(SMPP.response(forwarded, 0, "7"))
    assert client.response(ham).id == "7"
    assert rig.site.process.wait(30) == 0


def test_an_idle_client_and_one_with_no_upstream_are_closed(own_rig):
    rig = own_rig(smpp={"idle_seconds": 1})
    dripping = rig.client()
    dripping.write(SMPP.message(b"", options=tlv(0x0424, bytes(5000)))[:16])

    def drip():
        with suppress(OSError):
            dripping.write(b"\0")
        return dripping.closed and rig.smsc.connections[0].closed

    until(drip)
    rig.smsc.__exit__()
    client = rig.client(None)
    until(lambda: client.closed)
    assert rig.site.events("no_upstream")[0]["upstream"] == rig.smsc.address
