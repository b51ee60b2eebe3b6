"""Opening a file or standard input, compressed or not, and reading it as text.

A file that is missing, damaged, too big or not text raises `InputError`.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath

import webencodings

from filterd.errors import InputError
from filterd.text.charset import decode, detected, named

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_FILE_BYTES = 1 << 30
"""The limit on a file that is read whole, unpacked. Mailboxes and `check --lines` are streamed."""
MAX_LINE_BYTES = 16 << 20

STANDARD_INPUT = "-"
ZIP = b"PK\x03\x04"
OLE = b"\xd0\xcf\x11\xe0"
OLD_OFFICE_FILE = "an old or encrypted Office file; save it as .xlsx, .csv or .eml"
NUL_IN_FIRST_LINE = re.compile(rb"[^\n\0]*+\n?\0")

_BLOCK = 1 << 20
_HEAD = 1 << 16
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CHINESE = ("utf-8", "gb18030", "big5")
_UTF8_CHINESE = re.compile(rb"(?:[\xe4-\xe9][\x80-\xbf]{2}){6}")
_CHINESE_BYTES = re.compile(rb"(?:[\x81-\xfe][@-\xfe]){4}")
_COMPRESSED_SUFFIX = re.compile(r"\.(?:gz|bz2|xz|zst)$")
# Dovecot compresses a mail in any of these, and leaves no sign of it in the file's name.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", lambda stream: gzip.GzipFile(fileobj=stream)),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.BZ2File),
    "xz": (rb"\xfd7zXZ\0", lzma.LZMAFile),
    "zstd": (rb"\x28\xb5\x2f\xfd", zstd.ZstdFile),
}


class Source:
    """An open file. `head` is its start, by which a reader can tell what kind it is."""

    def __init__(self, name: str, stream: io.BufferedIOBase, encoding: str = "") -> None:
        self.name, self._stream = name, stream
        self._encoding = encoding_named(encoding) if encoding else None
        self.head = stream.read1(_HEAD)

    @property
    def suffix(self) -> str:
        return PurePath(_COMPRESSED_SUFFIX.sub("", self.name.lower())).suffix

    def error(self, cause: str, line: int = 0) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}" if line else f"{self.name}: {cause}")

    def fill_head(self) -> bytes:
        """Read the whole head, and return it. A pipe may have given only part in the first read."""
        self.head += self._stream.read(_HEAD - len(self.head))
        return self.head

    def start(self) -> bytes:
        """The head without its byte order mark, and turned into UTF-8 if it was UTF-16 or 32."""
        head = self.fill_head()
        if self.is_wide():
            head = head.decode(
                self._encoding.name if self._encoding else "utf-16", "replace"
            ).encode()
        return head.removeprefix(codecs.BOM_UTF8)

    def blocks(self) -> Iterator[bytes]:
        """The file in blocks, each as soon as it arrives, so that a pipe is answered as it goes."""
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
        self._expect_text()
        return self.decoded(self.whole())

    def lines(self) -> Iterator[list[str]]:
        """Every line, blank ones too, some thousands at a time."""
        self._expect_text()
        if self.is_wide():
            # A byte 0x0A need not end a line here, so the file cannot be cut before it is decoded.
            yield split_lines(self.text())
            return
        rest, before = b"", 0
        for block in self.blocks():
            lines, end, rest = (rest + block).rpartition(b"\n")
            if end:
                yield split_lines(self.decoded(lines + end, before))
                before += lines.count(b"\n") + 1
            if len(rest) > MAX_LINE_BYTES:
                raise self.error(f"has a line longer than {MAX_LINE_BYTES >> 20} MB")
        yield split_lines(self.decoded(rest, before))

    def decoded(self, data: bytes, lines_before: int = 0) -> str:
        """The first bytes that are not ASCII settle the encoding, if none was named."""
        if not self._encoding and not data.isascii():
            self._encoding = _likeliest(data)
        try:
            text = (self._encoding or detected(data)).codec_info.decode(data)[0]
            return text if lines_before else text.removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            good = error.object[: error.start].decode(error.encoding, "replace")
            cause = f"damaged, or not in {error.encoding}; name the file's own with --encoding"
            raise self.error(cause, lines_before + good.count("\n") + 1) from error
        except UnicodeError as error:
            raise self.error("is not in the encoding that --encoding names") from error

    def is_wide(self) -> bool:
        name = self._encoding.name if self._encoding else ""
        marked = self.head.startswith(_UTF16) and not self.head.startswith(codecs.BOM_UTF32_LE)
        return marked or name.startswith(("utf-16", "utf-32"))

    def _expect_text(self) -> None:
        if self.head.startswith(ZIP):
            raise self.error("is a zip archive or a workbook, not text")
        if self.head.startswith(OLE):
            raise self.error(f"is {OLD_OFFICE_FILE}")
        if not self.is_wide() and NUL_IN_FIRST_LINE.match(self.head):
            raise self.error(
                "is not text, or is UTF-32, or UTF-16 with no byte order mark; give --encoding"
            )


def encoding_named(name: str) -> webencodings.Encoding:
    """Look up an encoding by the name that mail or Python uses for it."""
    try:
        if not name.lower().startswith("utf") and (known := named(name)):
            return known
        "a".encode(name)  # Raises for a codec that is not for text.
        return webencodings.Encoding(name.lower(), codecs.lookup(name))
    except (LookupError, UnicodeError):
        raise InputError(f"{name} is not an encoding; try utf-8, gb18030 or big5") from None


def _likeliest(data: bytes) -> webencodings.Encoding:
    """Detect the encoding, allowing for damage.

    One bad byte makes the detector rule out the true encoding, and pick one in which any bytes are
    valid. The file would then be read as nonsense, where it should be refused.
    """
    # A byte order mark wins.
    guess = webencodings.decode(data[:3], detected(data, enough=_BLOCK))[1]
    if guess.name == "gb18030" and _UTF8_CHINESE.search(data):
        return webencodings.UTF8
    takes_any_byte = len(guess.codec_info.decode(b"\xc4\xa1", "replace")[0]) == 2
    if not (takes_any_byte and _CHINESE_BYTES.search(data)):
        return guess
    return encoding_named(min(_CHINESE, key=lambda name: decode(data, name).count("\ufffd")))


def split_lines(text: str) -> list[str]:
    """Not `str.splitlines`, which also cuts at form feeds and other characters that SMS hold."""
    lines = text.replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


@contextmanager
def opened(path: str, encoding: str = "") -> Iterator[Source]:
    name = "standard input" if path == STANDARD_INPUT else path
    compression = ""
    try:
        with ExitStack() as stack:
            file = sys.stdin.fileno() if path == STANDARD_INPUT else path
            stream = stack.enter_context(open(file, "rb", closefd=path != STANDARD_INPUT))
            for kind, (magic, unpacked) in _COMPRESSIONS.items():
                if re.match(magic, stream.peek(10)):
                    compression = kind
                    yield Source(name, stack.enter_context(unpacked(stream)), encoding)
                    return
            yield Source(name, stream, encoding)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        # gzip and bz2 raise an OSError with no number for bad data.
        cause = getattr(error, "strerror", "") or f"the {compression} data is damaged or cut short"
        raise InputError(f"{name}: {cause}") from error


def lines(path: str, encoding: str = "") -> Iterator[list[str]]:
    with opened(path, encoding) as source:
        yield from source.lines()
