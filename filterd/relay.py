"""The one SMTP client of `mail.relay`, for the proxy, releases and digests (RFC 5321).

A next hop that is down, slow or garbled gives a temporary `Reply` that names the cause, never an
exception. A connection that went stale is replaced, as long as no mail has been sent on it.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import blake2b
from typing import NamedTuple

import aiosmtplib

from filterd.config import MailSettings
from filterd.config.listeners import Address
from filterd.text.bounds import WINDOW

KEEP_SECONDS = 5
"""An idle connection is closed after this, since it occupies one of the next hop's processes."""

MAILS_PER_CONNECTION = 100
"""Postfix begins to punish a client for its RSETs after this many."""

_EXTENSION = {
    "AUTH": "auth",
    "BODY": "8bitmime",
    "ENVID": "dsn",
    "NOTIFY": "dsn",
    "ORCPT": "dsn",
    "RET": "dsn",
    "SIZE": "size",
    "SMTPUTF8": "smtputf8",
}
_COMMAND_BYTES = 510
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_TO_PRIVATE_USE = {byte: 0xF700 + byte for byte in range(0x80, 0x100)}
_FROM_PRIVATE_USE = {0xF700 + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}


class Reply(NamedTuple):
    code: int
    text: str
    """Its lines are joined by LF."""

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300

    def __str__(self) -> str:
        """One line of printable ASCII, whatever the next hop said."""
        return f"{self.code} {re.sub('[^ -~]+', ' ', self.text)[:400]}"


def envelope_text(raw: bytes) -> str:
    """An address or parameter as text that can be stored, and that is sent as the same bytes.

    Where it is not printable UTF-8, as with GBK, its high bytes become private-use characters.
    """
    text = raw.decode(errors="surrogateescape")
    return text if text.isprintable() else raw.decode("latin-1").translate(_TO_PRIVATE_USE)


def _envelope_bytes(text: str) -> bytes:
    return (text if text.isascii() else text.translate(_FROM_PRIVATE_USE)).encode(
        errors="surrogateescape"
    )


@cache
def own_name(relay: str) -> str:
    """The name in our EHLO. A gateway that meets it knows that `relay` leads back to filterd."""
    host = re.sub("[^A-Za-z0-9.-]", "-", socket.gethostname())
    return f"filterd-{blake2b(relay.encode(), digest_size=3).hexdigest()}.{host}"


@lru_cache(maxsize=1)
def _tls(settings: MailSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.relay_ca)
    except OSError as error:
        raise ConnectionError(f"relay_ca cannot be used: {error.strerror}") from error


class _Connection(aiosmtplib.SMTP):
    def __init__(self, settings: MailSettings) -> None:
        address = Address.parse(settings.relay)
        super().__init__(
            hostname=address.host or "localhost",
            port=None if address.path else address.port,
            socket_path=address.path or None,
            local_hostname=own_name(settings.relay),
            timeout=settings.relay_seconds,
            start_tls=settings.relay_tls,
            tls_context=_tls(settings) if settings.relay_tls else None,
        )
        self.settings = settings
        self.mails = 0
        self.expiry: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        await self.connect()
        try:
            await self.ehlo()
        except aiosmtplib.SMTPHeloError:
            await self.helo()

    async def ask(self, command: str, options: Sequence[str] = ()) -> Reply:
        """Send a command, less the parameters of extensions that the next hop does not offer."""
        for option in options:
            extension = _EXTENSION.get(option.partition("=")[0].upper())
            if not extension or extension in self.esmtp_extensions:
                command += f" {option}"
        line = _envelope_bytes(command)
        if _CONTROL.search(line):
            return Reply(501, "5.5.2 Control character in the envelope")
        return _checked(await self.execute_command(line))

    async def forward(self, origin: Sequence[str]) -> None:
        """Name the original client (Postfix's XFORWARD_README). A refusal costs only that."""
        offered = self.esmtp_extensions.get("xforward", "").upper().split()
        commands: list[str] = []
        for attribute in origin:
            if attribute.partition("=")[0].upper() in offered:
                if not commands or len(commands[-1]) + len(attribute) >= _COMMAND_BYTES:
                    commands.append("XFORWARD")
                commands[-1] += f" {attribute}"
        for command in commands:
            await self.ask(command)

    async def transmit(self, mail: bytes) -> Reply:
        # The library's own DATA would rewrite every bare CR, and stall the loop on a large mail.
        pieces: list[bytes] = []
        for piece in _stuffed(mail):
            if pieces:
                await asyncio.sleep(0)
            pieces.append(piece)
        if not self.protocol:
            raise aiosmtplib.SMTPServerDisconnected("Connection lost")
        for piece in pieces:
            self.protocol.write(piece)
        return _checked(await self.protocol.read_response(self.timeout))

    def hang_up(self) -> None:
        """Say QUIT, and do not wait for the answer."""
        if self.protocol and self.is_connected:
            self.protocol.write(b"QUIT\r\n")
        self.close()

    def abort(self) -> None:
        """Drop what is unsent too, so that the end of a mail given up on does not arrive later."""
        if self.protocol and self.protocol.transport:
            self.protocol.transport.abort()  # type: ignore[attr-defined]
        self.close()


def _stuffed(mail: bytes, window: int = WINDOW) -> Iterator[bytes]:
    """The mail as DATA carries it, end mark included, so that no next hop sees it end early."""
    start = 0
    while True:
        # Never cut between the bytes of a line end, or before the dot after one.
        end = start + window
        end += mail.startswith(b"\n", end)
        end += mail.startswith(b".", end)
        piece = mail[start:end]
        # RFC 5321 2.3.8: a bare LF must not be sent. A bare CR stays, unless a dot follows it.
        if piece.count(b"\n") != piece.count(b"\r\n"):
            piece = piece.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        piece = piece.replace(b"\r.", b"\r\n.").replace(b"\n.", b"\n..")
        if not start and piece.startswith(b"."):
            piece = b"." + piece
        if end >= len(mail):
            yield piece + (b".\r\n" if mail[-1:] in (b"\n", b"") else b"\r\n.\r\n")
            return
        yield piece
        start = end


def _checked(response: aiosmtplib.SMTPResponse) -> Reply:
    reply = Reply(response.code, response.message)
    # RFC 5321 3.8: 421 ends the connection, and is no verdict on this mail.
    if reply.code == 421 or not 200 <= reply.code < 600:
        raise ConnectionError(str(reply))
    return reply


class Pool:
    """Connections that are kept open between mails."""

    def __init__(self) -> None:
        self._idle: list[_Connection] = []

    def take(self, settings: MailSettings) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.expiry:
                connection.expiry.cancel()
            if connection.settings is settings and connection.is_connected:
                return connection
            connection.hang_up()
        return None

    def keep(self, connection: _Connection) -> None:
        connection.mails += 1
        if connection.mails >= MAILS_PER_CONNECTION:
            connection.hang_up()
            return
        loop = asyncio.get_running_loop()
        connection.expiry = loop.call_later(KEEP_SECONDS, self._expire, connection)
        self._idle.append(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().hang_up()

    def _expire(self, connection: _Connection) -> None:
        with suppress(ValueError):
            self._idle.remove(connection)
        connection.hang_up()


# A host name that cannot be one raises UnicodeError.
_FAILURES = (aiosmtplib.SMTPException, OSError, UnicodeError)


class Delivery:
    """One mail's transaction: `mail`, `rcpt` for each recipient, `data` or `reset`, `close`."""

    def __init__(self, settings: MailSettings, pool: Pool, origin: Sequence[str] = ()) -> None:
        self._settings, self._pool, self._origin = settings, pool, origin
        self._connection = pool.take(settings)
        self._accepted: list[tuple[str, Sequence[str]]] = []
        self._in_step = False
        """Whether the connection has had `_accepted`, and nothing else."""
        self._refused = False
        self.failure: Reply | None = None
        """Set once the next hop has failed, as opposed to refusing. Every later step gets it."""

    async def mail(self, sender: str, options: Sequence[str]) -> Reply:
        return await self._ask(f"MAIL FROM:<{sender}>", options)

    async def rcpt(self, recipient: str, options: Sequence[str]) -> Reply:
        return await self._ask(f"RCPT TO:<{recipient}>", options)

    async def data(self, mail: bytes, without: Collection[str] = ()) -> Reply:
        """Send the mail to the accepted recipients, less those in `without`."""
        if without:
            # SMTP cannot take a recipient back, so the envelope is given again.
            dropped = {f"RCPT TO:<{recipient}>" for recipient in without}
            self._accepted = [step for step in self._accepted if step[0] not in dropped]
            self.close()
        reply = await self._ask("DATA", ())
        if reply.code >= 400:
            return reply
        assert self._connection
        if reply.code != 354:
            return self._fail(f"it answered DATA with {reply}")
        try:
            reply = await self._connection.transmit(mail)
        except _FAILURES as error:
            return self._fail(error)
        except asyncio.CancelledError:
            self._connection.abort()
            raise
        if 300 <= reply.code < 400:
            return self._fail(f"it answered the mail with {reply}")
        self._hand_back(reply)
        return reply

    async def reset(self) -> None:
        """Send nothing after all, and keep the connection for another mail."""
        if self._connection:
            with suppress(*_FAILURES):
                self._hand_back(await self._connection.ask("RSET"))

    def close(self) -> None:
        if self._connection:
            self._connection.hang_up()
        self._connection, self._in_step = None, False

    def _hand_back(self, last: Reply) -> None:
        # Postfix counts a client's errors, and slows down or drops one that has made many.
        if self._connection and last.ok and not self._refused:
            self._pool.keep(self._connection)
            self._connection = None

    async def _ask(self, command: str, options: Sequence[str]) -> Reply:
        # Once is enough: a next hop that is silent would cost `relay_seconds` for each recipient.
        if self.failure:
            return self.failure
        may_be_stale = self._connection is not None
        try:
            connection = await self._connection_in_step()
            reply = await connection.ask(command, options)
        except _FAILURES as error:
            if not may_be_stale or isinstance(error, TimeoutError):
                return self._fail(error)
            self.close()
            return await self._ask(command, options)
        if 300 <= reply.code < 400 and command != "DATA":
            return self._fail(f"it answered {command[:4]} with {reply}")
        if reply.ok:
            self._accepted.append((command, options))
        self._refused |= reply.code >= 400
        return reply

    async def _connection_in_step(self) -> _Connection:
        if not self._connection:
            self._connection = _Connection(self._settings)
            await self._connection.open()
        if not self._in_step:
            await self._connection.forward(self._origin)
            for command, options in self._accepted:
                if not (reply := await self._connection.ask(command, options)).ok:
                    raise ConnectionError(f"it now refuses what it had accepted: {reply}")
            self._in_step = True
        return self._connection

    def _fail(self, cause: Exception | str) -> Reply:
        if self._connection:
            self._connection.abort()
        self.close()
        self.failure = Reply(451, f"4.4.0 mail.relay {self._settings.relay} failed: {cause}")
        return self.failure


async def send(
    settings: MailSettings,
    sender: str,
    recipients: Sequence[str],
    mail: bytes,
    sender_options: Sequence[str] = (),
    recipient_options: Sequence[Sequence[str]] = (),
) -> dict[str, str]:
    """Return the reason for each recipient that did not get the mail."""
    addresses = "".join((sender, *recipients))
    declared = "SMTPUTF8" in map(str.upper, sender_options)
    if not declared and not addresses.isascii() and addresses.isprintable():
        sender_options = [*sender_options, "SMTPUTF8"]
    pool, refusals = Pool(), {}
    delivery = Delivery(settings, pool)
    try:
        reply = await delivery.mail(sender, sender_options)
        if reply.ok:
            all_options = recipient_options or [()] * len(recipients)
            for recipient, options in zip(recipients, all_options, strict=True):
                if not (answer := await delivery.rcpt(recipient, options)).ok:
                    refusals[recipient] = str(answer)
            if any(recipient not in refusals for recipient in recipients):
                reply = await delivery.data(mail)
    finally:
        delivery.close()
        pool.close()
    return refusals if reply.ok else dict.fromkeys(recipients, str(reply)) | refusals
