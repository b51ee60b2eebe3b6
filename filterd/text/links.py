"""Where a message leads: the links in its HTML, and the addresses that its text spells out.

Nothing here raises, and time is linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from filterd.addresses import canonical_domain
from filterd.message import Document

_PATH = r"(?::[0-9]{1,5})?(/[\w/.~%+=@-]*+)?"
# Chinese text has no spaces to end a link, so an ASCII host ends at the first other character.
# The part of a mail address after its @ is no link.
_ASCII = re.compile(rf"(?<![\w@-])(?<![\w-]\.)([\w-]++\.[\w-][\w.-]*+){_PATH}", re.ASCII)
_URL = re.compile(r"//(?:[^\s/@]{0,200}+@)?((?:[\w-]++\.)+(?:[a-z0-9-]++|\w++))" + f"(?a:{_PATH})")
_FULL_STOP = re.compile(r"(?<=[a-z0-9])。(?=[a-z0-9])")


class Link(NamedTuple):
    host: str
    path: str
    """In lower case, with no slash at its end."""


def links(document: Document) -> list[Link]:
    found = (
        Link(canonical_domain(host), path.rstrip("/."))
        for text in _spellings(document)
        for pattern in (_ASCII, _URL)
        for host, path in pattern.findall(text)
    )
    return list(dict.fromkeys(found))


def _spellings(document: Document) -> Iterator[str]:
    text = "\n".join((document.subject, document.text, *map(unquote, document.links)))
    text = unicodedata.normalize("NFKC", text).lower()
    yield text
    # A browser takes a Chinese full stop in a host for a dot, but it may also end a sentence.
    if (dotted := _FULL_STOP.sub(".", text)) != text:
        yield dotted
