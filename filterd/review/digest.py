"""Digests: a mail to each local recipient about their newly held mail, with a link to it.

They go straight to `mail.relay`, so they are neither scored nor learned. Messages count as
announced once the relay has accepted their digest; after a failure they are in the next one.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from filterd import relay
from filterd.addresses import canonical_address
from filterd.config import DAY, DigestSettings, Settings
from filterd.errors import InputError
from filterd.review import markup, signing
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.reach import Reach

if TYPE_CHECKING:
    from jinja2 import Environment

LISTED = 50
"""A digest names the least certain messages, up to this many, and counts the rest."""

_PURPOSE = "recipient"
# The dots and colons that make a link. The first group matches a price or a version, such as
# 186.40, so that it is left alone. An IP address has more dots, and is not spared.
_LINK_LIKE = re.compile(
    r"((?<![A-Za-z0-9_.。．-])[0-9]+\.[0-9]+(?![0-9]|[A-Za-z_-]*[.。．]\w))|"
    r"(?<=[A-Za-z0-9_-])[.。．](?=[A-Za-z0-9])|(?<=\w)\.(?=\w)|:(?=//)"
)
_POLICY = policy.SMTP.clone(cte_type="7bit")


class Sent(Struct, omit_defaults=True):
    recipient: str
    messages: int
    error: str = ""


def link(digest: DigestSettings, store: Store, address: str) -> str:
    ticket = signing.issue(store.audit.secret(), _PURPOSE, address, digest.link_days * DAY)
    return f"{digest.url.rstrip('/')}/mine?link={ticket}"


def link_holder(settings: Settings, store: Store, ticket: str) -> tuple[str, bool] | None:
    """A link's mailbox, and whether it has expired. `None` if it is forged or no longer ours."""
    held = settings.digest and signing.holder(store.audit.secret(), _PURPOSE, ticket)
    return (canonical_address(held[0]), held[1]) if held and _is_local(settings, held[0]) else None


def _is_local(settings: Settings, address: str) -> bool:
    name, _, domain = canonical_address(address).rpartition("@")
    return bool(name) and domain in settings.digest_domains


def send_digests(settings: Settings, store: Store) -> Iterator[Sent]:
    """Send the digests that are due. It blocks, and nodes take turns, so none is sent twice."""
    if not (digest := settings.digest):
        raise InputError("digests are off; add a [digest] table to the settings")
    with store.engine.lock("digest"):
        for mailbox, (address, ids) in store.queue.unannounced().items():
            if _is_local(settings, address):
                if not (error := _send(settings, digest, store, address, ids)):
                    store.queue.announce(mailbox, ids)
                yield Sent(address, len(ids), error)


def send_link(settings: Settings, store: Store, mailbox: str) -> str:
    """Mail a new link, in a digest of all that is held. It blocks, and returns any error."""
    assert settings.digest
    own = store.within(Reach(mailbox=mailbox)).queue.ids(Filter(channel="mail", order="doubt"))
    local, _, domain = mailbox.rpartition("@")
    return _send(settings, settings.digest, store, f"{local}@{domain.encode('idna').decode()}", own)


def _send(
    settings: Settings, digest: DigestSettings, store: Store, address: str, ids: Sequence[str]
) -> str:
    mail = _compose(settings, digest, store, address, ids)
    return asyncio.run(relay.send(settings.mail, digest.sender, [address], mail)).get(address, "")


@cache
def _templates() -> "Environment":
    templates = markup.environment("filterd.review")
    templates.filters["defang"] = _defang
    return templates


def _defang(text: str) -> str:
    """Break up links. A mail reader would make a spam's address clickable, in a mail of ours."""
    line = " ".join(text.split())[:100]
    return _LINK_LIKE.sub(lambda found: found[1] or f"[{found[0]}]", line)


def _compose(
    settings: Settings, digest: DigestSettings, store: Store, address: str, ids: Sequence[str]
) -> bytes:
    templates = _templates()
    values = {
        "entries": list(store.queue.entries(ids[:LISTED])),
        "total": len(ids),
        "link": link(digest, store, address),
        "link_days": f"{digest.link_days:g}",
        "keep_days": f"{settings.quarantine.keep_days:g}",
    }
    mail = EmailMessage(_POLICY)
    mail["Subject"] = f"{len(ids)} 封邮件被隔离 / {len(ids)} held in quarantine"
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain="filterd.invalid")
    # RFC 3834 5: no vacation reply is due to this.
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(templates.get_template("digest.txt").render(values), cte="base64")
    html = templates.get_template("digest.html").render(values)
    mail.add_alternative(html, "html", cte="base64")
    # From and To are written by hand, since `email` raises on some addresses that SMTP allows.
    to = address if address.isprintable() else "undisclosed-recipients:;"
    return f"From: {digest.sender}\r\nTo: {to}\r\n".encode() + mail.as_bytes()
