"""The older Office documents: doc, xls and ppt, which are OLE containers, and RTF.

Each reader adds the text, links and QR codes, and yields the name and bytes of each embedded file.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from typing import Literal

import office_oxide
import olefile

from filterd.text.bounds import Budget
from filterd.text.charset import decode
from filterd.text.files import images
from filterd.text.files.contents import Contents
from filterd.text.rtf import rtf_text

MAX_PICTURES = 10
MAX_WORKBOOK_BYTES = 16 * 2**20
"""The library reads all of a workbook or none, and a larger one would use up the memory."""

_FORMATS: dict[str, Literal["doc", "xls", "ppt"]] = {
    "worddocument": "doc",
    "workbook": "xls",
    "book": "xls",
    "powerpoint document": "ppt",
}
"""Each format, by the lower-case name of the stream that holds its text."""
_PICTURE_STREAMS = ("data", "pictures", "worddocument")
_PICTURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff[\xdb\xe0\xe1]")
_EMBEDDED = "\x01ole10native"
_WIDE_LINK = re.compile(rb"h\0t\0t\0p\0(?:s\0)?:\0/\0/\0(?:[!#-~]\0){1,500}")
_FIELD_LINK = re.compile(rb'HYPERLINK\s{1,9}"(https?://[!#-~]{1,500})"')
_RTF_OBJECT = re.compile(rb"\\objdata\b([\s0-9a-fA-F]*)")
_RTF_PICTURE = re.compile(rb"[\s}]((?:89504e47|ffd8ff)[\s0-9a-f]*)", re.IGNORECASE)


def read_ole(name: str, data: bytes, contents: Contents) -> Iterator[tuple[str, bytes]]:
    with olefile.OleFileIO(BytesIO(data)) as container:
        paths = container.listdir()
        for path in paths:
            if (stream := path[-1].lower()) == "encryptedpackage":
                contents.note("encrypted", name)
            elif stream == "_vba_project":
                contents.note("script", name)
            elif stream == _EMBEDDED:
                yield _packaged(container.openstream(path).read())
        streams = [path[0].lower() for path in paths if len(path) == 1]
        if not (main := next((each for each in _FORMATS if each in streams), "")):
            return
        for stream in dict.fromkeys((main, *_PICTURE_STREAMS)):
            content = container.openstream(stream).read() if stream in streams else b""
            contents.links += (link.decode("utf-16-le") for link in _WIDE_LINK.findall(content))
            if stream in _PICTURE_STREAMS:
                _search((content[at.start() :] for at in _PICTURE.finditer(content)), contents)
        if _FORMATS[main] == "xls" and container.get_size(main) > MAX_WORKBOOK_BYTES:
            return
    try:
        contents.add_text(office_oxide.Document.from_bytes(data, _FORMATS[main]).plain_text())
    except office_oxide.OfficeOxideError as error:
        if "encrypt" not in str(error).lower():
            raise
        contents.note("encrypted", name)


def read_rtf(data: bytes, contents: Contents) -> Iterator[tuple[str, bytes]]:
    # The text is read first, because a broken object raises and would then hide it.
    contents.add_text(rtf_text(data, Budget()))
    contents.links += (link.decode() for link in _FIELD_LINK.findall(data))
    _search((_unhexed(found[1]) for found in _RTF_PICTURE.finditer(data)), contents)
    for found in _RTF_OBJECT.finditer(data):
        stream = BytesIO(_unhexed(found[1]))
        # [MS-OLEDS] 2.2.5: a version and a format, then four fields, each after its length.
        stream.seek(8)
        kind, _, _, native = (
            stream.read(int.from_bytes(stream.read(4), "little")) for _ in range(4)
        )
        if not kind.endswith(b"\0") or stream.tell() == len(kind) + 12:
            raise ValueError("an object with no header")
        if kind.lower() == b"package\0":
            yield _packaged(bytes(4) + native)
        else:
            yield "", native


def _packaged(stream: bytes) -> tuple[str, bytes]:
    """An Object Packager's file: a label, its path, a temporary path, and then its bytes."""
    _, path, rest = stream[6:].split(b"\0", 2)
    return decode(path), rest[8 + int.from_bytes(rest[4:8], "little") + 4 :]


def _unhexed(text: bytes) -> bytes:
    digits = text.translate(None, b" \t\r\n\v\f")
    return bytes.fromhex(digits[: len(digits) & ~1].decode())


def _search(pictures: Iterable[bytes], contents: Contents) -> None:
    """A signature can occur by chance, so a picture that does not decode is not damage."""
    for picture in islice(pictures, MAX_PICTURES):
        with suppress(Exception):
            images.read_image(picture, contents)
