"""The milter, for Postfix and Sendmail.

It edits headers in place, and holds a mail by committing it and only then having the mail server
discard it. A broken connection gets the mail server's default action, a temporary failure.
"""

import asyncio
import socket
from contextlib import suppress
from time import monotonic

from filterd.errors import InputError, ProtocolError, UnavailableError
from filterd.gateways.listener import Gateway
from filterd.gateways.mail import refusals
from filterd.gateways.mail.connections import PROGRESS_BYTES, Answering, MailGateway
from filterd.gateways.mail.headers import header_edits
from filterd.gateways.mail.milter import wire
from filterd.message import MAIL_ROUTE, Message, Outcome
from filterd.pipeline.services import Services
from filterd.relay import own_name

_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)


def gateway(services: Services) -> Gateway:
    return MailGateway("milter", services, b"", _MilterConnection)


class _MilterConnection(Answering):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._conversation = wire.Conversation()

    def in_flight(self) -> bool:
        return self._conversation.mail is not None

    def data_received(self, data: bytes) -> None:
        self._conversation.receive(data)
        if self.waiting:
            self.transport.pause_reading()
            return
        self._advance()
        if len(data) >= PROGRESS_BYTES and not self.transport.get_write_buffer_size():
            # The loop would read on for megabytes, and a flood of tiny packets is slow to parse.
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self.transport.resume_reading)

    def _advance(self, first: bytes = b"") -> None:
        replies = bytearray(first)
        conversation, settings = self._conversation, self.gateway.services.settings.mail
        try:
            while not self.waiting and (event := conversation.next(settings.max_bytes)):
                replies += event if isinstance(event, bytes) else self._screen(event)
        except ProtocolError as error:
            refusals.refused("milter", str(error))
            conversation.ended = True
        if conversation.progressed and not self.waiting:
            self.heard = monotonic()
        if replies:
            self.transport.write(replies)
        if conversation.ended:
            self.transport.close()
        elif not replies and _QUICKACK and not self.over_unix_socket():
            # The mail server's next write waits for our ACK (Nagle), which would wait 40 ms for a
            # reply to ride on.
            with suppress(OSError):
                self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)

    def _screen(self, mail: wire.Mail) -> bytes:
        """The answer to a mail, or nothing if it will be sent later."""
        services, sender = self.gateway.services, wire.address(mail.sender)
        settings = services.settings.mail
        if self._conversation.helo == own_name(settings.relay).encode():
            return wire.refusal(refusals.refused("milter", refusals.LOOP, sender))
        recipients = [wire.address(recipient) for recipient in mail.recipients]
        if any(map(refusals.too_long, (sender, *recipients))):
            mail.refusal = refusals.ADDRESS_TOO_LONG
        if mail.refusal:
            refusals.refused("milter", mail.refusal, sender)
            return wire.CONTINUE if settings.observe else wire.refusal(mail.refusal)
        outcome = services.screen(
            Message(
                "mail",
                "milter",
                mail.content,
                sender,
                recipients,
                MAIL_ROUTE,
                sender_options=wire.options(mail.sender),
                recipient_options=[wire.options(recipient) for recipient in mail.recipients],
            )
        )
        if outcome.done() and not outcome.exception():
            return self._answer(mail, outcome.result())
        self.wait(self._answer_later(mail, outcome), self._resume)
        return b""

    async def _answer_later(self, mail: wire.Mail, outcome: asyncio.Future[Outcome]) -> bytes:
        try:
            return self._answer(mail, await outcome)
        except UnavailableError:
            return wire.refusal(refusals.CANNOT_HOLD)

    def _resume(self, reply: bytes) -> None:
        self.transport.resume_reading()
        self._advance(reply)

    def _answer(self, mail: wire.Mail, outcome: Outcome) -> bytes:
        if self.gateway.finishing:
            self._conversation.ended = True
        if outcome.fate == "held":
            return wire.DISCARD
        if outcome.fate == "reject":
            return wire.refusal(refusals.SPAM)
        try:
            edits = header_edits(mail.content, outcome, self.gateway.services.settings.mail)
        except InputError as error:
            return wire.refusal(refusals.refused("milter", str(error), wire.address(mail.sender)))
        return self._conversation.acceptance(mail, edits, outcome.held)
