"""Opening a file or standard input, gzipped or not, and reading it as text.

A file that is missing, damaged, too big or not text raises `InputError`.
"""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath

from filterd.errors import InputError
from filterd.text.charset import decode

MAX_FILE_BYTES = 1 << 30
"""Of a file that is read whole, once unpacked. Mailboxes and `check --lines` are streamed."""
MAX_LINE_BYTES = 16 << 20

STANDARD_INPUT = "-"
ZIP = b"PK\x03\x04"

_BLOCK = 1 << 20
_HEAD = 1 << 16
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NUL_IN_FIRST_LINE = re.compile(rb"[^\n\0]*+\n?\0")
_REPLACEMENTS = ["\ufffd".encode(name) for name in ("utf-8", "gb18030", "utf-16-le", "utf-16-be")]


class Source:
    """An open file. `head` is its start, by which a reader can tell what kind it is."""

    def __init__(self, name: str, stream: io.BufferedIOBase) -> None:
        self.name, self._stream = name, stream
        self.head = stream.read1(_HEAD)

    @property
    def suffix(self) -> str:
        return PurePath(self.name.lower().removesuffix(".gz")).suffix

    def error(self, cause: str, line: int = 0) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}" if line else f"{self.name}: {cause}")

    def fill_head(self) -> bytes:
        """Wait for enough to tell the kind by, which a pipe may not give in one read."""
        self.head += self._stream.read(_HEAD - len(self.head))
        return self.head

    def blocks(self) -> Iterator[bytes]:
        """Each as soon as it arrives, so that a pipe gets its answers as it goes."""
        block = self.head
        while block:
            yield block
            block = self._stream.read1(_BLOCK)

    def whole(self, limit: int = 0, remedy: str = "split it") -> bytes:
        limit = limit or MAX_FILE_BYTES
        gathered = io.BytesIO()
        for block in self.blocks():
            gathered.write(block)
            if gathered.tell() > limit:
                raise self.error(f"larger than {limit / 2**20:g} MB; {remedy}")
        return gathered.getvalue()

    def text(self) -> str:
        """All of it, to learn from, so a byte that does not decode is an error."""
        self._expect_text()
        data = self.whole()
        text = decode(data)
        if (at := text.find("\ufffd")) >= 0 and not any(mark in data for mark in _REPLACEMENTS):
            cause = "damaged, or in another encoding than the rest of the file; save it as UTF-8"
            raise self.error(cause, text.count("\n", 0, at) + 1)
        return text

    def lines(self) -> Iterator[list[str]]:
        """Every line, blank ones too, some thousands at a time."""
        self._expect_text()
        if self.head.startswith(_UTF16):
            # A byte 0x0A need not end a line here, so the file cannot be cut before it is decoded.
            yield split_lines(decode(self.whole()))
            return
        rest = b""
        for block in self.blocks():
            lines, end, rest = (rest + block).rpartition(b"\n")
            if end:
                yield split_lines(decode(lines + end))
            if len(rest) > MAX_LINE_BYTES:
                raise self.error(f"has a line longer than {MAX_LINE_BYTES >> 20} MB")
        yield split_lines(decode(rest))

    def _expect_text(self) -> None:
        if self.head.startswith(ZIP):
            raise self.error("is a zip archive or a workbook, not text")
        if self.head.startswith(b"\xd0\xcf\x11\xe0"):
            raise self.error("is an old or encrypted Office file; save it as .xlsx, .csv or .eml")
        if not self.head.startswith(_UTF16) and _NUL_IN_FIRST_LINE.match(self.head):
            raise self.error("is not text, or is UTF-16 with no byte order mark; save it as UTF-8")


def split_lines(text: str) -> list[str]:
    """Not `str.splitlines`, which also cuts at form feeds and other characters that SMS hold."""
    lines = text.replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


@contextmanager
def opened(path: str) -> Iterator[Source]:
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        with ExitStack() as stack:
            file = sys.stdin.fileno() if path == STANDARD_INPUT else path
            stream = stack.enter_context(open(file, "rb", closefd=path != STANDARD_INPUT))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                yield Source(name, stack.enter_context(gzip.GzipFile(fileobj=stream)))
            else:
                yield Source(name, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data is damaged or cut short") from error
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error


def lines(path: str) -> Iterator[list[str]]:
    with opened(path) as source:
        yield from source.lines()
