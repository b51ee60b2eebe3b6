"""A running proxy before a recording SMSC, and the texts that the tests send through it."""

import itertools
from operator import itemgetter

from filterd import config
from filterd.policy.rules import Rule
from filterd.store import Store
from tests.harness import until
from tests.peers.sms_wire import RECIPIENT
from tests.peers.smsc import Client
from tests.samples import event

ADVERT = "代开发票"
"""A rule blocks this phrase, so that no test but the model's own depends on the model."""
HAM = "晚上一起吃饭吧，我六点下班"
SPAM = f"本公司{ADVERT}，点数优惠"
PREAMBLE = ("妈，我到学校了，宿舍已经收拾好，室友都很好相处，你们放心。" * 3)[:67]
"""Exactly one part."""
LONG_HAM = PREAMBLE + HAM
LONG_SPAM = PREAMBLE + SPAM
BLOCKING = "13900139000"
"""A recipient whose own rule blocks the phrase 吃饭."""

PART_SECONDS = 1.5
"""Long enough for a test on a busy machine to send the parts that belong together."""

_accounts = itertools.count(100000)


class Rig:
    """Tests may share one, since each takes an account of its own with `begin`."""

    def __init__(self, make_site, smsc, **settings):
        self.smsc, self.wire, self._clients = smsc, smsc.wire, []
        listener = self.wire.listener
        settings[listener] = {"upstream": smsc.address, **settings.get(listener, {})}
        settings["sms"] = {"part_seconds": PART_SECONDS, **settings.get("sms", {})}
        self.site = make_site(http={}, **settings)
        self.port = self.site.port(listener)
        self.store = Store(config.load(self.site.config))
        self.store.rules.add(Rule("block", "phrase"), [ADVERT], event())
        self.store.rules.add(Rule("block", "phrase", recipient=BLOCKING), ["吃饭"], event())
        self.site.start()
        self.begin()

    def begin(self):
        self.account, self._before = str(next(_accounts)), set()
        self._before = {message["id"] for message in self.held()}
        smsc = self.smsc
        for record in (smsc.messages, smsc.ignored, smsc.others, smsc.statuses, smsc.connections):
            record.clear()
        smsc.bind_status, smsc.stalled, smsc.receipts = 0, False, True

    def end(self):
        while self._clients:
            self._clients.pop().close()

    def client(self, kind="transceiver", account=None, **options):
        self._clients.append(Client(self.wire, self.port, account or self.account, kind, **options))
        return self._clients[-1]

    def held(self, shelf="held"):
        """Oldest first."""
        _, page = self.site.http(f"/v1/quarantine?grouped=false&limit=200&shelf={shelf}")
        messages = sorted((group["latest"] for group in page["groups"]), key=itemgetter("received"))
        return [message for message in messages if message["id"] not in self._before]

    def texts(self, shelf="held"):
        return [message["text"] for message in self.held(shelf)]

    def decide(self, action, message, **options):
        decision = {"action": action, "ids": [message["id"]], "teach": False, **options}
        status, report = self.site.http("/v1/decisions", decision)
        assert status == 200, report

    def release(self, **options):
        """Release the one held message, and return the reasons why it was not sent, if any."""
        [message] = self.held()
        earlier = len(self.site.events("release"))
        self.decide("release", message, **options)
        return until(lambda: self.site.events("release")[earlier:])[0]["errors"]

    def sent(self):
        """What the SMSC got, less the sequence numbers."""
        return [self.wire.numbered(pdu.raw, 0) for pdu in self.smsc.messages]

    def receipt(self, id, recipient=RECIPIENT, **options):
        """Have the SMSC send one on its newest connection, and wait for the response."""
        return self.smsc.connections[-1].call(self.wire.receipt(id, recipient=recipient, **options))


def accepted(responses):
    return all(response.status == 0 for response in responses)
