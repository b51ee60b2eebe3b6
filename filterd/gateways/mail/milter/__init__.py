"""The milter, for Postfix and Sendmail.

It edits headers in place, and holds a mail by committing it and only then having the mail server
discard it. A broken connection gets the mail server's default action, a temporary failure.
"""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from time import monotonic

from filterd.errors import InputError, ProtocolError, UnavailableError
from filterd.gateways.listener import Gateway
from filterd.gateways.mail import refusals
from filterd.gateways.mail.connections import Answering, MailGateway
from filterd.gateways.mail.headers import header_edits
from filterd.gateways.mail.milter import wire
from filterd.message import MAIL_ROUTE, Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Outcome
from filterd.relay import is_own_name

_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_FULL_READ_BYTES = 256_000
"""After a read of this size, uvloop reads from the same connection again, up to 32 times."""


def gateway(services: Services) -> Gateway:
    return MailGateway("milter", services, b"", _MilterConnection)


class _MilterConnection(Answering):
    __slots__ = ("_conversation",)

    def __init__(self, gateway: MailGateway) -> None:
        Answering.__init__(self, gateway)
        self._conversation = wire.Conversation(gateway.services.screen.refuses_recipients)

    def in_flight(self) -> bool:
        return self._conversation.mail is not None

    def data_received(self, data: bytes) -> None:
        self._conversation.receive(data)
        if self.waiting:
            self.transport.pause_reading()
            return
        self._advance()
        if len(data) >= _FULL_READ_BYTES and not self.transport.get_write_buffer_size():
            # Give other connections a turn, since a flood of tiny packets is slow to parse.
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self.transport.resume_reading)

    def _advance(self, first: bytes = b"") -> None:
        """Send `first`, and answer all that has come, up to a mail whose verdict must wait."""
        replies = [first] if first else []
        conversation, max_bytes = self._conversation, self.gateway.services.settings.mail.max_bytes
        try:
            while not self.waiting and (event := conversation.next(max_bytes)):
                if isinstance(event, bytes):
                    replies.append(event)
                elif isinstance(event, wire.Recipient):
                    replies.append(self._admit(event.mail))
                elif reply := self._screen(event):
                    replies.append(reply)
        except ProtocolError as error:
            refusals.refused("milter", str(error))
            conversation.ended = True
        if conversation.progressed and not self.waiting:
            self.heard = monotonic()
        if replies:
            self.transport.write(b"".join(replies))
        if conversation.ended:
            self.transport.close()
        elif not replies and not self.waiting:
            self._acknowledge()

    def _acknowledge(self) -> None:
        """Send TCP's ACK now.

        The mail server holds back its next write until the ACK comes (Nagle's algorithm), and the
        kernel would delay it by 40 ms in the hope of sending it with a reply.
        """
        if _QUICKACK and not self.gateway.over_unix_socket:
            with suppress(OSError):
                self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)

    def _message(self, mail: wire.Mail, recipients: list[list[bytes]]) -> Message:
        return Message(
            "mail",
            "milter",
            mail.content,
            wire.address(mail.sender),
            list(map(wire.address, recipients)),
            MAIL_ROUTE,
            sender_options=wire.options(mail.sender),
            recipient_options=list(map(wire.options, recipients)),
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
        if screening.done():
            return self._answer(mail, message, screening)
        self.wait(screening, partial(self._answer_late, mail, message))
        return b""

    def _answer(
        self, mail: wire.Mail, message: Message, screening: asyncio.Future[Outcome]
    ) -> bytes:
        """The answer to a mail that has been screened, or nothing if it will be sent later."""
        try:
            outcome = screening.result()
        except UnavailableError as error:
            # The traceback leads back to this frame, and that cycle would keep the mail in memory.
            error.__traceback__ = None
            return wire.refusal(refusals.CANNOT_HOLD)
        services = self.gateway.services
        if outcome.is_refused:
            stopping = refusals.stopped(services.settings.mail, message, outcome)
            self.wait(asyncio.create_task(stopping), self._refuse_late)
            return b""
        if self.gateway.finishing:
            self._conversation.ended = True
        if outcome.fate == "held":
            return wire.DISCARD
        outbound = message.context.direction == "out"
        try:
            edits = header_edits(mail.content, outcome, services.settings.mail, outbound=outbound)
        except InputError as error:
            services.screen.records.answered(outcome, taken=False)
            services.screen.refund(outcome)
            return wire.refusal(refusals.refused("milter", str(error), message.sender))
        return self._conversation.acceptance(mail, edits, outcome.held)

    def _answer_late(
        self, mail: wire.Mail, message: Message, screening: asyncio.Future[Outcome]
    ) -> None:
        if reply := self._answer(mail, message, screening):
            self._go_on(reply)

    def _refuse_late(self, stopped: asyncio.Future[str]) -> None:
        self._go_on(wire.refusal(stopped.result()))

    def _go_on(self, reply: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
            self._advance(reply)
