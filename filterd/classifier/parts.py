# cython: language_level=3
"""The parts of a document that the default preset spells: its text, fields, names and links.

This module is compiled, since every message passes through it.
"""

import re
from functools import lru_cache
from zlib import crc32

from filterd.classifier.terms import WINDOW, Scheme
from filterd.message import Document, File
from filterd.text.links import sure_links
from filterd.text.mail.headers import display_name

OVERLAP = 512
MAX_FIELD_CHARACTERS = 100
MAX_HEADERS, MAX_ATTACHMENT_NAMES = 20, 5
MAX_LINKS, MAX_HOST_WORDS = 50, 8


def shown_text(document: Document) -> str:
    return f"{document.subject}\n{document.text}" if document.subject else document.text


def names(document: Document) -> str:
    """The names of the sender and the files. They are only searched for a passage of spam."""
    return "\n".join((display_name(document.sender), *document.attachments))


def link_terms(document: Document, scheme: Scheme) -> dict[int, str]:
    """Each term of the message's links, with its domain. Here digits keep their values."""
    found = {}
    for domain, link in sure_links(document)[:MAX_LINKS]:
        for hashed in _link_hashes(domain, link.host, _file_type(link.path)):
            found[scheme.link_term(hashed)] = domain
    return found


def _file_type(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending[:5] if dot else ""


@lru_cache(maxsize=4096)
def _link_hashes(domain: str, host: str, file_type: str) -> list[int]:
    suffix = domain.partition(".")[2]
    words = re.split("[.-]", host.removesuffix(f".{suffix}"))[-MAX_HOST_WORDS:]
    parts = [f"domain {domain}", f"suffix {suffix}", *(f"host {word}" for word in words)]
    return [crc32(part.encode()) for part in (*parts, *[f"type {file_type}"] * bool(file_type))]


def attached_text(file: File) -> str:
    return "\n".join(filter(None, (file.text, *file.codes)))


def windows(text: str) -> list[str]:
    """They overlap, so that what one cuts in two is whole in the next."""
    if len(text) <= WINDOW:
        return [text]
    return [text[at : at + WINDOW] for at in range(0, len(text) - OVERLAP, WINDOW - OVERLAP)]


def fields(document: Document) -> list[tuple[str, str]]:
    named = [
        ("subject", document.subject),
        ("from", document.sender),
        *document.headers[:MAX_HEADERS],
    ]
    named += [("attachment", name) for name in document.attachments[:MAX_ATTACHMENT_NAMES]]
    return [(name, value[:MAX_FIELD_CHARACTERS]) for name, value in named if value]
