"""What the site's own checker found of SPF, DKIM and DMARC, from Authentication-Results.

Follows RFC 8601. Only fields with a trusted id count. A sender can write one too, so a pass counts
only in the topmost field that has its method, and a failure counts anywhere. Nothing here raises.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from filterd.addresses import canonical_domain
from filterd.text.domains import owner

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.|(?!))*+"?|\\.|[();]|[^"\\();]++', re.DOTALL)
_RESULT = re.compile(r"\s*(spf|dkim|dmarc)\s*(?:/\s*\d+\s*)?=\s*(\w+)")
_DOMAINS = {
    method: re.compile(rf"\s{name}\s*=\s*(?:\S*@)?([^\s@]+)")
    for method, name in (
        ("spf", r"smtp\.mailfrom"),
        ("dkim", r"header\.[di]"),
        ("dmarc", r"header\.from"),
    )
}
_NO_POLICY = re.compile(r"\b(?:p|policy\.(?:dmarc|published-domain-policy)|policy)\s*=\s*none")


class Authentication(NamedTuple):
    """What the checks found. The sets hold registered domains."""

    passed: frozenset[str] = frozenset()
    """The domains that passed any of SPF, DKIM and DMARC."""
    spf_failed: frozenset[str] = frozenset()
    dmarc_failed: bool = False
    enforced: bool = False
    """Whether DMARC failed for a domain whose policy is not known to be `none`."""


class _Result(NamedTuple):
    words: str
    comments: str


def authentication(fields: Iterable[bytes], trusted: Collection[str]) -> Authentication:
    passed, spf_failed, policies = set(), set(), []
    settled: set[str] = set()
    for field in fields:
        head, *results = _results(field.decode(errors="replace").lower())
        if (head.words.split() or [""])[0] not in trusted:
            continue
        methods = set()
        for words, comments in results:
            if not (found := _RESULT.match(words)):
                continue
            method, result = found.groups()
            named = _DOMAINS[method].search(words)
            domain = owner(canonical_domain(named[1])) if named else ""
            methods.add(method)
            if result == "pass" and method not in settled:
                passed.add(domain)
            elif (method, result) == ("spf", "fail"):
                spf_failed.add(domain)
            elif (method, result) == ("dmarc", "fail"):
                policies.append(not _NO_POLICY.search(f"{words} {comments}"))
        settled |= methods
    return Authentication(
        frozenset(passed - {""}), frozenset(spf_failed - {""}), bool(policies), any(policies)
    )


def _results(field: str) -> list[_Result]:
    """Cut at each semicolon, but not in comments or strings, where the sender can put one."""
    results: list[tuple[list[str], list[str]]] = [([], [])]
    depth = 0
    for token in _TOKEN.findall(field):
        words, comments = results[-1]
        if depth or token == "(":
            depth += (token == "(") - (token == ")")
            comments.append(token)
        elif token == ";":
            results.append(([], []))
        else:
            words.append(re.sub(r"[^\w.@-]", "", token) if token.startswith('"') else token)
    return [_Result("".join(words), "".join(comments)) for words, comments in results]
