"""An SMS platform: hundreds of accounts over three carriers, and the release of a campaign."""

import gc
import itertools
import multiprocessing
import random
import re
import selectors
import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from benchmarks.speed.bench import RUNS, Bench, Run, heading, megabytes, metered, row, serving
from benchmarks.speed.rules import LIMITS, list_files
from benchmarks.speed.sms import read_pdus, smsc
from filterd import config
from filterd.policy.rules import Rule
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.text.fold import DATA
from tests.harness import Site, until
from tests.peers.sms_wire import CMPP3, SMPP
from tests.peers.smsc import Client, Smsc

ACCOUNTS, CAMPAIGN, CARRIER_LIMIT, ROUND_TRIP = 300, 100_000, 1000, 0.03
_CARRIERS = {"mobile": CMPP3, "unicom": SMPP, "telecom": SMPP}
_EACH, _BURST, _LIVE_PER_SECOND = 100, 4, 20
_SPAM, _CODE = "本公司代开发票，点数优惠", "您的验证码是482913，五分钟内有效"


def made_templates(count: int) -> list[str]:
    """They all begin alike, as one company's do."""
    chance, words = random.Random(0), (DATA / "words.txt").read_text("utf-8").split()
    made = ("".join(chance.sample(words, 5)) for _ in range(count))
    return [f"【某平台】{{text}}您好，{middle}{{digits}}，请勿告知他人。" for middle in made]


def _drive(site: Site, traffic: dict[tuple[str, str], list[bytes]]) -> Run:
    """A bind for each account, which sends a few PDUs and waits for their responses."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for (carrier, account), pdus in traffic.items():
            wire = _CARRIERS[carrier]
            bind = stack.enter_context(socket.create_connection(("127.0.0.1", site.port(carrier))))
            bind.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            bind.sendall(wire.bind(account))
            read_pdus(bind, bytearray())
            numbered = [wire.numbered(pdu, number) for number, pdu in enumerate(pdus, 2)]
            selector.register(bind, selectors.EVENT_READ, (numbered, bytearray(), []))
        with metered(len(traffic) * _EACH, [site.process.pid]) as run:
            for key in selector.get_map().values():
                key.fileobj.sendall(b"".join(key.data[0][:_BURST]))
            while selector.get_map():
                for key, _ in selector.select():
                    pdus, unread, answered = key.data
                    answered += read_pdus(key.fileobj, unread)
                    if len(answered) == len(pdus):
                        selector.unregister(key.fileobj)
                    elif len(answered) % _BURST == 0:
                        key.fileobj.sendall(b"".join(pdus[len(answered) :][:_BURST]))
    return run


def accounts(bench: Bench) -> None:
    """Four texts in five match a template of their account. The rest are from a corpus."""
    heading("templates", "of", "CPU µs an SMS", "SMS/s", "held, %", "ready, s", "MB")
    taught, unseen = bench.halves("sms-zh")
    others = itertools.cycle(text for _, text in unseen if len(text) <= 70)
    names = [f"a{number:05}" for number in range(ACCOUNTS)]
    for count, is_shared in (10, True), (100_000, True), (100_000, False):
        templates, chance = made_templates(count), random.Random(1)
        own = {
            name: templates if is_shared else templates[n::ACCOUNTS] for n, name in enumerate(names)
        }
        traffic = {}
        for name, carrier in zip(names, itertools.cycle(_CARRIERS)):
            texts = (
                chance.choice(own[name]).format(text="李先生", digits=n) if n % 5 else next(others)
                for n in range(_EACH)
            )
            message = _CARRIERS[carrier].message
            traffic[carrier, name] = [
                message(text, f"138{chance.randrange(10**8):08}") for text in texts
            ]
        with ExitStack() as stack:
            tables: dict[str, list[dict[str, str]]] = {"smpp": [], "cmpp": []}
            for name, wire in _CARRIERS.items():
                upstream = stack.enter_context(smsc(wire))
                tables[wire.listener].append({"name": name, "upstream": upstream})
            policies = [{"accounts": [name], "opt_outs": True} for name in names]
            site = bench.site(taught, **tables, limit=LIMITS, policy=policies)
            for kind, file in list_files(bench).items():
                site.run("rules", "add", "block", kind, "--file", file)
            rules = Store(config.load(site.config)).rules
            for account, patterns in ({"": templates} if is_shared else own).items():
                form, event = (
                    Rule("allow", "template", account=account),
                    Event.new(Actor(""), "add rule"),
                )
                rules.add_many(form, set(patterns), event, whole_list=False)
            site.start().stop()
            began = time.perf_counter()
            with serving(site) as pid:
                ready = time.perf_counter() - began
                runs = [_drive(site, traffic) for _ in range(RUNS)]
                size = megabytes([pid])
        fates = [line["fate"] for line in site.events("message")]
        row(
            *(count, "all accounts" if is_shared else f"{ACCOUNTS} accounts"),
            statistics.median(1e6 / run.rate for run in runs),
            statistics.median(run.count / run.seconds for run in runs),
            *(100 * fates.count("held") / len(fates), ready, size),
        )


@contextmanager
def _carrier(wire: Any) -> Iterator[str]:
    """In a process of its own, so that it keeps time."""

    def serve() -> None:
        # It keeps every message, and collecting among those would delay its responses.
        gc.disable()
        there.send(Smsc(wire, per_second=CARRIER_LIMIT, delay=ROUND_TRIP).address)
        there.recv()

    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    try:
        yield here.recv()
    finally:
        process.kill()
        process.join()


def _send_codes(wire: Any, port: int, results: Any) -> None:
    """Until told to stop, on a second bind of the same account. It has a process of its own."""
    gc.disable()
    codes, times = Client(wire, port), []
    while not results.poll(1 / _LIVE_PER_SECOND - ROUND_TRIP):
        began = time.perf_counter()
        times.append((codes.submit(_CODE).status, time.perf_counter() - began))
    results.send((times, [(pdu.sender, pdu.id) for pdu in codes.received]))


def _hold(client: Client, numbers: Sequence[str]) -> dict[str, str]:
    given = {}
    for start in range(0, len(numbers), 500):
        some = numbers[start : start + 500]
        responses = client.calls([client.wire.message(_SPAM, to, registered=1) for to in some])
        given |= {to: response.id for to, response in zip(some, responses, strict=True)}
    return given


def _backlog(site: Site) -> float:
    return float(re.search(r"(?m)^filterd_release_backlog (.*)", site.http("/metrics")[1])[1])


def release(bench: Bench) -> None:
    heading(
        *("protocol", "one row after, s", "deciding, s", "all sent after, s", "right receipts"),
        *("live codes", "refused", "added p99, ms", "added at most, ms"),
    )
    numbers = [f"137{number:08}" for number in range(CAMPAIGN)]
    for wire in SMPP, CMPP3:
        with _carrier(wire) as upstream:
            table = {"upstream": upstream, "release_per_second": CARRIER_LIMIT}
            site = bench.site(http={}, **{wire.listener: table})
            site.run("rules", "add", "block", "phrase", "代开发票")
            with serving(site), Client(wire, site.port(wire.listener)) as client:
                given, began = _hold(client, numbers), time.perf_counter()

                def one_row(site: Site = site) -> list[dict[str, Any]]:
                    time.sleep(1)
                    groups = site.http("/v1/quarantine")[1]["groups"]
                    return groups if groups[0]["count"] == CAMPAIGN else []

                [group] = until(one_row, 600)
                grouped = time.perf_counter() - began
                here, there = multiprocessing.Pipe()
                arguments = wire, site.port(wire.listener), there
                live = multiprocessing.get_context("fork").Process(
                    target=_send_codes, args=arguments
                )
                live.start()
                began = time.perf_counter()
                choice = {
                    "action": "release",
                    "campaigns": [group["latest"]["campaign"]],
                    "teach": False,
                }
                assert site.http("/v1/decisions", choice)[0] == 200
                decided = time.perf_counter() - began
                while _backlog(site):
                    time.sleep(0.5)
                seconds = time.perf_counter() - began
                time.sleep(1)
                here.send(None)
                times, receipts = here.recv()
                live.join()
        statuses, latencies = zip(*times, strict=True)
        receipts += [(pdu.sender, pdu.id) for pdu in client.received]
        added = Run(0, latencies=[each - ROUND_TRIP for each in latencies])
        right = len(given.items() & receipts)
        row(
            *(wire.listener, grouped, decided, seconds, right, len(statuses)),
            *(sum(map(bool, statuses)), added.milliseconds(99), added.milliseconds(100)),
        )
