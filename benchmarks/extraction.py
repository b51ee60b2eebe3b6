"""Measure the reading of mail: its speed, its cost on hostile input, and how its text differs from
an independent parser's (the standard library's `email`, with html5lib for HTML).

    python -m benchmarks.extraction speed CORPORA
    python -m benchmarks.extraction compare CORPORA
    python -m benchmarks.extraction hostile
"""

import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import click

from filterd.classifier.model import Model, initial_model
from filterd.config import ClassifierSettings
from filterd.message import Document
from filterd.text.mail.document import read_mail
from tests.attacks.costly import ADVERT, BIG, hostile_mails
from tests.text.reference import difference, mails

CORPORA = ("mail-zh", "mail-en")


def _read_and_score(raw: bytes) -> Document:
    document = read_mail(raw)
    _model().assess(document)
    return document


@cache
def _model() -> Model:
    return initial_model("mail", ClassifierSettings())


def _longest_pause(raw: bytes) -> float:
    """The most CPU time that the work in a thread takes between two turns of another thread."""
    reader = threading.Thread(target=_read_and_score, args=(raw,))
    longest, before = 0.0, time.process_time()
    reader.start()
    while reader.is_alive():
        time.sleep(0.001)
        now = time.process_time()
        longest, before = max(longest, now - before), now
    return longest


def _seconds(raw: bytes, runs: int, work: Callable[[bytes], object] = read_mail) -> float:
    times = []
    for _ in range(runs):
        start = time.thread_time()
        work(raw)
        times.append(time.thread_time() - start)
    return min(times)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def speed(folder: Path) -> None:
    """Mean CPU time a mail, with CRLF line ends. The best of three passes."""
    for corpus in CORPORA:
        raws = [raw.replace(b"\n", b"\r\n") for raw in mails(folder, corpus)]
        best = min(sum(_seconds(raw, 1) for raw in raws) for _ in range(3))
        click.echo(f"{corpus}  {len(raws)} mails  {best / len(raws) * 1e6:.0f} µs")


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def compare(folder: Path) -> None:
    """Count the kinds of difference from the independent parser."""
    for corpus in CORPORA:
        for kind, count in Counter(map(difference, mails(folder, corpus))).most_common():
            click.echo(f"{corpus}  {count:5}  {kind}")


@main.command()
@click.option("--size", default=BIG, show_default=True)
def hostile(size: int) -> None:
    """CPU time to read and score, longest hold on other threads, and Python's peak memory.

    The mails have CRLF line ends. Two smaller sizes, each a tenth of the next, show the growth.
    """
    click.echo(
        f"{'':30}{'MB':>6}{'ms/100':>7}{'ms/10':>6}{'ms':>6}{'pause':>7}{'peak MB':>9}  advert"
    )
    for name, build in hostile_mails(size).items():
        raw = build().replace(b"\n", b"\r\n")
        smaller = [
            hostile_mails(size // part)[name]().replace(b"\n", b"\r\n") for part in (100, 10)
        ]
        times = "".join(
            f"{_seconds(each, 2, _read_and_score) * 1e3:6.0f}" for each in (*smaller, raw)
        )
        pause = _longest_pause(raw)
        tracemalloc.start()
        document = _read_and_score(raw)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        click.echo(
            f"{name:30}{len(raw) / 1e6:6.1f} {times}{pause * 1e3:7.0f}{peak / 1e6:9.0f}"
            f"  {'read' if ADVERT in document.text else 'missed'}"
            f"{', overgrown' if document.overgrown else ''}"
        )


if __name__ == "__main__":
    main()
