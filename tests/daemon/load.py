"""Mixed load on every gateway that holds, with a record of what was acknowledged."""

import http.client
import itertools
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from filterd import config
from filterd.store import Store
from filterd.store.filters import Filter
from tests.mail.clients import Milter, Smtp
from tests.peers.sms_wire import CMPP3, SMPP
from tests.peers.smsc import Client, Smsc
from tests.peers.smtp import Sink
from tests.samples import HAM, SPAM, mail

BLOCKED = "此信必须拦截"
GATEWAYS = ("smtp", "milter", "smpp", "cmpp")
_MARK = re.compile(rb"<(\w+-\d+)>")


class Load(ExitStack):
    """Each mail, and each part of an SMS, carries a mark by which it is found again."""

    def __init__(self, site, **settings):
        super().__init__()
        self.sink = self.enter_context(Sink())
        self.smscs = {w.listener: self.enter_context(Smsc(w)) for w in (SMPP, CMPP3)}
        self.site = site(
            smtp={},
            milter={},
            http={},
            mail={"relay": self.sink.address},
            **{
                name: {"upstream": smsc.address, "release_per_second": 500}
                for name, smsc in self.smscs.items()
            },
            **settings,
        )
        self.site.run("rules", "add", "block", "phrase", BLOCKED)
        self.acknowledged = set()
        self.answers = Counter()
        """By gateway, whether the message was blocked, and whether it was acknowledged."""
        self._numbers, self._sent = itertools.count(), Counter()
        self._random = random.Random(7)

    @contextmanager
    def running(self, *, teaching=True):
        stop = threading.Event()
        jobs = [self._smtp, self._milter, self._smpp, self._cmpp]
        jobs += [self._teach, self._release] * teaching
        with ThreadPoolExecutor(len(jobs)) as threads:
            working = [threads.submit(self._work, job, stop) for job in jobs]
            try:
                yield
            finally:
                stop.set()
        for work in working:
            work.result()

    def lost(self):
        """The acknowledged marks that were not delivered and are not held."""
        found = [one.raw for one in self.sink.mails]
        found += [content for smsc in self.smscs.values() for content in smsc.contents]
        store = Store(config.load(self.site.config))
        for shelf in ("held", "releasing"):
            found += [
                store.queue.content(id).original for id in store.queue.ids(Filter(shelf=shelf))
            ]
        store.engine.close()
        marks = {mark for raw in found for mark in _MARK.findall(raw.replace(b"\0", b""))}
        return self.acknowledged - {mark.decode() for mark in marks}

    def _work(self, job, stop):
        # A client whose daemon has died finds out in any of these ways.
        with suppress(OSError, AssertionError, http.client.HTTPException):
            for _ in job():
                if stop.wait(0.01):
                    return

    def _blocks_next(self, gateway):
        """By turns. While each hold waits for a locked store, a run of them would take minutes."""
        self._sent[gateway] += 1
        return self._sent[gateway] % 2 == 1

    def _message(self, gateway, blocked):
        mark = f"{gateway}-{next(self._numbers)}"
        return blocked, mark, f"<{mark}>{BLOCKED * blocked}{self._random.choice(HAM)}"

    def _record(self, gateway, blocked, mark, acknowledged):
        self.answers[gateway, blocked, acknowledged] += 1
        if acknowledged:
            self.acknowledged.add(mark)

    def _smtp(self):
        with Smtp(self.site.settings["smtp"]["listen"]) as client:
            while True:
                blocked, mark, text = self._message("smtp", self._blocks_next("smtp"))
                if not (reply := client.send(mail(text))):
                    return
                yield self._record("smtp", blocked, mark, reply.startswith("250"))

    def _milter(self):
        with Milter(self.site.settings["milter"]["listen"]) as client:
            while True:
                blocked, mark, text = self._message("milter", self._blocks_next("milter"))
                if not (reply := client.send(mail(text))[-1][0]):
                    return
                if reply in (b"a", b"c"):
                    # The mail server still has it.
                    yield self.answers.update([("milter", blocked, True)])
                else:
                    yield self._record("milter", blocked, mark, reply == b"d")

    def _smpp(self):
        return self._sms(SMPP)

    def _cmpp(self):
        return self._sms(CMPP3)

    def _sms(self, wire):
        with Client(wire, self.site.port(wire.listener)) as client:
            while not client.closed:
                blocked, count = self._blocks_next(wire.listener), self._random.choice([1, 1, 3])
                bad = self._random.randrange(count) if blocked else None
                parts = [self._message(wire.listener, at == bad) for at in range(count)]
                text = "".join(text.ljust(67, "。") for _, _, text in parts)
                pdus = (
                    wire.messages(text, next(self._numbers) % 256)
                    if parts[1:]
                    else [wire.message(text)]
                )
                for (_, mark, _), response in zip(parts, client.calls(pdus), strict=True):
                    if response:
                        self._record(wire.listener, blocked, mark, response.status == 0)
                yield

    def _teach(self):
        while True:
            label, texts = self._random.choice([("ham", HAM), ("spam", SPAM)])
            lesson = {"text": f"{self._random.choice(texts)}{self._random.randrange(20)}"}
            if self._random.random() < 0.3:
                yield self.site.http("/v1/forget", lesson)
            else:
                yield self.site.http("/v1/learn", {**lesson, "label": label})

    def _release(self):
        """Single messages, and now and then whole campaigns."""
        while True:
            status, page = self.site.http("/v1/quarantine?limit=5")
            if status == 200 and (groups := page["groups"]):
                chosen = {"ids": [group["latest"]["id"] for group in groups]}
                if self._random.random() < 0.3:
                    chosen = {"campaigns": [group["latest"]["campaign"] for group in groups]}
                self.site.http("/v1/decisions", {"action": "release", **chosen})
            yield time.sleep(0.05)
