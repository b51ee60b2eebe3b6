"""Batches and training beside the peers, and how the commands' cost grows with their input."""

import json
from collections.abc import Sequence
from statistics import median

from benchmarks.corpora import Sample
from benchmarks.peers import Bogofilter, Rspamd, mbox
from benchmarks.speed import clients, sms
from benchmarks.speed.bench import (
    RUNS,
    Bench,
    Run,
    command,
    heading,
    medians,
    metered,
    row,
    serving,
)
from benchmarks.speed.clients import drive
from tests.peers.sms_wire import SMPP

_LINES = 200_000
_MOST_FOR_RSPAMD = 5000


def batch(bench: Bench) -> None:
    heading("corpus", "path", "filterd, SMS/CPU-s", "bogofilter", "ratio")
    for name in ("sms-zh", "short-zh"):
        *ours, peer = _batch_rates(bench, name)
        for path, rate in zip(("HTTP batch", "`check --lines`"), ours, strict=True):
            row(name, path, rate, peer, rate / peer)


def _batch_rates(bench: Bench, name: str) -> list[float]:
    taught, unseen = bench.halves(name)
    samples = (unseen * (_LINES // len(unseen) + 1))[:_LINES]
    site, texts, file = bench.site(taught, http={}), [text for _, text in samples], bench.path()
    file.write_text("\n".join(texts))
    bodies = [
        json.dumps({"texts": texts[start : start + 1000]}, ensure_ascii=False).encode()
        for start in range(0, _LINES, 1000)
    ]
    door = clients.http(site.settings["http"]["listen"], kind="application/json")
    mailbox = mbox(samples)

    def theirs() -> float:
        with metered(_LINES) as run:
            assert len(bogofilter.scan(mailbox)) == _LINES
        return run.rate

    with Bogofilter() as bogofilter, serving(site) as pid:
        bogofilter.learn(taught)
        return medians(
            lambda: 1000 * drive([pid], door, bodies).rate,
            lambda: command(site, _LINES, "check", "--json", "--lines", file).rate,
            theirs,
        )


def train(bench: Bench) -> None:
    heading("corpus", "examples", "seconds", "peak, MB", "filterd, per CPU-s", "rspamd", "ratio")
    for name in ("short-zh", "mail-zh", "mail-en"):
        samples = bench.load(name)
        run = _trained(bench, samples)
        with Rspamd(exact=False) as rspamd:
            peer = _rspamd_learning(rspamd, samples[:_MOST_FOR_RSPAMD])
        row(name, run.count, run.seconds, run.peak_megabytes, run.rate, peer, run.rate / peer)
    run = _trained(bench, bench.many(10**6))
    row("spliced short-zh", run.count, run.seconds, run.peak_megabytes, run.rate, "", "")


def _trained(bench: Bench, samples: Sequence[Sample]) -> Run:
    """The run of median speed."""
    files = bench.files(samples)
    runs = [command(bench.site(), len(samples), "train", *files) for _ in range(RUNS)]
    return sorted(runs, key=lambda run: run.rate)[RUNS // 2]


def _rspamd_learning(rspamd: Rspamd, samples: Sequence[Sample]) -> float:
    """It refuses a message that it has learned, so each run has its own share of them."""
    rates = []
    for first in range(RUNS):
        with metered(len(some := samples[first::RUNS]), [p.pid for p in rspamd.processes]) as run:
            rspamd.learn(some)
        rates.append(run.rate)
    return median(rates)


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
