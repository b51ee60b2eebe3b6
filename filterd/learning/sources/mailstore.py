"""Raw mails out of a .eml or Apple .emlx file, an mbox, a Maildir or a folder.

A mail larger than the gateways would take raises `InputError`.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from filterd.learning.sources import folders, mbox, stored
from filterd.learning.sources.files import Source, opened
from filterd.text.mail.headers import first_values, header_end, header_start, split_fields

_LEADING_BLANKS = re.compile(rb"(?:%s)?(?:\s*\n)?" % codecs.BOM_UTF8)
# An .emlx file has the length of the mail, then the mail, then a property list.
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n(?=[!-9;-~]+:|From )")
_PLIST = re.compile(rb"<\?xml[^>]*>\s*(?:<!DOCTYPE[^>]*>\s*)?<plist")
_TOO_BIG = "raise mail.max_megabytes to read it"


class Mail(NamedTuple):
    name: str
    """The file's name and, in an mbox, the mail's number."""
    raw: bytes
    deleted: bool


def is_mail(source: Source) -> bool:
    head = source.start()
    head = _trimmed(head.replace(b"\r", b"\n") if _ends_lines_with_cr(head) else head)
    if source.suffix in (".eml", ".emlx") or mbox.is_mbox(head):
        return True
    length = _EMLX_LENGTH.match(head)
    start = length.end() if length else header_start(head)
    names = [field.name for field in split_fields(head, start)]
    # A list of SMS may well open with "From: Mum" or "Date: Friday", so one field is not enough.
    return len(mbox.MAIL_FIELDS.intersection(names)) > 1 or names.count(b"subject") == 1


def _ends_lines_with_cr(head: bytes) -> bool:
    """Whether lines end in CR alone, as on the classic Mac OS. Only the header is looked at."""
    first = head.lstrip().partition(b"\n")[0]
    return first.rstrip().count(b"\r") > 1


def _trimmed(head: bytes) -> bytes:
    return _LEADING_BLANKS.sub(b"", head, count=1)


def split(source: Source, max_bytes: int) -> Iterator[Mail]:
    """Each mail of one file."""
    mac = _ends_lines_with_cr(source.fill_head())
    blocks = (_with_lf(block) if mac else block for block in source.blocks())
    head = _trimmed(next(blocks, b""))
    # A file in a Maildir is one mail, even if the delivery agent left its "From " line on it.
    if not mbox.is_mbox(head) or folders.in_maildir(source.name):
        raw = source.whole(max_bytes, _TOO_BIG)
        yield _single(source, _trimmed(_with_lf(raw) if mac else raw))
        return
    trashed, number = stored.deleted_by_name(source.name), 0
    try:
        for number, raw in enumerate(mbox.mails(chain([head], blocks), max_bytes), 1):
            yield Mail(f"{source.name}#{number}", raw, trashed or stored.deleted_by_header(raw))
    except mbox.TooBigError as error:
        cause = f"mail {number + 1} is over {max_bytes / 2**20:g} MB; {_TOO_BIG}"
        raise source.error(cause) from error


def _with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _single(source: Source, raw: bytes) -> Mail:
    deleted = stored.deleted_by_name(source.name)
    if length := _EMLX_LENGTH.match(raw):
        end = length.end() + int(length[1])
        # A copy that changed the line ends has left the length wrong.
        if not _PLIST.match(raw[end:].lstrip()):
            end = max((plist.start() for plist in _PLIST.finditer(raw)), default=len(raw))
        raw, deleted = raw[length.end() : end], stored.deleted_by_plist(raw[end:])
    # A server's Maildir has its flags in the names, so a mark in the header is the sender's own.
    if ":2," not in source.name:
        deleted |= stored.deleted_by_header(raw)
    return Mail(source.name, raw, deleted)


def mails(path: str, max_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Take every file for mail, whatever it looks like. An empty file is an empty mailbox."""
    for file in folders.files(path):
        with opened(file) as source:
            if source.head:
                yield from ((mail.name, mail.raw) for mail in split(source, max_bytes))


def arrival(raw: bytes) -> float | None:
    """When the mail arrived, by the newest Received field (RFC 5321 4.4) or else by Date.

    Received comes first because spam often forges its Date.
    """
    from email.utils import parsedate_to_datetime

    start = header_start(raw)
    values = first_values(raw, start, header_end(raw, start), frozenset((b"received", b"date")))
    for written in (values.get(b"received", b"").rpartition(b";")[2], values.get(b"date", b"")):
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(written.decode("latin-1")).timestamp()
    return None
