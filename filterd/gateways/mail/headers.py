"""What a verdict does to a mail's header, the same through every mail gateway.

Our fields follow SpamAssassin's, which Sieve rules expect, and are ASCII. No other byte changes
unless `subject_tag` is set. A header too large to clean raises `InputError`, whose text is the
SMTP reply.
"""

import re
from base64 import b64encode
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.gateways.mail.refusals import (
    HEADER_TOO_BIG,
    MAX_FOREIGN_MARKS,
    MAX_HEADER_BYTES,
    TOO_MANY_MARKS,
)
from filterd.policy.outcome import Outcome
from filterd.text.mail.headers import Field, decode_value, header_end, header_start, split_fields

_MARK = re.compile(rb"\nx-(?:spam|filterd)-")
_SUBJECT = re.compile(rb"\nsubject[ \t]*:")
_LETTERS_PER_WORD = 11
"""At four bytes each, these fit the 75 characters of an encoded word (RFC 2047 2)."""


class Edits(Struct, gc=False):
    added: list[tuple[bytes, bytes]]
    """Names and values for the top of the header."""
    removed: Sequence[Field] = ()
    subject: tuple[Field, bytes] | None = None
    """The first Subject and its new value. A folded value keeps the mail's own line ends."""


def is_spam(outcome: Outcome) -> bool:
    """Whether to flag it as SpamAssassin would. It agrees with the decision's `points`."""
    return outcome.decision.action != "pass" and outcome.fate != "observe"


def status(outcome: Outcome) -> bytes:
    """The value of our status field."""
    decision = outcome.decision
    score, required = decision.points()
    if outcome.fate == "observe":
        verdict, score = "Observed", decision.score
    else:
        verdict = "Yes" if is_spam(outcome) else "No"
    # A rule is named by its number, since its pattern is private and may not be ASCII.
    cause, number = decision.reason.cause, decision.reason.number
    reason = f"{cause}-{number}" if number else cause
    figures = f"score={score:.2f} required={required:.2f}"
    return f"{verdict}, {figures} action={decision.action} reason={reason}".encode()


def header_edits(
    mail: bytes, outcome: Outcome, settings: MailSettings, *, outbound: bool = False
) -> Edits:
    """Other filters' marks are removed. Ours are added, unless the mail is outbound."""
    if outcome.fate == "observe":
        return Edits([] if outbound else [(b"X-Filterd-Status", status(outcome))])
    head = mail[: MAX_HEADER_BYTES + 1000]
    start = header_start(head)
    end = header_end(head, start)
    if end > MAX_HEADER_BYTES:
        raise InputError(HEADER_TOO_BIG)
    lowered = b"\n" + head[start:end].lower()
    removed: list[Field] = []
    for line in _MARK.finditer(lowered):
        if len(removed) == MAX_FOREIGN_MARKS:
            raise InputError(TOO_MANY_MARKS)
        removed.append(next(split_fields(head, start + line.start())))
    if outbound:
        return Edits([], removed)
    if settings.upstream_flags:
        is_flag = settings.is_upstream_flag
        removed = [f for f in removed if not is_flag(f.name, head[f.value_start : f.end])]
    edits = Edits([(b"X-Spam-Status", status(outcome))], removed)
    if not is_spam(outcome):
        return edits
    edits.added.insert(0, (b"X-Spam-Flag", b"YES"))
    if tag := settings.subject_tag.strip():
        if not (found := _SUBJECT.search(lowered)):
            edits.added.append((b"Subject", _tagged(b"", tag)))
        else:
            subject = next(split_fields(head, start + found.start()))
            value = head[subject.value_start : subject.end].strip(b" \t\r\n")
            if not f"{decode_value(value)} ".startswith(f"{decode_value(tag.encode())} "):
                edits.subject = subject, _tagged(value, tag)
    return edits


def _tagged(value: bytes, tag: str) -> bytes:
    # RFC 2047 6.2: the space between two encoded words is not shown, so one goes inside the tag.
    if value.startswith(b"=?") and _encoded(tag).startswith(b"=?"):
        tag += " "
    return b" ".join((_encoded(tag), value)) if value else _encoded(tag)


@cache
def _encoded(tag: str) -> bytes:
    if tag.isascii() and "=?" not in tag:
        return tag.encode()
    pieces = (tag[at : at + _LETTERS_PER_WORD] for at in range(0, len(tag), _LETTERS_PER_WORD))
    return b" ".join(b"=?UTF-8?B?%s?=" % b64encode(piece.encode()) for piece in pieces)


def edited(mail: bytes, edits: Edits) -> bytes:
    """The mail with the edits made, for the proxy and spamd."""
    # An mbox "From " line stays first. A byte order mark is dropped, since below our fields it
    # would become part of a field's name.
    first, top = len(BOM_UTF8) if mail.startswith(BOM_UTF8) else 0, header_start(mail)
    line_end = mail.find(b"\n", top)
    newline = b"\r\n" if line_end < 0 or mail.endswith(b"\r", 0, line_end) else b"\n"
    changes = [(field.start, field.end, b"") for field in edits.removed]
    if edits.subject:
        field, value = edits.subject
        changes.append((field.value_start, field.end, b" " + value + newline))
    view, position = memoryview(mail), top
    pieces = [view[first:top], *(name + b": " + value + newline for name, value in edits.added)]
    if mail.startswith((b" ", b"\t"), top):
        # An indented first line would continue our field, and turn the body into header.
        pieces.append(newline)
    for start, end, replacement in sorted(changes):
        pieces += view[position:start], replacement
        position = end
    return b"".join((*pieces, view[position:]))  # type: ignore[arg-type]
