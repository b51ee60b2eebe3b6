"""Domains that a reader could take for one another. Each function takes a registered domain."""

import re
from functools import lru_cache

from filterd.text.fold import fold_text

_CONFUSED = str.maketrans("01i5", "olls", "-")
_PAIRS = {"rn": "m", "vv": "w", "nn": "m", "cl": "d"}
_PAIR = re.compile("|".join(_PAIRS))
_PROVIDERS = """126 139 163 189 21cn aliyun aol daum foxmail gmail gmx googlemail hotmail icloud
    live mail msn naver outlook proton protonmail qq sina sohu tom yahoo yandex yeah ymail zoho"""
_FREE_MAIL = frozenset(_PROVIDERS.split())
_PROXIES = frozenset(
    """akamaized.net cloudflare.net edgekey.net edgesuite.net hs-inbox.com hubspot.com mcas.ms
    oclc.org outlook.com salesforce.com""".split()  # noqa: SIM905
)
"""Proxies and mail services, which name a host after the domain that it serves."""


def name_of(domain: str) -> str:
    return domain.partition(".")[0]


def is_free_mail(domain: str) -> bool:
    """Anybody can have a mailbox there."""
    return name_of(domain) in _FREE_MAIL


def is_prefixed(host: str, domain: str, own: str) -> bool:
    """Whether a host at `domain` starts as if it were at `own`, as corp.com.check.net does."""
    if domain in _PROXIES or "proxy" in host.removesuffix(domain):
        return False
    return f".{own}." in f".{host.removesuffix(domain)}" or f".{own}-" in f".{host}"


@lru_cache(maxsize=4096)
def looks(domain: str, shortest: int) -> frozenset[str]:
    """Simplified spellings of the domain's name. Two names look alike if they share one.

    They share one if they differ only in letters that look the same. In a name of at least
    `shortest` letters, one letter may also be added, dropped, changed or moved.
    """
    name = fold_text(name_of(domain)).translate(_CONFUSED)
    found = {name, _PAIR.sub(lambda pair: _PAIRS[pair[0]], name)}
    if len(name) >= shortest:
        found.update(name[:at] + name[at + 1 :] for at in range(len(name)))
    return frozenset(found)
