"""Where a message leads: the links in its HTML, and the addresses that its text spells out.

Nothing here raises, and time is linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from filterd.addresses import canonical_domain
from filterd.message import Document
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


class Link(NamedTuple):
    host: str
    path: str
    """In lower case, with no slash at its end."""


def links(document: Document) -> list[Link]:
    found = (
        Link(canonical_domain(host), canonical_path(path))
        for text in _spellings(document)
        for pattern in (_ASCII, _URL)
        for host, path in pattern.findall(text)
    )
    return list(dict.fromkeys(found))


def canonical_path(path: str) -> str:
    """One spelling, whichever of its characters were escaped."""
    return quote(unquote(path), safe="/+=@").lower().rstrip("/.")


def _target(link: str) -> str:
    """A browser undoes the escapes in a host, and escapes what it must in a path."""
    parts = re.split(r"(?<=[^/])(?=/[^/])", link, maxsplit=1)
    return unquote(parts[0]) + quote(unquote("".join(parts[1:])), safe="/:+=@?#&")


def _spellings(document: Document) -> Iterator[str]:
    texts = display_name(document.sender), document.subject, document.text, document.asides
    text = "\n".join((*texts, *map(_target, document.links)))
    text = unicodedata.normalize("NFKC", text).lower()
    yield text
    # A browser takes a Chinese full stop in a host for a dot, but it may also end a sentence.
    if (dotted := _FULL_STOP.sub(".", text)) != text:
        yield dotted
