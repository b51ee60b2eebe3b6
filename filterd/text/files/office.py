"""Office documents: the XML inside docx, xlsx, pptx, OpenDocument and OFD, and OLE and RTF.

The XML is read as a stream, whatever part it stands in, so text boxes and headers count too.
"""

import re
from collections.abc import Collection, Iterator
from io import BytesIO

import olefile
from lxml import etree

from filterd.text.charset import decode
from filterd.text.files.contents import Contents

MAX_PART_BYTES = 2 * 2**20
"""How much is read of one XML part."""
MAX_SHEET_BYTES = 2**18
"""A sheet has numbers, and seldom any text: that is in a part of its own."""

_MARKERS = frozenset(("[Content_Types].xml", "mimetype", "OFD.xml"))
_WORDLESS = re.compile(
    r"docProps/|.*/(?:theme|slideLayouts|slideMasters|notesMasters|printerSettings)/"
    r"|(?:.*/)?(?:styles\w*|settings|webSettings|fontTable|numbering|calcChain)\.xml$"
)
_LINES = frozenset(("p", "h", "si", "is", "br", "TextObject"))
_TEXTS = frozenset(("t", "TextCode"))
_OPEN_DOCUMENT_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:"
_LINK = re.compile(r"""(?i)(?:https?|ftp|file):[^\s"']+""")
_EMBEDDED = "\x01Ole10Native"
_RTF_OBJECT = re.compile(rb"\\objdata\b([\s0-9a-fA-F]*)")


def is_document(names: Collection[str]) -> bool:
    """Whether a zip with these members is one."""
    return not _MARKERS.isdisjoint(names)


def is_xml(name: str) -> bool:
    return name.endswith((".xml", ".rels"))


def xml_bytes(name: str) -> int:
    """How much to read of a part."""
    if _WORDLESS.match(name):
        return 0
    return MAX_SHEET_BYTES if name.startswith("xl/worksheets/") else MAX_PART_BYTES


def read_xml(data: bytes, contents: Contents) -> None:
    target = _Words(contents.links)
    etree.XMLParser(target=target, recover=True, resolve_entities=False).feed(data)  # type: ignore[call-overload]
    contents.add_text("".join(target.pieces))


class _Words:
    """A target for lxml's parser."""

    def __init__(self, links: list[str]) -> None:
        self.pieces: list[str] = []
        self._links = links
        self._open = [""]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append(tag)
        for name, value in attributes.items():
            is_external = name == "Target" and attributes.get("TargetMode") == "External"
            if is_external or name.endswith(("}href", "}instr")):
                self._links += _LINK.findall(value)

    def data(self, text: str) -> None:
        tag = self._open[-1]
        if tag.rpartition("}")[2] in _TEXTS or tag.startswith(_OPEN_DOCUMENT_TEXT):
            self.pieces.append(text)
        elif tag.endswith("}instrText"):
            self._links += _LINK.findall(text)

    def end(self, tag: str) -> None:
        if self._open.pop().rpartition("}")[2] in _LINES:
            self.pieces.append("\n")

    def close(self) -> None:
        pass


def read_ole(name: str, data: bytes, contents: Contents) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of each embedded file. The text of doc, xls and ppt is not read."""
    with olefile.OleFileIO(BytesIO(data)) as container:
        for path in container.listdir():
            if path[-1] == "EncryptedPackage":
                contents.note("encrypted", name)
            elif path[-1] == "_VBA_PROJECT":
                contents.note("script", name)
            elif path[-1] == _EMBEDDED:
                yield _packaged(container.openstream(path).read())


def read_rtf(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of each embedded file. The text is not read."""
    for found in _RTF_OBJECT.finditer(data):
        digits = b"".join(found[1].split())
        stream = BytesIO(bytes.fromhex(digits[: len(digits) & ~1].decode()))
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
