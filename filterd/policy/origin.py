"""Who a mail is from, and the signals that follow: forgery, look-alikes, and who we know."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from filterd.addresses import canonical_address, domain_of, in_networks, mailboxes
from filterd.config import MailSettings
from filterd.message import Document
from filterd.policy import lookalikes
from filterd.policy.correspondents import Correspondents, marked_files
from filterd.policy.lookalikes import is_free_mail, name_of
from filterd.policy.scope import Envelope
from filterd.text.bounds import cached_if_short
from filterd.text.domains import owner
from filterd.text.links import links_in, sure_links
from filterd.text.mail.authentication import Authentication, authentication
from filterd.text.mail.headers import all_values, display_name

Finding = tuple[str, str]
"""A signal's name, and what it is about."""

RETURNED, SENT_BY_US = "returned", "sent by us"
"""These two findings are not signals, but change how others are weighed. The first says that the
mail is a bounce, and encloses a mail from our domain or from its recipient's. The second adds that
we are known to have sent each suspicious file in it."""

MAX_REFERENCES = 20

_FROM, _RESULTS, _ID = b"from", b"authentication-results", b"message-id"
_TYPE = b"content-type"
_REFERRING = (b"in-reply-to", b"references")
_MESSAGE_ID = re.compile(rb"<([^<>\s]{1,500})>")
_ENCLOSED = re.compile(
    rb"\ncontent-type:[ \t]{0,9}message/(?:rfc822|global)(?![\w-]).{0,1000}?\n\r?\n",
    re.IGNORECASE | re.DOTALL,
)
_BOUNCE_BYTES = 100_000
"""The returned mail starts within so many bytes, and its header is no longer."""
_LIST_ID = re.compile(r"([\w.-]+)>?\s*$")
_LIST_ID_LENGTH = 255
_DECEIVING = frozenset(("lookalike", "namesake", "forged", "own_domain"))
_PRIVATE = ("10.0.0.0/8", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7")
_SHORTEST_MISSPELT = 6
_UNCHECKED = Authentication()
_POSING = re.compile(r"\.(?:com|net|org|edu|gov|cn|jp|uk|hk|tw)$")
"""The endings that make a reader take a name for a domain. Mr.Li and Dr.No have others."""


class Origin(Struct, frozen=True, gc=False):
    author: str = ""
    """The first address in From."""
    domain: str = ""
    """Its registered domain."""
    checks: Authentication = _UNCHECKED
    is_authentic: bool = False
    references: tuple[str, ...] = ()
    other_domain: str = ""
    """The domain of a second address in From. A checker may see one, and a reader the other."""
    message_id: str = ""
    flag: str = ""
    """The field by which a filter in front of us has called it spam."""
    returned_to: str = ""
    """If it is a bounce, the registered domain in From of the mail that it encloses."""

    def is_forged(self, domain: str) -> bool:
        """Whether the checks show that the mail is not from this domain."""
        checks, domain = self.checks, owner(domain)
        if checks.dmarc_failed and (domain == self.domain or domain not in checks.passed):
            return True
        return domain in checks.spf_failed and domain not in checks.passed

    @property
    def is_author_forged(self) -> bool:
        return bool(self.other_domain) or self.is_forged(self.domain)


@cached_if_short(200, 1024)
def authors(value: bytes) -> tuple[str, ...]:
    """The addresses in a raw From. What looks like one in a name or a comment does not count."""
    return tuple(map(canonical_address, mailboxes(value.decode(errors="replace"))))


def message_id(raw: bytes) -> str:
    _, value = next(all_values(raw, frozenset([_ID])), (_ID, b""))
    return _first_id(value)


def _first_id(value: bytes) -> str:
    found = _MESSAGE_ID.search(value)
    return found[1].decode(errors="replace") if found else ""


@lru_cache(maxsize=8)
def _field_names(flags: tuple[str, ...]) -> frozenset[bytes]:
    flagging = (flag.partition(":")[0].encode() for flag in flags)
    return frozenset((_FROM, _RESULTS, _ID, _TYPE, *_REFERRING, *flagging))


def origin_of(raw: bytes, settings: MailSettings) -> Origin:
    named: list[str] = []
    results, own_id, references, flag, is_report = [], "", [], "", False
    for name, value in all_values(raw, _field_names(settings.upstream_flags)):
        if name == _FROM:
            named += authors(value)
        elif name == _RESULTS:
            results.append(value)
        elif name == _ID:
            own_id = own_id or _first_id(value)
        elif name in _REFERRING:
            references += _MESSAGE_ID.findall(value)
        elif settings.upstream_flags and settings.is_upstream_flag(name, value):
            flag = name.decode()
        elif name == _TYPE:
            is_report = value.lower().find(b"multipart/report") >= 0
    author, other, latest, checks = named[0] if named else "", "", [], _UNCHECKED
    domain = owner(domain_of(author))
    if len(named) > 1:
        other = min({owner(domain_of(each)) for each in named} - {domain}, default="")
    if references:
        latest = [each.decode(errors="replace") for each in references[-MAX_REFERENCES:]]
    if results and settings.authserv_ids:
        checks = authentication(results, settings.authserv_ids)
    is_authentic = domain in checks.passed and not (checks.dmarc_failed or other)
    is_bounce = is_report or author.startswith(("mailer-daemon@", "postmaster@"))
    returned = _returned_to(raw) if is_bounce else ""
    return Origin(
        author, domain, checks, is_authentic, tuple(latest), other, own_id, flag, returned
    )


def _returned_to(raw: bytes) -> str:
    if not (part := _ENCLOSED.search(raw, 0, _BOUNCE_BYTES)):
        return ""
    fields = all_values(raw[part.end() : part.end() + _BOUNCE_BYTES], frozenset([_FROM]))
    return next((owner(domain_of(each)) for _, value in fields for each in authors(value)), "")


@lru_cache(maxsize=8)
def own_domains(local_domains: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(owner, local_domains))


def findings(
    origin: Origin,
    envelope: Envelope,
    document: Document,
    ours: frozenset[str],
    known: Correspondents,
) -> list[Finding]:
    headers = dict(document.headers)
    by_list = "list-id" in headers and _list_vouches(origin, headers["list-id"], ours)
    found = [
        *_forgery(origin, envelope.client, ours, by_list),
        *_imitation(origin, document, ours, known, by_list),
    ]
    answer_to = "" if by_list else _elsewhere(origin, headers.get("reply-to", ""), ours)
    # Honest sharing services and contact forms have a Reply-To elsewhere too. So it counts only
    # beside a deceiving From, or if it is a free mailbox and nothing else is odd.
    deceives = not _DECEIVING.isdisjoint(dict(found))
    if answer_to and (deceives or (is_free_mail(answer_to) and not found)):
        found.append(("reply_elsewhere", answer_to))
    if origin.returned_to and _is_for_us(origin.returned_to, envelope, ours):
        found.append((RETURNED, ""))
        if all(map(known.has_file, marked_files(document))):
            found.append((SENT_BY_US, ""))
    if origin.flag:
        found.append(("flagged_upstream", origin.flag))
    if not known.is_empty and not origin.is_author_forged:
        if any(known.was_sent(each, origin.domain) for each in origin.references):
            found.append(("reply", ""))
        if origin.is_authentic and known.has_address(origin.author):
            found.append(("correspondent", origin.author))
    return found


def _is_for_us(domain: str, envelope: Envelope, ours: frozenset[str]) -> bool:
    return domain in ours or any(owner(domain_of(to)) == domain for to in envelope.recipients)


def _list_vouches(origin: Origin, list_id: str, ours: frozenset[str]) -> bool:
    """Whether a mailing list explains why the checks do not confirm the author.

    A list that changes a post breaks the author's signature, and adds its own. Anybody can write a
    List-Id, so it excuses a failure of DMARC only if some domain passed. That may be the domain of
    the list's provider, except that a post in our own name needs the list's own domain to pass.
    """
    checks = origin.checks
    if not checks.dmarc_failed or checks.spf_failed:
        return not checks.spf_failed
    if origin.domain not in ours:
        return bool(checks.passed)
    named = _LIST_ID.search(list_id[-_LIST_ID_LENGTH:].lower())
    return bool(named and owner(named[1]) in checks.passed)


def _forgery(origin: Origin, client: str, ours: frozenset[str], by_list: bool) -> Iterator[Finding]:
    checks, domain = origin.checks, origin.domain
    if origin.other_domain:
        yield "two_authors", f"{domain}, {origin.other_domain}"
    if checks.dmarc_failed:
        yield "dmarc_fail", domain
    if by_list:
        return
    if checks.enforced:
        yield "forged", domain
    # An office scanner on the site's own network is not outside, and nor is an unknown client.
    is_outside = origin.is_forged(domain) or (client and not in_networks(client, _PRIVATE))
    if domain in ours and is_outside and not origin.is_authentic:
        yield "own_domain", domain


def _imitation(
    origin: Origin, document: Document, ours: frozenset[str], known: Correspondents, by_list: bool
) -> Iterator[Finding]:
    domain = origin.domain
    if not domain or domain in ours:
        return
    if not by_list and "." in (name := display_name(document.sender)):
        for link in links_in(name.replace("@", " @ ")):
            named = owner(link.host)
            if named in ours:
                yield "own_name", named
            elif _POSING.search(link.host) and name_of(named) != name_of(domain):
                yield "misleading_name", f"{named} → {domain}"
    if known.is_empty and not ours:
        return
    is_stranger = not (is_free_mail(domain) or known.has_domain(domain))
    hosts = [(domain, domain_of(origin.author))] * is_stranger
    for each, host in hosts + [(linked, link.host) for linked, link in sure_links(document)]:
        if each in ours:
            continue
        is_prefixed = any(own in host and lookalikes.is_prefixed(host, each, own) for own in ours)
        if (is_prefixed or _resembles(each, ours)) and not known.has_domain(each):
            yield "lookalike", host if is_prefixed else each
    if is_stranger and not _resembles(domain, ours):
        names = (name_of(domain), *name_of(domain).split("-"))
        if known.has_name(domain) or any(name_of(own) in names for own in ours):
            yield "namesake", domain
        elif known.has_look(domain):
            yield "lookalike", domain


@lru_cache(maxsize=4096)
def _resembles(domain: str, ours: frozenset[str]) -> bool:
    """Whether a stranger's domain is misspelt for one of ours, or spells one out."""
    if domain in ours:
        return False
    looks = lookalikes.looks(domain, _SHORTEST_MISSPELT)
    return any(
        name_of(domain).replace("-", "") == re.sub("[.-]", "", own)
        or (
            name_of(own) != name_of(domain)
            and not looks.isdisjoint(lookalikes.looks(own, _SHORTEST_MISSPELT))
        )
        for own in ours
    )


def _elsewhere(origin: Origin, reply_to: str, ours: frozenset[str]) -> str:
    """The domain that an answer would go to, if it is not the author's or ours."""
    if not reply_to:
        return ""
    for address in authors(reply_to.encode()):
        if (domain := owner(domain_of(address))) != origin.domain and domain not in ours:
            return domain
    return ""
