"""Checking an installation. A check that fails is a finding, and the others still run."""

import asyncio
import os
import shlex
import shutil
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from filterd import relay
from filterd.classifier.model import fingerprint
from filterd.classifier.scanner import COMPILED
from filterd.config import Settings
from filterd.config.listeners import Address, CarrierSettings, TlsListenerSettings
from filterd.errors import InputError, UnavailableError
from filterd.learning.refit import current_counts, recount
from filterd.message import CHANNELS, Channel
from filterd.pipeline.live import LiveJudge
from filterd.store import Store
from filterd.store.identity import LostError
from filterd.tls import server_tls, upstream_tls

LOW_DISK_BYTES = 100 * 2**20
_RESTORE = "stop filterd and run `filterd restore BACKUP`, as docs/service.md shows"


class Finding(NamedTuple):
    subject: str
    found: str
    mend: str = ""
    """What to do about it. Empty if nothing is wrong."""


def examine(settings: Settings, store: Store) -> Iterator[Finding]:
    yield from _settings(settings)
    slow = "not compiled, so it is far slower; install gcc and python3-dev, and then filterd again"
    yield Finding("scoring", "compiled" if COMPILED else slow)
    folder = list(_folder(settings))
    yield from folder
    yield from _next_hops(settings)
    if not os.access(settings.state, os.X_OK) and folder[0].mend:
        return
    try:
        if Store.exists(settings):
            yield from examine_store(settings, store)
        judge = LiveJudge(settings, store, read_only=True).judge
    except (InputError, LostError) as error:
        yield Finding("store and models", str(error), "do as the error says")
    except UnavailableError as error:
        mend = f"free the disk, or end what holds its lock; if damaged, {_RESTORE}"
        if settings.store:
            mend = "start the server, or correct `store`; docs/cluster.md shows the set-up"
        yield Finding("store", str(error), mend)
    else:
        for channel in CHANNELS:
            yield Finding(f"{channel} channel", judge.state(channel))


def _settings(settings: Settings) -> Iterator[Finding]:
    listeners = settings.listeners()
    if not listeners:
        yield Finding("settings", "no listener", "add a table such as [milter] or [http]")
    taken = Counter(Address.parse(table.listen) for table in listeners.values())
    for name, table in listeners.items():
        address = Address.parse(table.listen)
        try:
            if taken[address] > 1:
                raise InputError(f"another listener has {table.listen} too")
            if address == Address.parse(settings.mail.relay):
                raise InputError(f"mail.relay is {table.listen} too, so mail would loop")
            if address.path and not Path(address.path).parent.is_dir():
                raise InputError(f"the folder of {address.path} does not exist")
            if isinstance(table, TlsListenerSettings):
                server_tls(table)
            if isinstance(table, CarrierSettings):
                upstream_tls(table)
        except InputError as error:
            yield Finding(name, str(error), f"correct the [{table.protocol}] table")
        else:
            yield Finding(name, f"set to listen on {table.listen}")


def _folder(settings: Settings) -> Iterator[Finding]:
    folder = Path(settings.state)
    name = shlex.quote(settings.state)
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        mend = "run this as the service's user or as root, or set `state` to a folder of yours"
        yield Finding("state", f"{nearest} is not a folder that this user can write", mend)
        return
    if nearest != folder:
        yield Finding("state", f"{folder} will be made at first use")
        return
    status = folder.stat()
    if status.st_mode & 0o077:
        yield Finding("state", f"other users can enter {folder}", f"chmod 700 {name}")
    for file in sorted(folder.glob("*")):
        own = file.lstat() if file.exists() else status
        if own.st_uid != status.st_uid or own.st_mode & 0o600 != 0o600:
            mend = f"chown -R --reference={name} {name} && chmod -R u+rw {name}"
            yield Finding("state", f"the folder's owner cannot use {file}", mend)
    if unmoved := Store.unmoved(settings):
        found = f"{unmoved} is unused now that `store` is set"
        yield Finding("state", found, "run `filterd move`, or move the file away")
    free = shutil.disk_usage(folder).free
    mend = "free some space, or holding will fail" if free < LOW_DISK_BYTES else ""
    yield Finding("state", f"{folder} has {free / 2**20:,.0f} MB free", mend)


def _next_hops(settings: Settings) -> Iterator[Finding]:
    if settings.smtp or settings.milter or settings.digest:
        if cause := asyncio.run(_relay_trouble(settings)):
            mend = "have the mail server take unfiltered mail there, as docs/postfix.md shows"
            yield Finding("mail.relay", cause, mend)
        else:
            yield Finding("mail.relay", f"{settings.mail.relay} answers")
    for name, table in settings.carriers().items():
        try:
            _connect(Address.parse(table.upstream))
        except OSError as error:
            found = f"{table.upstream}: {error.strerror or error}"
            yield Finding(f"{name}.upstream", found, "start it, or correct the address")
        else:
            yield Finding(f"{name}.upstream", f"{table.upstream} answers")


async def _relay_trouble(settings: Settings) -> str | None:
    delivery = relay.Delivery(settings.mail, relay.Pool())
    with closing(delivery):
        reply = await delivery.mail("", ())
    return None if reply.ok else str(reply)


def _connect(address: Address) -> None:
    if address.path:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address.path)
    else:
        socket.create_connection((address.host, address.port), timeout=5).close()


def examine_store(settings: Settings, store: Store) -> Iterator[Finding]:
    store.probe()
    faults = store.faults()
    for fault in faults:
        yield Finding("store", fault, _RESTORE)
    if not faults:
        yield Finding("store", f"{store.engine.version()} can be written, and is consistent")
    used, limit = store.counters()["held.bytes"], settings.quarantine.max_bytes
    mend = "review it, or raise quarantine.max_megabytes" if store.is_full(limit) else ""
    yield Finding("quarantine", f"{used / 2**20:,.1f} of {limit / 2**20:,.1f} MB used", mend)
    yield from _stranded(settings, store)
    for channel in CHANNELS:
        yield _counts(settings, store, channel)


def _stranded(settings: Settings, store: Store) -> Iterator[Finding]:
    served: set[str] = set()
    for table in settings.carriers().values():
        served |= {settings.carrier_name(table), *settings.former_names(table)}
    for carrier, count, released in store.sms.carriers():
        if carrier not in served:
            found = f"{count:,} SMS ({released:,} released) wait for {carrier}, not served here"
            mend = f"unless another node serves it, run `filterd quarantine reroute {carrier} NAME`"
            # Nodes that share a store need not serve the same carriers.
            is_stranded = released or (served and not settings.store)
            yield Finding("carriers", found, mend if is_stranded else "")


def _counts(settings: Settings, store: Store, channel: Channel) -> Finding:
    subject = f"{channel} counts"
    history = store.examples.history(channel, fingerprint(channel, settings.classifier))
    recounted = recount(settings, channel, history.examples)
    with suppress(InputError):
        if current_counts(settings, channel, history) == recounted:
            return Finding(subject, f"equal the {len(history.examples):,} stored examples")
    mend = f"run `filterd train --channel {channel}`, which counts them again"
    return Finding(subject, "differ from the stored examples", mend)
