"""The mails of an mbox (RFC 4155), whether or not its writer quoted "From " lines in their bodies.

A mail over the limit raises `InputError`.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from filterd.errors import InputError
from filterd.text.mail.headers import first_values, header_end, header_start, split_fields

MAIL_FIELDS = frozenset(
    b"from to subject date received return-path message-id mime-version content-type".split()
)

_ORIGIN_FIELDS = frozenset(b"from received return-path message-id".split())
_MOST_FIELDS = 200
_DATED = rb"[^\n]{0,300}? \w{3},? +(?:\w{3} +\d\d?|\d\d? \w{3} \d{4}) +\d\d?:\d\d[:\w +-]{0,30}"
_ENVELOPE = re.compile(rb"From (?:%s|(?:-|MAILER-DAEMON|\S{1,300}@\S{1,300})? *)\r?\n" % _DATED)
_DATED_ENVELOPE = re.compile(rb"From %s\r?\n" % _DATED)
_SEPARATOR = b"\nFrom "
_QUOTED = re.compile(rb"\n>(>*From )")
_LENGTH = b"content-length"
_SLACK = 4
"""Content-Length may be off by this many bytes, as writers differ over the last line ends."""


class TooBigError(InputError):
    pass


def is_mbox(head: bytes) -> bool:
    """At the top of a file a dated separator is enough, even before a mail with no header."""
    return _begins(head) or bool(_DATED_ENVELOPE.match(head))


def _begins(piece: bytes) -> bool:
    """Whether this opens with a separator, and not with a sentence that begins with "From"."""
    if not piece.startswith(b"From ") or not (start := header_start(piece)):
        return False
    fields = split_fields(piece, _after_envelope(piece, start))
    names = {field.name for field in islice(fields, _MOST_FIELDS)}
    if _ENVELOPE.match(piece):
        return bool(names)
    return len(names & MAIL_FIELDS) > 1 and bool(names & _ORIGIN_FIELDS)


def _after_envelope(piece: bytes, start: int) -> int:
    """A mail that was delivered twice has a second, quoted separator."""
    return piece.find(b"\n", start) + 1 if piece.startswith(b">From ", start) else start


def mails(blocks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """Yield each mail of an mbox, unquoted. The first block must begin with a separator."""
    source = _joined(_pieces(blocks, max_bytes), max_bytes)
    ahead: deque[bytes] = deque()
    while piece := ahead.popleft() if ahead else next(source, b""):
        raw = piece[header_start(piece) :]
        # The mboxcl2 format quotes nothing, so only Content-Length shows that a "From " line is
        # inside a body. That field is often wrong, so it is believed only if it ends where a mail
        # does.
        if _SLACK < (missing := _missing(raw)) <= max_bytes - len(raw):
            taken = 0
            while missing > _SLACK:
                if taken == len(ahead):
                    if not (more := next(source, b"")):
                        break
                    ahead.append(more)
                missing -= len(ahead[taken])
                taken += 1
            if abs(missing) <= _SLACK:
                raw += b"".join(ahead.popleft() for _ in range(taken))
        # The empty line before a separator belongs to the mailbox.
        raw = raw[:-2] if raw.endswith(b"\n\r\n") else raw[:-1] if raw.endswith(b"\n\n") else raw
        yield _QUOTED.sub(rb"\n\1", raw)


def _missing(raw: bytes) -> int:
    """How many more bytes its Content-Length promises."""
    end = header_end(raw)
    stated = first_values(raw, 0, end, frozenset([_LENGTH])).get(_LENGTH, b"").strip()
    return int(stated) - (len(raw) - end - 1) if stated.isdigit() and len(stated) < 12 else 0


def _joined(pieces: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """Each mail with its separator."""
    mail = bytearray()
    for piece in pieces:
        if mail and _begins(piece):
            yield bytes(mail)
            mail.clear()
        mail += piece
        if len(mail) - mail.find(b"\n") > max_bytes + _SLACK:
            raise TooBigError
    yield bytes(mail)


def _pieces(blocks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """The file, cut before each line that begins with "From "."""
    pending = bytearray()
    for block in blocks:
        start, searched = 0, max(0, len(pending) - len(_SEPARATOR))
        pending += block
        while end := pending.find(_SEPARATOR, searched) + 1:
            yield bytes(pending[start:end])
            start = searched = end
        del pending[:start]
        if len(pending) > 2 * max_bytes:
            raise TooBigError
    yield bytes(pending)
