"""Batches and training beside the peers, and how the commands' cost grows with their input."""

import json

from benchmarks.peers import Bogofilter, Rspamd, mbox
from benchmarks.speed import clients, sms
from benchmarks.speed.bench import Bench, command, heading, metered, row, serving
from benchmarks.speed.clients import drive
from tests.peers.sms_wire import SMPP

_LINES = 200_000
_MOST_FOR_RSPAMD = 5000


def batch(bench: Bench) -> None:
    heading("corpus", "path", "filterd, SMS/CPU-s", "bogofilter", "ratio")
    for name in ("sms-zh", "short-zh"):
        taught, unseen = bench.halves(name)
        samples = (unseen * (_LINES // len(unseen) + 1))[:_LINES]
        with Bogofilter() as bogofilter:
            bogofilter.learn(taught)
            mailbox = mbox(samples)
            with metered(_LINES) as peer:
                assert len(bogofilter.scan(mailbox)) == _LINES
        site, texts, file = bench.site(taught, http={}), [text for _, text in samples], bench.path()
        file.write_text("\n".join(texts))
        bodies = [
            json.dumps({"texts": texts[start : start + 1000]}, ensure_ascii=False).encode()
            for start in range(0, _LINES, 1000)
        ]
        with serving(site) as pid:
            door = clients.http(site.settings["http"]["listen"], kind="application/json")
            posted = drive([pid], door, bodies)
        checked = command(site, _LINES, "check", "--json", "--lines", file)
        for path, rate in (("HTTP batch", 1000 * posted.rate), ("`check --lines`", checked.rate)):
            row(name, path, rate, peer.rate, rate / peer.rate)


def train(bench: Bench) -> None:
    heading("corpus", "examples", "seconds", "peak, MB", "filterd, per CPU-s", "rspamd", "ratio")
    for name in ("short-zh", "mail-zh", "mail-en"):
        samples = bench.load(name)
        with Rspamd(exact=False) as rspamd:
            some = samples[:_MOST_FOR_RSPAMD]
            with metered(len(some), [each.pid for each in rspamd.processes]) as peer:
                rspamd.learn(some)
        run = command(bench.site(), len(samples), "train", *bench.files(samples))
        figures = run.seconds, run.peak_megabytes, run.rate, peer.rate, run.rate / peer.rate
        row(name, run.count, *figures)
    run = command(bench.site(), 10**6, "train", *bench.files(bench.many(10**6)))
    row("spliced short-zh", run.count, run.seconds, run.peak_megabytes, run.rate, "", "")


def growth(bench: Bench) -> None:
    heading("command", "examples, and held SMS", "seconds", "peak, MB")
    for count in (10_000, 100_000):
        samples = bench.many(count)
        with sms.smsc(SMPP) as upstream:
            site = bench.site(samples, smpp={"upstream": upstream})
            site.run("rules", "add", "block", "prefix", "1069")
            with serving(site) as pid:
                messages = sms.encoded(SMPP, samples, count)
                sms.submit(SMPP, site.settings["smpp"]["listen"], [pid], messages)
            ids = [entry["id"] for entry in site.held()[:200]]
            for words, more in {
                "check": ["你好"],
                "evaluate": bench.files(samples),
                "model export": [bench.path(".csv")],
                "quarantine list --json": [],
                "quarantine show": ids[:1],
                "quarantine release": ids[:100],
                "quarantine delete": ids[100:],
                "backup": [bench.path()],
                "doctor": [],
            }.items():
                run = command(site, count, *words.split(), *more)
                row(f"`{words}`", count, run.seconds, run.peak_megabytes)
