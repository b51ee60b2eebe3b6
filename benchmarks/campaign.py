"""Grouping one large SMS campaign and deciding on it, while more is held. Prints Markdown.

    python -m benchmarks.campaign [--messages N] [--postgres]

The texts differ in a number. A stand-in sender takes 1,000 a second while the release is stopped.
"""

import asyncio
import math
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from filterd import config
from filterd.message import Context, Document, Message
from filterd.policy.decide import MODEL
from filterd.review import approval, campaigns, history, view
from filterd.review.choices import Choice, Report, carry_out
from filterd.store import Store
from filterd.store.audit import Actor
from filterd.store.filters import Filter
from filterd.store.ids import new_id
from filterd.store.quarantine import Copy
from tests.harness import Site
from tests.peers.postgres import Postgres

TEXT = "【云山商城】您有一张满{}减30的优惠券即将过期，家电再享8折，请尽快使用。拒收请回复R"
ROUTE = "smpp mobile shop submit"
REVIEWER = Actor("benchmark")


def copy(number: int, account: str) -> Copy:
    text, to, now = TEXT.format(number), [f"138{number:08}"], time.time()
    context = Context("out", account, carrier="mobile")
    message = Message("sms", "smpp", text, "10690", to, ROUTE, context=context)
    parts = [f"{number} {text}".encode()]
    return Copy(new_id(now), "held", now, message, Document(text), to, parts, 6, MODEL)


@contextmanager
def meanwhile(work: Callable[[], object], pause: float) -> Iterator[list[float]]:
    """Repeat it in a thread, and give the seconds that each turn took."""
    done, times = threading.Event(), list[float]()

    def repeat() -> None:
        while not done.is_set():
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
            done.wait(pause)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


@click.command(help=__doc__)
@click.option("--messages", default=100_000, show_default=True)
@click.option("--postgres", is_flag=True, help="Use a scratch PostgreSQL, not SQLite.")
def main(messages: int, postgres: bool) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine = {"store": stack.enter_context(Postgres()).database()} if postgres else {}
        settings = config.load(Site(scratch, **engine).config)
        store, shop = Store(settings), Filter(account="shop")
        for first in range(0, messages, 1000):
            store.quarantine.keep([copy(first + n, "shop") for n in range(1000)], 2**40)

        def timed(name: str, work: Callable[[], Any]) -> Any:
            with meanwhile(lambda: store.quarantine.keep([copy(0, "other")], 2**40), 0.05) as holds:
                started, cpu = time.perf_counter(), time.process_time()
                result = work()
                spent = f"{time.perf_counter() - started:.1f} ({time.process_time() - cpu:.1f})"
            waits = f"{statistics.median(holds) * 1e3:.0f} ({max(holds) * 1e3:.0f})"
            print(f"| {name} | {spent} | {waits} |", flush=True)
            return result

        def row() -> list[str]:
            [group] = view.page(store, shop, view.Paging()).groups
            return [group.latest.campaign]

        def decide(choice: Choice) -> Report:
            return asyncio.run(carry_out(settings, store, REVIEWER, choice))

        def send() -> None:
            store.releases.finish([(each, {}) for each in store.releases.claim(ROUTE, 250)])

        print("| step | seconds (CPU) | a hold: median (worst) ms |\n|---|---|---|")
        timed("group", lambda: campaigns.gather(store, "held", math.inf))
        shown = timed("list", row)
        timed("draft", lambda: approval.preview(store, approval.Approval(campaigns=shown)))
        deleted = timed("delete", lambda: decide(Choice("delete", campaigns=shown)))
        timed("undo", lambda: history.undo(store, REVIEWER, deleted.event))
        event = timed("release", lambda: decide(Choice("release", campaigns=row()))).event
        with meanwhile(send, 0.25):
            timed("cancel", lambda: decide(Choice("cancel", decision=event)))
        print(f"\nSent while it was being stopped: {history.find(store, event).sent:,}.")


if __name__ == "__main__":
    main()
