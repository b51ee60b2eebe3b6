"""What a mail program or an earlier filter did to a stored mail: marked it, or wrapped it.

Nothing here raises. A mark or a wrapper that does not parse is taken to be none.
"""

import re
from pathlib import PurePath

from filterd.learning.sources.folders import is_junk_or_trash
from filterd.text.mail.headers import (
    content_field,
    decode_value,
    first_values,
    header_end,
    header_start,
)

# Maildir's flags follow ":2,", for which Windows has ";" or "!". MH puts a sign before the number.
_TRASHED_NAME = re.compile(r".*[:;!]2,[A-Za-z]*T[A-Za-z]*(?:\.\w+)?|[,#]\d+")
_DELETED_BITS = {b"x-mozilla-status": 0x8, b"x-mozilla-status2": 0x200000, b"x-evolution": 0x2}
_MARKS = frozenset((*_DELETED_BITS, b"x-status", b"x-imap"))
_FLAGS = re.compile(rb"\s*(?:[0-9a-f]{8}-)?([0-9a-f]{4,8})\b", re.IGNORECASE)
_DELETED_LETTER = re.compile(rb"\s*[A-Z ]{0,4}D[A-Z ]{0,4}\s*")
_APPLE_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_ORIGINAL = re.compile(rb"x-spam-type=\"?original|original message before SpamAssassin", re.I)
_TAB = re.compile("[ck]at[eé]gor|类别|類別", re.IGNORECASE)
_MOST_WRAPPERS = 3


def _values(raw: bytes, *names: bytes) -> dict[bytes, bytes]:
    start = header_start(raw)
    return first_values(raw, start, header_end(raw, start), frozenset(names))


def deleted_by_name(file: str) -> bool:
    return bool(_TRASHED_NAME.fullmatch(PurePath(file).name))


def deleted_by_header(raw: bytes) -> bool:
    """A mailbox keeps a mail that was deleted, or moved to Junk, until it is compacted."""
    values = _values(raw, *_MARKS)
    for name, bit in _DELETED_BITS.items():
        if (flags := _FLAGS.match(values.get(name, b""))) and int(flags[1], 16) & bit:
            return True
    # X-IMAP marks the placeholder that UW IMAP and Dovecot keep at the top of an mbox.
    return b"x-imap" in values or bool(_DELETED_LETTER.fullmatch(values.get(b"x-status", b"")))


def deleted_by_plist(plist: bytes) -> bool:
    """Apple Mail keeps the flags in a property list after the mail."""
    flags = _APPLE_FLAGS.search(plist)
    return bool(flags and int(flags[1]) & 0x2)


def filed_as_junk(raw: bytes) -> bool:
    """Google Takeout puts every folder in one mbox, and names each mail's own in a field."""
    labels = decode_value(b"".join(_values(raw, b"x-gmail-labels").values()))
    # The tabs of the inbox are labels too, and one of them is for advertising.
    return any(is_junk_or_trash(each) for each in labels.split(",") if not _TAB.search(each))


def unwrapped(raw: bytes) -> bytes:
    """The mail that SpamAssassin's `report_safe` attached to its report, or else `raw`.

    Only training does this. In live traffic a sender could hide words in a report of their own.
    """
    for _ in range(_MOST_WRAPPERS):
        kind = content_field(b"".join(_values(raw, b"content-type").values()))
        if kind.token != "multipart/mixed" or not kind.boundary:
            break
        # The header, the report, the original, and what follows the last delimiter.
        parts = raw.split(b"\n--" + kind.boundary, 3)
        part = parts[2].partition(b"\n")[2] if parts[2:] else b""
        end = header_end(part)
        if not _ORIGINAL.search(part, 0, end):
            break
        raw = part[end:].lstrip(b"\r\n")
    return raw
