"""Each feature on an input of the usual size, and on one ten times as large."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks import review
from benchmarks.speed import clients, journal
from benchmarks.speed.aggregator import made_templates
from benchmarks.speed.bench import Bench, command, heading, medians, row, serving
from filterd import config
from filterd.review import campaigns, view
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.reach import Reach
from tests.attacks import files

Measure = Callable[[], float]


@contextmanager
def _trace(bench: Bench, entries: int) -> Iterator[Measure]:
    site = bench.site()
    journal.fill(Store(config.load(site.config)), entries)
    yield lambda: command(site, 1, "trace", "--recipient", "once@corp.example").seconds


@contextmanager
def _list(reach: Reach, bench: Bench, held: int) -> Iterator[Measure]:
    store = Store(config.load(bench.site().config))
    review.fill(store, bench.corpora, held)
    campaigns.gather(store, "held", math.inf)

    def listed() -> float:
        began = time.perf_counter()
        view.page(store.within(reach), Filter(), view.Paging())
        return time.perf_counter() - began

    yield listed


def _on_new_sites(bench: Bench, *words: object) -> Measure:
    return lambda: command(bench.site(), 1, *words).seconds


@contextmanager
def _workbook(bench: Bench, rows: int) -> Iterator[Measure]:
    plain = [each for each in bench.load("short-zh") if each.content.isprintable()]
    lines = (f"{label}\t{text.lstrip('=')}" for label, text in plain[:rows])
    (file := bench.path(".xlsx")).write_bytes(files.xlsx("\n".join(("label\ttext", *lines))))
    yield _on_new_sites(bench, "train", file)


@contextmanager
def _rules(
    effect: str, kind: str, made: Callable[[int], list[str]], bench: Bench, count: int
) -> Iterator[Measure]:
    (file := bench.path(".txt")).write_text("\n".join(made(count)), "utf-8")
    yield _on_new_sites(bench, "rules", "add", effect, kind, "--file", file)


def _numbers(count: int) -> list[str]:
    return [f"15{number:09}" for number in random.Random(0).sample(range(10**9), count)]


@contextmanager
def _attached(
    name: str, make: Callable[[str], bytes], bench: Bench, lines: int
) -> Iterator[Measure]:
    """Each mail has a new file, since the daemon remembers one that it has read."""
    texts = itertools.cycle(text for _, text in bench.load("sms-zh") if text.isprintable())
    with serving(site := bench.site(spamd={})) as pid:
        door = clients.spamd(site.settings["spamd"]["listen"])

        def judged() -> float:
            file = make("\n".join(itertools.islice(texts, lines)))
            mail = files.mail("li@shop.example", "资料", text="请查收", files={name: file})
            return clients.drive([pid], door, [mail]).seconds

        judged()
        yield judged


def _zipped(text: str) -> bytes:
    return files.zipped({f"{n}.txt": line.encode() for n, line in enumerate(text.splitlines())})


_FEATURES = (
    ("`trace`, by journal entries", 100_000, _trace),
    ("a domain's reviewer's list, by held", 10_000, partial(_list, Reach("li", ("b.example",)))),
    ("the same, with none of them theirs", 10_000, partial(_list, Reach("li", ("c.example",)))),
    ("`train` from xlsx, by rows", 5000, _workbook),
    ("importing numbers", 100_000, partial(_rules, "block", "to", _numbers)),
    ("importing templates", 10_000, partial(_rules, "allow", "template", made_templates)),
    ("a mail with a PDF, by paragraphs", 50, partial(_attached, "a.pdf", files.pdf)),
    ("a mail with a docx, by paragraphs", 50, partial(_attached, "a.docx", files.docx)),
    ("a mail with an xlsx, by rows", 500, partial(_attached, "a.xlsx", files.xlsx)),
    ("a mail with a zip, by members", 10, partial(_attached, "a.zip", _zipped)),
)


def tenfold(bench: Bench) -> None:
    heading("feature", "usual size", "ms", "at ten times, ms")
    for title, size, prepared in _FEATURES:
        times = []
        for count in size, 10 * size:
            with prepared(bench, count) as measure:
                times += medians(measure)
        row(title, size, *(1000 * seconds for seconds in times))
