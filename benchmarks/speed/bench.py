"""What the parts share: the messages, taught sites, meters and tables."""

import itertools
import json
import random
import resource
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks import corpora
from benchmarks.corpora import Sample
from benchmarks.peers import mbox
from filterd.message import LABELS
from tests.harness import Site, free_port, listening, program, until

RUNS = 3


@dataclass
class Bench:
    corpora: Path
    folder: Path
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def load(self, name: str) -> list[Sample]:
        samples = corpora.load(self.corpora, name)
        random.Random(0).shuffle(samples)
        return samples

    def halves(self, name: str) -> tuple[list[Sample], list[Sample]]:
        """One to teach, and one to send."""
        samples = self.load(name)
        return samples[::2], samples[1::2]

    def many(self, count: int) -> list[Sample]:
        """More distinct SMS than the corpora have: the halves of two that share a label."""
        chance, samples = random.Random(0), self.load("short-zh")
        texts = {label: [s.content for s in samples if s.label == label] for label in LABELS}
        made = []
        for label, head in chance.choices(samples, k=count):
            tail = chance.choice(texts[label])
            made.append(Sample(label, head[: len(head) // 2 + 1] + tail[len(tail) // 2 :]))
        return made

    def path(self, suffix: str = "") -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def files(self, samples: Sequence[Sample]) -> list[str | Path]:
        """Write the samples, and return the arguments that `train` takes for them."""
        if isinstance(samples[0].content, str):
            path = self.path(".jsonl")
            rows = ({"label": label, "text": text} for label, text in samples)
            path.write_text("".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows))
            return [path]
        arguments: list[str | Path] = []
        for label in LABELS:
            path = self.path(".mbox")
            path.write_bytes(mbox(sample for sample in samples if sample.label == label))
            arguments += f"--{label}", path
        return arguments

    def site(self, taught: Sequence[Sample] = (), **settings: Any) -> Site:
        site = Site(self.path(), **settings)
        if taught:
            site.run("train", *self.files(taught))
        return site


@contextmanager
def serving(site: Site) -> Iterator[int]:
    """Give the daemon's process id."""
    try:
        yield site.start().process.pid
    finally:
        site.stop()
    if bugs := site.events("bug"):
        raise RuntimeError(bugs[0])


@contextmanager
def smtp_sink() -> Iterator[int]:
    """Postfix's, since it costs almost nothing. Give its port."""
    port = free_port()
    command = [program("smtp-sink", "postfix"), "-u", "nobody", f"127.0.0.1:{port}", "500"]
    with subprocess.Popen(command) as sink:
        try:
            until(lambda: listening(port))
            yield port
        finally:
            sink.terminate()


def family(pids: Sequence[int]) -> list[psutil.Process]:
    parents = [psutil.Process(pid) for pid in pids]
    return [each for parent in parents for each in (parent, *parent.children(recursive=True))]


def cpu_seconds(pids: Sequence[int]) -> float:
    """User and system time of these processes and their children, living or reaped."""
    total = 0.0
    for process in family(pids):
        with suppress(psutil.NoSuchProcess, OSError):
            # The clock that clock_getcpuclockid(3) names on Linux. It is finer than /proc's ticks.
            total += time.clock_gettime(~process.pid << 3 | 2) + sum(process.cpu_times()[2:4])
    return total


def megabytes(pids: Sequence[int]) -> float:
    """Resident memory. Among several processes, a page that they share counts once."""
    sizes = [process.memory_full_info() for process in family(pids)]
    return (sum(size.pss for size in sizes) if sizes[1:] else sizes[0].rss) / 2**20


@dataclass
class Run:
    count: int
    cpu: float = 0
    seconds: float = 0
    latencies: Sequence[float] = ()
    peak_megabytes: float = 0

    @property
    def rate(self) -> float:
        """Messages per CPU-second."""
        return self.count / self.cpu

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


@contextmanager
def metered(count: int, pids: Sequence[int] = ()) -> Iterator[Run]:
    """Count these servers' CPU time or, with none, that of the commands run in the block."""

    def cpu() -> float:
        return cpu_seconds(pids) if pids else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    run, spent, began = Run(count), cpu(), time.perf_counter()
    yield run
    run.cpu, run.seconds = cpu() - spent, time.perf_counter() - began


def command(site: Site, count: int, *words: object) -> Run:
    with metered(count) as run:
        process = psutil.Popen(site.command(*words), stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                run.peak_megabytes = max(run.peak_megabytes, process.memory_info().rss / 2**20)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"filterd {words[0]} failed")
    return run


def medians(*measures: Callable[[], float]) -> list[float]:
    """The median of each, from runs that take turns, so that a slow minute costs all alike."""
    runs = [[measure() for measure in measures] for _ in range(RUNS)]
    return list(map(median, zip(*runs, strict=True)))


def heading(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    def shown(cell: object) -> str:
        if isinstance(cell, int | float):
            return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
        return str(cell)

    print(f"| {' | '.join(map(shown, cells))} |", flush=True)
