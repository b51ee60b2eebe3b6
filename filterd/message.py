"""The words that every layer shares: a message, its document, an example and an assessment."""

import math
import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Literal, get_args

from msgspec import Struct

Channel = Literal["mail", "sms"]
Label = Literal["ham", "spam"]
Action = Literal["pass", "tag", "quarantine"]
Direction = Literal["in", "out"]
FileKind = Literal[
    "program", "disk image", "archive", "document", "pdf", "page", "image", "text", "other"
]
Trait = Literal[
    "program", "script", "encrypted", "login_page", "active_page", "damaged", "unreadable"
]
Progress = Callable[[float], None]
"""Is told what fraction of a long job is done."""

CHANNELS: tuple[Channel, ...] = get_args(Channel)
LABELS: tuple[Label, ...] = get_args(Label)
ACTIONS: tuple[Action, ...] = get_args(Action)
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)

LIKELY = math.log(9)
"""The score of a message whose worst passage just clears the bar. One that scores more as a whole
is explained, and taught, as a whole."""
MAIL_ROUTE = "mail"
GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_AUTHORITY = re.compile(r"(?:https?:)?[/\\]*([^/\\?#]*)", re.IGNORECASE)


def carrier_of(route: str) -> str:
    """An SMS's route is its protocol, carrier, account and either `submit` or `deliver`."""
    return route.partition(" ")[2].partition(" ")[0]


class File(Struct, frozen=True, omit_defaults=True, gc=False):
    """An attachment or an inline image, with all that is inside it."""

    name: str = ""
    digest: str = ""
    """Of its bytes."""
    kind: FileKind = "other"
    text: str = ""
    links: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    """What its QR codes say."""
    members: tuple[str, ...] = ()
    """The names inside an archive."""
    traits: tuple[tuple[Trait, str], ...] = ()
    """Each with the name of the file that has it, which may be a member."""


class Document(Struct, frozen=True, omit_defaults=True, gc=False):
    """A message as its reader sees it: decoded, but not yet folded or cleaned.

    An SMS has only `text`. Examples are stored in this form, so a field is never renamed.
    No field holds a lone surrogate.
    """

    text: str
    subject: str = ""
    sender: str = ""
    """The From header, not the envelope."""
    headers: tuple[tuple[str, str], ...] = ()
    """Other headers that the sender wrote, by lower-case name. Never trace headers, or ours."""
    links: tuple[str, ...] = ()
    """Link targets from HTML, which `text` does not show."""
    attachments: tuple[str, ...] = ()
    asides: str = ""
    """Text that a reader may not see: each line that seems hidden in whole or in part, and such."""
    overgrown: bool = False
    """The mail is past a reading limit that no real mail nears, so not all of it was read."""
    files: tuple[File, ...] = ()
    captions: tuple[tuple[str, str], ...] = ()
    """The text and the target of each HTML link whose text may name a domain."""
    has_images: bool = False
    """Its HTML shows one, from wherever."""

    def is_gtube(self) -> bool:
        return GTUBE in self.text or GTUBE in self.subject or GTUBE in self.asides

    def identity(self) -> bytes:
        """What makes two examples the same one, however each was encoded or delivered.

        A clone with other links or files is another example. Links count by their hosts, since
        paths differ for each recipient, and registered domains with each new suffix list.
        """
        written = f"{self.sender}\0{self.subject}\0{self.text}"
        if self.asides:
            written += f"\0{self.asides}"
        if self.links or self.attachments or self.files:
            hosts = {found[1].lower() for found in map(_AUTHORITY.match, self.links) if found}
            digests = (file.digest for file in self.files)
            written += "\0\0" + "\0".join((*sorted(hosts), *self.attachments, *digests))
        return blake2b(written.encode(), digest_size=16).digest()


class Example(Struct, frozen=True, gc=False):
    document: Document
    label: Label
    taught: float = 0
    """When, in Unix time. Zero marks an example as old for the `stable` selection."""


class Context(Struct, frozen=True, gc=False):
    """Where a message comes from, as far as its gateway knows."""

    direction: Direction = "in"
    """`out` is mail from our own users, and SMS from a client to the upstream."""
    account: str = ""
    """The SASL user, or the SMS login."""
    client: str = ""
    """The IP address that it came from."""
    carrier: str = ""
    """The name of the SMS proxy that it came through."""


class Message(Struct, gc=False):
    """What a gateway hands to the screen."""

    channel: Channel
    gateway: str
    content: bytes | str
    """A whole raw mail, or text that is already decoded."""
    sender: str = ""
    recipients: Sequence[str] = ()
    route: str = ""
    """Who can send this message on release. Without a route it gets a verdict and is not kept."""
    parts: Sequence[bytes] = ()
    """What to keep for release, where that is not `content`: the PDUs of an SMS."""
    sender_options: Sequence[str] = ()
    recipient_options: Sequence[Sequence[str]] = ()
    """ESMTP parameters, if any: one list for each of `recipients`."""
    valid_until: float | None = None
    context: Context = Context()
    gateway_id: str = ""
    """The mail server's queue id, or the id that an SMS client is given if it is held."""
    unfinished: bool = False
    """These are some parts of a long SMS, and the others have not come."""
    binary: bool = False
    """An SMS whose coding is not one of text. Its content is empty."""
    opens: bool = True
    completes: bool = True
    """A long SMS is counted with its first part, and its text with the part that completes it."""


class Assessment(Struct, gc=False):
    """What a message's content shows. Scores are natural log-odds of spam."""

    score: float
    passage: float = -math.inf
    """The score going by the worst passage or attachment alone, where one stands out."""
    taught: Label | None = None
    """The label of this very message, if it is an example."""


class Signal(Struct, frozen=True, gc=False):
    """A fact about a message that is not one of its words."""

    name: str
    weight: float
    """Its log-likelihood ratio; positive leans to spam."""
    detail: str = ""
    """The file or the domain that it is about."""


class Evidence(Struct, frozen=True):
    term: str
    weight: float
    """The term's share of the score; positive leans to spam."""
