"""The review pages with a full quarantine, and filtering meanwhile. Prints Markdown.

    python -m benchmarks.review CORPORA [--messages N] [--postgres]

Half the held messages are Chinese spam mail and half are spam SMS, drawn again and again from the
corpora.
"""

import math
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import click
import psutil

from benchmarks import corpora
from filterd import config
from filterd.config import DAY
from filterd.message import MAIL_ROUTE, Channel, Message
from filterd.policy.decide import MODEL
from filterd.review import campaigns
from filterd.store import Store
from filterd.store.ids import new_id
from filterd.store.quarantine import Copy
from tests.harness import TOKEN, Site
from tests.peers.postgres import Postgres

COMMIT = 50
REPEATS = 7
PAGES: dict[str, dict[str, object]] = {
    "newest first": {},
    "least certain first": {"order": "doubt"},
    "page 20": {"skip": 950},
    "not grouped": {"grouped": "false"},
    "one channel": {"channel": "sms"},
    "one sender": {"sender": "sender77@"},
    "one recipient": {"recipient": "user77@"},
    "one day": {"since": date.today()},
    "search, common word": {"search": "发票"},
    "search, absent word": {"search": "鼹鼠"},
}


def fill(store: Store, folder: Path, count: int) -> dict[Channel, float]:
    """Return the CPU seconds that one hold took."""
    pools = {
        corpora.channel_of(name): [
            (sample.content, sample.example().document)
            for sample in corpora.load(folder, name)
            if sample.label == "spam"
        ]
        for name in ("mail-zh", "sms-zh")
    }
    chance, start = random.Random(1), time.time() - 20 * DAY
    spent = dict.fromkeys(pools, 0.0)
    for first in range(0, count, COMMIT):
        channel = list(pools)[first // COMMIT % 2]
        copies = []
        for number in range(first, first + COMMIT):
            content, document = chance.choice(pools[channel])
            sender, to = (f"{who}{chance.randrange(5000)}@b.example" for who in ("sender", "user"))
            message = Message(channel, "benchmark", content, sender, [to], MAIL_ROUTE)
            score = chance.uniform(4.6, 20)
            when = start + 20 * DAY * number / count
            part = content if isinstance(content, bytes) else content.encode()
            copies.append(
                Copy(new_id(when), "held", when, message, document, [to], [part], score, MODEL)
            )
        before = time.process_time()
        store.quarantine.keep(copies, 2**40)
        spent[channel] += time.process_time() - before
    return {channel: seconds / (count / 2) for channel, seconds in spent.items()}


class Client:
    def __init__(self, site: Site) -> None:
        self._connection = HTTPConnection("127.0.0.1", site.port("http"))
        self._headers = {"Authorization": f"Bearer {TOKEN}"}
        self._connection.request("POST", "/sign-in", f"token={TOKEN}")
        with self._connection.getresponse() as response:
            self._headers["Cookie"] = response.headers["Set-Cookie"].partition(";")[0]

    def seconds(self, path: str, body: bytes | None = None) -> float:
        started = time.perf_counter()
        self._connection.request("POST" if body else "GET", path, body, self._headers)
        response = self._connection.getresponse()
        response.read()
        assert response.status == 200, (path, response.status)
        return time.perf_counter() - started


def page_times(site: Site) -> Iterator[str]:
    client, daemon = Client(site), psutil.Process(site.process.pid)
    client.seconds("/")
    for query in PAGES.values():
        before = sum(daemon.cpu_times()[:2])
        wall = statistics.median(client.seconds(f"/?{urlencode(query)}") for _ in range(REPEATS))
        yield f"{wall * 1e3:.0f} ({(sum(daemon.cpu_times()[:2]) - before) / REPEATS * 1e3:.0f})"


def filtering(site: Site, reviewed: Site, browsing: str | None) -> str:
    """The time of /v1/check at 200 calls a second, while a page is fetched without a pause."""
    done = threading.Event()

    def browse() -> None:
        client = Client(reviewed)
        while browsing and not done.is_set():
            client.seconds(browsing)

    reviewer = threading.Thread(target=browse)
    reviewer.start()
    client, times = Client(site), []
    body = '{"text": "明天下午三点开会，请准时参加", "explain": false}'.encode()
    for _ in range(1000):
        times.append(client.seconds("/v1/check", body) * 1e3)
        time.sleep(0.005)
    done.set()
    reviewer.join()
    return f"{statistics.median(times):.2f} ({statistics.quantiles(times, n=100)[-1]:.1f})"


@click.command(help=__doc__)
@click.argument("folder", metavar="CORPORA", type=click.Path(exists=True, path_type=Path))
@click.option("--messages", default=200_000, show_default=True)
@click.option("--postgres", is_flag=True, help="Use a scratch PostgreSQL, not SQLite.")
def main(folder: Path, messages: int, postgres: bool) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine = {"store": stack.enter_context(Postgres()).database()} if postgres else {}
        site = Site(scratch, http={}, **engine)
        store = Store(config.load(site.config))
        for channel, seconds in fill(store, folder, messages).items():
            print(f"Holding, {channel}: {seconds * 1e6:.0f} µs of CPU in commits of {COMMIT}.")
        stack.callback(site.stop)
        before = time.process_time()
        campaigns.gather(store, "held", math.inf)
        cost = (time.process_time() - before) / messages
        print(f"Grouping: {cost * 1e6:.0f} µs of CPU each.\n")
        site.start()
        print("| page | median ms (the daemon's CPU) |\n|---|---|")
        for row in zip(PAGES, page_times(site), strict=True):
            print(f"| {' | '.join(row)} |")
        # The same pages from a second daemon show how much is only the sharing of the CPU.
        other = Site(scratch / "other", http={}, state=str(site.state), **engine)
        stack.callback(other.stop)
        other.start()
        print("\n| /v1/check: median (99th percentile) ms | on this daemon | on another |")
        print("|---|---|---|")
        search = f"/?{urlencode(PAGES['search, common word'])}"
        for name, path in (("no pages", None), ("lists", "/"), ("searches", search)):
            print(f"| {name} | {filtering(site, site, path)} | {filtering(site, other, path)} |")


if __name__ == "__main__":
    main()
