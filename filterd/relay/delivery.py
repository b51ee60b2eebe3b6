"""One mail's transaction with the next hop.

A connection that went stale is replaced, as long as no mail has been sent on it.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from filterd.config import MailSettings
from filterd.relay import wire
from filterd.relay.connection import FAILURES, Connection, Pool, cause
from filterd.relay.wire import Reply

_NOT_PRIVATE = Reply(
    550, "5.7.30 REQUIRETLS needs mail.relay_tls, and a relay that offers it", is_ours=True
)


class Delivery:
    """One mail's transaction: `mail`, `rcpt` for each recipient, `data` or `reset`, `close`."""

    def __init__(
        self,
        settings: MailSettings,
        pool: Pool,
        origin: Sequence[str] = (),
        *,
        inbound: bool = False,
    ) -> None:
        self._settings, self._pool, self._origin = settings, pool, origin
        self._inbound = inbound
        self._requires_tls = False
        self._connection = pool.take(settings)
        self._accepted: list[tuple[str, Sequence[str]]] = []
        self._in_step = False
        """Whether this connection has been sent the commands in `_accepted`."""
        self._refused = False
        self.failure: Reply | None = None
        """Set once the next hop has failed, as opposed to refusing. Every later step gets it."""

    async def mail(self, sender: str, options: Sequence[str]) -> Reply:
        self._requires_tls = wire.REQUIRETLS in map(str.upper, options)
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
        if self._requires_tls and not self._connection.offers(wire.REQUIRETLS):
            mail = wire.requiring_tls(mail)
        try:
            reply = await self._connection.transmit(mail)
        except FAILURES as error:
            return self._fail(cause(error))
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
            with suppress(*FAILURES):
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
        # A next hop that has failed is not tried again: each try could take `relay_seconds`.
        if self.failure:
            return self.failure
        may_be_stale = self._connection is not None
        try:
            connection = self._connection
            if not (connection and self._in_step):
                connection = await self._catch_up()
            if self._requires_tls and not connection.keeps_private():
                return _NOT_PRIVATE
            reply = await connection.ask(command, options)
        except FAILURES as error:
            if not may_be_stale or isinstance(error, TimeoutError):
                return self._fail(cause(error))
            self.close()
            return await self._ask(command, options)
        if 300 <= reply.code < 400 and command != "DATA":
            return self._fail(f"it answered {command[:4]} with {reply}")
        if reply.ok:
            self._accepted.append((command, options))
        self._refused |= reply.code >= 400
        return reply

    async def _catch_up(self) -> Connection:
        """Connect if need be, and repeat the commands that were accepted so far."""
        if not self._connection:
            self._connection = Connection(self._settings, inbound=self._inbound)
            await self._connection.open()
        if self._origin:
            await self._connection.forward(self._origin)
        for command, options in self._accepted:
            if not (reply := await self._connection.ask(command, options)).ok:
                raise ConnectionError(f"it now refuses what it had accepted: {reply}")
        self._in_step = True
        return self._connection

    def _fail(self, why: str) -> Reply:
        if self._connection:
            self._connection.abort()
        self.close()
        text = f"4.4.0 mail.relay {self._settings.relay} failed: {why}"
        self.failure = Reply(451, text, is_ours=True)
        return self.failure


async def send(
    settings: MailSettings,
    sender: str,
    recipients: Sequence[str],
    mail: bytes,
    sender_options: Sequence[str] = (),
    recipient_options: Sequence[Sequence[str]] = (),
    *,
    inbound: bool = False,
) -> dict[str, str]:
    """Return the reason for each recipient that did not get the mail."""
    addresses = "".join((sender, *recipients))
    declared = "SMTPUTF8" in map(str.upper, sender_options)
    if not declared and not addresses.isascii() and addresses.isprintable():
        sender_options = [*sender_options, "SMTPUTF8"]
    pool, refusals = Pool(), {}
    delivery = Delivery(settings, pool, inbound=inbound)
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
