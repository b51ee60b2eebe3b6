"""What long lists of rules, and limits, cost: to import, for each SMS, and to change."""

import random
import statistics
import threading
import time
from pathlib import Path

from benchmarks.corpora import Sample
from benchmarks.speed.bench import Bench, command, heading, megabytes, row, serving
from benchmarks.speed.sms import encoded, smsc, submit
from filterd.text.fold import DATA
from tests.peers.sms_wire import SMPP
from tests.sms.rig import HAM

PHRASES, NUMBERS = 20_000, 1_000_000
_MESSAGES, _RUNS, _PACE = 20_000, 9, 1000
LIMITS = [{"per": per, "count": 10**6, "seconds": 3600} for per in ("recipient", "account", "text")]


def list_files(bench: Bench) -> dict[str, Path]:
    """Pairs of dictionary words, and numbers that none of the messages is sent to."""
    chance, words = random.Random(0), (DATA / "words.txt").read_text("utf-8").split()
    phrases = ("".join(chance.sample(words, 2)) for _ in range(PHRASES))
    numbers = (f"15{number:09}" for number in chance.sample(range(10**9), NUMBERS))
    files = {"phrase": bench.path(".txt"), "to": bench.path(".txt")}
    for file, lines in zip(files.values(), (phrases, numbers), strict=True):
        file.write_text("\n".join(lines), "utf-8")
    return files


def lists(bench: Bench) -> None:
    files, (taught, unseen) = list_files(bench), bench.halves("sms-zh")
    messages = encoded(SMPP, unseen, _MESSAGES)
    with smsc(SMPP) as upstream:
        bare, ruled, limited = (
            bench.site(taught, smpp={"upstream": upstream}, limit=limits)
            for limits in ([], [], LIMITS)
        )
        heading("command", "seconds", "peak MB")
        for title, words in (
            (f"import {PHRASES:,} phrases", ("block", "phrase", "--file", files["phrase"])),
            (f"import {NUMBERS:,} numbers", ("block", "to", "--file", files["to"])),
            ("add one rule to those", ("block", "sender", "1")),
        ):
            run = command(ruled, 1, "rules", "add", *words)
            row(title, run.seconds, run.peak_megabytes)
        run = command(ruled, 1, "check", "你好")
        row("`check` one text", run.seconds, run.peak_megabytes)

        print()
        heading("over SMPP", "CPU µs an SMS", "against none", "MB")
        sites = {"no rules": bare, "both lists": ruled, "three limits": limited}
        with serving(bare), serving(ruled), serving(limited):
            costs: dict[str, list[float]] = {title: [] for title in sites}
            for _ in range(_RUNS):
                for title, site in sites.items():
                    listen, pid = site.settings["smpp"]["listen"], site.process.pid
                    costs[title].append(1e6 / submit(SMPP, listen, [pid], messages).rate)
            for title, site in sites.items():
                cost, least = (statistics.median(costs[each]) for each in (title, "no rules"))
                row(title, cost, f"{cost / least - 1:+.0%}", megabytes([site.process.pid]))

            def add_some() -> None:
                for number in range(5):
                    time.sleep(0.5)
                    ruled.run("rules", "add", "block", "phrase", f"新的短语{number}")

            print()
            heading(f"both lists, {_PACE:,} SMS a second", "p99, ms", "longest, ms")
            # One that passes, since a hold waits for the disk.
            ham = encoded(SMPP, [Sample("ham", HAM)], 6 * _PACE)
            for title, work in ("left alone", lambda: None), ("while rules are added", add_some):
                adding = threading.Thread(target=work)
                adding.start()
                run = submit(SMPP, ruled.settings["smpp"]["listen"], [], ham, rate=_PACE)
                adding.join()
                row(title, run.milliseconds(99), run.milliseconds(100))
