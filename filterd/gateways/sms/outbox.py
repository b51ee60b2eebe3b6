"""What the proxy sends of its own accord: released messages, and receipts for ended ones.

Both go out over a live bind of the same account, and wait in the store while there is none. A
receipt that fails is tried again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from filterd.gateways.sms import stored
from filterd.gateways.sms.aliases import MAX_ALIASES, Aliases
from filterd.gateways.sms.carrier import POLL_SECONDS, Carrier
from filterd.gateways.sms.link import Link
from filterd.gateways.sms.release import ANSWER_SECONDS, Releaser
from filterd.periodic import Job
from filterd.pipeline.services import Services
from filterd.store.releases import LEASE_SECONDS
from filterd.store.sms import Owed

_RECEIPTS_A_CLAIM, _RECEIPT_WINDOW = 200, 8


class Outbox:
    def __init__(
        self,
        carrier: Carrier,
        services: Services,
        aliases: Aliases,
        owed: list[tuple[str, Owed]],
        outlets: Callable[[], list[Link]],
    ) -> None:
        self._carrier, self._services, self._aliases = carrier, services, aliases
        self._store, self._outlets, self._call = services.store, outlets, carrier.in_thread
        self._owed, self._serial = owed, 0
        self._former_names = services.settings.former_names(carrier.settings)
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._reading = Job(f"{carrier.protocol}_poll")
        self._sending = Job(f"{carrier.protocol}_send")

    async def start(self) -> None:
        # An SMSC sends the receipts that it has queued as soon as a client binds.
        await self._poll()
        self._polling = asyncio.create_task(self._keep_polling())

    async def finish(self) -> None:
        self._polling.cancel()
        await asyncio.gather(*self._jobs.values())
        with self._sending:
            await self._aliases.save()
            await self._save_owed()

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._poll()

    async def _poll(self) -> None:
        news, name, sms = None, self._carrier.name, self._store.sms
        with self._reading:
            for former in list(self._former_names):
                await self._call(sms.reroute, former, name)
                self._former_names.remove(former)
            shared = bool(self._services.settings.store)
            news = await self._call(
                partial(sms.news, name, self._serial, MAX_ALIASES, shared=shared)
            )
        if not news:
            self._aliases.expect_elsewhere(())
            return
        self._serial = news.serial
        self._aliases.learn(news.aliases)
        self._aliases.expect_elsewhere(news.sending)
        for link in self._outlets() if news.releases or news.receipts else ():
            if (route := link.other.route) in news.releases:
                self._begin(f"release {route}", partial(self._release, route))
            # A receipt goes back to where the message came from.
            if link.route in news.receipts and not link.inbound:
                self._begin(f"receipts {link.route}", partial(self._send_receipts, link))
        if self._aliases.unsaved:
            self._begin("save", self._aliases.save)
        if self._owed:
            self._begin("owe", self._save_owed)
        if news.unswept:
            self._begin("sweep", partial(self._call, sms.sweep))

    def _begin(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            with self._sending:
                await job()
            del self._jobs[name]

        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(run())

    async def _save_owed(self) -> None:
        if unsaved := self._owed[:]:
            await self._call(self._store.sms.owe_receipts, unsaved)
            del self._owed[: len(unsaved)]

    async def _release(self, route: str) -> None:
        await Releaser(route, self._carrier, self._services, self._aliases, self._outlets).run()

    async def _send_receipts(self, link: Link) -> None:
        while link in link.bind.outlets():
            route = link.route
            claimed = await self._call(self._store.sms.claim_receipts, route, _RECEIPTS_A_CLAIM)
            sent = await self._send_claimed(link, route, claimed)
            if sent:
                await self._call(self._store.sms.settle_receipts, sent)
            if len(sent) < _RECEIPTS_A_CLAIM:
                return

    async def _send_claimed(self, link: Link, route: str, claimed: list[Owed]) -> list[Owed]:
        """Return those that the client has taken or refused for good."""
        codec, waiting, sent = link.bind.codec, iter(claimed), []
        latest = time.monotonic() + LEASE_SECONDS - ANSWER_SECONDS

        async def send() -> None:
            for owed in waiting:
                if time.monotonic() > latest or link.bind.ending or link.route != route:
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
