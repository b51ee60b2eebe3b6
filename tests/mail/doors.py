"""A running filterd behind each kind of mail gateway, with one way to send a mail through it."""

import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from copy import deepcopy

import pytest

from tests.harness import Site, program, until
from tests.mail.clients import Smtp
from tests.peers.postfix import Postfix
from tests.peers.smtp import Sink

POSTFIX = ("milter", "milter-unix", "before-queue", "after-queue")


def spamc(site, *options, mail=b""):
    listen = site.settings["spamd"]["listen"]
    host, _, port = listen.rpartition(":")
    where = ["-U", port] if host == "unix" else ["-d", host, "-p", port]
    command = [program("spamc", "spamc"), "-F", "/dev/null", "-x", "-s", "60000000", *where]
    return subprocess.run([*command, *options], input=mail, capture_output=True, timeout=60)


def reload(site):
    done = len(site.events("reloaded"))
    site.process.send_signal(signal.SIGHUP)
    until(lambda: len(site.events("reloaded")) > done)


def without_trace(mail):
    """Less the Received fields that the test's own mail servers added."""
    return re.sub(rb"(?m)^Received: .*\r\n\tby mx\.test .*\r\n(?:\t.*\r\n)*", b"", mail)


def split_marks(mail):
    """Our fields, which are on top, and the rest."""
    marks = re.match(rb"(?:X-(?:Spam-Flag|Spam-Status|Filterd-Status): [ -~]+\r?\n)*", mail)[0]
    return dict(line.split(": ") for line in marks.decode().splitlines()), mail[len(marks) :]


class Door:
    """`kind` is "smtp" (the proxy alone), "spamd" (with spamc) or a mode of `Postfix`."""

    def __init__(self, kind, folder, main="", installed=False):
        self.kind, self._folder, self._main, self._installed = kind, folder, main, installed

    def __enter__(self):
        with ExitStack() as stack:
            self.sink = stack.enter_context(Sink())
            if self.kind in POSTFIX:
                postfix = Postfix(self.kind, self.sink.port, self._main, installed=self._installed)
                self.postfix = stack.enter_context(postfix)
                self.site = Site(self._folder, **self.postfix.settings)
                self.listen = f"127.0.0.1:{self.postfix.port}"
            else:
                self.site = Site(self._folder, mail={"relay": self.sink.address}, **{self.kind: {}})
                self.listen = self.site.settings[self.kind]["listen"]
            stack.callback(self.site.stop)
            self.site.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        assert self.site.events("bug") == []

    @contextmanager
    def configured(self, **settings):
        before = deepcopy(self.site.settings)
        self.site.configure(**settings)
        reload(self.site)
        try:
            yield
        finally:
            self.site.settings = before
            self.site.configure()
            reload(self.site)

    def send(self, mail, recipients=("to@mx.test",)):
        """Return the reply to the mail."""
        with Smtp(self.listen) as client:
            return client.send(mail, recipients)

    def arrived(self, count):
        """Take the mails from the next hop, which must have exactly `count` once all is quiet."""
        self.sink.wait(count)
        if self.kind in POSTFIX:
            until(lambda: not self.postfix.queued())
        mails, self.sink.mails = self.sink.mails, []
        assert len(mails) == count
        return mails

    def through(self, mail):
        """The mail as it is delivered."""
        if self.kind == "spamd":
            done = spamc(self.site, mail=mail)
            assert done.returncode == 0
            return done.stdout
        assert self.send(mail).startswith("250")
        return without_trace(self.arrived(1)[0].raw)

    def hold(self, mail, recipients=("to@mx.test",)):
        """Send a mail that is held for someone, and return its id."""
        before = len(self.site.events("message"))
        assert self.send(mail, recipients).startswith("250")
        return until(lambda: self.site.events("message")[before:])[0]["id"]


def through(*kinds):
    return pytest.mark.parametrize("door", kinds, indirect=True)


def listen(site, gateway):
    return site.settings[gateway]["listen"]
