"""Connections to the next hop, on aiosmtplib, and the pool that keeps them between mails.

A connection that fails raises one of `FAILURES`, and `cause` describes that for the log.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from time import monotonic
from typing import cast

import aiosmtplib

from filterd.addresses import in_networks
from filterd.config import MailSettings
from filterd.config.listeners import Address
from filterd.relay import wire
from filterd.relay.wire import Reply

KEEP_SECONDS = 5
"""An idle connection is closed after this, since it occupies one of the next hop's processes."""

MAILS_PER_CONNECTION = 100
"""Postfix slows down a client that has sent more RSETs than this."""

# A malformed host name raises UnicodeError.
FAILURES = (aiosmtplib.SMTPException, OSError, UnicodeError)

_COMMAND_BYTES = 510
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_INBOUND = "inbound."
_LOOPBACK = ("127.0.0.0/8", "::1/128")


@cache
def own_name(relay: str) -> str:
    """The name in our EHLO. A gateway that hears it knows that `relay` leads back to filterd."""
    host = re.sub("[^A-Za-z0-9.-]", "-", socket.gethostname())
    return f"filterd-{blake2b(relay.encode(), digest_size=3).hexdigest()}.{host}"


def is_own_name(name: str, relay: str) -> bool:
    return name.removeprefix(_INBOUND) == own_name(relay)


def cause(error: Exception) -> str:
    if not isinstance(error, aiosmtplib.SMTPResponseException):
        return str(error)
    # The library's text for these is the next hop's, or quotes it.
    if error.code == aiosmtplib.SMTPStatus.invalid_response:
        return "its reply is not SMTP"
    return f"it said {Reply(error.code, error.message)}"


@lru_cache(maxsize=1)
def _tls(settings: MailSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.relay_ca)
    except OSError as error:
        raise ConnectionError(f"relay_ca cannot be used: {error.strerror}") from error


class Connection:
    """With `inbound`, its EHLO says that it brings back mail from outside the site.

    The Postfix service that plugins/postfix/install adds then routes it like any incoming mail.
    """

    def __init__(self, settings: MailSettings, *, inbound: bool = False) -> None:
        address = Address.parse(settings.relay)
        self._client = aiosmtplib.SMTP(
            hostname=address.host or "localhost",
            port=None if address.path else address.port,
            socket_path=address.path or None,
            local_hostname=_INBOUND * inbound + own_name(settings.relay),
            timeout=settings.relay_seconds,
            start_tls=settings.relay_tls,
            tls_context=_tls(settings) if settings.relay_tls else None,
        )
        self._transport: asyncio.Transport | None = None
        self.settings = settings
        self.mails = 0
        self.idle_since = 0.0

    async def open(self) -> None:
        await self._client.connect()
        self._transport = cast(asyncio.Transport, self._client.transport)
        try:
            await self._client.ehlo()
        except aiosmtplib.SMTPHeloError:
            await self._client.helo()

    @property
    def is_open(self) -> bool:
        return self._client.is_connected

    def offers(self, extension: str) -> bool:
        return self._client.supports_extension(extension)

    def keeps_private(self) -> bool:
        """Whether a mail with REQUIRETLS may go this way (RFC 8689 4.2.1).

        A mail server on this machine needs no TLS, since the mail crosses no network.
        """
        peer = self._client.get_transport_info("peername")
        is_local = not isinstance(peer, tuple) or in_networks(peer[0], _LOOPBACK)
        return is_local or (self.settings.relay_tls and self.offers(wire.REQUIRETLS))

    async def ask(self, command: str, options: Sequence[str] = ()) -> Reply:
        # The library's MAIL and RCPT would parse the address and write it anew.
        line = wire.command(command, options, self._client.esmtp_extensions)
        if _CONTROL.search(line):
            return Reply(501, "5.5.2 Control character in the envelope", is_ours=True)
        return await self._exchange(line + b"\r\n")

    async def _exchange(self, *pieces: bytes) -> Reply:
        """Write, and read one reply. After a failure the caller must close the connection."""
        if not (self._transport and (protocol := self._client.protocol) and protocol.is_connected):
            raise aiosmtplib.SMTPServerDisconnected("Connection lost")
        self._transport.writelines(pieces)
        response = await protocol.read_response(self.settings.relay_seconds)
        # RFC 5321 3.8: 421 ends the connection, and is no verdict on this mail.
        if response.code == 421 or not 200 <= response.code < 600:
            raise aiosmtplib.SMTPResponseException(response.code, response.message)
        return Reply(response.code, response.message)

    async def forward(self, origin: Sequence[str]) -> None:
        """Name the original client (Postfix's XFORWARD_README). The mail goes on if refused."""
        offered = self._client.esmtp_extensions.get("xforward", "").upper().split()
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
        for piece in wire.stuffed(mail):
            if pieces:
                await asyncio.sleep(0)
            pieces.append(piece)
        return await self._exchange(*pieces, b".\r\n")

    def hang_up(self) -> None:
        """Say QUIT, and do not wait for the answer."""
        if self._transport and self.is_open:
            self._transport.write(b"QUIT\r\n")
        self._client.close()

    def abort(self) -> None:
        """Close, and drop what is unsent, so that an abandoned mail cannot arrive after all."""
        if self._transport:
            self._transport.abort()
        self._client.close()


class Pool:
    """Connections that are kept open between mails."""

    def __init__(self) -> None:
        self._idle: list[Connection] = []
        """The one that has waited longest is first."""
        self._timer: asyncio.TimerHandle | None = None

    def take(self, settings: MailSettings) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.settings is settings and connection.is_open:
                return connection
            connection.hang_up()
        return None

    def keep(self, connection: Connection) -> None:
        connection.mails += 1
        if connection.mails >= MAILS_PER_CONNECTION:
            connection.hang_up()
            return
        connection.idle_since = monotonic()
        self._idle.append(connection)
        if not self._timer:
            self._expire()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._idle:
            self._idle.pop().hang_up()

    def _expire(self) -> None:
        """Close those that have waited too long, and set the timer for the next."""
        self._timer, overdue = None, monotonic() - KEEP_SECONDS
        while self._idle and self._idle[0].idle_since <= overdue:
            self._idle.pop(0).hang_up()
        if self._idle:
            seconds = self._idle[0].idle_since - overdue
            self._timer = asyncio.get_running_loop().call_later(seconds, self._expire)
