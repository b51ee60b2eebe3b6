"""Whom our users have written to, and in which mails, as keyed hashes that name nobody."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from filterd.addresses import domain_of
from filterd.message import Document
from filterd.policy import lookalikes
from filterd.text.domains import owner

REPLY_DAYS, CORRESPONDENT_DAYS = 60, 365
MOST_RECENT = 5000
"""How many new hashes wait in a set before they are merged into the sorted array."""

_SHORTEST_MISSPELT = 8
"""In a shorter name, one wrong letter proves nothing: among thousands of correspondents, some
honest stranger's name would be that close."""


def marked_files(document: Document) -> list[str]:
    """The digests of the files that would count against a bounce that returned them."""
    return [file.digest for file in document.files if file.traits]


def facts(
    message_id: str, recipients: Iterable[str], files: Iterable[str] = ()
) -> Iterator[tuple[int, str]]:
    """The facts to remember of a mail that we sent, each with how many days it is kept."""
    yield from ((REPLY_DAYS, f"file {digest}") for digest in files)
    for address in recipients:
        domain = owner(domain_of(address))
        if message_id:
            yield REPLY_DAYS, f"reply {domain} {message_id}"
        known = [f"address {address}", f"domain {domain}"]
        if not lookalikes.is_free_mail(domain):
            known += _name(domain), *_looks(domain)
        yield from ((CORRESPONDENT_DAYS, fact) for fact in known)


def _name(domain: str) -> str:
    return f"name {lookalikes.name_of(domain)}"


def _looks(domain: str) -> list[str]:
    return [f"look {look}" for look in lookalikes.looks(domain, _SHORTEST_MISSPELT)]


@lru_cache(maxsize=16384)
def hashed(key: bytes, fact: str) -> int:
    digest = blake2b(fact.encode(errors="replace"), digest_size=8, key=key, person=b"known")
    return int.from_bytes(digest.digest())


class Correspondents:
    """Immutable, so any thread may ask."""

    def __init__(
        self, key: bytes = b"", older: Sequence[int] = (), recent: frozenset[int] = frozenset()
    ) -> None:
        """`older` is sorted."""
        self._key, self._older, self._recent = key, older, recent
        self.is_empty = not (older or recent)

    def adding(self, key: bytes, hashes: bytes) -> "Correspondents":
        """`hashes` is an array of little-endian 64-bit numbers."""
        fresh = np.frombuffer(hashes, "<u8")
        if len(fresh) + len(self._recent) <= MOST_RECENT:
            return Correspondents(key, self._older, self._recent.union(fresh.tolist()))
        known = np.asarray(self._older, np.uint64), np.fromiter(self._recent, np.uint64)
        return Correspondents(key, array("Q", np.sort(np.concatenate((*known, fresh))).tobytes()))

    def _has(self, fact: str) -> bool:
        if self.is_empty:
            return False
        wanted, older = hashed(self._key, fact), self._older
        at = bisect_left(older, wanted)
        return wanted in self._recent or (at < len(older) and older[at] == wanted)

    def has_address(self, address: str) -> bool:
        return self._has(f"address {address}")

    def has_domain(self, domain: str) -> bool:
        return self._has(f"domain {domain}")

    def has_name(self, domain: str) -> bool:
        """Whether we know a domain of this name, under any suffix."""
        return self._has(_name(domain))

    def has_look(self, domain: str) -> bool:
        return not self.is_empty and any(map(self._has, _looks(domain)))

    def has_file(self, digest: str) -> bool:
        return self._has(f"file {digest}")

    def was_sent(self, message_id: str, domain: str) -> bool:
        """Whether we sent that mail to this domain. Mailing lists make an id alone public."""
        return self._has(f"reply {domain} {message_id}")
