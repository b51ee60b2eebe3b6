"""Text that a part wraps in a format of its own: an invitation, or an opaque signature.

Nothing here raises. The libraries are imported on first use, since most mail needs neither.
"""

from contextlib import suppress
from typing import NamedTuple

from filterd.text.bounds import Budget

_SHOWN = ("SUMMARY", "DESCRIPTION", "LOCATION", "COMMENT", "URL")
_PAGE, _SENDER = "X-ALT-DESC", "ORGANIZER"
_LINE_STEPS = 20
_SHORT_LENGTHS = bytes(range(9))
_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
"""The object identifier that opens what is signed, and not encrypted (RFC 5652 5.1)."""


class Wrapped(NamedTuple):
    texts: list[str]
    pages: list[str]
    """In HTML."""
    files: list[tuple[str, bytes]]


def read_invitation(calendar: str, budget: Budget) -> Wrapped:
    """What a reader shows of an iCalendar object (RFC 5545)."""
    from icalendar.parser import Contentlines

    found = Wrapped([], [], [])
    if budget.spend(len(calendar) // 64 + calendar.count("\n")):
        for line in Contentlines.from_ical(calendar):  # type: ignore[no-untyped-call]
            start = line[:11].upper()
            cost = _LINE_STEPS + len(line) // 4
            if start.startswith((*_SHOWN, _PAGE, _SENDER)) and budget.spend(cost):
                value = str(line)
                with suppress(ValueError):
                    _, parameters, value = line.parts()
                    value = str(parameters.get("CN", "")) if start.startswith(_SENDER) else value
                (found.pages if start.startswith(_PAGE) else found.texts).append(value)
    return found


def signed_entity(data: bytes, budget: Budget) -> bytes:
    """The MIME entity inside opaque-signed S/MIME (RFC 8551 3.5.2). No signature is checked."""
    if _SIGNED_DATA not in data[:32]:
        return b""
    # Content that is cut into many tiny pieces is slow to parse. Each piece has a small length
    # byte, and text has hardly any such bytes, so counting them estimates the work.
    if not budget.spend(len(data) - len(data.translate(None, _SHORT_LENGTHS))):
        return b""
    from asn1crypto import cms

    try:
        content = cms.ContentInfo.load(data)["content"]["encap_content_info"]["content"].native
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        # A mail reader may be more forgiving, and show text that we could not read.
        budget.unread = True
        return b""
    return content if isinstance(content, bytes) else b""
