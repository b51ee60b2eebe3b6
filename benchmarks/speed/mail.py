"""The mail gateways: beside rspamd, behind a real Postfix, and by the size of the mail."""

import base64
import random
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import psutil

from benchmarks.peers import Rspamd, StockRspamd
from benchmarks.speed import clients, newsletters
from benchmarks.speed.bench import RUNS, Bench, heading, medians, megabytes, row, serving, smtp_sink
from benchmarks.speed.clients import drive
from tests.harness import Site, peak_megabytes, until
from tests.mail import samples
from tests.peers.postfix import Postfix

_LISTENERS: dict[str, dict[str, str]] = {name: {} for name in clients.DOORS}


def _doors(site: Site) -> dict[str, clients.Door]:
    return {name: door(site.settings[name]["listen"]) for name, door in clients.DOORS.items()}


def _rates(*drives: tuple[Any, ...]) -> list[float]:
    return medians(*(lambda each=each: drive(*each).rate for each in drives))


def gateways(bench: Bench) -> None:
    heading(
        *("corpus", "path", "filterd, mails/CPU-s", "rspamd", "ratio"),
        *("one client's p50, ms", "p99, ms", "MB", "rspamd, MB"),
    )
    for name in ("mail-zh", "mail-en"):
        taught, unseen = bench.halves(name)
        mails = [clients.on_the_wire(sample.content) for sample in unseen]
        with smtp_sink() as sink, Rspamd(exact=False) as rspamd:
            rspamd.learn(taught)
            theirs, scan = [each.pid for each in rspamd.processes], f"127.0.0.1:{rspamd.scan_port}"
            their_doors = {"milter": clients.milter(rspamd.milter), "spamd": clients.spamd(scan)}
            site = bench.site(taught, **_LISTENERS, mail={"relay": f"127.0.0.1:{sink}"})
            with serving(site) as pid:
                for path, door in _doors(site).items():
                    their_door = their_doors.get(path, clients.http(scan, "/checkv2"))
                    ours, peer = _rates(([pid], door, mails, 2), (theirs, their_door, mails))
                    alone = drive([pid], door, mails, 1, 1)
                    row(
                        *(name, path, ours, peer, ours / peer),
                        *(alone.milliseconds(50), alone.milliseconds(99)),
                        *(megabytes([pid]), megabytes(theirs)),
                    )


def stock(bench: Bench) -> None:
    heading("HTML mail of 20-100 KB", "filterd, mails/CPU-s", "rspamd, stock rules", "ratio")
    taught = bench.halves("mail-zh")[0][:1000] + bench.halves("mail-en")[0][:1000]
    texts = [str(text) for _, text in bench.load("sms-zh")]
    with StockRspamd(exact=False) as rspamd, serving(site := bench.site(taught, spamd={})) as pid:
        rspamd.learn(taught)
        theirs = [each.pid for each in rspamd.processes]
        listens = site.settings["spamd"]["listen"], f"127.0.0.1:{rspamd.scan_port}"
        doors = list(map(clients.spamd, listens))
        for title, attach in newsletters.ATTACHMENTS.items():
            # New mails for each run, since either filter may remember a file that it has read.
            runs = (newsletters.made(texts, 60, attach, f"{title} {n}") for n in range(RUNS))
            pairs = [
                (
                    drive([pid], doors[0], mails, 1, 4).rate,
                    drive(theirs, doors[1], mails, 1, 4).rate,
                )
                for mails in runs
            ]
            ours, peer = map(median, zip(*pairs, strict=True))
            row(title, ours, peer, ours / peer)


def postfix(bench: Bench) -> None:
    heading("corpus", "milter over", "unfiltered, mails/s", "with filterd", "share, %")
    for name in ("mail-zh", "mail-en"):
        taught, unseen = bench.halves(name)
        mails = [clients.on_the_wire(sample.content) for sample in unseen]
        site = bench.site(taught)
        for mode, over in (("milter", "TCP"), ("milter-unix", "a Unix socket")):
            with smtp_sink() as sink, Postfix(mode, sink) as server:
                site.configure(**server.settings)
                rates: dict[int, list[float]] = {server.relay_port: [], server.port: []}
                with serving(site) as pid:
                    for port in [*rates] * RUNS:
                        run = drive([pid], clients.smtp(f"127.0.0.1:{port}"), mails)
                        rates[port].append(run.count / run.seconds)
                        until(lambda server=server: not server.queued(), 120)
            plain, filtered = map(median, rates.values())
            row(name, over, plain, filtered, 100 * filtered / plain)


def sizes(bench: Bench) -> None:
    heading("mail", "size, KB", "milter, ms", "spamd, ms", "http, ms", "smtp, ms", "peak, MB")
    text = "".join(f"{sample.content}\r\n" for sample in bench.load("short-zh")).encode() * 5
    with smtp_sink() as sink:
        relay = {"relay": f"127.0.0.1:{sink}"}
        site = bench.site(**_LISTENERS, mail=relay)
        for kind in ("text/plain", "text/html", "application/pdf"):
            for kilobytes in (1, 25, 1000, 25_000):
                mail = _mail(kind, kilobytes * 1000, text)
                with serving(site) as pid:
                    rounds = max(2, 3000 // (kilobytes + 4))
                    runs = [drive([pid], door, [mail], rounds, 1) for door in _doors(site).values()]
                    row(kind, kilobytes, *(1000 / run.rate for run in runs), peak_megabytes(pid))


def hostile(bench: Bench) -> None:
    heading("mail", "slowest gateway's verdict, ms", "longest wait of another client, ms")
    with smtp_sink() as sink, ProcessPoolExecutor(1) as other:
        site = bench.site(**_LISTENERS, mail={"relay": f"127.0.0.1:{sink}"})
        with serving(site) as pid:
            psutil.Process(pid).rlimit(psutil.RLIMIT_DATA, (samples.MEMORY_CAP,) * 2)
            for name, mail in samples.hostile().items():
                scripted = [(door, door.script(mail)) for door in _doors(site).values()]
                waiting = other.submit(_longest_wait, site.settings["spamd"]["listen"], 4)
                slowest = max(clients.send(door, [script], 1)[0] for door, script in scripted)
                row(name, 1000 * slowest, 1000 * waiting.result())


def _longest_wait(listen: str, seconds: float) -> float:
    door, end, longest = clients.spamd(listen), time.monotonic() + seconds, 0.0
    while time.monotonic() < end:
        longest = max(longest, *clients.send(door, [door.script(samples.HAM)], 1))
        time.sleep(0.005)
    return longest


def _mail(kind: str, size: int, text: bytes) -> bytes:
    encoding, body = "8bit", text[:size].rpartition(b"\r\n")[0]
    if kind == "text/html":
        body = (b"<p>" + body.replace(b"\r\n", b"</p>\r\n<p>"))[:size].rpartition(b"\r\n")[0]
    elif kind == "application/pdf":
        encoding, body = "base64", base64.encodebytes(random.Random(0).randbytes(size * 57 // 78))
    head = f"Subject: Notes\nContent-Type: {kind}; charset=utf-8\n"
    return clients.on_the_wire(f"{head}Content-Transfer-Encoding: {encoding}\n\n".encode() + body)
