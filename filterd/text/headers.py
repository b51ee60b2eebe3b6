"""Header fields: where they lie, and what their values say.

Follows RFC 5322 for fields, RFC 2047 for encoded words and RFC 2231 for parameters, with the
leniency of mail clients. Lines may end in LF or CRLF. Nothing here raises, and time is linear.
"""

import binascii
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from filterd.text.bounds import Budget, search
from filterd.text.charset import decode
from filterd.text.transfer import unbase64
from filterd.text.visible import one_line

MAX_VALUE_BYTES = 102_400
"""How much of one field is decoded. Postfix cuts a field at the same length."""

# RFC 5322 4.5 allows white space before the colon.
_NAME = rb"[!-9;-~]{1,998}+"
_COLON = rb"[ \t]{0,998}+:"
_FIELD = re.compile(rb"(%s)%s" % (_NAME, _COLON))
_FIELD_END = re.compile(rb"\n(?![ \t])")
_HEADER_END = re.compile(rb"\n(?![ \t]|%s%s)" % (_NAME, _COLON))
_MBOX_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*+:).*\n)?")
_WORD = re.compile(rb"=\?([^?\s]{0,64})\?([BbQq])\?([^?]*+)\?=")
_PARAMETER = re.compile(
    rb"""[;\s](boundary|charset|(?:file)?name)(?:\*(\d{1,3}))?(\*)?\s*+=\s*+
    (?:"((?:[^"\\]++|\\.)*+)"?|([^;\n]*))""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_QUOTED_PAIR = re.compile(rb'\\(["\\])')


class Field(NamedTuple):
    """`raw[start:end]` is the whole field, with its folded lines and its last line end."""

    name: bytes
    """In lower case."""
    start: int
    value_start: int
    """Just after the colon."""
    end: int


def header_start(raw: bytes) -> int:
    """Where the first field would be: after the "From " line or byte order mark of a saved mail."""
    match = _MBOX_LINE.match(raw)
    return match.end() if match else 0


def header_end(raw: bytes, start: int = 0, limit: int | None = None) -> int:
    """Where the first line that is not part of a field begins, be it empty or not.

    Postfix and Exim end the header at the same line.
    """
    limit = len(raw) if limit is None else limit
    if not _FIELD.match(raw, start, limit):
        return start
    match = search(_HEADER_END, raw, start, limit)
    return match.end() if match else limit


def split_fields(raw: bytes, start: int = 0) -> Iterator[Field]:
    """Each field from `start` to `header_end`."""
    while name := _FIELD.match(raw, start):
        end = _field_end(raw, name.end(), len(raw))
        yield Field(name[1].lower(), start, name.end(), end)
        start = end


def first_values(raw: bytes, start: int, end: int, names: frozenset[bytes]) -> dict[bytes, bytes]:
    """The raw value of the first field of each of the lower-case `names`, skipping others in C."""
    values: dict[bytes, bytes] = {}
    finder = _finder(names)
    match = _FIELD.match(raw, start, end) or search(finder, raw, start, end)
    while match:
        name, value_start = match[1].lower(), match.end()
        position = _field_end(raw, value_start, end)
        if name in values:
            # Stop looking for what is found, or a million repeats would each cost a turn here.
            finder = _finder(names.difference(values))
        elif name in names:
            values[name] = raw[value_start : min(position, value_start + MAX_VALUE_BYTES)]
        match = search(finder, raw, position - 1, end)
    return values


@lru_cache(maxsize=64)
def _finder(names: frozenset[bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(%s)%s" % (b"|".join(sorted(names)) or b"(?!)", _COLON), re.IGNORECASE)


def _field_end(raw: bytes, start: int, end: int) -> int:
    match = search(_FIELD_END, raw, start, end)
    return match.end() if match else end


def decode_value(value: bytes, label: str = "") -> str:
    """A raw value as one line of text. `label` is the charset to expect of bare 8-bit bytes."""
    value = value[:MAX_VALUE_BYTES]
    if b"=?" not in value:
        return one_line(decode(value, label))
    # Senders cut a character in two between words, so bytes are joined before they are decoded.
    runs = groupby(_words(value, label), key=lambda word: word[0])
    return one_line("".join(decode(b"".join([w[1] for w in run]), name) for name, run in runs))


def _words(value: bytes, label: str) -> Iterator[tuple[str, bytes]]:
    position = 0
    for word in _WORD.finditer(value):
        # RFC 2047 6.2: white space between two encoded words is not shown.
        if (between := value[position : word.start()]).strip():
            yield label, between
        charset, encoding, text = word.groups()
        data = unbase64(text, Budget()) if encoding in b"Bb" else binascii.a2b_qp(text, header=True)
        # RFC 2231 5: a language may follow the charset.
        yield charset.partition(b"*")[0].decode("latin-1").lower(), data
        position = word.end()
    if value[position:].strip():
        yield label, value[position:]


def parameters(value: bytes) -> dict[bytes, bytes]:
    """The boundary, charset, name and filename in a raw Content-Type or Content-Disposition."""
    sections: dict[bytes, dict[int, bytes]] = {}
    for name, number, extended, quoted, bare in _PARAMETER.findall(value):
        text = _QUOTED_PAIR.sub(rb"\1", quoted) if b"\\" in quoted else quoted or bare.strip()
        index = int(number or 0)
        if extended:
            # RFC 2231 4: the first section opens with charset'language'.
            text = unquote_to_bytes(text if index else text.split(b"'", 2)[-1])
        sections.setdefault(name.lower(), {}).setdefault(index, text.replace(b"\n", b""))
    return {
        name: b"".join(map(found.__getitem__, sorted(found))) for name, found in sections.items()
    }
