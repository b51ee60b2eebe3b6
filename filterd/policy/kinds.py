"""The kinds of rule: for each, how a pattern is checked, what it matches and how narrow it is.

There are two sorts of kind. An exact kind lists the values in a message that a pattern could equal,
and each is looked up, however many patterns there are. A searched kind searches the message for
its patterns.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from ipaddress import ip_network
from typing import NamedTuple

from msgspec import Struct

from filterd import addresses
from filterd.addresses import (
    canonical_address,
    canonical_domain,
    domain_of,
    ip_of,
    parents,
    plain,
)
from filterd.errors import InputError
from filterd.message import Document
from filterd.policy.origin import Origin, authors
from filterd.policy.phrases import Phrases, phrase_key
from filterd.policy.scope import Envelope
from filterd.policy.templates import Templates, checked_template, template_key
from filterd.text.files.kinds import leaf
from filterd.text.fold import fold_letters, fold_text
from filterd.text.links import canonical_path, links
from filterd.text.mail.headers import all_values, decode_value, display_name
from filterd.text.words import WordList

MAX_LINK_DEPTH = 8
"""How many of a host's labels, and of a path's folders, a link rule can match."""

RECIPIENT, ACCOUNT, ADDRESS, CLIENT, DOMAIN, CONTENT = range(6)
"""How narrow a match is, the narrowest first."""

_APART = 2**20
"""The distance between the spans of two links, attachments or fields, so that none overlap."""

Hit = tuple[str, int, int]
"""A pattern and, for content, the span that it covers. An allow rule lifts the blocks inside it."""


class Subject(Struct, gc=False):
    """What rules are matched against."""

    envelope: Envelope
    document: Document
    raw: bytes | str
    words: WordList
    origin: Origin | None = None
    unfinished: bool = False


Finder = Callable[[Subject], Iterable[Hit]]


class Kind(NamedTuple):
    title: str
    parse: Callable[[str], str]
    """Turns what an operator typed into the pattern, or raises `InputError` with the cause."""
    key: Callable[[str], str]
    """Gives one key for all the stored patterns that mean the same."""
    narrowness: Callable[[str], int]
    values: Callable[[Subject, Collection[int]], Iterable[Hit]] | None = None
    """For an exact kind: the keys to look up, given the sizes that its rules' keys have."""
    finder: Callable[[Sequence[str]], Finder] | None = None
    """For a searched kind: makes the search for these patterns."""
    size: Callable[[str], int] = len
    """A key's size. Of two matches that are equally narrow, the larger decides."""
    mail_only: bool = False
    lifts: Callable[[str, str], bool] = lambda _allow, _block: True
    """For content: whether an allow pattern is an exception to a block that it covers."""
    is_forged: Callable[[Origin, Envelope], bool] = lambda _origin, _envelope: False
    """Whether what this kind matches is known to be forged. Its allow rules are then ignored."""


def _whole(values: Iterable[str]) -> list[Hit]:
    return [(value, 0, 0) for value in values]


def _sender(text: str) -> str:
    """Quotes mark an SMS sender's name, such as "Booking.com", which would pass for a domain."""
    return text.lower() if re.fullmatch('"[^"@]{1,21}"', text) else addresses.typed_sender(text)


def _is_sender_forged(origin: Origin, envelope: Envelope) -> bool:
    return origin.is_forged(domain_of(envelope.sender))


def _recipient(text: str) -> str:
    address = addresses.typed_address(text)
    if addresses.is_role(address):
        raise InputError("mail to postmaster@ and abuse@ is never stopped")
    return address


def _prefix(text: str) -> str:
    digits = canonical_address(plain(text))
    if not (digits.isascii() and digits.isdigit() and len(digits) <= addresses.MAX_DIGITS):
        raise InputError("that is not a number prefix")
    if re.fullmatch(r"1[3-9][0-9]( 1[3-9][0-9])+|10[0-9]+( 10[0-9]+)+", plain(text)):
        raise InputError("that is more than one; give each on its own")
    return _prefix_key(digits)


def _prefix_key(digits: str) -> str:
    return re.sub(r"^(?:00)?86(?=1[3-9])", "", digits)


def _prefixes(subject: Subject, sizes: Collection[int]) -> list[Hit]:
    number = subject.envelope.sender
    found = [number[:size] for size in sizes] if number.isdigit() else []
    # A Chinese mobile number comes here without its country code, and must still match that.
    is_mobile = len(number) == 11 and "13" <= number < "2"
    return _whole([*found, "8", "86", "861", "0086", "00861"] if found and is_mobile else found)


def _networks(subject: Subject, sizes: Collection[int]) -> list[Hit]:
    if (client := ip_of(subject.envelope.client)) is None:
        return []
    fitting = (size for size in sizes if size <= client.max_prefixlen)
    return _whole(str(ip_network((client.packed, size), strict=False)) for size in fitting)


def _address_or_domain(text: str) -> str:
    if "@" in plain(text).lstrip("*@"):
        return addresses.typed_address(text)
    return addresses.typed_domain(text)


def _authors(subject: Subject, _: Collection[int]) -> Iterator[Hit]:
    for _name, value in all_values(_raw(subject), frozenset([b"from"])):
        for address in authors(value):
            yield from _whole([address, *parents(domain_of(address))])


def _raw(subject: Subject) -> bytes:
    return subject.raw if isinstance(subject.raw, bytes) else b""


def _link(text: str) -> str:
    found = re.fullmatch(r"(?:\w+://)?([^/?#:]*)(?::\d+)?(/[^?#]*)?([?#].*)?", plain(text).lower())
    if found and (found[3] or "").strip("?#/"):
        raise InputError("a link rule goes by domain and folders; leave out all from the ? or #")
    host = canonical_domain(found[1].lstrip("*.")) if found else ""
    link = host + canonical_path(found[2] or "") if found else ""
    # A link that would not be found even in a message of its own could never match.
    if link not in (value for value, _, _ in _links(Document(f"//{link}"))):
        raise InputError("that is not a link or its domain")
    return link


def _links(document: Document) -> Iterator[Hit]:
    for number, (host, path) in enumerate(links(document)):
        folders = path.split("/", MAX_LINK_DEPTH + 1)[: MAX_LINK_DEPTH + 1]
        for domain in parents(host)[-MAX_LINK_DEPTH:]:
            for depth in range(1, len(folders) + 1):
                value = domain + "/".join(folders[:depth])
                yield value, number * _APART, number * _APART + len(value)


def _attachment(text: str) -> str:
    name = fold_text(text)
    if re.search(r"[/\\,;]|^\*?\.\w+ +\*?\.|^[a-z0-9]{1,4}( +[a-z0-9]{1,4})+$", name):
        raise InputError("that is not one file name, such as *.exe")
    # A bare ending stands for every file that has it.
    return (
        f"*.{name.lstrip('.')}" if re.fullmatch(r"\.[\w.]+|(tar\.)?[a-z0-9]{1,8}", name) else name
    )


def _attachments(patterns: Sequence[str], subject: Subject) -> Iterator[Hit]:
    members = (leaf(path) for file in subject.document.files for path in file.members)
    for number, written in enumerate((*subject.document.attachments, *members)):
        # Windows drops the dots and spaces at the end of a name.
        name = fold_text(written).rstrip(". ")
        for pattern in patterns:
            if _is_named(name, pattern):
                yield pattern, number * _APART, number * _APART


def _is_named(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def _header(text: str) -> str:
    name, _, value = fold_text(text).partition(":")
    if not re.fullmatch("[a-z][a-z0-9_.-]*", name.strip()):
        raise InputError("a header rule needs the field's name, a colon and the text")
    if "*" in value:
        raise InputError("a header rule matches any part of the field, and takes no *")
    return f"{name.strip()}: {text.replace('：', ':').partition(':')[2].strip()}".strip()


def _header_text(pattern: str) -> str:
    return fold_text(pattern.partition(":")[2]).strip()


def _header_finder(patterns: Sequence[str]) -> Finder:
    wanted: dict[bytes, list[tuple[str, str]]] = {}
    for pattern in patterns:
        name = pattern.partition(":")[0]
        wanted.setdefault(name.encode(), []).append((pattern, _header_text(pattern)))
    names = frozenset(wanted)

    def find(subject: Subject) -> Iterator[Hit]:
        for number, (name, raw_value) in enumerate(all_values(_raw(subject), names)):
            value = fold_text(decode_value(raw_value))
            for pattern, text in wanted[name]:
                if text in value:
                    yield pattern, number * _APART, number * _APART

    return find


def _phrase(text: str) -> str:
    if not fold_letters(text) and re.fullmatch(r"[!-~。、【】]*", phrase_key(text)):
        raise InputError("a phrase needs a letter, a digit or a Chinese character")
    if re.search(r"^\*|\*$", phrase_key(text)):
        raise InputError("a phrase matches any part of a text, and takes no * at its ends")
    return text


def _phrase_finder(patterns: Sequence[str]) -> Finder:
    phrases = Phrases(patterns)

    def find(subject: Subject) -> Iterable[Hit]:
        document = subject.document
        name = document.sender and display_name(document.sender)
        texts = name, document.subject, document.text, document.asides, *document.attachments
        if document.files:
            texts += tuple(text for file in document.files for text in (file.text, *file.codes))
        return phrases.find("。".join(filter(None, texts)), subject.words)

    return find


def _template_finder(patterns: Sequence[str]) -> Finder:
    templates = Templates(patterns)

    def find(subject: Subject) -> Iterable[Hit]:
        if subject.envelope.channel != "sms":
            return ()
        return _whole(templates.matching(subject.document.text, unfinished=subject.unfinished))

    return find


KINDS: dict[str, Kind] = {
    "sender": Kind(
        "Sender",
        _sender,
        lambda pattern: canonical_address(pattern.strip('"') if pattern[-1] == '"' else pattern),
        lambda _: ADDRESS,
        lambda subject, _: _whole([subject.envelope.sender]),
        is_forged=_is_sender_forged,
    ),
    "domain": Kind(
        "Domain",
        addresses.typed_domain,
        canonical_domain,
        lambda _: DOMAIN,
        lambda subject, _: _whole(parents(domain_of(subject.envelope.sender))),
        is_forged=_is_sender_forged,
        mail_only=True,
    ),
    "prefix": Kind("Number prefix", _prefix, _prefix_key, lambda _: DOMAIN, _prefixes),
    "phrase": Kind("Phrase", _phrase, phrase_key, lambda _: CONTENT, finder=_phrase_finder),
    "from": Kind(
        "From address",
        _address_or_domain,
        str,
        lambda pattern: ADDRESS if "@" in pattern else DOMAIN,
        _authors,
        is_forged=lambda origin, _: origin.is_author_forged,
        mail_only=True,
    ),
    "client": Kind(
        "Client address",
        addresses.typed_network,
        str,
        lambda _: CLIENT,
        _networks,
        size=lambda pattern: int(pattern.partition("/")[2]),
    ),
    "account": Kind(
        "Account",
        addresses.typed_account,
        str,
        lambda _: ACCOUNT,
        lambda subject, _: _whole([subject.envelope.account]),
    ),
    "to": Kind(
        "Recipient",
        _recipient,
        str,
        lambda _: RECIPIENT,
        lambda subject, _: _whole(subject.envelope.recipients),
    ),
    "link": Kind(
        "Link", _link, str, lambda _: CONTENT, lambda subject, _: _links(subject.document)
    ),
    "attachment": Kind(
        "Attachment name",
        _attachment,
        str,
        lambda _: CONTENT,
        finder=lambda patterns: partial(_attachments, patterns),
        lifts=_is_named,
        mail_only=True,
    ),
    "header": Kind(
        "Header",
        _header,
        fold_text,
        lambda _: CONTENT,
        finder=_header_finder,
        mail_only=True,
        lifts=lambda allow, block: _header_text(block) in _header_text(allow),
    ),
    "template": Kind(
        "Template", checked_template, template_key, lambda _: CONTENT, finder=_template_finder
    ),
}
