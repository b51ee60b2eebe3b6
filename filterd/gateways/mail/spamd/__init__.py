"""The spamd gateway, for spamc, Exim and whatever else speaks to SpamAssassin.

It gives a verdict and holds nothing, since its client still has the mail. A request that cannot
be answered gets an error code and a line in the log, and the client decides about the mail.
"""

import asyncio
from functools import partial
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
    __slots__ = ("_reader", "_spool")

    def __init__(self, gateway: MailGateway) -> None:
        Answering.__init__(self, gateway)
        self._spool, max_bytes = Spool(), gateway.services.settings.mail.max_bytes
        self._reader: wire.Reader | None = wire.Reader(self._spool, max_bytes)
        """`None` once the request is read, or refused."""

    def in_flight(self) -> bool:
        if self._reader:
            return self._reader.received > 0
        return self.transport.get_write_buffer_size() > 0

    def data_received(self, data: bytes) -> None:
        if not (reader := self._reader):
            return
        if reader.received % PROGRESS_BYTES + len(data) >= PROGRESS_BYTES:
            self.heard = monotonic()
        try:
            if request := reader.receive(data):
                self._serve(request)
        except FilterdError as error:
            # Let the client finish and close. If we closed with bytes unread, the connection
            # would be reset, and the client would never see the cause.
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
            screening = self.gateway.services.screen(
                Message("mail", "spamd", request.mail, "", [user] if user else [])
            )
            if screening.done():
                self._answer(request, screening)
            else:
                self.wait(screening, partial(self._answer, request))

    def _answer(self, request: wire.SpamdRequest, screening: asyncio.Future[Outcome]) -> None:
        try:
            reply = wire.answer(request, screening.result(), self.gateway.services.settings.mail)
        except (InputError, UnavailableError) as error:
            # The traceback leads back to this frame, and that cycle would keep the mail in memory.
            error.__traceback__ = None
            reply = _refusal(error)
        self._send(reply)

    def _mailbox_user(self, request: wire.SpamdRequest) -> str:
        """The request's user, but not one of `spamd.teachers`, who speak for the whole site."""
        if not (user := wire.user(request)):
            return ""
        settings = self.gateway.services.settings.spamd
        return "" if settings and user in map(str.lower, settings.teachers) else user

    def _tell(self, request: wire.SpamdRequest) -> None:
        services = self.gateway.services
        settings = services.settings.spamd
        if self.gateway.over_unix_socket or (settings and settings.allow_tell):
            label, user = wire.lesson(request), self._mailbox_user(request)
            learning = asyncio.to_thread(_learn, services, request, label, user)
            self.wait(asyncio.create_task(learning), lambda done: self._send(done.result()))
        else:
            cause = refused("spamd", "TELL over TCP is off; see spamd.allow_tell")
            self._send(wire.failure(wire.NOPERM, cause))

    def _send(self, reply: bytes) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        transport.write(reply)
        if transport.get_write_buffer_size():
            # The answer may be the whole mail, and stays in memory until the client has read it.
            self._spool.give_way(transport.abort)
        transport.close()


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
