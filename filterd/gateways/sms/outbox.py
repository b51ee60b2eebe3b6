"""What the proxy sends of its own accord: released messages, and receipts for ended ones.

Both go out over a live bind of the same account, and wait in the store while there is none. A
release that fails is held again with the reason. A receipt that fails is tried again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from msgspec import Struct

from filterd.errors import UnavailableError
from filterd.gateways.sms import stored
from filterd.gateways.sms.aliases import MAX_ALIASES, Aliases, client_ids
from filterd.gateways.sms.carrier import Carrier
from filterd.gateways.sms.codec import Answer, Part
from filterd.gateways.sms.link import Link
from filterd.log import log
from filterd.periodic import Job
from filterd.pipeline.services import Services
from filterd.store.releases import LEASE_SECONDS, Release
from filterd.store.sms import Owed

POLL_SECONDS = 0.25
ANSWER_SECONDS = LEASE_SECONDS * 2 / 3
THROTTLED_PAUSES = (0.1, 0.5, 1, 2, 4)
"""A part that is told to try later is sent again after each of these."""

_RELEASES_A_CLAIM, _RECEIPTS_A_CLAIM, _RECEIPT_WINDOW = 50, 200, 8

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class _Lease(Struct):
    releases: list[Release]
    since: float


class Outbox:
    def __init__(
        self,
        carrier: Carrier,
        services: Services,
        aliases: Aliases,
        owed: list[tuple[str, Owed]],
        outlets: Callable[[], list[Link]],
    ) -> None:
        self._gateway, self._services, self._aliases = carrier.protocol, services, aliases
        gateway, self._carrier = self._gateway, carrier
        self._store, self._outlets = services.store, outlets
        # Threads of its own, so that a locked store ties up none that others need.
        self._threads = ThreadPoolExecutor(4, "outbox")
        self._owed, self._serial = owed, 0
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._reading, self._sending = Job(f"{gateway}_poll"), Job(f"{gateway}_send")

    async def start(self) -> None:
        for former in self._carrier.former_names():
            with self._reading:
                await self._call(self._store.sms.reroute, former, self._carrier.name)
        # An SMSC sends the receipts that it has queued as soon as a client binds.
        await self._poll()
        self._polling = asyncio.create_task(self._keep_polling())

    async def finish(self) -> None:
        self._polling.cancel()
        await asyncio.gather(*self._jobs.values())
        with self._sending:
            await self._save_aliases()
            await self._save_owed()

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._poll()

    async def _poll(self) -> None:
        outlets = self._outlets()
        releasing = {link.other.route: link for link in outlets}
        # A receipt goes back to where the message came from.
        receipting = {link.route: link for link in outlets if not link.inbound}
        news = None
        with self._reading:
            news = await self._call(self._store.sms.news, self._serial, MAX_ALIASES, [*receipting])
        if not news:
            self._aliases.expect_elsewhere(())
            return
        self._serial = news.serial
        self._aliases.learn(news.aliases)
        self._aliases.expect_elsewhere(news.sending if self._shared else ())
        for route in news.releases & releasing.keys():
            self._begin(f"release {route}", self._release_all, releasing[route])
        for route in news.receipts:
            self._begin(f"receipts {route}", self._send_receipts, receipting[route])
        if self._aliases.unsaved:
            self._begin("save", self._save_aliases)
        if self._owed:
            self._begin("owe", self._save_owed)
        if news.unswept:
            self._begin("sweep", self._call, self._store.sms.sweep)

    @property
    def _shared(self) -> bool:
        return bool(self._services.settings.store)

    async def _call(self, work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _begin(
        self, name: str, job: Callable[[*_Arguments], Awaitable[None]], *arguments: *_Arguments
    ) -> None:
        async def run() -> None:
            with self._sending:
                await job(*arguments)
            del self._jobs[name]

        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(run())

    async def _save_aliases(self) -> None:
        unsaved, self._aliases.unsaved = self._aliases.unsaved, []
        try:
            if unsaved:
                await self._call(self._store.sms.add_aliases, unsaved)
        except Exception:
            self._aliases.unsaved = (unsaved + self._aliases.unsaved)[-MAX_ALIASES:]
            raise

    async def _save_owed(self) -> None:
        if unsaved := self._owed[:]:
            await self._call(self._store.sms.owe_receipts, unsaved)
            del self._owed[: len(unsaved)]

    async def _release_all(self, link: Link) -> None:
        """One PDU at a time, so as to take as little as possible of the account's window."""
        while link in link.bind.outlets():
            claimed = await self._call(
                self._store.releases.claim, [link.other.route], _RELEASES_A_CLAIM
            )
            if not claimed:
                return
            lease = _Lease(claimed, time.monotonic())
            if self._shared:
                # A receipt may come to another node, which must first see that one is due.
                await asyncio.sleep(2 * POLL_SECONDS)
            # Should the bind end, the rest are claimed again when their lease runs out.
            while claimed and link in link.bind.outlets():
                errors = await self._release(link, claimed[0], lease)
                await self._record(claimed.pop(0), errors, lease)

    async def _release(self, link: Link, release: Release, lease: _Lease) -> dict[str, str]:
        errors: dict[str, str] = {}
        for part in release.parts:
            recipients = [to for to in release.recipients if to not in errors]
            if not recipients:
                break
            for pause in (*THROTTLED_PAUSES, None):
                await self._renew(lease)
                if release.valid_until and release.valid_until <= time.time():
                    return dict.fromkeys(release.recipients, "its validity period has passed")
                answer = await self._send_part(link, part, recipients)
                if not answer or answer.status != "retry" or not pause:
                    break
                await asyncio.sleep(pause)
            errors |= _errors(answer, recipients, "upstream" if link.inbound else "client")
        return errors

    async def _renew(self, lease: _Lease) -> None:
        if time.monotonic() > lease.since + (LEASE_SECONDS - ANSWER_SECONDS) / 2:
            lease.since = time.monotonic()
            for release in lease.releases:
                await self._call(self._store.releases.renew, release)

    async def _record(self, release: Release, errors: dict[str, str], lease: _Lease) -> None:
        """It persists while the lease lasts, since what is not recorded is sent again."""
        while True:
            try:
                await self._save_aliases()
                await self._call(self._store.releases.finish, release, errors)
                break
            except UnavailableError:
                if time.monotonic() > lease.since + LEASE_SECONDS:
                    raise
                await asyncio.sleep(POLL_SECONDS)
        report = log.warning if errors else log.info
        report("release", gateway=self._gateway, id=release.id, errors=sorted({*errors.values()}))

    async def _send_part(self, link: Link, part: bytes, recipients: list[str]) -> Answer | None:
        codec, route = link.bind.codec, link.other.route
        id, pdu = stored.read_part(part)
        # What is released to a client has no receipt.
        if link.inbound:
            self._aliases.expect(route, recipients)
        response = await link.call(codec.only_to(pdu, recipients), ANSWER_SECONDS)
        answer = codec.answer(response) if response else None
        if link.inbound:
            read = codec.read(pdu, False)
            everyone = read.recipients if isinstance(read, Part) else recipients
            ids = client_ids(codec, answer, id, everyone, recipients)
            self._aliases.answered(route, recipients, ids)
        return answer

    async def _send_receipts(self, link: Link) -> None:
        while link in link.bind.outlets():
            claimed = await self._call(
                self._store.sms.claim_receipts, link.route, _RECEIPTS_A_CLAIM
            )
            sent = await self._send_claimed(link, claimed)
            if sent:
                await self._call(self._store.sms.settle_receipts, sent)
            if len(sent) < _RECEIPTS_A_CLAIM:
                return

    async def _send_claimed(self, link: Link, claimed: list[Owed]) -> list[Owed]:
        """Return those that the client has taken or refused for good."""
        codec, waiting, sent = link.bind.codec, iter(claimed), []
        latest = time.monotonic() + LEASE_SECONDS - ANSWER_SECONDS

        async def send() -> None:
            for owed in waiting:
                if time.monotonic() > latest or link.bind.ending:
                    return
                for id, fields in stored.read_tickets(owed.tickets):
                    response = await link.call(
                        codec.final_receipt(owed, id, fields), ANSWER_SECONDS
                    )
                    if not response or codec.answer(response).status == "retry":
                        return
                sent.append(owed)

        await asyncio.gather(*(send() for _ in range(_RECEIPT_WINDOW)))
        return sent


def _errors(answer: Answer | None, recipients: list[str], peer: str) -> dict[str, str]:
    if not answer:
        return dict.fromkeys(recipients, f"the {peer} did not answer, and may have it already")
    codes = answer.failed if answer.status == "ok" else dict.fromkeys(recipients, answer.code)
    return {
        to: f"the {peer} refused it with status {codes[to]:#04x}"
        for to in recipients
        if to in codes
    }
