"""Text that a part wraps in a format of its own: an invitation, or an opaque signature.

Nothing here raises. The libraries are imported on first use, since most mail needs neither.
"""

from contextlib import suppress

from filterd.text.bounds import Budget

_SHOWN = ("SUMMARY", "DESCRIPTION", "LOCATION", "COMMENT", "URL")
_LINE_STEPS = 20
_SHORT_LENGTHS = bytes(range(9))
_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
"""The object identifier that opens what is signed, and not encrypted (RFC 5652 5.1)."""


def invitation_text(calendar: str, budget: Budget) -> str:
    """What a reader shows of an iCalendar object (RFC 5545)."""
    from icalendar.parser import Contentlines

    shown = []
    if budget.spend(len(calendar) // 64 + calendar.count("\n")):
        for line in Contentlines.from_ical(calendar):  # type: ignore[no-untyped-call]
            if line[:11].upper().startswith(_SHOWN) and budget.spend(_LINE_STEPS + len(line)):
                value = str(line)
                with suppress(ValueError):
                    value = line.parts()[2]
                shown.append(value)
    return "\n".join(shown)


def signed_entity(data: bytes, budget: Budget) -> bytes:
    """The MIME entity inside opaque-signed S/MIME (RFC 8551 3.5.2). No signature is checked."""
    if _SIGNED_DATA not in data[:32]:
        return b""
    # Text has hardly any of these bytes, and each short item that the parser must walk has one.
    if not budget.spend(len(data) - len(data.translate(None, _SHORT_LENGTHS))):
        return b""
    from asn1crypto import cms

    try:
        content = cms.ContentInfo.load(data)["content"]["encap_content_info"]["content"].native
    except (ValueError, TypeError, RecursionError):
        # A mail reader may forgive more, and show it.
        budget.unread = True
        return b""
    return content if isinstance(content, bytes) else b""
