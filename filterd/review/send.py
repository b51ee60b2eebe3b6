"""Sending released mail: the stored original, to the stored envelope, through `mail.relay`.

A recipient whom the relay does not accept is held again, with the reason. If the process dies
first, its lease runs out and the next process sends the mail.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from filterd import relay
from filterd.config import Settings
from filterd.errors import UnavailableError
from filterd.message import MAIL_ROUTE, Progress
from filterd.store import Store
from filterd.store.releases import LEASE_SECONDS, Release

SENDERS = 4
"""Releases that one caller sends at a time, so that a slow one does not hold up the rest."""


async def send_releases(settings: Settings, store: Store) -> None:
    """Send all the mail that is due, whoever queued it."""
    while releases := await asyncio.to_thread(store.releases.claim, MAIL_ROUTE, SENDERS):
        await _send_together(settings, store, releases)


async def send_these(
    settings: Settings,
    store: Store,
    ids: Sequence[str],
    deadline: float,
    progress: Progress | None = None,
) -> None:
    """Send these, except any that another process has taken. Start none after the deadline."""

    def claim(some: Sequence[str]) -> list[Release]:
        return [release for id in some for release in store.releases.claim(MAIL_ROUTE, id=id)]

    for start in range(0, len(ids), SENDERS):
        if time.monotonic() > deadline:
            return
        releases = await asyncio.to_thread(claim, ids[start : start + SENDERS])
        await _send_together(settings, store, releases)
        if progress:
            progress(min(1, (start + SENDERS) / len(ids)))


async def _send_together(settings: Settings, store: Store, releases: Sequence[Release]) -> None:
    sends = (_send(settings, store, release) for release in releases)
    # Let every send finish before raising a failure, or a sent mail could go unrecorded.
    for failure in await asyncio.gather(*sends, return_exceptions=True):
        if failure:
            raise failure


async def _send(settings: Settings, store: Store, release: Release) -> None:
    renewal = asyncio.create_task(_renew(store, release))
    try:
        errors = await relay.send(
            settings.mail,
            release.sender,
            release.recipients,
            b"".join(release.parts),
            release.sender_options,
            release.recipient_options,
            inbound=release.direction == "in",
        )
    finally:
        renewal.cancel()
    await asyncio.to_thread(store.releases.finish, [(release, errors)])


async def _renew(store: Store, release: Release) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 3)
        with suppress(UnavailableError):
            await asyncio.to_thread(store.releases.renew, [release])
