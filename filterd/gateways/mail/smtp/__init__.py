"""The SMTP proxy, as a Postfix before-queue or after-queue filter (RFC 5321, on aiosmtpd).

Each MAIL and RCPT is put to the next hop, whose answer the client gets. A mail is acknowledged
only once the next hop has accepted it or the quarantine has it; a bug is a temporary failure.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import closing, suppress
from time import monotonic
from typing import ClassVar, cast

from aiosmtpd.smtp import SMTP

from filterd import metrics
from filterd.addresses import client_address
from filterd.errors import InputError, UnavailableError
from filterd.gateways.listener import Gateway
from filterd.gateways.mail import refusals
from filterd.gateways.mail.connections import MailGateway
from filterd.gateways.mail.headers import edited, header_edits
from filterd.gateways.mail.smtp import wire
from filterd.gateways.mail.smtp.unread import MAX_COMMAND_BYTES, Unread
from filterd.log import log, log_bug
from filterd.message import MAIL_ROUTE, Direction, Message
from filterd.pipeline.services import Services
from filterd.pipeline.spool import Spool
from filterd.relay import Delivery, Pool, Reply, is_own_name, own_name
from filterd.tls import server_tls

_OK = "250 2.0.0 Ok"
_CLOSING = "421 4.3.2 Closing the connection, try again later"
_VERBS = ("HELO", "EHLO", "STARTTLS", "XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT")
_REPLIES_PER_TURN = 64


def gateway(services: Services) -> Gateway:
    # aiosmtpd logs the lines that it does not understand, and those may be message text.
    logging.getLogger("mail.log").disabled = True
    return _Proxy(services)


class _Proxy(MailGateway):
    def __init__(self, services: Services) -> None:
        refusal = b"421 4.7.0 Not allowed from this address, or too many connections\r\n"
        super().__init__("smtp", services, refusal, _Session)
        assert services.settings.smtp
        self.starttls = server_tls(services.settings.smtp)
        self.pool = Pool()

    async def finish(self) -> None:
        try:
            await super().finish()
        finally:
            self.pool.close()


class _Transaction:
    def __init__(
        self, delivery: Delivery, sender: str, options: list[str], origin: dict[str, str]
    ) -> None:
        self.delivery, self.sender, self.options = delivery, sender, options
        self.client = client_address(origin.get("ADDR", ""))
        self.queue_id = wire.known(origin.get("IDENT", ""))
        self.all_or_none = bool(origin) and not self.queue_id
        """Whether the client is Postfix before its queue, which has no queue id yet. With
        speed_adjust it then refuses every recipient if we refuse one."""
        self.recipients: list[str] = []
        self.recipient_options: list[list[str]] = []


class _Handler:
    async def handle_exception(self, error: Exception) -> str:
        if not isinstance(error, OSError):
            log_bug(error, gateway="smtp")
        return "451 4.3.0 Error in the spam filter, try again later"


class _Session(SMTP):
    command_size_limit = MAX_COMMAND_BYTES
    command_size_limits: ClassVar[dict[str, int]] = defaultdict(lambda: MAX_COMMAND_BYTES)  # type: ignore[misc]

    def __init__(self, proxy: _Proxy) -> None:
        self._proxy = proxy
        self._transaction: _Transaction | None = None
        self._origin: dict[str, str] = {}
        self._replies: list[str] = []
        self._pushed = 0
        self._shaking_hands = False
        self.heard = monotonic()
        super().__init__(
            _Handler(),
            enable_SMTPUTF8=True,
            hostname=own_name(proxy.services.settings.mail.relay),
            ident="ESMTP",
            tls_context=proxy.starttls,
            loop=asyncio.get_running_loop(),
        )

    def __dir__(self) -> list[str]:
        # aiosmtpd finds its commands by inspecting every attribute, for each connection. This
        # makes that quick, and leaves out AUTH.
        return [f"smtp_{verb}" for verb in (*_VERBS, "VRFY")]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._proxy.open.add(self)
        self._read_afresh()

    def _read_afresh(self) -> None:
        self._unread = Unread(self.loop)
        self._reader = cast(asyncio.StreamReader, self._unread)

    def data_received(self, data: bytes) -> None:
        self._unread.add(data, cast(asyncio.Transport, self._writer.transport))

    async def _handle_client(self) -> None:
        # The task would keep its exception, whose frames hold the mail of a client that has gone.
        try:
            with suppress(asyncio.CancelledError, ConnectionError):
                await super()._handle_client()
        finally:
            self._set_post_data_state()

    def connection_lost(self, error: Exception | None) -> None:
        self._proxy.open.discard(self)
        super().connection_lost(error)

    def in_flight(self) -> bool:
        return self._transaction is not None

    def expire(self) -> None:
        if not self._shaking_hands:
            self._replies.append(f"{_CLOSING}\r\n")
            self._flush()
        self._writer.transport.abort()

    def _reset_timeout(self, duration: float | None = None) -> None:
        """Called for each command. The gateway's one timer stands in for aiosmtpd's."""
        self.heard = monotonic()
        # aiosmtpd insists on a timer to cancel at the end.
        self._timeout_handle = self._timeout_handle or self.loop.call_later(1e9, bool)

    def _set_post_data_state(self) -> None:
        """Called at the end of each transaction, however it ends."""
        if self._transaction:
            self._transaction.delivery.close()
        self._transaction, self._origin = None, {}

    async def push(self, status: str | bytes, *, grouped: bool = False) -> None:
        assert isinstance(status, str)
        self._replies.append(f"{status}\r\n")
        self._pushed += 1
        # If the client was waiting for us, its idle time starts now.
        self.heard = min(self.heard, monotonic())
        turn_is_over = self._pushed % _REPLIES_PER_TURN == 0
        # RFC 2920 3.2: the replies to a group of commands go out together.
        if grouped and not turn_is_over and self._unread.has_line():
            return
        self._flush()
        transport = self._writer.transport
        if transport.get_write_buffer_size() or transport.is_closing():
            await self._writer.drain()
        if turn_is_over:
            await asyncio.sleep(0)

    def _flush(self) -> None:
        transport = self._writer.transport
        if not transport.is_closing():
            transport.write("".join(self._replies).encode(errors="replace"))
        self._replies.clear()

    async def smtp_EHLO(self, hostname: str) -> None:
        if not hostname:
            return await self.push("501 5.5.4 Syntax: EHLO hostname")
        assert self.session
        self._set_post_data_state()
        self.session.host_name, self.session.extended_smtp = hostname, True
        offers = [
            self.hostname,
            "PIPELINING",
            f"SIZE {self._proxy.services.settings.mail.max_bytes}",
            *(["STARTTLS"] if self.tls_context and not self.session.ssl else []),
            f"XFORWARD {' '.join(wire.FORWARDED)}",
            "8BITMIME",
            "SMTPUTF8",
        ]
        return await self.push("".join(f"250-{offer}\r\n" for offer in offers) + "250 DSN")

    async def smtp_STARTTLS(self, arg: str) -> None:
        # aiosmtpd's own leaves a connection open for good after a failed handshake.
        assert self.session and self.transport
        if not self.tls_context or self.session.ssl:
            return await self.push("503 5.5.1 TLS is not offered")
        self._replies.append("220 2.0.0 Ready to start TLS\r\n")
        self._flush()
        # RFC 3207 4.2: all that was said in the clear is forgotten. Reading stops so that no
        # more of it comes in, and the handshake starts reading again.
        cast(asyncio.Transport, self.transport).pause_reading()
        self._read_afresh()
        self._set_post_data_state()
        self.session.host_name, self._shaking_hands = None, True
        try:
            await self._writer.start_tls(self.tls_context)
        except OSError as error:
            refusals.refused("smtp", f"TLS failed: {error}")
            return self.connection_lost(None)
        self.transport = self._writer.transport
        self.session.ssl, self._shaking_hands = {"started": True}, False
        return None

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self._transaction:
            await self.push("503 5.5.1 XFORWARD must come before MAIL")
        elif attributes := wire.forwarded(arg):
            self._origin |= attributes
            await self.push(_OK, grouped=True)
        else:
            await self.push("501 5.5.4 Syntax: XFORWARD attribute=value ...")

    async def smtp_MAIL(self, arg: str | None) -> None:
        if self._proxy.finishing:
            return self.expire()
        return await self.push(await self._mail(arg), grouped=True)

    async def _mail(self, arg: str | None) -> str:
        settings = self._proxy.services.settings.mail
        assert self.session
        if not self.session.host_name:
            return "503 5.5.1 Send EHLO first"
        if self._transaction:
            return "503 5.5.1 Nested MAIL command"
        if not (path := wire.path(b"FROM", arg)):
            return "501 5.5.4 Syntax: MAIL FROM:<address>"
        sender, options = path
        if refusals.too_long(sender):
            return refusals.refused("smtp", refusals.ADDRESS_TOO_LONG)
        helo, first_helo = self.session.host_name, self._origin.get("HELO", "")
        if is_own_name(helo, settings.relay) or is_own_name(first_helo, settings.relay):
            return refusals.refused("smtp", refusals.LOOP, sender)
        if wire.declared_size(options) > settings.max_bytes:
            return refusals.refused("smtp", refusals.TOO_BIG, sender)
        origin = [f"{name}={value}" for name, value in self._origin.items()]
        delivery = Delivery(settings, self._proxy.pool, origin)
        self._transaction = _Transaction(delivery, sender, options, self._origin)
        self.heard = float("inf")
        reply = await delivery.mail(sender, options)
        answer = self._relayed(delivery, reply, sender)
        if not reply.ok:
            self._set_post_data_state()
        return answer

    async def smtp_RCPT(self, arg: str | None) -> None:
        await self.push(await self._rcpt(arg), grouped=True)

    async def _rcpt(self, arg: str | None) -> str:
        if not (transaction := self._transaction):
            return "503 5.5.1 Send MAIL first"
        if not (path := wire.path(b"TO", arg)) or not path[0]:
            return "501 5.5.4 Syntax: RCPT TO:<address>"
        if refusals.too_long(path[0]):
            return refusals.refused("smtp", refusals.ADDRESS_TOO_LONG, transaction.sender)
        if len(transaction.recipients) >= refusals.MAX_RECIPIENTS:
            return refusals.TOO_MANY_RECIPIENTS
        if self._is_refused(transaction, path[0]):
            return refusals.NOT_TO_BE_SENT_TO
        self.heard = float("inf")
        reply = await transaction.delivery.rcpt(*path)
        if reply.ok:
            transaction.recipients.append(path[0])
            transaction.recipient_options.append(path[1])
        return self._relayed(transaction.delivery, reply, transaction.sender)

    def _is_refused(self, transaction: _Transaction, recipient: str) -> bool:
        """Whether a rule refuses this recipient whatever the login is, which is not yet known."""
        services = self._proxy.services
        if transaction.all_or_none or not services.screen.refuses_recipients:
            return False
        context = services.settings.context("mail", "", transaction.client)
        message = Message(
            "mail", "smtp", b"", transaction.sender, [recipient], MAIL_ROUTE, context=context
        )
        return services.screen.refuses_early(message, knows_login=False)

    async def smtp_DATA(self, arg: str | None) -> None:
        if not (transaction := self._transaction) or not transaction.recipients:
            return await self.push("503 5.5.1 No valid recipients")
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        try:
            with closing(Spool()) as spool:
                answer = await self._take_mail(transaction, spool)
        finally:
            self._set_post_data_state()
        return await self.push(answer)

    async def _take_mail(self, transaction: _Transaction, spool: Spool) -> str:
        data = wire.Data(spool, self._proxy.services.settings.mail.max_bytes)
        # The end mark of an empty mail begins with the line end after DATA, so put that back.
        self._unread.put_back(b"\r\n")
        while True:
            piece, ended = await self._unread.piece(wire.END_OF_DATA)
            if ended:
                break
            data.add(piece)
            self.heard = monotonic()
        data.add(piece.removesuffix(b".\r\n"))
        self.heard = float("inf")
        if refusal := data.end():
            return refusals.refused("smtp", refusal, transaction.sender)
        return await self._screen(transaction, spool.take())

    async def _screen(self, transaction: _Transaction, mail: bytes) -> str:
        services, delivery, sender = self._proxy.services, transaction.delivery, transaction.sender
        account = wire.login(mail, transaction.client)
        direction: Direction | None = None if account is None else "out"
        message = Message(
            "mail",
            "smtp",
            mail,
            sender,
            transaction.recipients,
            MAIL_ROUTE,
            sender_options=transaction.options,
            recipient_options=transaction.recipient_options,
            context=services.settings.context("mail", account or "", transaction.client, direction),
            gateway_id=transaction.queue_id,
        )
        try:
            outcome = await services.screen(message)
        except UnavailableError:
            return refusals.CANNOT_HOLD
        if outcome.fate == "held":
            await delivery.reset()
            return f"{_OK}: queued as {outcome.id}"
        if outcome.is_refused:
            await delivery.reset()
            return await refusals.stopped(services.settings.mail, message, outcome)
        settings, outbound = services.settings.mail, message.context.direction == "out"
        records = services.screen.records
        records.await_answer(outcome)
        try:
            edits = header_edits(mail, outcome, settings, outbound=outbound)
        except InputError as error:
            records.answered(outcome, taken=False)
            services.screen.refund(outcome)
            return refusals.refused("smtp", str(error), sender)
        reply = await delivery.data(edited(mail, edits), without=outcome.held)
        records.answered(outcome, taken=reply.ok)
        if not reply.ok:
            services.screen.refund(outcome)
        if not reply.ok and not delivery.failure:
            # The screen has logged the mail as delivered, so the refusal needs a line of its own.
            # The reply's text is left out, since it may quote the mail.
            log.warning("relay", code=reply.code, sender=sender)
        return self._relayed(delivery, reply, sender)

    def _relayed(self, delivery: Delivery, reply: Reply, sender: str) -> str:
        if reply is delivery.failure:
            log.warning("relay", code=reply.code, sender=sender, error=reply.text)
            metrics.count_error("relay")
        return wire.reply_lines(reply)
