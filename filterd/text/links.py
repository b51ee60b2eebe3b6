"""Where a message leads: the links in its HTML and its files, and those that its text spells out.

Nothing here raises, and time is linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from filterd.addresses import canonical_domain
from filterd.message import Document
from filterd.text.domains import registered
from filterd.text.mail.headers import display_name

_PATH = r"(?::[0-9]{1,5})?(/[\w/.~%+=@-]*+)?"
# Chinese text has no spaces to end a link, so an ASCII host ends at the first other character.
# The part of a mail address after its @ is no link.
_ASCII = re.compile(rf"(?<![\w@-])(?<![\w-]\.)-*+([\w-]++\.[\w-][\w.-]*+){_PATH}", re.ASCII)
_URL = re.compile(
    r"(?://|www\.(?=[^\0-\x7f]))(?:[^\s/@]{0,200}+@)?((?:[\w-]++\.)+(?:[a-z0-9-]++|\w++))"
    + f"(?a:{_PATH})"
)
_FULL_STOP = re.compile(r"(?<=[a-z0-9])。(?=[a-z0-9])")
_DOT = re.compile(r"[.。．｡﹒․](?:(?<=\.)[\w-]|[^\W\u4e00-\u9fff])")
"""Every link has one, and most text has none."""
_USER = re.compile(r"^((?:\w+:)?/+)[^/?#]*@")
_TO_SPACE = re.compile(r"[^ \n]*")


class Link(NamedTuple):
    host: str
    path: str
    """In lower case, with no slash at its end."""


def links(document: Document) -> list[Link]:
    """All that could be one, in the message and its files."""
    texts = [document.sender and display_name(document.sender), document.subject, document.text]
    texts += document.asides, *map(target, document.links)
    for file in document.files:
        texts += file.text, *map(target, (*file.links, *file.codes))
    return links_in("\n".join(texts))


@lru_cache(maxsize=4)
def sure_links(document: Document) -> tuple[tuple[str, Link], ...]:
    """Those that have a registered domain, as 3.14 and report.pdf have not, each after it.

    The model and the signals ask in turn, hence the cache.
    """
    return tuple((domain, link) for link in links(document) if (domain := registered(link.host)))


def links_in(text: str) -> list[Link]:
    if not (dotted := "\n".join(_dotted_words(text))):
        return []
    spellings = [unicodedata.normalize("NFKC", dotted).lower()]
    # A browser takes a Chinese full stop in a host for a dot, but it may also end a sentence.
    if "。" in spellings[0]:
        spellings.append(_FULL_STOP.sub(".", spellings[0]))
    found = (
        each for text in spellings for pattern in (_ASCII, _URL) for each in pattern.findall(text)
    )
    whole = (Link(canonical_domain(h), p and canonical_path(p)) for h, p in dict.fromkeys(found))
    return list(dict.fromkeys(whole))


def host_spans(text: str) -> list[tuple[int, int]]:
    """Where the hosts that have a registered domain stand. `text` is in NFKC and lower case."""
    if not _DOT.search(text):
        return []
    return [
        found.span(1)
        for spelling in {text, _FULL_STOP.sub(".", text)}
        for pattern in (_ASCII, _URL)
        for found in pattern.finditer(spelling)
        if registered(canonical_domain(found[1]))
    ]


def without_links(text: str) -> str:
    return _ASCII.sub(" ", text)


def _dotted_words(text: str) -> Iterator[str]:
    end = 0
    while dot := _DOT.search(text, end):
        start = max(text.rfind(" ", end, dot.start()), text.rfind("\n", end, dot.start()), end)
        rest = _TO_SPACE.match(text, dot.end())
        end = rest.end() if rest else len(text)
        yield text[start:end]


def canonical_path(path: str) -> str:
    """One spelling, whichever of its characters were escaped."""
    return quote(unquote(path), safe="/+=@").lower().rstrip("/.")


def target(link: str) -> str:
    """A browser skips a user name, undoes a host's escapes, and escapes what it must in a path."""
    link = _USER.sub(r"\1", link.replace("\\", "/"))
    parts = re.split(r"(?<=[^/])(?=/[^/])", link, maxsplit=1)
    return unquote(parts[0]) + quote(unquote("".join(parts[1:])), safe="/:+=@?#&")
