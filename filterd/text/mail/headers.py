"""Header fields: where they lie, and what their values say.

Follows RFC 5322 for fields, RFC 2047 for encoded words and RFC 2231 for parameters, with the
leniency of mail clients. Lines may end in LF or CRLF. Nothing here raises, and time is linear.
"""

import binascii
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from filterd.text.bounds import search
from filterd.text.charset import decode, named
from filterd.text.mail.transfer import unbase64_run
from filterd.text.visible import one_line

MAX_VALUE_BYTES = 102_400
"""How much of one field is decoded. Postfix cuts a field at the same length."""
MAX_FIELDS = 1000
"""How many fields of the names that are asked for are read."""

# Postfix looks for the colon in a line's first 2,048 bytes. RFC 5322 4.5 allows space before it.
_NAME = rb"[!-9;-~]{1,2047}+"
_COLON = rb"[ \t]{0,2046}+:"
_FIELD = re.compile(rb"(%s)%s" % (_NAME, _COLON))
_FIELD_END = re.compile(rb"\n(?![ \t])")
_HEADER_END = re.compile(rb"\n(?![ \t]|%s%s)" % (_NAME, _COLON))
_PART_HEADER_END = re.compile(rb"\n(?![ \t]|(?!--)%s%s)" % (_NAME, _COLON))
_MBOX_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*+:).*\n)?")
# RFC 2231 5: a language may follow the charset.
_WORD = re.compile(rb"=\?([^?*\s]{0,64}+)[^?\s]{0,64}+\?([BbQq])\?([^?]*+)\?=")
_PARAMETER = re.compile(
    rb"""[;\s](boundary|charset|(?:file)?name)(?:\*(\d{1,3}))?(\*)?\s*+=\s*+
    (?:"((?:[^"\\]++|\\.|(?!))*+)"?|((?:[^;\n ]++|\ (?!\([^()]*+\)\s*+(?:;|$))|(?!))*+))
    # Other strings and comments are stepped over, as they may hold what looks like a parameter.
    |"(?:[^"\\]++|\\.|(?!))*+"?|\([^()]*+\)""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_TOKEN = re.compile(rb"""(?:[\s"']|\([^()]*+\)|(?!))*+([\w.+-]++)(?:\s*+/\s*+([\w.+*-]++))?""")
_WIDE_UTF8 = re.compile(rb"(?:[\0-\x7f]|[\xe0-\xf4][\x80-\xbf]{2,3})*")
"""Characters of two bytes are left out, since much GBK would pass for those."""
_QUOTED_PAIR = re.compile(rb'\\(["\\])')


class Field(NamedTuple):
    """`raw[start:end]` is the whole field, with its folded lines and its last line end."""

    name: bytes
    """In lower case."""
    start: int
    value_start: int
    """Just after the colon."""
    end: int


class ContentField(NamedTuple):
    token: str
    """In lower case, such as `text/html`, `attachment` or `base64`."""
    charset: str
    boundary: bytes
    name: bytes


def header_start(raw: bytes) -> int:
    """Where the first field would be: after the "From " line or byte order mark of a saved mail."""
    match = _MBOX_LINE.match(raw)
    return match.end() if match else 0


def header_end(raw: bytes, start: int = 0, *, until_dashes: bool = False) -> int:
    """Where the first line that is not part of a field begins, be it empty or not.

    Postfix and Exim end the header at the same line. `until_dashes` is for a MIME part, which a
    delimiter ends even if a colon in its boundary makes it look like a field.
    """
    if not _FIELD.match(raw, start) or (until_dashes and raw.startswith(b"--", start)):
        return start
    match = search(_PART_HEADER_END if until_dashes else _HEADER_END, raw, start, len(raw))
    return match.end() if match else len(raw)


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


def all_values(raw: bytes, names: frozenset[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The name and raw value of a mail's fields that have these lower-case names, in order."""
    start = header_start(raw)
    end, finder = header_end(raw, start), _finder(names)
    match = _FIELD.match(raw, start, end)
    for _ in range(MAX_FIELDS):
        if not match:
            return
        position = _field_end(raw, match.end(), end)
        if (name := match[1].lower()) in names:
            yield name, raw[match.end() : min(position, match.end() + MAX_VALUE_BYTES)]
        match = search(finder, raw, position - 1, end)


@lru_cache(maxsize=64)
def _finder(names: frozenset[bytes]) -> re.Pattern[bytes]:
    return re.compile(
        rb"\n(%s)%s" % (b"|".join(map(re.escape, sorted(names))) or b"(?!)", _COLON), re.IGNORECASE
    )


def _field_end(raw: bytes, start: int, end: int) -> int:
    match = search(_FIELD_END, raw, start, end)
    return match.end() if match else end


def decode_value(value: bytes, label: str = "") -> str:
    """A raw value as one line of text. `label` is the charset to expect of bare 8-bit bytes."""
    # A body may be in UTF-16 or HZ, but not its header, which may always be in UTF-8 (RFC 6532).
    encoding = None if value.isascii() or _WIDE_UTF8.fullmatch(value) else named(label)
    if not encoding or encoding.name.startswith(("utf", "hz")):
        label = ""
    bare, *words = _WORD.split(value[:MAX_VALUE_BYTES])
    if not words:
        return one_line(decode(bare, label))
    texts = [decode(bare, label)]
    run: list[bytes] = []
    for index in range(0, len(words), 4):
        charset, coding, text, bare = words[index : index + 4]
        run.append(unbase64_run(text) if coding in b"Bb" else binascii.a2b_qp(text, header=True))
        # RFC 2047 6.2: white space between two encoded words is not shown.
        adjacent = index + 4 < len(words) and not bare.strip()
        # Senders cut a character in two between words, so bytes are joined before decoding.
        if not adjacent or words[index + 4].lower() != charset.lower():
            # ISO-2022-JP allows no two escapes in a row, and each word ends with this one.
            data = b"".join(run).replace(b"\x1b(B\x1b", b"\x1b")
            texts += (
                decode(data, charset.decode("latin-1")),
                "" if adjacent else decode(bare, label),
            )
            run.clear()
    return one_line("".join(texts))


def display_name(sender: str) -> str:
    """Of a decoded `Name <address>` or `address (Name)`."""
    name, bracket, _ = sender.rpartition("<")
    return (name if bracket else sender.partition("(")[2].rstrip(")")).strip()


def content_field(value: bytes) -> ContentField:
    """Parse a raw Content-Type, Content-Disposition or Content-Transfer-Encoding."""
    # Most are one of a few short ones, such as `text/plain; charset=utf-8`.
    return (_short_content_field if len(value) < 64 else _content_field)(value)


def _content_field(value: bytes) -> ContentField:
    token = _TOKEN.match(value)
    found = _parameters(value)
    return ContentField(
        b"/".join(filter(None, token.groups())).decode().lower() if token else "",
        found.get(b"charset", b"").decode("latin-1"),
        found.get(b"boundary", b"").rstrip(),
        found.get(b"filename") or found.get(b"name", b""),
    )


_short_content_field = lru_cache(maxsize=256)(_content_field)


def _parameters(value: bytes) -> dict[bytes, bytes]:
    sections: dict[bytes, dict[int, bytes]] = {}
    charsets: dict[bytes, str] = {}
    for name, number, extended, quoted, bare in _PARAMETER.findall(value):
        text = _QUOTED_PAIR.sub(rb"\1", quoted) if b"\\" in quoted else quoted or bare.strip()
        index = int(number or 0)
        if extended:
            # RFC 2231 4: the first section opens with charset'language'.
            *labels, text = [text] if index else text.split(b"'", 2)
            text = unquote_to_bytes(text)
            if labels and name.lower().endswith(b"name"):
                charsets[name.lower()] = labels[0].decode("latin-1")
        sections.setdefault(name.lower(), {}).setdefault(index, text.replace(b"\n", b""))
    whole = {name: b"".join(map(s.__getitem__, sorted(s))) for name, s in sections.items()}
    for name, charset in charsets.items():
        whole[name] = decode(whole[name], charset).encode(errors="replace")
    return whole
