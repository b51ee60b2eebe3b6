# cython: binding=False, auto_pickle=False, wraparound=False
"""Where a header ends, and where its fields lie.

Follows RFC 5322, with the leniency of Postfix. Lines may end in LF or CRLF. This module is
compiled. Nothing here raises, and time is linear.
"""

from collections.abc import Iterator

import cython

from filterd.text import bounds

MAX_VALUE_BYTES = 102_400
"""How much of one field is read. Postfix cuts a field at the same length."""
MAX_FIELDS = 1000
"""How many fields of the names that are asked for are read."""

# Postfix looks for the colon in a line's first 2,048 bytes. RFC 5322 4.5 allows space before it.
_LONGEST_NAME = cython.declare(cython.long, 2047)
_WINDOW = cython.declare(cython.long, bounds.WINDOW)


@cython.final
@cython.cclass
class _Cursor:
    """Stands on one line at a time, taken together with the lines that continue it."""

    raw: bytes
    limit: cython.long
    start: cython.long
    name_end: cython.long
    value_start: cython.long
    end: cython.long

    @cython.cfunc
    def next_is_field(self) -> cython.bint:
        """Go to the start of the next line, and find its name and colon if it has them."""
        raw: bytes = self.raw
        at: cython.long = self.end
        if at // _WINDOW != self.start // _WINDOW:
            bounds.let_others_run()
        self.start = at
        stop: cython.long = min(self.limit, at + _LONGEST_NAME)
        while at < stop and ord("!") <= raw[at] <= ord("~") and raw[at] != ord(":"):
            at += 1
        self.name_end = at
        stop = min(self.limit, at + _LONGEST_NAME)
        while at < stop and (raw[at] == ord(" ") or raw[at] == ord("\t")):
            at += 1
        self.value_start = at + 1
        return self.name_end > self.start and at < stop and raw[at] == ord(":")

    @cython.cfunc
    def find_end(self) -> None:
        raw: bytes = self.raw
        at: cython.long = self.name_end
        limit: cython.long = self.limit
        while at < limit:
            while at < limit and raw[at] != ord("\n"):
                at += 1
            at += 1
            if at < limit and raw[at] != ord(" ") and raw[at] != ord("\t"):
                break
        self.end = min(at, limit)

    @cython.cfunc
    def name(self) -> bytes:
        return self.raw[self.start : self.name_end].lower()

    @cython.cfunc
    def value(self) -> bytes:
        longest: cython.long = MAX_VALUE_BYTES
        return self.raw[self.value_start : min(self.end, self.value_start + longest)]


@cython.cfunc
def _before(raw: bytes, start: cython.long, limit: cython.long) -> _Cursor:
    cursor: _Cursor = _Cursor.__new__(_Cursor)
    cursor.raw, cursor.start, cursor.end, cursor.limit = raw, start, start, min(limit, len(raw))
    return cursor


def field_at(raw: bytes, start: cython.long) -> tuple[bytes, int, int] | None:
    """The lower-case name of the field that starts here, where its value starts, and its end."""
    cursor: _Cursor = _before(raw, start, len(raw))
    if not cursor.next_is_field():
        return None
    cursor.find_end()
    return cursor.name(), cursor.value_start, cursor.end


def header_start(raw: bytes) -> int:
    """Where the first field would be: after the "From " line or byte order mark of a saved mail."""
    start: cython.long = 3 if raw.startswith(b"\xef\xbb\xbf") else 0
    if raw.startswith((b"From ", b">From "), start) and not field_at(raw, start):
        return raw.find(b"\n", start) + 1 or start
    return start


def header_end(raw: bytes, start: cython.long = 0) -> int:
    """Where the first line that is not part of a field begins, be it empty or not.

    Postfix and Exim end the header at the same line.
    """
    return read_header(raw, start, frozenset(), False)[1]


def read_header(
    raw: bytes, start: cython.long, names: frozenset[bytes], is_part: cython.bint
) -> tuple[dict[bytes, bytes], int]:
    """The raw value of the first field of each of the lower-case `names`, and `header_end`.

    A delimiter ends the header of a MIME part, even if a colon makes it look like a field.
    """
    values: dict[bytes, bytes] = {}
    cursor: _Cursor = _before(raw, start, len(raw))
    while cursor.next_is_field() and not (is_part and raw.startswith(b"--", cursor.start)):
        cursor.find_end()
        _keep_first(cursor, names, values)
    return values, cursor.start


def first_values(
    raw: bytes, start: cython.long, end: cython.long, names: frozenset[bytes]
) -> dict[bytes, bytes]:
    """As `read_header`, but it goes on to `end`, past any line that is not a field."""
    values: dict[bytes, bytes] = {}
    cursor: _Cursor = _before(raw, start, end)
    while cursor.end < cursor.limit:
        is_field: cython.bint = cursor.next_is_field()
        cursor.find_end()
        if is_field:
            _keep_first(cursor, names, values)
    return values


@cython.cfunc
def _keep_first(cursor: _Cursor, names: frozenset[bytes], values: dict[bytes, bytes]) -> None:
    if names and (name := cursor.name()) in names and name not in values:
        values[name] = cursor.value()


def all_values(raw: bytes, names: frozenset[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The name and raw value of a mail's fields that have these lower-case names, in order."""
    found: list[tuple[bytes, bytes]] = []
    cursor: _Cursor = _before(raw, header_start(raw), len(raw))
    while cursor.next_is_field():
        cursor.find_end()
        if (name := cursor.name()) in names:
            found.append((name, cursor.value()))
            if len(found) == MAX_FIELDS:
                break
    return iter(found)
