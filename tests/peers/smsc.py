"""A recording SMSC (or CMPP's ISMG) and a plain client, on loopback, for any of `WIRES`.

with Smsc(SMPP) as smsc:
    one = site(smpp={"upstream": smsc.address}).start()
    with Client(SMPP, one.port("smpp")) as client:
        assert client.submit("你好").status == 0
"""

import itertools
import math
import queue
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress

from tests.peers.sms_wire import RESPONSE, SUBMIT


class Connection:
    """Either end. A thread reads, keeps responses for `response`, and passes requests on."""

    def __init__(self, wire, connected, requested):
        self.wire, self.socket, self._requested = wire, connected, requested
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.responses = {}
        self.closed = False
        self._sequences = itertools.count(1001)
        self._changed, self._writing = threading.Condition(), threading.Lock()

    def start(self):
        threading.Thread(target=self._read, daemon=True).start()

    def write(self, data):
        with self._writing:
            self.socket.sendall(data)

    def send(self, *pdus):
        """Number the requests and write them as one. Return their numbers."""
        numbers = [next(self._sequences) for _ in pdus]
        self.write(b"".join(map(self.wire.numbered, pdus, numbers)))
        return numbers

    def response(self, sequence, seconds=30):
        """None if the connection closes first."""
        with self._changed:
            came = self._changed.wait_for(
                lambda: sequence in self.responses or self.closed, seconds
            )
            assert came, f"no response after {seconds} s"
            return self.responses.pop(sequence, None)

    def call(self, pdu):
        return self.calls([pdu])[0]

    def calls(self, pdus):
        """Send all before waiting for any."""
        return [self.response(number) for number in self.send(*pdus)]

    def close(self):
        with suppress(OSError):
            # The plain socket's own, which leaves the TLS state to the thread that reads.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)
        with self._writing:
            self.socket.close()

    def _read(self):
        try:
            with suppress(OSError):
                unread = bytearray()
                while data := self._receive():
                    unread += data
                    while len(unread) >= 4 and len(unread) >= (size := int.from_bytes(unread[:4])):
                        self._take(self.wire.parse(bytes(unread[:size])))
                        del unread[:size]
        finally:
            with self._changed:
                self.closed = True
                self._changed.notify_all()

    def _receive(self):
        if not isinstance(self.socket, ssl.SSLSocket):
            return self.socket.recv(2**16)
        # Two threads must not be inside one TLS connection at once.
        while True:
            with self._writing, suppress(TimeoutError):
                self.socket.settimeout(0.001)
                try:
                    return self.socket.recv(2**16)
                finally:
                    self.socket.settimeout(None)
            time.sleep(0.005)

    def _take(self, pdu):
        if pdu.command & RESPONSE:
            with self._changed:
                self.responses[pdu.sequence] = pdu
                self._changed.notify_all()
        else:
            self._requested(self, pdu)


class Client(Connection):
    """Binds, unless `kind` is None, and answers whatever it is sent with `status`."""

    def __init__(self, wire, port, account="esme", kind="transceiver", tls=None):
        self.received, self.status, self._submitted = [], 0, {}
        connected = socket.create_connection(("127.0.0.1", port))
        if tls:
            connected = tls.wrap_socket(connected, server_hostname="127.0.0.1")
        super().__init__(wire, connected, self._answer)
        self.start()
        self.bound = kind and self.call(wire.bind(account, kind))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def receipts(self):
        """Each under the id that `submit` got for its message, or else under its own."""
        reports = [pdu for pdu in self.received if pdu.state]
        return [(self._submitted.get((pdu.id, pdu.sender), pdu.id), pdu.state) for pdu in reports]

    def submit(self, content, *addresses, **fields):
        response = self.call(self.wire.message(content, *addresses, **fields))
        if response and not response.status and addresses and isinstance(addresses[0], list):
            ids = self.wire.ids(response.id, len(addresses[0]))
            self._submitted |= dict.fromkeys(zip(ids, addresses[0], strict=True), response.id)
        return response

    def _answer(self, _, pdu):
        status = self.status
        self.received.append(pdu)
        self.write(self.wire.response(pdu, status))


class Smsc:
    """Records the messages that it accepts, each with the `id` that it gave.

    `statuses` are given to the next messages in turn. While `stalled`, messages gather in
    `ignored` with no response. With `receipts`, one follows each message that asks for it. It
    throttles what is over `per_second` in a second of its clock, and answers after `delay` seconds.
    """

    def __init__(self, wire, port=0, tls=None, per_second=math.inf, delay=0):
        self.wire, self._tls, self._per_second, self._delay = wire, tls, per_second, delay
        self.throttled, self._in_second, self._delayed = [], Counter(), queue.SimpleQueue()
        if delay:
            threading.Thread(target=self._answer_delayed, daemon=True).start()
        self.messages, self.ignored, self.others, self.connections = [], [], [], []
        self.statuses, self.bind_status, self.stalled, self.receipts = [], 0, False, True
        self.ids = map(wire.id, itertools.count(0x1000000))
        self._listening = socket.create_server(("127.0.0.1", port))
        self.port = self._listening.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._listening.close()
        self.drop()

    @property
    def contents(self):
        return [pdu.content for pdu in self.messages]

    def drop(self):
        for connection in self.connections:
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connected, _ = self._listening.accept()
                with suppress(OSError):
                    if self._tls:
                        connected = self._tls.wrap_socket(connected, server_side=True)
                    connection = Connection(self.wire, connected, self._take)
                    self.connections.append(connection)
                    connection.start()

    def _take(self, connection, pdu):
        if self._delay:
            self._delayed.put((time.monotonic() + self._delay, connection, pdu))
        else:
            self._answer(connection, pdu)

    def _answer_delayed(self):
        while True:
            due, connection, pdu = self._delayed.get()
            time.sleep(max(0, due - time.monotonic()))
            with suppress(OSError):
                self._answer(connection, pdu)

    def _answer(self, connection, pdu):
        wire, second = self.wire, int(time.monotonic())
        if pdu.command not in wire.MESSAGES:
            self.others.append(pdu)
            connection.write(wire.response(pdu, self.bind_status * (pdu.command in wire.BINDS)))
        elif self.stalled:
            self.ignored.append(pdu)
        elif self.statuses and (status := self.statuses.pop(0)):
            connection.write(wire.response(pdu, status))
        elif self._in_second[second] >= self._per_second:
            self.throttled.append(pdu)
            connection.write(wire.response(pdu, wire.THROTTLED))
        else:
            self._in_second[second] += len(pdu.recipients)
            pdu.connection = connection
            pdu.id = next(self.ids)
            ids = wire.ids(pdu.id, len(pdu.recipients))
            for _ in range(len(set(ids)) - 1):
                next(self.ids, None)
            self.messages.append(pdu)
            connection.write(wire.response(pdu, 0, pdu.id))
            if self.receipts and pdu.registered and pdu.command in (SUBMIT, 0x21):
                each = zip(ids, pdu.recipients, strict=True)
                connection.send(*(wire.receipt(id, pdu.sender, to) for id, to in each))
