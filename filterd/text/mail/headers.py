"""Header fields, and what their values say.

`fields` has the compiled loop that finds them, and its functions are offered here too.
Follows RFC 2047 for encoded words and RFC 2231 for parameters, with the leniency of mail clients.
Lines may end in LF or CRLF. Nothing here raises, and time is linear.
"""

import binascii
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from filterd.text.bounds import cached_if_short
from filterd.text.charset import decode, named
from filterd.text.mail.fields import MAX_VALUE_BYTES, field_at
from filterd.text.mail.fields import all_values as all_values
from filterd.text.mail.fields import first_values as first_values
from filterd.text.mail.fields import header_end as header_end
from filterd.text.mail.fields import header_start as header_start
from filterd.text.mail.transfer import unbase64_run
from filterd.text.visible import one_line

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
"""Bytes that are surely UTF-8. Two-byte characters do not count, as much GBK looks like them."""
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


def split_fields(raw: bytes, start: int = 0) -> Iterator[Field]:
    """Each field from `start` to `header_end`."""
    while found := field_at(raw, start):
        name, value_start, end = found
        yield Field(name, start, value_start, end)
        start = end


def decode_value(value: bytes, label: str = "") -> str:
    """A raw value as one line of text. `label` is the charset to expect of bare 8-bit bytes."""
    # The label is the body's. A header is never in UTF-16 or HZ even if its body is, and it may
    # be in UTF-8 whatever its body is in (RFC 6532).
    encoding = None if value.isascii() or _WIDE_UTF8.fullmatch(value) else named(label)
    if not encoding or encoding.name.startswith(("utf", "hz")):
        label = ""
    pieces = _WORD.split(value[:MAX_VALUE_BYTES])
    text = decode(pieces[0], label)
    return one_line(text + _decode_words(pieces[1:], label) if len(pieces) > 1 else text)


def _decode_words(words: list[bytes], label: str) -> str:
    """Each encoded word is four items: its charset, coding and text, and the bare text after it."""
    texts: list[str] = []
    run: list[bytes] = []
    for index in range(0, len(words), 4):
        charset, coding, text, bare = words[index : index + 4]
        run.append(
            unbase64_run(text) if coding in (b"B", b"b") else binascii.a2b_qp(text, header=True)
        )
        # RFC 2047 6.2: white space between two encoded words is not shown.
        adjacent = index + 4 < len(words) and not bare.strip()
        # Senders cut a character in two between words, so bytes are joined before decoding.
        if not adjacent or words[index + 4].lower() != charset.lower():
            # Each word of ISO-2022-JP ends with an escape, and two escapes in a row are an error.
            data = b"".join(run).replace(b"\x1b(B\x1b", b"\x1b")
            texts += (
                decode(data, charset.decode("latin-1")),
                "" if adjacent else decode(bare, label),
            )
            run.clear()
    return "".join(texts)


def display_name(sender: str) -> str:
    """The name in a decoded `Name <address>` or `address (Name)`."""
    name, bracket, _ = sender.rpartition("<")
    return (name if bracket else sender.partition("(")[2].rstrip(")")).strip()


# Most mail has one of a few short values, such as `text/plain; charset=utf-8`.
@cached_if_short(64, 256)
def content_field(value: bytes) -> ContentField:
    """Parse a raw Content-Type, Content-Disposition or Content-Transfer-Encoding."""
    found = _TOKEN.match(value)
    token = b"" if not found else b"%s/%s" % found.groups() if found[2] else found[1]
    get = _parameters(value).get
    return ContentField(
        token.decode().lower(),
        get(b"charset", b"").decode("latin-1"),
        get(b"boundary", b"").rstrip(),
        get(b"filename") or get(b"name", b""),
    )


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
        pieces = sections.setdefault(name.lower(), {})
        # A file may have a plain name too, for old clients. The others ignore it (RFC 6266 4.3).
        if index not in pieces or ((number or extended) and name.lower().endswith(b"name")):
            pieces[index] = text.replace(b"\n", b"")
    whole = {name: b"".join(map(s.__getitem__, sorted(s))) for name, s in sections.items()}
    for name, charset in charsets.items():
        whole[name] = decode(whole[name], charset).encode(errors="replace")
    return whole
