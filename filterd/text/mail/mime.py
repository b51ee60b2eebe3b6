# cython: binding=False, auto_pickle=False
"""The parts of a mail, its texts and its files, found in one pass whatever the depth of nesting.

Follows RFC 2045 and RFC 2046, on a mail whose lines end in LF. Nothing here raises: a structure
that is broken, or too big for the budget, is read as plain text. This module is compiled.
"""

import re
from typing import Literal

import cython
from msgspec import Struct

from filterd.text.bounds import Budget, search
from filterd.text.mail.fields import first_values, read_header
from filterd.text.mail.headers import content_field, decode_value

PART_STEPS = 12
MAX_NAME = 200

CONTENT_FIELDS = frozenset((b"content-type", b"content-transfer-encoding", b"content-disposition"))
PART_FIELDS = CONTENT_FIELDS | {b"subject"}

PartKind = Literal["plain", "html", "mail", "subject", "invitation", "signed", "winmail", "file"]
Values = dict[bytes, bytes]

_DASH_LINE = re.compile(rb"\n--(.{0,998}+)(.?)")
_HEADER_STOP = re.compile(rb"\n(?:\n|--)")
_SHOWN_KINDS: dict[str, PartKind] = {
    "text/plain": "plain",
    "text/html": "html",
    "message/delivery-status": "plain",
    "message/rfc822": "mail",
    "message/global": "mail",
    "text/calendar": "invitation",
}
_WRAPPERS: dict[str, PartKind] = {
    "application/pkcs7-mime": "signed",
    "application/x-pkcs7-mime": "signed",
    "p7m": "signed",
    "application/ms-tnef": "winmail",
    "application/vnd.ms-tnef": "winmail",
    "winmail.dat": "winmail",
}
_KINDS_BY_SUFFIX: dict[str, PartKind] = {"eml": "mail", "ics": "invitation"}


class Alternative(Struct, eq=False):
    """One child of a multipart/alternative."""

    earlier: range
    """The parts, by index, that this child takes the place of."""
    outer: "Alternative | None"


class MimePart(Struct, gc=False):
    kind: PartKind
    start: int
    alternative: Alternative | None = None
    encoding: str = ""
    charset: str = ""
    media: str = ""
    name: str = ""
    """A part that is shown and has a name is read as a file too."""
    body: bytes | memoryview = b""


class _Multipart(Struct, gc=False):
    whole: MimePart
    """What to read if its boundary never appears."""
    boundary: bytes
    first: int
    """The index of the first part in it."""
    has_children: bool = False


@cython.cfunc
def _kind_by_name(media: str, name: str) -> PartKind:
    """For a type that is not one of those shown. `name` is in lower case."""
    suffix = name.rpartition(".")[2]
    wrapper = _WRAPPERS.get(media) or _WRAPPERS.get(suffix) or _WRAPPERS.get(name)
    return wrapper or _KINDS_BY_SUFFIX.get(suffix, "file")


def walk(
    raw: bytes, values: Values, start: int, budget: Budget
) -> tuple[list[MimePart], list[str]]:
    """The parts of a mail in order, and the names of its attachments.

    `values` are the mail's content fields, and its header ends at `start`.
    """
    structure: _Structure = _Structure(raw, budget)
    structure.walk(structure.enter(values, start, None, "text/plain"), max(start - 1, 0))
    return structure.parts, structure.attachments


@cython.final
@cython.cclass
class _Structure:
    parts: list[MimePart]
    attachments: list[str]
    _raw: bytes
    _budget: Budget
    _open: list[_Multipart]
    _by_boundary: dict[bytes, list[_Multipart]]

    def __init__(self, raw: bytes, budget: Budget) -> None:
        self._raw, self._budget = raw, budget
        self.parts, self.attachments, self._open, self._by_boundary = [], [], [], {}

    @cython.cfunc
    def walk(self, leaf: MimePart | None, position: int) -> None:
        raw = self._raw
        while self._open and (line := search(_DASH_LINE, raw, position, len(raw))):
            if not self._budget.spend(1):
                self._add(leaf, line.start())
                leaf = MimePart("plain", line.start())
                break
            position = line.end()
            name = line[1].rstrip()
            closes = not self._by_boundary.get(name) and name.endswith(b"--") and not line[2]
            if not (owners := self._by_boundary.get(name[:-2] if closes else name)):
                continue
            multipart = owners[-1]
            self._add(leaf, line.start())
            # RFC 2046 5.1.2: an outer delimiter ends all that is open inside it.
            while self._open[-1] is not multipart:
                self._close(line.start())
            if closes:
                self._close(line.start())
            leaf = None if closes else self._child(multipart, position + 1)
        self._add(leaf, len(raw))
        while self._open:
            self._close(len(raw))

    @cython.cfunc
    def _child(self, multipart: _Multipart, start: int) -> MimePart | None:
        multipart.has_children = True
        alternative = multipart.whole.alternative
        if multipart.whole.media == "multipart/alternative":
            alternative = Alternative(range(multipart.first, len(self.parts)), alternative)
        default = "message/rfc822" if multipart.whole.media == "multipart/digest" else "text/plain"
        values, start = self._header(start)
        return self.enter(values, start, alternative, default)

    @cython.cfunc
    def _header(self, start: int) -> tuple[Values, int]:
        """The fields of a part, and where they end."""
        raw = self._raw
        values, end = read_header(raw, start, PART_FIELDS, True)
        if not raw.startswith((b"\n", b"--"), end):
            # Mail clients skip a stray line and obey the fields after it.
            stop = search(_HEADER_STOP, raw, end, len(raw))
            if stop and (later := first_values(raw, end, stop.start() + 1, CONTENT_FIELDS)):
                return later | values, stop.start() + 1
        return values, end

    @cython.cfunc
    def enter(
        self, values: Values, start: int, alternative: Alternative | None, default: str
    ) -> MimePart | None:
        """Start on a body. Return it as a leaf, unless it is a multipart."""
        while True:
            size: cython.long = 0
            for value in values.values():
                size += len(value)
            affordable = self._budget.spend(PART_STEPS + size // 16)
            part = self._describe(values, start, alternative, default)
            if not (part and part.kind == "mail" and not part.encoding and affordable):
                return part
            values, start = self._header(start + self._raw.startswith(b"\n", start))
            if subject := values.get(b"subject"):
                self.parts.append(MimePart("subject", start, alternative, body=subject))
            default = "text/plain"

    @cython.cfunc
    def _describe(
        self, values: Values, start: int, alternative: Alternative | None, default: str
    ) -> MimePart | None:
        media, charset, boundary, name = content_field(values.get(b"content-type", b""))
        # RFC 2045 5.2: a type that is missing or does not parse is the default.
        part = MimePart(
            "plain", start, alternative, "", charset, media if "/" in media else default
        )
        if value := values.get(b"content-transfer-encoding"):
            encoding = content_field(value).token
            part.encoding = encoding if encoding in ("base64", "quoted-printable") else ""
        if part.media.startswith("multipart/"):
            if not boundary:
                return part
            multipart = _Multipart(part, boundary, len(self.parts))
            self._open.append(multipart)
            self._by_boundary.setdefault(boundary, []).append(multipart)
            return None
        disposition = ""
        if value := values.get(b"content-disposition"):
            disposition, _, _, filename = content_field(value)
            name = filename or name
        if name and (decoded := decode_value(name)[-MAX_NAME:]):
            part.name = decoded
            self.attachments.append(decoded)
        part.kind = _SHOWN_KINDS.get(part.media) or _kind_by_name(part.media, part.name.lower())
        # Many clients show a forwarded mail or an invitation, whatever its disposition.
        if disposition == "attachment" and part.kind in ("plain", "html"):
            part.kind = "file"
        elif part.kind == "file" and part.media.startswith("text/") and not part.name:
            # RFC 2046 4.1.4: an unknown subtype of text is shown as plain.
            part.kind = "plain"
        return part

    @cython.cfunc
    def _add(self, leaf: MimePart | None, end: int) -> None:
        if leaf:
            start = leaf.start + self._raw.startswith(b"\n", leaf.start)
            if start < end:
                leaf.body = memoryview(self._raw)[start:end]
                self.parts.append(leaf)

    @cython.cfunc
    def _close(self, end: int) -> None:
        multipart = self._open.pop()
        self._by_boundary[multipart.boundary].pop()
        if not multipart.has_children:
            self._add(multipart.whole, end)
