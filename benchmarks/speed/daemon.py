"""The daemon itself: starting, teaching, more workers, and a long run."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.speed import clients, sms
from benchmarks.speed.bench import RUNS, Bench, Run, heading, megabytes, row, serving, smtp_sink
from benchmarks.speed.clients import drive
from tests.harness import Site, until
from tests.peers.postgres import Postgres
from tests.peers.sms_wire import CMPP3, SMPP

_DOORS = tuple(clients.DOORS)


def _taught_site(bench: Bench, **settings: object) -> Site:
    site = bench.site(bench.halves("mail-zh")[0] + bench.halves("mail-en")[0], **settings)
    site.run("train", *bench.files(bench.halves("short-zh")[0]))
    return site


def _post(site: Site, path: str, bodies: list[dict[str, object]], pid: int) -> Run:
    door = clients.kept(clients.http(site.settings["http"]["listen"], path, "application/json"))
    return drive([pid], door, [json.dumps(body).encode() for body in bodies], clients=1)


def start(bench: Bench) -> None:
    heading("site", "listeners", "ready, s", "MB", "after a large batch, MB")
    texts = [text for _, text in bench.load("sms-zh")]
    every = {door: {} for door in (*_DOORS, "smpp", "cmpp")}
    for name, listeners, site in (
        ("fresh", "smtp, http", bench.site(smtp={}, http={})),
        ("both channels taught", "all six", _taught_site(bench, **every)),
    ):
        runs = []
        for _ in range(RUNS):
            began = time.perf_counter()
            with serving(site) as pid:
                runs.append([time.perf_counter() - began])
                for batch in texts[:10], texts:
                    site.http("/v1/check", {"texts": batch})
                    runs[-1].append(megabytes([pid]))
        row(name, listeners, *map(median, zip(*runs, strict=True)))


def teach(bench: Bench) -> None:
    heading("with 100,000 examples stored", "p50, ms", "p99, ms")
    site, unseen = bench.site(bench.many(100_000), http={}), bench.load("sms-zh")
    checks = [{"text": text, "explain": False} for _, text in unseen[:1000]]

    def report(title: str, run: Run) -> None:
        row(title, run.milliseconds(50), run.milliseconds(99))

    with serving(site) as pid:
        report("checking one", _post(site, "/v1/check", checks * 5, pid))
        lessons = [{"text": text, "label": label} for label, text in unseen[-200:]]
        report("teaching one", _post(site, "/v1/learn", lessons, pid))
        until(psutil.Process(pid).children, 90)
        during = Run(0)
        while not site.events("refit"):
            during.latencies = [*during.latencies, *_post(site, "/v1/check", checks, pid).latencies]
        report(f"checking one, during a refit of {site.events('refit')[0]['seconds']} s", during)


def spread(bench: Bench) -> None:
    heading("a lesson reaches", "slowest of ten, s")
    texts = [text for label, text in bench.load("short-zh")[:100] if label == "ham"]

    def slowest(sites: list[Site], give: Callable[[str], object]) -> float:
        def flagged(text: str) -> bool:
            answers = (site.http("/v1/check", {"text": text})[1] for site in sites)
            return all(answer["action"] != "pass" for answer in answers)

        waits = []
        for text in [text for text in texts if not flagged(text)][:10]:
            give(text)
            began = time.perf_counter()
            until(partial(flagged, text))
            waits.append(time.perf_counter() - began)
        return max(waits)

    with ExitStack() as stack:
        url = stack.enter_context(Postgres(durable=True)).database()
        alone, *nodes = bench.site(http={}), *(bench.site(store=url, http={}) for _ in range(3))
        for site in (alone, *nodes):
            stack.enter_context(serving(site))
        by_command = slowest([alone], lambda text: alone.run("train", "--spam", "-", input=text))
        row("the daemon, after `train` returns", by_command)
        by_http = slowest(nodes, lambda t: nodes[0].http("/v1/learn", {"text": t, "label": "spam"}))
        row("all of three nodes, after one is taught", by_http)


def workers(bench: Bench) -> None:
    heading("workers", "mails/s", "cores used", "MB")
    mails = [clients.on_the_wire(sample.content) for sample in bench.halves("mail-en")[1]]
    site = _taught_site(bench, spamd={})
    for count in (1, 2):
        site.configure(workers=count)
        with serving(site) as pid:
            door = clients.spamd(site.settings["spamd"]["listen"])
            runs = [drive([pid], door, mails, 3) for _ in range(RUNS)]
            run = sorted(runs, key=lambda each: each.seconds)[RUNS // 2]
            row(count, run.count / run.seconds, run.cpu / run.seconds, megabytes([pid]))


def soak(bench: Bench) -> None:
    heading("messages", "MB", "descriptors", "threads")
    unseen = bench.halves("mail-zh")[1] + bench.halves("mail-en")[1]
    mails = [clients.on_the_wire(sample.content) for sample in (unseen * 2)[:5000]]
    # Many of these are long, so the first laps fill the memory for parts to its limit.
    texts = bench.load("sms-zh")
    with smtp_sink() as sink, sms.smsc(SMPP) as smsc, sms.smsc(CMPP3) as ismg:
        site = _taught_site(
            bench,
            **{door: {} for door in _DOORS},
            mail={"relay": f"127.0.0.1:{sink}"},
            smpp={"upstream": smsc},
            cmpp={"upstream": ismg},
        )
        at = {door: site.settings[door]["listen"] for door in (*_DOORS, "smpp", "cmpp")}
        with serving(site) as pid:
            daemon, total = psutil.Process(pid), 0
            for lap in range(10):
                for name, door in clients.DOORS.items():
                    total += drive([pid], door(at[name]), mails).count
                for wire in (SMPP, CMPP3):
                    messages = sms.encoded(wire, texts[lap:], 40_000)
                    total += sms.submit(wire, at[wire.listener], [pid], messages).count
                if lap in (0, 1, 2, 4, 6, 9):
                    row(total, megabytes([pid]), daemon.num_fds(), daemon.num_threads())
            print()
            heading("idle connections", "a live milter client's p50, ms", "p99, ms")
            for idle in (0, 1000):
                with ExitStack() as stack:
                    for door in _DOORS * (idle // len(_DOORS)):
                        stack.enter_context(
                            socket.create_connection(("127.0.0.1", site.port(door)))
                        )
                    run = drive([pid], clients.milter(at["milter"]), mails, clients=1)
                row(idle, run.milliseconds(50), run.milliseconds(99))
