"""Registered domains, by the Public Suffix List that comes with the publicsuffixlist package."""

from functools import cache, lru_cache
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from filterd.addresses import ip_of

SUFFIX_LIST = Path(PSLFILE)
_RESERVED = ("example", "test", "invalid")
"""Reserved by RFC 2606. They count as suffixes here, since sites test a filter with them."""


@cache
def suffixes() -> PublicSuffixList:
    rules = [*SUFFIX_LIST.read_text("utf-8").splitlines(), *_RESERVED]
    # Hosts come here in Unicode, so the rules need no xn-- form.
    return PublicSuffixList(rules, accept_unknown=False, accept_encoded_idn=False)


@lru_cache(maxsize=4096)
def registered(host: str) -> str:
    """The part of a canonical host that one owner has, or its IPv4 address, or else empty."""
    if host[-1:].isdigit():
        return host if host.count(".") == 3 and ip_of(host) else ""
    return suffixes().privatesuffix(host) or ""


def owner(domain: str) -> str:
    """The registered domain, or else the last two labels of a private name such as corp.local."""
    return registered(domain) or ".".join(domain.split(".")[-2:])
