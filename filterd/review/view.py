"""What a reviewer is shown: a page of the queue, or one message with its evidence.

Every call blocks. A message that is not waiting raises `InputError`.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from filterd.config import Settings
from filterd.errors import InputError, UnavailableError
from filterd.learning.live import ChannelModel
from filterd.message import Channel, Document, Evidence, FileKind, Label
from filterd.policy.costs import probability
from filterd.policy.policies import Policies, Policy
from filterd.policy.rules import Rule
from filterd.policy.scope import Envelope
from filterd.review import campaigns
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.queue import CampaignRow, Content, Entry
from filterd.text.mail.document import read_mail

MAX_SHOWN, MAX_LISTED = 20_000, 100
MAX_SHOWN_OF_FILE = 2000
MAX_PAGE = 1000
_JOURNAL_LAG = 30
KIND_TITLES: dict[FileKind, str] = {
    "program": "Program",
    "disk image": "Disk image",
    "archive": "Archive",
    "document": "Document",
    "pdf": "PDF",
    "page": "Web page",
    "image": "Image",
    "text": "Plain text",
    "other": "Other file",
}


class AbsentError(InputError):
    def __init__(self) -> None:
        super().__init__("no such message is waiting")


class Paging(Struct, frozen=True, omit_defaults=True):
    grouped: bool = True
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50
    skip: Annotated[int, Meta(ge=0, le=10**9)] = 0


class Page(Struct):
    groups: list[CampaignRow]
    more: bool
    total: int
    """Messages that match, on all pages."""


class MessageView(Struct):
    """A message in full."""

    message: Entry
    document: Document
    terms: Sequence[Evidence]
    """The evidence by today's model, which may have learned more since the message was held."""
    tag_above: float
    quarantine_above: float
    taught: Label | None
    taught_by: str
    rule: Rule | None
    """The rule that decided, if it still exists."""


class ReportView(Struct):
    id: str
    channel: Channel
    time: float
    reporters: dict[str, Label]
    document: Document


def page(store: Store, filter: Filter, paging: Paging) -> Page:
    limit, skip = paging.limit + 1, paging.skip
    if paging.grouped and not filter.campaign:
        # Group one batch of the messages that came since the daemon last did. If the store cannot
        # be written, list them ungrouped.
        with suppress(UnavailableError):
            campaigns.gather(store, filter.shelf, seconds=0)
        groups = store.queue.groups(filter, limit, skip)
    else:
        entries = store.queue.entries(store.queue.ids(filter, limit, skip), filter.recipient)
        groups = [
            CampaignRow(entry, 1, entry.score, one_sender=True, identical=True) for entry in entries
        ]
    for group in groups:
        _own_reason(store, group.latest)
    more = len(groups) == limit
    total = store.queue.count(filter) if more or skip else sum(group.count for group in groups)
    return Page(groups[: paging.limit], more, total)


def _own_reason(store: Store, entry: Entry) -> None:
    """Replace a withheld reason with that of the user's own recipients, from the journal."""
    if entry.cause != "withheld":
        return
    span = entry.received - 1, entry.received + _JOURNAL_LAG
    for noted in islice(store.journal.search([entry.id], *span, lambda e: e.id == entry.id), 1):
        entry.cause, entry.reason, entry.number = noted.cause, noted.reason, noted.number


def rules_of(store: Store, entries: Iterable[Entry]) -> dict[int, Rule]:
    return store.rules.numbered({entry.number for entry in entries if entry.cause == "rule"})


def reports(store: Store, paging: Paging) -> list[ReportView]:
    return [
        ReportView(
            f"{one.channel}-{one.identity.hex()}",
            one.channel,
            one.time,
            one.reporters,
            excerpt(one.document),
        )
        for one in store.reports.waiting(paging.limit, paging.skip)
    ]


def fetch(store: Store, id: str, recipient: str = "") -> tuple[Entry, Content]:
    entry, content = next(store.queue.entries([id], recipient), None), store.queue.content(id)
    if not entry or not content:
        raise AbsentError
    return entry, content


def is_decided(store: Store, id: str) -> bool:
    return any(
        copy.state not in ("held", "tagged") for copy in store.queue.copies([id]).get(id, ())
    )


def original(store: Store, id: str) -> tuple[Channel, bytes]:
    """A mail's own bytes. An SMS's PDUs are of use to its proxy alone, so its text stands in."""
    _, content = fetch(store, id)
    return content.channel, content.original if content.channel == "mail" else content.text.encode()


def read_document(settings: Settings, content: Content) -> Document:
    if content.channel == "mail":
        return read_mail(content.original, settings.mail.subject_tag)
    return Document(content.text)


def excerpt(document: Document) -> Document:
    """The document, cut down to as much as a person would read."""
    files = (
        replace(
            file,
            text=_cut(file.text, MAX_SHOWN_OF_FILE),
            links=file.links[:MAX_LISTED],
            members=file.members[:MAX_LISTED],
        )
        for file in document.files[:MAX_LISTED]
    )
    return replace(
        document,
        text=_cut(document.text, MAX_SHOWN),
        asides=_cut(document.asides, MAX_SHOWN),
        links=document.links[:MAX_LISTED],
        attachments=document.attachments[:MAX_LISTED],
        files=tuple(files),
        captions=document.captions[:MAX_LISTED],
    )


def _cut(text: str, most: int) -> str:
    return text[:most] + "…" * (len(text) > most)


def policy_of(policies: Policies, entry: Entry) -> Policy:
    """The policy that now applies to the first recipient who still waits."""
    envelope = Envelope.of(entry.envelope())
    return policies.of(envelope, envelope.recipients[0])


def read(
    settings: Settings,
    channels: Mapping[Channel, ChannelModel],
    store: Store,
    id: str,
    recipient: str = "",
) -> MessageView:
    entry, content = fetch(store, id, recipient)
    _own_reason(store, entry)
    document = read_document(settings, content)
    thresholds = policy_of(Policies(settings), entry).thresholds
    label, source = store.examples.lesson(entry.channel, document.identity()) or (None, "")
    return MessageView(
        entry,
        excerpt(document),
        channels[entry.channel].model.explain(document),
        probability(thresholds.tag),
        probability(thresholds.quarantine),
        label,
        "" if store.reach.is_limited else source,
        rules_of(store, [entry]).get(entry.number),
    )
