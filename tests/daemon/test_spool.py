"""The limit on all the mail that a process has in flight."""

from pathlib import Path

import pytest

from filterd.pipeline import spool
from filterd.pipeline.spool import STEP_BYTES, Spool
from tests.daemon.patching import patched
from tests.harness import TOKEN, Site, until
from tests.mail.clients import Client, Milter, Smtp, mail_packets, request, stuffed
from tests.mail.samples import HAM, HELD
from tests.peers.smtp import Sink

PADDING = (b"x" * 78 + b"\r\n") * 10_000
GATEWAYS = ("smtp", "milter", "spamd", "http")


@pytest.fixture
def filled(monkeypatch):
    """Makes mails of so many steps, where there is room for ten."""
    now, made = [0], []
    monkeypatch.setattr(spool, "MAX_BYTES", 10 * STEP_BYTES)
    monkeypatch.setattr(spool, "monotonic", lambda: now[0])

    def fill(steps, then_seconds=0):
        made.append(Spool())
        for _ in range(steps):
            made[-1].write(bytes(STEP_BYTES))
            now[0] += 0.001
        now[0] += then_seconds
        return made[-1]

    yield fill
    for each in made:
        each.close()


def test_the_mail_that_has_taken_most_room_for_longest_gives_way(filled):
    mails = filled(1, 10), filled(3, 60), filled(7)
    assert [each.dropped for each in mails] == [False, True, False]


def test_neither_a_whole_mail_nor_a_small_one_is_dropped(filled):
    whole, small = filled(10, 60), Spool()
    assert whole.take() == bytes(10 * STEP_BYTES)
    small.write(bytes(STEP_BYTES - 1))
    assert (filled(1).dropped, whole.dropped, small.dropped) == (True, False, False)
    whole.close()
    assert not filled(10).dropped


def test_an_answer_that_nobody_reads_gives_way(filled):
    answered, freed = filled(10, 60), []
    answered.take()
    answered.give_way(lambda: freed.append(True))
    assert not filled(5).dropped and freed == [True]


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """It has room for one padded mail, and no collector to make up for a cycle."""
    folder = tmp_path_factory.mktemp("spool")
    env = patched(
        folder, "import gc, filterd.pipeline.spool as s\ns.MAX_BYTES = 1_000_000\ngc.disable()\n"
    )
    with Sink() as sink:
        tables = {name: {} for name in GATEWAYS}
        one = Site(
            folder, **tables, mail={"relay": sink.address}, quarantine={"max_megabytes": 0.1}
        )
        yield one.start(env=env)
        one.stop()
    assert one.events("bug") == []


def begun(site, gateway, mail):
    """A client, the bytes that it has to send, and a function that reads the answer."""
    listen = site.settings[gateway]["listen"]
    if gateway == "smtp":
        (client := Smtp(listen)).begin()
        return client, stuffed(mail), client.reply
    if gateway == "milter":
        client = Milter(listen)
        return client, b"".join(mail_packets(mail)), lambda: b"".join(client.answer()[-1]).decode()
    client, sent = Client(listen), request(b"CHECK", mail)
    if gateway == "http":
        head = f"POST /v1/check HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        sent = head.encode() + b"Content-Type: message/rfc822\r\n" + sent.partition(b"\n")[2]
    return client, sent, lambda: client.file.readline().decode()


def is_read(site, gateway, client):
    """Whether the kernel holds none of this connection's bytes, at either end."""
    ports = {f"{port:04X}" for port in (site.port(gateway), client.socket.getsockname()[1])}
    with Path("/proc/net/tcp").open() as table:
        rows = [row for row in map(str.split, table) if {row[1][-4:], row[2][-4:]} == ports]
    return {row[4] for row in rows} == {"00000000:00000000"}


@pytest.mark.parametrize(
    ("gateway", "taken", "deferred"),
    [
        ("smtp", "250 ", "452 4.3.1"),
        ("milter", "c", "y452 4.3.1"),
        ("spamd", "SPAMD/1.1 0 ", "SPAMD/1.0 75 "),
        ("http", "HTTP/1.1 200", "HTTP/1.1 503"),
    ],
)
def test_a_slow_client_is_deferred_for_a_quick_one(cramped, gateway, taken, deferred):
    slow, sent, slow_answer = begun(cramped, gateway, HAM + PADDING)
    with slow:
        slow.socket.sendall(sent[:-100])
        until(lambda: is_read(cramped, gateway, slow))
        for _ in range(2):
            quick, whole, answer = begun(cramped, gateway, HAM + PADDING)
            with quick:
                quick.socket.sendall(whole)
                assert answer().startswith(taken)
        slow.socket.sendall(sent[-100:])
        assert slow_answer().startswith(deferred)


@pytest.mark.parametrize("gateway", ["smtp", "milter"])
def test_a_mail_that_could_not_be_held_leaves_its_room(cramped, gateway):
    for _ in range(2):
        client, sent, answer = begun(cramped, gateway, HELD + PADDING)
        with client:
            client.socket.sendall(sent)
            assert "451 4.3.0" in answer()
