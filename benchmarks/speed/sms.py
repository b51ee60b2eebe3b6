"""The SMS proxies beside rspamd, and what a held message costs the database."""

import itertools
import multiprocessing
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from statistics import median
from typing import Any

import psycopg

from benchmarks.corpora import Sample
from benchmarks.peers import Rspamd
from benchmarks.speed import clients
from benchmarks.speed.bench import RUNS, Bench, Run, heading, metered, row, serving
from benchmarks.speed.clients import drive
from filterd.message import GTUBE
from tests.peers.postgres import Postgres
from tests.peers.sms_wire import CMPP3, SMPP

WINDOW = 32
_MESSAGES = 24_000


def read_pdus(connection: socket.socket, unread: bytearray) -> list[bytes]:
    """Those that one read completes."""
    if not (data := connection.recv(2**16)):
        raise ConnectionError
    unread += data
    pdus = []
    while len(unread) >= 4 and len(unread) >= (length := int.from_bytes(unread[:4])):
        pdus.append(bytes(unread[:length]))
        del unread[:length]
    return pdus


def _accept_all(wire: Any, listening: socket.socket) -> None:
    accepted = wire.response(wire.parse(wire.message("好")), 0, wire.id(1))

    def serve(connection: socket.socket) -> None:
        unread = bytearray()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, suppress(ConnectionError):
            connection.sendall(wire.response(wire.parse(read_pdus(connection, unread)[0])))
            while True:
                numbers = (_sequence(wire, pdu) for pdu in read_pdus(connection, unread))
                connection.sendall(b"".join(wire.numbered(accepted, n) for n in numbers))

    while True:
        threading.Thread(target=serve, args=listening.accept()[:1]).start()


def _sequence(wire: Any, pdu: bytes) -> int:
    return int.from_bytes(pdu[wire.header - 4 : wire.header])


@contextmanager
def smsc(wire: Any) -> Iterator[str]:
    """An upstream that accepts everything, in a process of its own. Give its address."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        process = multiprocessing.get_context("fork").Process(
            target=_accept_all, args=(wire, listening)
        )
        process.start()
        try:
            yield f"127.0.0.1:{listening.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def encoded(wire: Any, samples: Sequence[Sample], count: int) -> list[list[bytes]]:
    """The PDUs of each message, each message to a number of its own."""
    chosen = enumerate(itertools.islice(itertools.cycle(samples), count))
    return [wire.messages(text, n % 256, to=f"138{n:08}") for n, (_, text) in chosen]


def submit(
    wire: Any,
    listen: str,
    pids: Sequence[int],
    messages: Sequence[Sequence[bytes]],
    *,
    rate: float = 0,
    window: int = WINDOW,
) -> Run:
    """Keep the window full or, with `rate`, send that many a second whatever is answered.

    A message's latency is that of its last part.
    """
    host, _, port = listen.rpartition(":")
    numbers = itertools.count(1)
    numbered = [[wire.numbered(pdu, next(numbers)) for pdu in pdus] for pdus in messages]
    lasts, sent, answered = list(itertools.accumulate(map(len, messages))), [], {}
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(wire.bind())
        read_pdus(connection, unread := bytearray())
        with metered(len(messages), pids) as run:
            began, responses = time.perf_counter(), []
            while len(answered) < lasts[-1]:
                now, burst = time.perf_counter(), []
                while (at := len(sent)) < len(messages) and (
                    at < (now - began) * rate
                    if rate
                    else (at and lasts[at - 1]) - len(answered) < window
                ):
                    burst += numbered[at]
                    sent.append(now)
                connection.sendall(b"".join(burst))
                if select.select([connection], [], [], 0.0005 if rate else 60)[0]:
                    responses += (pdus := read_pdus(connection, unread))
                    answered |= dict.fromkeys(
                        (_sequence(wire, p) for p in pdus), time.perf_counter()
                    )
    assert {wire.parse(response).status for response in responses} == {0}
    run.latencies = [answered[last] - start for last, start in zip(lasts, sent, strict=True)]
    return run


def proxies(bench: Bench) -> None:
    heading(
        *("corpus", "path", "held, %", "filterd, SMS/CPU-s", "rspamd", "ratio"),
        *("half load, SMS/s", "added p50, ms", "added p99, ms"),
    )
    for name in ("sms-zh", "short-zh"):
        taught, unseen = bench.halves(name)
        with Rspamd(exact=False) as rspamd:
            rspamd.learn(taught[:5000])
            door = clients.http(f"127.0.0.1:{rspamd.scan_port}", "/checkv2")
            mails = [sample.as_mail() for sample in unseen[:3000]]
            peer = partial(drive, [each.pid for each in rspamd.processes], door, mails)
            for wire in (SMPP, CMPP3):
                row(name, wire.listener, *_proxied(bench, wire, taught, unseen, peer))


def _proxied(
    bench: Bench, wire: Any, taught: list[Sample], unseen: list[Sample], peer: Callable[[], Run]
) -> list[float]:
    messages, runs = encoded(wire, unseen, _MESSAGES), []
    with smsc(wire) as upstream:
        site = bench.site(taught, **{wire.listener: {"upstream": upstream}})
        listen = site.settings[wire.listener]["listen"]
        verdicts = site.lines("check", "--json", "--lines", "-", input=_lines(unseen))
        passing = [
            len(wire.messages(text)) == 1 and verdict["action"] == "pass"
            for (_, text), verdict in zip(unseen, verdicts, strict=True)
        ]
        with serving(site) as pid:
            for _ in range(RUNS):
                full, theirs = submit(wire, listen, [pid], messages), peer()
                half, some = full.count / full.seconds / 2, messages[: _MESSAGES // 4]
                paced = submit(wire, listen, [pid], some, rate=half)
                paced.latencies = [*itertools.compress(paced.latencies, itertools.cycle(passing))]
                direct = submit(wire, upstream, [], some, rate=half)
                added = (paced.milliseconds(p) - direct.milliseconds(p) for p in (50, 99))
                runs.append((full.rate, theirs.rate, half, *added))
    fates = [line["fate"] for line in site.events("message")]
    ours, peers, *rest = map(median, zip(*runs, strict=True))
    return [100 * fates.count("held") / len(fates), ours, peers, ours / peers, *rest]


def _lines(samples: Sequence[Sample]) -> str:
    return "".join(f"{text}\n" for _, text in samples)


def database(bench: Bench) -> None:
    heading(
        *("store", "held message", "at once", "held/s", "node CPU, µs"),
        *("server CPU, µs", "table bytes", "WAL bytes"),
    )
    texts = [sample for sample in bench.load("sms-zh") if sample.label == "spam"]
    mails = [
        clients.on_the_wire(b"Subject: %b\n%b" % (GTUBE.encode(), sample.content))
        for name in ("mail-zh", "mail-en")
        for sample in bench.load(name)
        if sample.label == "spam"
    ]
    with Postgres(durable=True) as server, smsc(SMPP) as upstream:
        for engine, kind, at_once in itertools.product(
            ("SQLite", "PostgreSQL"), ("SMS", "mail"), (1, WINDOW)
        ):
            store = {"store": server.database()} if engine == "PostgreSQL" else {}
            site = bench.site(**store, milter={}, smpp={"upstream": upstream})
            site.run("rules", "add", "block", "prefix", "1069")
            with serving(site) as pid, ExitStack() as stack:
                before = _sizes(site)
                cost = stack.enter_context(metered(0, [server.pid]))
                if kind == "SMS":
                    messages = encoded(SMPP, texts, 2000 if at_once == 1 else 20_000)
                    run = submit(
                        SMPP, site.settings["smpp"]["listen"], [pid], messages, window=at_once
                    )
                else:
                    door = clients.milter(site.settings["milter"]["listen"])
                    run = drive([pid], door, mails, 2, at_once)
            held = [line["fate"] for line in site.events("message")].count("held")
            assert held >= run.count
            grown = [(now - was) / held for was, now in zip(before, _sizes(site), strict=True)]
            row(
                *(engine, kind, at_once, run.count / run.seconds, 1e6 / run.rate),
                *((1e6 * cost.cpu / held, *grown) if store else ("", grown[0], "")),
            )


def _sizes(site: Any) -> tuple[float, ...]:
    if "store" not in site.settings:
        return ((site.state / "filterd.db").stat().st_size,)
    with psycopg.connect(site.settings["store"]) as connection:
        query = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"
        return tuple(map(float, connection.execute(query).fetchone()))
