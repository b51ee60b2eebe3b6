"""The parts of a mail that hold text, found in one pass whatever the depth of nesting.

Follows RFC 2045 and RFC 2046, on a mail whose lines end in LF. Nothing here raises: a structure
that is broken, or too big for the budget, is read as plain text.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from filterd.text.bounds import Budget, search
from filterd.text.headers import decode_value, first_values, header_end, parameters

PART_STEPS = 12
MAX_ATTACHMENTS = 50
"""How many file names are kept."""
MAX_NAME = 200

CONTENT_FIELDS = frozenset((b"content-type", b"content-transfer-encoding", b"content-disposition"))

Kind = Literal["plain", "html", "mail", "subject"]

_PART_FIELDS = CONTENT_FIELDS | {b"subject"}
_MEDIA_TYPE = re.compile(rb"""(?:[\s"']|\([^()]*+\))*+([\w.+-]++)\s*+/\s*+([\w.+-]++)""")
_TOKEN = re.compile(rb"""(?:[\s"']|\([^()]*+\))*+([\w-]*+)""")
_DASH_LINE = re.compile(rb"\n--(.{0,998})")
_EMPTY_LINE = re.compile(rb"\n\n")
_INK = re.compile(rb"\S")
_KINDS: dict[bytes, Kind] = {
    b"text/html": "html",
    b"application/xhtml+xml": "html",
    b"message/rfc822": "mail",
    b"message/global": "mail",
    b"message/delivery-status": "plain",
}
_KINDS_BY_SUFFIX: dict[bytes, Kind] = {
    b"htm": "html",
    b"html": "html",
    b"shtml": "html",
    b"eml": "mail",
    b"txt": "plain",
}
_INLINE_TEXT = {b"text/plain", b"text/html", b"text/enriched", b"message/delivery-status"}


class Alternative:
    """One child of a multipart/alternative."""

    __slots__ = ("earlier", "outer")

    def __init__(self, earlier: range, outer: "Alternative | None") -> None:
        self.earlier = earlier
        """The parts, by index, that this child takes the place of."""
        self.outer = outer


class Part(NamedTuple):
    kind: Kind
    body: memoryview
    encoding: bytes = b""
    charset: str = ""
    attached: bool = False
    """Whether the reader must open it to see it."""
    alternative: Alternative | None = None


class _Multipart:
    __slots__ = ("alternative", "attached", "body", "boundary", "children", "first", "subtype")

    def __init__(self, boundary: bytes, subtype: bytes, body: int, first: int, of: Part) -> None:
        self.boundary = boundary
        self.subtype = subtype
        self.body = body
        self.first = first
        self.attached = of.attached
        self.alternative = of.alternative
        self.children = 0


def media_type(values: dict[bytes, bytes], default: bytes = b"text/plain") -> bytes:
    """RFC 2045 5.2: a type that is missing or does not parse is the default."""
    match = _MEDIA_TYPE.match(values.get(b"content-type", b""))
    return b"/".join(match.groups()).lower() if match else default


class Structure:
    """The text parts of a mail in order, and the names of its attachments."""

    def __init__(self, raw: bytes, values: dict[bytes, bytes], body: int, budget: Budget) -> None:
        """`values` are the mail's content fields, and its header ends at `body`."""
        self.parts: list[Part] = []
        self.attachments: list[str] = []
        self._raw = raw
        self._view = memoryview(raw)
        self._budget = budget
        self._open: list[_Multipart] = []
        self._by_boundary: dict[bytes, list[_Multipart]] = {}
        self._walk(values, body)

    def _walk(self, values: dict[bytes, bytes], start: int) -> None:
        raw = self._raw
        leaf, start = self._enter(values, start, b"text/plain", Part("plain", self._view))
        for line_start, line_end, multipart, closes in self._delimiters(start):
            if leaf:
                self._add(leaf, start, line_start)
            while self._open[-1] is not multipart:
                self._close(line_start)
            leaf = None
            if closes:
                self._close(line_start)
            else:
                leaf, start = self._child(multipart, line_end + 1)
        if leaf:
            self._add(leaf, start, len(raw))
        elif self._budget.steps < 0:
            self._add(Part("plain", self._view), start, len(raw))
        while self._open:
            self._close(len(raw))

    def _delimiters(self, start: int) -> Iterator[tuple[int, int, _Multipart, bool]]:
        """Each line that is the delimiter of a multipart that is open when the line is reached."""
        position = max(start - 1, 0)
        while self._open and (line := search(_DASH_LINE, self._raw, position, len(self._raw))):
            if not self._budget.spend(1):
                return
            position = line.end()
            name = line[1].strip()
            if owners := self._by_boundary.get(name):
                yield line.start(), position, owners[-1], False
            elif name.endswith(b"--") and (owners := self._by_boundary.get(name[:-2].rstrip())):
                yield line.start(), position, owners[-1], True

    def _child(self, multipart: _Multipart, start: int) -> tuple[Part | None, int]:
        alternative = multipart.alternative
        if multipart.subtype == b"alternative":
            alternative = Alternative(range(multipart.first, len(self.parts)), alternative)
        multipart.children += 1
        default = b"message/rfc822" if multipart.subtype == b"digest" else b"text/plain"
        values, start = self._header(start)
        context = Part("plain", self._view, b"", "", multipart.attached, alternative)
        return self._enter(values, start, default, context)

    def _header(self, start: int) -> tuple[dict[bytes, bytes], int]:
        """The fields of a part, and where they end."""
        raw = self._raw
        # A boundary may hold a colon, which makes its delimiter look like a field.
        delimiter = search(_DASH_LINE, raw, start - 1, len(raw))
        limit = delimiter.start() + 1 if delimiter else len(raw)
        end = header_end(raw, start, limit)
        values = first_values(raw, start, end, _PART_FIELDS)
        if (
            end < limit
            and raw[end] != ord("\n")
            and (empty := search(_EMPTY_LINE, raw, end, limit))
        ):
            # Mail clients skip a stray line and obey the fields after it.
            if later := first_values(raw, end, empty.end(), CONTENT_FIELDS):
                return later | values, empty.end()
        return values, end

    def _enter(
        self, values: dict[bytes, bytes], start: int, default: bytes, context: Part
    ) -> tuple[Part | None, int]:
        """Open a multipart, or return the leaf, if it is text, whose body runs from the offset."""
        while True:
            media = media_type(values, default)
            part, found = self._describe(values, media, context)
            affordable = self._budget.spend(PART_STEPS + sum(map(len, values.values())) // 16)
            if part and part.kind == "mail" and not part.encoding and affordable:
                values, start = self._header(start + self._raw.startswith(b"\n", start))
                context, default = part._replace(attached=context.attached), b"text/plain"
                if subject := values.get(b"subject"):
                    self.parts.append(context._replace(kind="subject", body=memoryview(subject)))
                continue
            boundary = found.get(b"boundary", b"").strip()
            if part and boundary and media.startswith(b"multipart/"):
                subtype = media.removeprefix(b"multipart/")
                multipart = _Multipart(boundary, subtype, start, len(self.parts), context)
                self._open.append(multipart)
                self._by_boundary.setdefault(boundary, []).append(multipart)
                return None, start
            return part, start

    def _describe(
        self, values: dict[bytes, bytes], media: bytes, context: Part
    ) -> tuple[Part | None, dict[bytes, bytes]]:
        found = parameters(values.get(b"content-type", b""))
        charset = found.get(b"charset", b"").decode("latin-1")
        name = found.get(b"name", b"")
        attached = context.attached
        if disposition := values.get(b"content-disposition"):
            name = parameters(disposition).get(b"filename", name)
            attached |= _token(disposition) == b"attachment"
        suffix = b""
        if name:
            shown = decode_value(name, charset)
            suffix = shown.rpartition(".")[2].lower().encode()
            if len(self.attachments) < MAX_ATTACHMENTS:
                self.attachments.append(shown[-MAX_NAME:])
        kind = _KINDS.get(media)
        if not kind:
            textual = media.startswith((b"text/", b"multipart/"))
            kind = "plain" if textual else _KINDS_BY_SUFFIX.get(suffix)
            if not kind:
                return None, found
        attached |= media not in _INLINE_TEXT and not media.startswith(b"multipart/")
        encoding = _token(values.get(b"content-transfer-encoding", b""))
        if encoding not in (b"base64", b"quoted-printable"):
            encoding = b""
        return Part(kind, self._view, encoding, charset, attached, context.alternative), found

    def _add(self, leaf: Part, start: int, end: int) -> None:
        if search(_INK, self._raw, start, max(start, end)):
            self.parts.append(Part(leaf.kind, self._view[start:end], *leaf[2:]))

    def _close(self, end: int) -> None:
        multipart = self._open.pop()
        self._by_boundary[multipart.boundary].pop()
        if not multipart.children:
            # Its boundary never appeared, so what would be the preamble is all that there is.
            whole = Part("plain", self._view, b"", "", multipart.attached, multipart.alternative)
            self._add(whole, multipart.body, end)


def _token(value: bytes) -> bytes:
    match = _TOKEN.match(value)
    return match[1].lower() if match else b""
