"""Sending one route's released messages, over all the binds of its account.

Only about half a second's worth is leased at a time, so that a release can be cancelled. One that
fails is held again with the reason. One that is sent but not recorded is sent again.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from filterd.errors import UnavailableError
from filterd.gateways.sms import stored
from filterd.gateways.sms.aliases import Aliases, client_ids
from filterd.gateways.sms.carrier import POLL_SECONDS, Carrier
from filterd.gateways.sms.codec import Answer, Part
from filterd.gateways.sms.link import Link
from filterd.gateways.sms.throttle import PAUSES, AccountThrottle
from filterd.message import Message
from filterd.pipeline.services import Services
from filterd.store.releases import LEASE_SECONDS, Release

ANSWER_SECONDS = LEASE_SECONDS * 2 / 3

_CLAIM_SECONDS, _MOST_CLAIMED = 0.5, 1000
_UNSENT_SECONDS = 1.5
"""What has waited so long for its turn goes back to the queue."""
_RECORD_SECONDS = 0.05
_ROOM_SECONDS = 0.02


class Releaser:
    def __init__(
        self,
        route: str,
        carrier: Carrier,
        services: Services,
        aliases: Aliases,
        outlets: Callable[[], list[Link]],
    ) -> None:
        self._route, self._carrier, self._services = route, carrier, services
        self._aliases, self._outlets, self._store = aliases, outlets, services.store
        self._throttle = carrier.throttles.setdefault(route, AccountThrottle(carrier.throttle))
        self._links: list[Link] = []
        self._sending: dict[asyncio.Task[dict[str, str]], Release] = {}
        self._ended: list[tuple[Release, dict[str, str]]] = []
        self._in_hand: set[tuple[str, str]] = set()
        """The id and recipient of all that is claimed, until it is recorded or given back."""
        self._leasing = asyncio.Lock()
        self._unanswered: Counter[Link] = Counter()
        self._progress, self._turns = asyncio.Event(), asyncio.Lock()
        self._claiming, self._window = True, 1

    async def run(self) -> None:
        """Until nothing is queued, or the account has no bind."""
        recording = asyncio.create_task(self._keep_recording())
        self._carrier.releasing.add(self._route)
        try:
            await self._send_all()
        finally:
            self._claiming = False
            try:
                await recording
            finally:
                self._carrier.releasing.discard(self._route)

    async def _send_all(self) -> None:
        claimed = await self._claim()
        while claimed or (self._sending and self._links):
            following = asyncio.create_task(self._claim())
            if claimed:
                await self._begin_each(claimed)
            else:
                await asyncio.wait(self._sending, timeout=POLL_SECONDS)
            unsent, claimed = list(claimed), await following
            if unsent:
                # The pace has dropped, so what was claimed for the old one is too much as well.
                unsent += claimed
                await self._carrier.in_thread(self._store.releases.give_back, unsent)
                self._in_hand -= _copies(unsent)
                claimed = await self._claim()

    async def _claim(self) -> deque[Release]:
        settings = self._carrier.settings
        self._window = settings.release_window or max(8, int(settings.release_per_second / 20))
        self._links = [link for link in self._outlets() if link.other.route == self._route]
        if not self._links:
            return deque()
        most = min(int(self._share() * _CLAIM_SECONDS) + 1, _MOST_CLAIMED)
        async with self._leasing:
            leased = await self._carrier.in_thread(self._store.releases.claim, self._route, most)
            # Our own leases run out if the store is away for long, or if the clock steps.
            for each in leased:
                each.recipients = [
                    to for to in each.recipients if (each.id, to) not in self._in_hand
                ]
            claimed = [each for each in leased if each.recipients]
            self._in_hand |= _copies(claimed)
        if claimed and self._services.settings.store:
            # A receipt may come to another node, which must first see that one is due.
            await asyncio.sleep(2 * POLL_SECONDS)
        return deque(claimed)

    def _share(self) -> float:
        """About how many a second it can send."""
        return self._throttle.rate() / len(self._carrier.releasing)

    async def _begin_each(self, claimed: deque[Release]) -> None:
        """Start sending each release. Those that get no turn in time stay in `claimed`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(_UNSENT_SECONDS + 1 / self._share(), LEASE_SECONDS / 4)):
                while claimed:
                    # Messages that pause between tries take no place in a window.
                    while len(self._sending) >= 2 * self._window * max(len(self._links), 1):
                        await self._await_progress()
                    if not (link := await self._turn(self._links)):
                        return
                    release = claimed.popleft()
                    task = asyncio.create_task(self._release(link, release))
                    self._sending[task] = release
                    task.add_done_callback(self._sent)
                    # The task takes this turn before another is given out.
                    await asyncio.sleep(0)

    async def _turn(self, links: list[Link]) -> Link | None:
        """Wait until the least busy of these may send. None if all have ended."""
        async with self._turns:
            while any(map(self._is_bound, links)):
                await self._throttle.wait()
                bound = filter(self._is_bound, links)
                link = min(bound, key=lambda each: each.awaited, default=None)
                # Live traffic comes first in the window, but cannot shut a release out for ever.
                if not link or link.awaited < self._window or not self._unanswered[link]:
                    return link
                await self._await_progress()
        return None

    def _is_bound(self, link: Link) -> bool:
        """A connection may bind again, as another account."""
        return link in link.bind.outlets() and link.other.route == self._route

    async def _await_progress(self) -> None:
        self._progress.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ROOM_SECONDS):
                await self._progress.wait()

    def _sent(self, task: asyncio.Task[dict[str, str]]) -> None:
        release = self._sending.pop(task)
        self._progress.set()
        if not task.cancelled():
            self._ended.append((release, task.result()))

    async def _release(self, link: Link, release: Release) -> dict[str, str]:
        # A bind that is ending waits for its calls. It must wait between parts and tries too.
        link.calls += 1
        try:
            return await self._send_parts(link, release)
        finally:
            link.calls -= 1

    async def _send_parts(self, link: Link, release: Release) -> dict[str, str]:
        """Return the reason for each recipient that it did not reach.

        The caller has already waited for the first part's turn.
        """
        errors, has_turn = self._barred(link, release), True
        for part in release.parts:
            recipients = [to for to in release.recipients if to not in errors]
            if not recipients:
                break
            for pause in (*PAUSES, None):
                # A message that is begun is finished at once if its bind is ending.
                if not has_turn:
                    await self._turn([link])
                has_turn = False
                if release.valid_until and release.valid_until <= time.time():
                    return dict.fromkeys(release.recipients, "its validity period has passed")
                if link.other.route != self._route:
                    return dict.fromkeys(release.recipients, "its bind changed to another account")
                answer = await self._send_part(link, part, recipients)
                if not answer or answer.status != "retry" or not pause:
                    break
                await asyncio.sleep(pause)
            errors |= _errors(answer, recipients, "upstream" if link.inbound else "client")
        return errors

    def _barred(self, link: Link, release: Release) -> dict[str, str]:
        """A recipient may have opted out since the message was held."""
        message = Message(
            "sms",
            self._carrier.protocol,
            release.text,
            release.sender,
            release.recipients,
            context=link.other.context,
        )
        rules = self._services.live.judge.barring(message)
        return {to: f"rule {rule.id} forbids sending to them" for to, rule in rules.items()}

    async def _send_part(self, link: Link, part: bytes, recipients: list[str]) -> Answer | None:
        codec, sent = link.bind.codec, time.monotonic()
        id, pdu = stored.read_part(part)
        self._throttle.spend(len(recipients))
        # What is released to a client has no receipt.
        if link.inbound:
            self._aliases.expect(self._route, recipients)
        self._unanswered[link] += 1
        response = await link.call(codec.only_to(pdu, recipients), ANSWER_SECONDS)
        self._unanswered -= Counter([link])
        self._progress.set()
        answer = codec.answer(response) if response else None
        if link.inbound:
            read = codec.read(pdu, False)
            everyone = read.recipients if isinstance(read, Part) else recipients
            ids = client_ids(codec, answer, id, everyone, recipients)
            self._aliases.answered(self._route, recipients, ids)
        if answer and answer.status == "ok":
            self._throttle.accepted(len(recipients))
        elif answer and answer.code == codec.code("retry", not link.inbound):
            self._carrier.back_off(self._route, sent)
        return answer

    async def _keep_recording(self) -> None:
        """It outlasts any outage of the store, since what is not recorded is sent again."""
        renewed = time.monotonic()
        while self._claiming or self._sending or self._ended:
            await asyncio.sleep(_RECORD_SECONDS)
            with suppress(UnavailableError):
                await self._record()
                if time.monotonic() > renewed + (LEASE_SECONDS - ANSWER_SECONDS) / 2:
                    sending = list(self._sending.values())
                    await self._carrier.in_thread(self._store.releases.renew, sending)
                    renewed = time.monotonic()

    async def _record(self) -> None:
        if not (ended := self._ended[:]):
            return
        await self._aliases.save()
        async with self._leasing:
            await self._carrier.in_thread(self._store.releases.finish, ended)
            self._in_hand -= _copies(release for release, _ in ended)
        del self._ended[: len(ended)]
        log = self._carrier.log
        for release, errors in ended:
            report = log.warning if errors else log.info
            report("release", id=release.id, errors=sorted({*errors.values()}))
        self._carrier.metrics.released.inc(sum(not errors for _, errors in ended))


def _copies(releases: Iterable[Release]) -> set[tuple[str, str]]:
    return {(release.id, to) for release in releases for to in release.recipients}


def _errors(answer: Answer | None, recipients: list[str], peer: str) -> dict[str, str]:
    if not answer:
        return dict.fromkeys(recipients, f"the {peer} did not answer, and may have it already")
    codes = answer.failed if answer.status == "ok" else dict.fromkeys(recipients, answer.code)
    return {
        to: f"the {peer} refused it with status {codes[to]:#04x}"
        for to in recipients
        if to in codes
    }
