"""The spamd gateway, for spamc, Exim and whatever else speaks to SpamAssassin.

It gives a verdict and holds nothing, since its client still has the mail. A request that cannot
be answered gets an error code and a line in the log, and the client decides about the mail.
"""

import asyncio
from time import monotonic

from filterd.errors import FilterdError, InputError, ProtocolError, UnavailableError
from filterd.gateways.listener import Gateway
from filterd.gateways.mail.connections import PROGRESS_BYTES, Answering, MailGateway
from filterd.gateways.mail.refusals import refused
from filterd.gateways.mail.spamd import wire
from filterd.log import log
from filterd.message import Label, Message
from filterd.pipeline.services import Services
from filterd.pipeline.spool import Spool
from filterd.policy.outcome import Outcome
from filterd.store.audit import Actor


def gateway(services: Services) -> Gateway:
    refusal = wire.failure(wire.TEMPFAIL, "Not allowed from this address, or too many connections")
    return MailGateway("spamd", services, refusal, _SpamdConnection)


class _SpamdConnection(Answering):
    def __init__(self, gateway: MailGateway) -> None:
        super().__init__(gateway)
        self._spool, max_bytes = Spool(), gateway.services.settings.mail.max_bytes
        self._reader: wire.Reader | None = wire.Reader(self._spool, max_bytes)
        """`None` once the request is read, or refused."""

    def in_flight(self) -> bool:
        return bool(self._reader.received if self._reader else self._unsent())

    def _unsent(self) -> int:
        return self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        if not (reader := self._reader):
            return
        if reader.received % PROGRESS_BYTES + len(data) >= PROGRESS_BYTES:
            self.heard = monotonic()
        try:
            if request := reader.receive(data):
                self._serve(request)
        except FilterdError as error:
            # The client is left to finish and close. Closing on unread bytes would reset the
            # connection, and it would never see the cause.
            self._reader = None
            self._spool.close()
            self.transport.write(_refusal(error))
            self.transport.write_eof()

    def eof_received(self) -> bool:
        """spamc and Exim close their half, and then wait for the answer."""
        if self._reader and self._reader.received:
            try:
                self._serve(self._reader.end())
            except FilterdError as error:
                self.transport.write(_refusal(error))
        return self.waiting is not None

    def _serve(self, request: wire.SpamdRequest) -> None:
        self._reader = None
        if request.command == b"PING":
            self._send(wire.PONG)
        elif request.command == b"SKIP":
            self.transport.close()
        elif request.command == b"TELL":
            self._tell(request)
        else:
            user = self._mailbox_user(request)
            outcome = self.gateway.services.screen(
                Message("mail", "spamd", request.mail, recipients=[user] * bool(user))
            )
            if outcome.done() and not outcome.exception():
                self._send(self._answer(request, outcome.result()))
            else:
                self.wait(self._answer_later(request, outcome), self._send)

    async def _answer_later(
        self, request: wire.SpamdRequest, outcome: asyncio.Future[Outcome]
    ) -> bytes:
        try:
            return self._answer(request, await outcome)
        except UnavailableError as error:
            # It leads back to this frame, and the cycle would keep the mail in memory.
            error.__traceback__ = None
            return _refusal(error)

    def _answer(self, request: wire.SpamdRequest, outcome: Outcome) -> bytes:
        try:
            return wire.answer(request, outcome, self.gateway.services.settings.mail)
        except InputError as error:
            return _refusal(error)

    def _mailbox_user(self, request: wire.SpamdRequest) -> str:
        """Empty for one who speaks for the whole site."""
        settings, user = self.gateway.services.settings.spamd, wire.user(request)
        return "" if settings and user in map(str.lower, settings.teachers) else user

    def _tell(self, request: wire.SpamdRequest) -> None:
        services = self.gateway.services
        settings = services.settings.spamd
        if self.over_unix_socket() or (settings and settings.allow_tell):
            label, user = wire.lesson(request), self._mailbox_user(request)
            self.wait(asyncio.to_thread(_learn, services, request, label, user), self._send)
        else:
            cause = refused("spamd", "TELL over TCP is off; see spamd.allow_tell")
            self._send(wire.failure(wire.NOPERM, cause))

    def _send(self, reply: bytes) -> None:
        self.transport.write(reply)
        # The answer may be the whole mail, and stays in memory until the client has read it.
        self._spool.give_way(self.transport.abort)
        self.transport.close()


def _refusal(error: FilterdError) -> bytes:
    if isinstance(error, UnavailableError):
        code = wire.TEMPFAIL
    else:
        code = wire.PROTOCOL if isinstance(error, ProtocolError) else wire.DATAERR
    return wire.failure(code, refused("spamd", str(error)))


def _learn(services: Services, request: wire.SpamdRequest, label: Label | None, user: str) -> bytes:
    actor = Actor(f"{wire.user(request)} (spamd)".lstrip())
    try:
        if user:
            changed = int(services.report(user, request.mail, label))
        elif label:
            changed = services.teach(actor, "mail", request.mail, label).changed
        else:
            changed = services.forget(actor, "mail", request.mail)
    except UnavailableError as error:
        refused("spamd", str(error))
        return wire.failure(wire.TEMPFAIL, "The store is unavailable")
    log.info(
        "reported" if user else "taught",
        gateway="spamd",
        channel="mail",
        label=label,
        changed=changed,
    )
    return wire.told(label, bool(changed))
