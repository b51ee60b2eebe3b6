"""The mail gateways: beside rspamd, behind a real Postfix, and by the size of the mail."""

import base64
import random
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.peers import Rspamd
from benchmarks.speed import clients
from benchmarks.speed.bench import Bench, drive, heading, megabytes, row, serving, smtp_sink
from tests.harness import until
from tests.peers.postfix import Postfix

_ROUNDS = 3


def gateways(bench: Bench) -> None:
    heading(
        *("corpus", "path", "filterd, mails/CPU-s", "rspamd", "ratio"),
        *("p50, ms", "p99, ms", "MB", "rspamd, MB"),
    )
    for name in ("mail-zh", "mail-en"):
        taught, unseen = bench.halves(name)
        mails = [clients.on_the_wire(sample.content) for sample in unseen]
        scripts = [clients.milter_script(mail) for mail in mails]
        with smtp_sink() as sink, Rspamd(exact=False) as rspamd:
            rspamd.learn(taught)
            theirs, scan = [each.pid for each in rspamd.processes], f"127.0.0.1:{rspamd.scan_port}"
            relay = {"relay": f"127.0.0.1:{sink}"}
            site = bench.site(taught, milter={}, spamd={}, http={}, smtp={}, mail=relay)
            at = {
                door: site.settings[door]["listen"] for door in ("milter", "spamd", "http", "smtp")
            }
            their_http = partial(clients.http, scan, "/checkv2")
            paths = {
                "milter": (clients.milter, partial(clients.milter, rspamd.milter), scripts),
                "spamd": (clients.spamd, partial(clients.spamd, scan), mails),
                "http": (partial(clients.http, path="/v1/check"), their_http, mails),
                "smtp": (clients.smtp, their_http, mails),
            }
            with serving(site) as pid:
                for door, (our_client, their_client, messages) in paths.items():
                    peer = drive(theirs, their_client, messages)
                    run = drive([pid], partial(our_client, at[door]), messages * _ROUNDS)
                    row(
                        *(name, door, run.rate, peer.rate, run.rate / peer.rate),
                        *(run.milliseconds(50), run.milliseconds(99)),
                        *(megabytes([pid]), megabytes(theirs)),
                    )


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
                    for port in [*rates] * _ROUNDS:
                        client = partial(clients.smtp, f"127.0.0.1:{port}", keep=False)
                        run = drive([pid], client, mails, clients=10)
                        rates[port].append(run.count / run.seconds)
                        until(lambda server=server: not server.queued(), 120)
            plain, filtered = map(median, rates.values())
            row(name, over, plain, filtered, 100 * filtered / plain)


def sizes(bench: Bench) -> None:
    heading("mail", "size, KB", "milter, ms", "spamd, ms", "http, ms", "smtp, ms", "peak, MB")
    text = "".join(f"{sample.content}\r\n" for sample in bench.load("short-zh")).encode() * 5
    with smtp_sink() as sink:
        relay = {"relay": f"127.0.0.1:{sink}"}
        site = bench.site(milter={}, spamd={}, http={}, smtp={}, mail=relay)
        for kind in ("text/plain", "text/html", "application/pdf"):
            for kilobytes in (1, 25, 1000, 25_000):
                mail = _mail(kind, kilobytes * 1000, text)
                doors = {
                    "milter": (clients.milter, clients.milter_script(mail)),
                    "spamd": (clients.spamd, mail),
                    "http": (partial(clients.http, path="/v1/check"), mail),
                    "smtp": (clients.smtp, mail),
                }
                with serving(site) as pid:
                    count, costs = max(2, 3000 // (kilobytes + 4)), []
                    for door, (client, message) in doors.items():
                        connect = partial(client, site.settings[door]["listen"])
                        costs.append(1000 / drive([pid], connect, [message] * count, 1).rate)
                    row(kind, kilobytes, *costs, _peak_megabytes(pid))


def _mail(kind: str, size: int, text: bytes) -> bytes:
    encoding, body = "8bit", text[:size].rpartition(b"\r\n")[0]
    if kind == "text/html":
        body = (b"<p>" + body.replace(b"\r\n", b"</p>\r\n<p>"))[:size].rpartition(b"\r\n")[0]
    elif kind == "application/pdf":
        encoding, body = "base64", base64.encodebytes(random.Random(0).randbytes(size * 57 // 78))
    head = f"Subject: Notes\nContent-Type: {kind}; charset=utf-8\n"
    return clients.on_the_wire(f"{head}Content-Transfer-Encoding: {encoding}\n\n".encode() + body)


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
