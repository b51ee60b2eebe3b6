"""Putting messages straight into a site's quarantine, and looking at what became of them."""

import asyncio
import re
import time
from collections import Counter
from contextlib import closing
from email import message_from_bytes, policy
from email.header import Header
from http.client import HTTPConnection
from urllib.parse import urlencode

from filterd import config
from filterd.message import MAIL_ROUTE, Document, Message
from filterd.policy.decide import MODEL
from filterd.review.choices import Choice, carry_out
from filterd.store import Store
from filterd.store.ids import new_id
from filterd.store.quarantine import Copy
from filterd.text.mail.document import read_mail
from tests.harness import TOKEN, free_port
from tests.samples import TESTER


def mail(text, subject="通知", headers=""):
    subject = Header(subject, "utf-8").encode(linesep="\r\n")
    return (
        f"From: Wang <wang@shop.example>\r\nSubject: {subject}\r\n{headers}"
        f"Content-Type: text/plain; charset=utf-8\r\n\r\n{text}\r\n"
    ).encode()


class Desk:
    """A site, its next hop, and a way into its store for putting messages there."""

    def __init__(self, site, sink):
        self.site, self.sink = site, sink
        self.settings = config.load(site.config)
        self.store = Store(self.settings)
        self._last = 0

    def hold(self, content, *to, sender="wang@shop.example", kept="held", score=6, age=0, **more):
        """Bytes are a mail, and a string is an SMS."""
        if isinstance(content, bytes):
            to, parts, document = to or ["ann@corp.example"], [content], read_mail(content)
            message = Message("mail", "smtp", content, sender, to, MAIL_ROUTE, **more)
        else:
            to, parts, document = to or ["13800138000"], [b"1 \0pdu"], Document(content)
            message = Message("sms", "smpp", content, sender, to, "smpp account", **more)
        # No two in one millisecond, so that their ids are in the order in which they came.
        self._last = max(time.time(), self._last + 0.002)
        received = self._last - age
        copy = Copy(new_id(received), kept, received, message, document, to, parts, score, MODEL)
        assert not self.store.quarantine.keep([copy], 2**30)
        return copy.id

    def decide(self, action, *ids, **more):
        return asyncio.run(
            carry_out(self.settings, self.store, TESTER, Choice(action, ids, **more))
        )

    def states(self, id):
        return {copy.address: copy.state for copy in self.store.queue.copies([id]).get(id, [])}

    def examples(self, channel="mail"):
        counters = self.store.counters()
        return counters[f"{channel}.ham"], counters[f"{channel}.spam"]


class Visitor:
    """An HTTP client that keeps its cookie, and follows no redirect."""

    def __init__(self, site):
        self._port, self.cookie, self.csrf = site.port("http"), "", ""

    def ask(self, path, form=None, *, method=None, **headers):
        """Return the response, with its body as `text`. A form is sent as a POST."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = form if form is None or isinstance(form, bytes) else urlencode(form, doseq=True)
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            method = method or ("GET" if form is None else "POST")
            connection.request(method, path, body, {"Cookie": self.cookie, **headers})
            response = connection.getresponse()
            response.text = response.read().decode(errors="replace")
        self.cookie = response.headers.get("Set-Cookie", self.cookie).partition(";")[0]
        return response

    def sign_in(self, name="Lin", password=TOKEN):
        assert self.ask("/sign-in", {"name": name, "token": password}).status == 303
        self.csrf = re.search(r'name="csrf" value="(.*?)"', self.ask("/").text)[1]
        return self

    def post(self, path, **fields):
        return self.ask(path, {"csrf": self.csrf, **fields})


def summed(overview, field):
    """Over all the days, since a test may run across midnight. Zeros are left out."""
    return sum((Counter(day[field]) for day in overview["days"]), Counter())


def digest_settings(**more):
    port = free_port()
    digest = {
        "local_domains": ["Corp.example"],
        "url": f"http://127.0.0.1:{port}/",
        "sender": "postmaster@corp.example",
    }
    return {"http": {"listen": f"127.0.0.1:{port}"}, "digest": digest | more}


def digest_part(sent, kind="plain"):
    return message_from_bytes(sent.raw, policy=policy.default).get_body([kind]).get_content()


def digest_link(sent):
    return re.search(r"^http\S+", digest_part(sent), re.MULTILINE)[0]
