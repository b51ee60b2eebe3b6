"""Putting messages straight into a site's quarantine, and looking at what became of them."""

import time
from email.header import Header

from filterd import config
from filterd.message import MAIL_ROUTE, Document, Message, Verdict
from filterd.store import Store
from filterd.store.quarantine import Copy, new_id
from filterd.text.mail import read_mail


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

    def hold(self, content, *to, sender="wang@shop.example", kept="held", score=6, age=0, **more):
        """Bytes are a mail, and a string is an SMS."""
        if isinstance(content, bytes):
            to, parts, document = to or ["ann@corp.example"], [content], read_mail(content)
            message = Message("mail", "smtp", content, sender, to, MAIL_ROUTE, **more)
        else:
            to, parts, document = to or ["13800138000"], [b"\0pdu"], Document(content)
            message = Message("sms", "smpp", content, sender, to, "smpp account", **more)
        # No two in one millisecond, so that their ids are in the order in which they came.
        self._last = max(time.time(), getattr(self, "_last", 0) + 0.002)
        received = self._last - age
        verdict = Verdict("quarantine" if kept == "held" else "tag", 0.99, score, "model")
        copy = Copy(new_id(received), kept, received, message, document, verdict, to, parts)
        assert not self.store.quarantine.keep([copy], 2**30)
        return copy.id

    def states(self, id):
        return {copy.address: copy.state for copy in self.store.queue.copies([id]).get(id, [])}

    def examples(self, channel="mail"):
        counters = self.store.counters()
        return counters[f"{channel}.ham"], counters[f"{channel}.spam"]
