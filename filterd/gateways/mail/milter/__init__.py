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
from filterd.message import MAIL_ROUTE, Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Outcome
from filterd.relay import is_own_name

_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)


def gateway(services: Services) -> Gateway:
    return MailGateway("milter", services, b"", _MilterConnection)


class _MilterConnection(Answering):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._conversation = wire.Conversation(
            asks_recipients=self.gateway.services.screen.refuses_recipients
        )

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
                if isinstance(event, wire.Mail):
                    replies += self._screen(event)
                else:
                    replies += event if isinstance(event, bytes) else self._admit(event.mail)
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

    def _message(self, mail: wire.Mail, recipients: list[list[bytes]]) -> Message:
        return Message(
            "mail",
            "milter",
            mail.content,
            wire.address(mail.sender),
            [wire.address(recipient) for recipient in recipients],
            MAIL_ROUTE,
            sender_options=wire.options(mail.sender),
            recipient_options=[wire.options(recipient) for recipient in recipients],
            context=self.gateway.services.settings.context("mail", mail.account, mail.client),
            gateway_id=mail.queue_id,
        )

    def _admit(self, mail: wire.Mail) -> bytes:
        """The answer to the mail's last recipient."""
        if self.gateway.services.screen.refuses_early(self._message(mail, mail.recipients[-1:])):
            mail.recipients.pop()
            return wire.refusal(refusals.NOT_TO_BE_SENT_TO)
        return wire.CONTINUE

    def _screen(self, mail: wire.Mail) -> bytes:
        """The answer to a mail, or nothing if it will be sent later."""
        services, message = self.gateway.services, self._message(mail, mail.recipients)
        if is_own_name(self._conversation.helo.decode("latin-1"), services.settings.mail.relay):
            return wire.refusal(refusals.refused("milter", refusals.LOOP, message.sender))
        if any(map(refusals.too_long, (message.sender, *message.recipients))):
            mail.refusal = refusals.ADDRESS_TOO_LONG
        if mail.refusal:
            refusals.refused("milter", mail.refusal, message.sender)
            return (
                wire.CONTINUE if services.screen.observes(message) else wire.refusal(mail.refusal)
            )
        screening = services.screen(message)
        if screening.done() and not screening.exception() and not screening.result().is_refused:
            return self._accept(mail, message, screening.result())
        self.wait(self._answer_later(mail, message, screening), self._resume)
        return b""

    async def _answer_later(
        self, mail: wire.Mail, message: Message, screening: asyncio.Future[Outcome]
    ) -> bytes:
        try:
            outcome = await screening
        except UnavailableError as error:
            # It leads back to this frame, and the cycle would keep the mail in memory.
            error.__traceback__ = None
            return wire.refusal(refusals.CANNOT_HOLD)
        if outcome.is_refused:
            settings = self.gateway.services.settings.mail
            return wire.refusal(await refusals.stopped(settings, message, outcome))
        return self._accept(mail, message, outcome)

    def _resume(self, reply: bytes) -> None:
        self.transport.resume_reading()
        self._advance(reply)

    def _accept(self, mail: wire.Mail, message: Message, outcome: Outcome) -> bytes:
        if self.gateway.finishing:
            self._conversation.ended = True
        if outcome.fate == "held":
            return wire.DISCARD
        settings, outbound = self.gateway.services.settings.mail, message.context.direction == "out"
        try:
            edits = header_edits(mail.content, outcome, settings, outbound=outbound)
        except InputError as error:
            self.gateway.services.screen.records.answered(outcome, taken=False)
            return wire.refusal(refusals.refused("milter", str(error), message.sender))
        return self._conversation.acceptance(mail, edits, outcome.held)
