"""A recording SMTP next hop that can refuse, stall and go down."""

import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from tests.harness import free_port, until

EXTENSIONS = (
    "PIPELINING",
    "SIZE",
    "8BITMIME",
    "DSN",
    "SMTPUTF8",
    "XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE",
)


@dataclass
class Mail:
    sender: str
    recipients: list = field(default_factory=list)
    raw: bytes = b""
    commands: list = field(default_factory=list)
    """The XFORWARD, MAIL and RCPT lines of this mail, as bytes."""
    tls: bool = False


class Sink:
    """Use as a context manager, and give `address` as `mail.relay`.

    `refuse` maps a recipient, or a step, to the reply that it gets; an empty reply hangs up.
    `stall` holds the steps that get no reply while they are in it. The steps are "CONNECT", each
    command's name, and "." for the end of the mail.
    """

    def __init__(self, port=None, *, extensions=EXTENSIONS, tls=None):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.mails, self.refuse, self.stall = [], {}, set()
        self.connections = self.stalled = 0
        self._extensions, self._tls = extensions, tls
        self._listener, self.open = None, set()

    def __enter__(self):
        return self.up()

    def __exit__(self, *_):
        self.down()

    def up(self):
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._acceptor.start()
        return self

    def down(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        self.hang_up()
        self.stall.clear()

    def hang_up(self):
        """Drop every open connection."""
        for peer in list(self.open):
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def wait(self, count=1):
        """Return the mails once there are `count`."""
        until(lambda: len(self.mails) >= count)
        return self.mails

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                peer, _ = listener.accept()
                self.connections += 1
                self.open.add(peer)
                threading.Thread(target=self._serve, args=[peer], daemon=True).start()

    def _serve(self, peer):
        with suppress(OSError), peer:
            if self._answer(peer, "CONNECT", "220 sink ESMTP") and self._talk(peer, tls=False):
                with self._tls.wrap_socket(peer.dup(), server_side=True) as secured:
                    self._talk(secured, tls=True)
        self.open.discard(peer)

    def _answer(self, peer, step, reply, accept=None):
        if step in self.stall:
            self.stalled += 1
            until(lambda: step not in self.stall, 600)
        accepted = step not in self.refuse
        if accepted and accept:
            accept()
        if not (reply := self.refuse.get(step, reply)):
            raise ConnectionAbortedError
        peer.sendall(reply.encode() + b"\r\n")
        return accepted

    def _talk(self, peer, tls):
        """Return true if the client asks for TLS."""
        mail = Mail("", tls=tls)
        with peer.makefile("rb") as lines:
            for line in lines:
                verb = line.split()[0].upper().decode()
                path = re.search(rb"<(.*?)>(?: |\r\n)", line)
                address = path[1].decode(errors="surrogateescape") if path else ""
                if verb == "EHLO":
                    offers = ["sink", *self._extensions, *["STARTTLS"] * bool(self._tls)]
                    self._answer(peer, verb, "".join(f"250-{o}\r\n" for o in offers) + "250 HELP")
                elif verb == "STARTTLS":
                    return self._answer(peer, verb, "220 2.0.0 Go ahead")
                elif verb == "QUIT":
                    self._answer(peer, verb, "221 2.0.0 Bye")
                    break
                elif verb == "DATA":
                    if self._answer(peer, verb, "354 Go ahead"):
                        self._receive(peer, lines, mail)
                        mail = Mail("", tls=tls)
                elif self._answer(
                    peer, address if address in self.refuse else verb, "250 2.0.0 Ok"
                ):
                    mail.commands.append(line.rstrip())
                    if verb == "MAIL":
                        mail.sender = address
                    elif verb == "RCPT":
                        mail.recipients.append(address)
                    elif verb != "XFORWARD":
                        mail = Mail("", tls=tls)
        return False

    def _receive(self, peer, lines, mail):
        kept = []
        # As lenient as the worst server: a lone dot ends the mail, whatever the line ends are.
        while (line := lines.readline()) not in (b".\r\n", b".\n"):
            if not line:
                raise ConnectionAbortedError
            kept.append(line.removeprefix(b"."))
        mail.raw = b"".join(kept)
        self._answer(peer, ".", "250 2.0.0 Queued", lambda: self.mails.append(mail))
