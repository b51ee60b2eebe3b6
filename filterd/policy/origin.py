"""Who a mail is from, and the signals that follow: forgery, look-alikes, and who we know."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from filterd.addresses import canonical_address, domain_of, in_networks, mailboxes
from filterd.config import MailSettings
from filterd.message import Document
from filterd.policy import lookalikes
from filterd.policy.correspondents import Correspondents
from filterd.policy.lookalikes import is_free_mail, name_of
from filterd.policy.scope import Envelope
from filterd.text.domains import owner
from filterd.text.links import links_in, sure_links
from filterd.text.mail.authentication import Authentication, authentication
from filterd.text.mail.headers import all_values, display_name

Finding = tuple[str, str]
"""A signal's name, and what it is about."""

MAX_REFERENCES = 20

_FROM, _RESULTS, _ID = b"from", b"authentication-results", b"message-id"
_REFERRING = (b"in-reply-to", b"references")
_MESSAGE_ID = re.compile(rb"<([^<>\s]{1,500})>")
_PRIVATE = ("10.0.0.0/8", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7")
_SHORTEST_MISSPELT = 6
_POSING = re.compile(r"\.(?:com|net|org|edu|gov|cn|jp|uk|hk|tw)$")
"""The endings that make a reader take a name for a domain. Mr.Li and Dr.No have others."""


class Origin(Struct, frozen=True, gc=False):
    author: str = ""
    """The first address in From."""
    domain: str = ""
    """Its registered domain."""
    checks: Authentication = Authentication()
    is_authentic: bool = False
    references: tuple[str, ...] = ()
    other_domain: str = ""
    """That of another address in From. A checker looks at one, and a reader may see the other."""
    message_id: str = ""
    flag: str = ""
    """The field by which a filter in front of us has called it spam."""

    def is_forged(self, domain: str) -> bool:
        """Whether the checks show that the mail is not from this domain."""
        checks, domain = self.checks, owner(domain)
        if checks.dmarc_failed and (domain == self.domain or domain not in checks.passed):
            return True
        return domain in checks.spf_failed and domain not in checks.passed

    @property
    def is_author_forged(self) -> bool:
        return bool(self.other_domain) or self.is_forged(self.domain)


def authors(value: bytes) -> list[str]:
    """Of a raw From. A display name or a comment may look like an address, and does not count."""
    return list(map(canonical_address, mailboxes(value.decode(errors="replace"))))


def message_id(raw: bytes) -> str:
    values = (value for _, value in all_values(raw, frozenset([_ID])))
    return next(iter(_ids(next(values, b""))), "")


def _ids(value: bytes) -> list[str]:
    return [found.decode(errors="replace") for found in _MESSAGE_ID.findall(value)]


@lru_cache(maxsize=8)
def _field_names(flags: tuple[str, ...]) -> frozenset[bytes]:
    flagging = (flag.partition(":")[0].encode() for flag in flags)
    return frozenset((_FROM, _RESULTS, _ID, *_REFERRING, *flagging))


def origin_of(raw: bytes, settings: MailSettings) -> Origin:
    named, results, references, own_ids, flag = [], [], [], [], ""
    for name, value in all_values(raw, _field_names(settings.upstream_flags)):
        if name == _FROM:
            named += authors(value)
        elif name == _RESULTS:
            results.append(value)
        elif name == _ID:
            own_ids += _ids(value)
        elif name in _REFERRING:
            references += _ids(value)
        elif settings.is_upstream_flag(name, value):
            flag = name.decode()
    author = named[0] if named else ""
    domain = owner(domain_of(author))
    checks = authentication(results if settings.authserv_ids else (), settings.authserv_ids)
    other = min({owner(domain_of(each)) for each in named[1:]} - {domain}, default="")
    is_authentic = domain in checks.passed and not (checks.dmarc_failed or other)
    latest = tuple(references[-MAX_REFERENCES:])
    return Origin(author, domain, checks, is_authentic, latest, other, "".join(own_ids[:1]), flag)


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
    # A list that changes a post breaks its signature, and vouches for itself in its place.
    by_list = "list-id" in headers and not origin.checks.spf_failed
    found = [
        *_forgery(origin, envelope.client, ours, by_list),
        *_imitation(origin, document, ours, known, by_list),
    ]
    answer_to = "" if by_list else _elsewhere(origin, headers.get("reply-to", ""), ours)
    if answer_to and (found or is_free_mail(answer_to)):
        found.append(("reply_elsewhere", answer_to))
    if origin.flag:
        found.append(("flagged_upstream", origin.flag))
    if not known.is_empty and not origin.is_author_forged:
        if any(known.was_sent(each, origin.domain) for each in origin.references):
            found.append(("reply", ""))
        if origin.is_authentic and known.has_address(origin.author):
            found.append(("correspondent", origin.author))
    return found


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
    # A scanner on the site's own network is not outside, and nor is a client that is unknown.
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
    for each in [domain] * is_stranger + [linked for linked, _ in sure_links(document)]:
        if _resembles(each, ours) and not known.has_domain(each):
            yield "lookalike", each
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
    domains = (owner(domain_of(canonical_address(each))) for each in mailboxes(reply_to))
    return next((each for each in domains if each != origin.domain and each not in ours), "")
