# cython: binding=False, auto_pickle=False
"""A raw mail as its reader would see it.

The result is the same however the mail came: with LF or CRLF, from an mbox, or after delivery.
A mail that does not parse yields whatever text can be had. Only `sandbox` can raise. This
module is compiled.
"""

import re
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple, TypeVar

import cython
from msgspec.structs import replace

from filterd.message import Document
from filterd.text.bounds import WINDOW, Budget, let_others_run
from filterd.text.charset import decode
from filterd.text.files.sandbox import Enclosure, read_files
from filterd.text.mail.fields import header_start, read_header
from filterd.text.mail.headers import ContentField, content_field, decode_value
from filterd.text.mail.html import read_html
from filterd.text.mail.mime import MAX_NAME, PART_FIELDS, Alternative, MimePart, walk
from filterd.text.mail.subject import untagged
from filterd.text.mail.tnef import read_winmail
from filterd.text.mail.transfer import unbase64, undo_transfer
from filterd.text.mail.wrapped import Wrapped, read_invitation, signed_entity
from filterd.text.visible import OVERRIDE, backwards, one_line, tidy, within_limit

MAX_HEADER = 1000
"""Characters kept of the subject, the sender and each other header."""
MAX_ENCODED_DEPTH = 3
"""How deep a mail may lie in other mails' base64, quoted-printable or signature."""
MAX_LINKS = 10_000
MAX_FILES = 1000
FEW_PARTS = 3
"""This many parts are read even with no budget left."""

# The fields that a document keeps. To, Cc and Sender are not among them, since servers rewrite
# those, and nor are Date and Message-ID, which servers may add.
HEADERS = (
    b"auto-submitted",
    b"content-type",
    b"importance",
    b"in-reply-to",
    b"list-id",
    b"list-unsubscribe",
    b"organization",
    b"precedence",
    b"reply-to",
    b"user-agent",
    b"x-mailer",
    b"x-priority",
)

_T = TypeVar("_T")
_FIELDS = PART_FIELDS | {b"from", *HEADERS}
_NAMES = {name: name.decode() for name in HEADERS}
_CR = ord("\r")
_STRAY_CR = re.compile(rb"\r[^\n]")
_CARRIAGE_RETURNS = re.compile(rb"\r(?<!\r\r)\r*+\n")


class Skimmed(NamedTuple):
    """A mail whose files are yet to be read."""

    document: Document
    enclosures: Sequence[Enclosure] = ()

    def whole(self) -> Document:
        """If there are files, this waits for another process."""
        if not self.enclosures:
            return self.document
        return replace(self.document, files=read_files(self.enclosures))


def read_mail(raw: bytes, subject_tag: str = "") -> Document:
    return skim_mail(raw, subject_tag).whole()


def skim_mail(raw: bytes, subject_tag: str = "") -> Skimmed:
    raw = _with_lf(raw)
    values, body = read_header(raw, header_start(raw), _FIELDS, False)
    content_type = content_field(values.get(b"content-type", b""))
    charset = content_type.charset
    subject = untagged(decode_value(values.get(b"subject", b""), charset), subject_tag)
    budget = Budget()
    content: _Content = _Content(raw, values, body, budget, 0)
    links, files = _distinct(content.links), _distinct(content.files)
    asides = within_limit("\n".join(_distinct(content.asides)), budget)
    document = Document(
        content.text,
        subject[:MAX_HEADER].rstrip(),
        _address(values.get(b"from", b""), charset),
        _headers(values, content_type),
        links[:MAX_LINKS],
        tuple(content.attachments),
        asides,
        overgrown=budget.overgrown or len(links) > MAX_LINKS or len(files) > MAX_FILES,
        captions=_distinct(content.captions)[:MAX_LINKS],
        has_images=content.has_images,
    )
    return Skimmed(document, files[:MAX_FILES])


@cython.cfunc
def _distinct(items: list[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items) if len(items) > 1 else items)


@cython.cfunc
def _with_lf(raw: bytes) -> bytes:
    """The mail with LF line ends and no trailing blank lines."""
    if _CR not in raw:
        return raw.rstrip()
    # A large mail is copied only once: its pieces are not joined, and the last one is stripped.
    converted, start = BytesIO(), 0
    while start < len(raw):
        end = raw.find(b"\n", start + WINDOW) + 1 or len(raw)
        piece = raw[start:end]
        if _STRAY_CR.search(piece):
            # Postfix too makes a space of a CR that ends no line.
            piece = _CARRIAGE_RETURNS.sub(b"\n", piece).replace(b"\r", b" ")
        piece = piece.replace(b"\r", b"")
        converted.write(piece if end < len(raw) else piece.rstrip())
        start = end
        let_others_run()
    return converted.getvalue().rstrip()


@cython.cfunc
def _headers(values: dict[bytes, bytes], content_type: ContentField) -> tuple[tuple[str, str], ...]:
    headers = []
    for field, raw_value in values.items():
        if not (name := _NAMES.get(field)):
            continue
        if name == "content-type":
            # Its parameters say how the mail was encoded, not what it is.
            value = content_type.token
        elif name == "reply-to":
            value = _address(raw_value, content_type.charset)
        else:
            value = decode_value(raw_value, content_type.charset)
        headers.append((name, value[:MAX_HEADER]))
    headers.sort()
    return tuple(headers)


@cython.cfunc
def _address(value: bytes, charset: str) -> str:
    """One spelling for `Name <address>`, since Postfix respaces and requotes what it rewrites."""
    text = decode_value(value, charset).replace('"', "").replace("\\", "")
    text = " ".join(text.replace("<", " <").replace("(", " (").replace(",", ", ").split())
    # The address comes last, so it is the start that is cut.
    return text.replace("< ", "<").replace(" >", ">").replace(" ,", ",")[-MAX_HEADER:].lstrip()


@cython.final
@cython.cclass
class _Content:
    """What the body of a mail shows."""

    text: str
    asides: list[str]
    links: list[str]
    captions: list[tuple[str, str]]
    has_images: bool
    attachments: list[str]
    files: list[Enclosure]
    _budget: Budget
    _depth: int
    _parts: list[MimePart]
    _replaced: bytearray
    """For each part, whether a later alternative takes its place."""
    _chosen: set[Alternative]

    def __init__(
        self, raw: bytes, values: dict[bytes, bytes], body: int, budget: Budget, depth: int
    ) -> None:
        self._budget, self._depth = budget, depth
        self._parts, self.attachments = walk(raw, values, body, budget)
        self._replaced, self._chosen = bytearray(len(self._parts)), set()
        self.asides, self.links, self.captions, self.files = [], [], [], []
        self.has_images = False
        for part in self._parts:
            if part.kind == "file" or (part.name and part.kind in ("plain", "html")):
                self.files.append(Enclosure(part.name, self._bytes(part), part.media, part.charset))
        self.text = within_limit("\n".join(self._texts()), budget)

    @cython.cfunc
    def _bytes(self, part: MimePart) -> bytes:
        if part.encoding == "base64":
            return unbase64(part.body, self._budget)
        return undo_transfer(bytes(part.body), part.encoding, self._budget)[0]

    @cython.cfunc
    def _texts(self) -> tuple[str, ...]:
        # RFC 2046 5.1.4: the last alternative is the one to show, so the others need no decoding.
        texts: list[str] = []
        for index in range(len(self._parts) - 1, -1, -1):
            part = self._parts[index]
            if part.kind == "file" or self._replaced[index]:
                continue
            if self._budget.spend(min(len(part.body), WINDOW) // 8) or index < FEW_PARTS:
                texts += [text for text in reversed(self._read(part)) if text]
        texts.reverse()
        return _distinct(texts)

    @cython.cfunc
    def _read(self, part: MimePart) -> list[str]:
        if part.kind == "subject":
            return [untagged(decode_value(bytes(part.body)))]
        contents = undo_transfer(bytes(part.body), part.encoding, self._budget)
        whole = contents[0] or contents[-1]
        if part.kind == "winmail":
            return self._unwrap(part, read_winmail(whole, self._budget))
        if part.kind in ("mail", "signed"):
            entity = signed_entity(whole, self._budget) if part.kind == "signed" else whole
            return self._read_enclosed(entity)
        texts = [decode(content, part.charset) for content in contents]
        if part.kind == "html":
            return [self._read_html(part, text) for text in texts]
        if part.kind == "invitation":
            return self._unwrap(part, read_invitation("\n".join(texts), self._budget))
        shown = [tidy(text, self._budget) for text in texts]
        if OVERRIDE in texts[0] or OVERRIDE in texts[-1]:
            self.asides += map(backwards, filter(None, shown))
        return shown

    @cython.cfunc
    def _unwrap(self, part: MimePart, wrapped: Wrapped) -> list[str]:
        texts, pages, named = wrapped
        files = [Enclosure(one_line(name)[-MAX_NAME:], data) for name, data in named]
        self.files += files
        self.attachments += [file.name for file in files if file.name]
        shown = [tidy("\n".join(texts), self._budget)]
        return shown + [self._read_html(part, page) for page in pages]

    @cython.cfunc
    def _read_html(self, part: MimePart, source: str) -> str:
        page = read_html(source, self._budget)
        self.links[:0] = page.links
        self.asides[:0] = filter(
            None, [page.asides, backwards(page.shown) if page.overrides else ""]
        )
        self.captions += page.captions
        self.has_images |= page.has_images
        self.files += [Enclosure("", image) for image in page.images]
        alternative = part.alternative if page.shown else None
        while alternative and alternative not in self._chosen:
            self._chosen.add(alternative)
            earlier = alternative.earlier
            self._replaced[earlier.start : earlier.stop] = b"\1" * len(earlier)
            alternative = alternative.outer
        return page.shown

    @cython.cfunc
    def _read_enclosed(self, raw: bytes) -> list[str]:
        if self._depth == MAX_ENCODED_DEPTH:
            self._budget.unread = True
            return [tidy(decode(raw), self._budget)]
        raw = _with_lf(raw)
        values, body = read_header(raw, header_start(raw), PART_FIELDS, False)
        content: _Content = _Content(raw, values, body, self._budget, self._depth + 1)
        self.links += content.links
        self.asides += content.asides
        self.attachments += content.attachments
        self.captions += content.captions
        self.has_images |= content.has_images
        self.files += content.files
        return [untagged(decode_value(values.get(b"subject", b""))), content.text]
