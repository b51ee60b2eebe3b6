"""Office documents: the XML inside docx, xlsx, pptx, OpenDocument and OFD.

The XML is read as a stream, whatever part it stands in, so text boxes and headers count too.
"""

import re
from collections.abc import Collection

from lxml import etree

from filterd.text.files.contents import Contents

MAX_PART_BYTES = 2 * 2**20
"""How much is read of one XML part."""
MAX_SHEET_BYTES = 2**18
"""Less is read of a worksheet, since a workbook keeps nearly all its text in another part."""

_MARKERS = frozenset(("[Content_Types].xml", "mimetype", "OFD.xml"))
_WORDLESS = re.compile(
    r"docProps/|.*/(?:theme|slideLayouts|slideMasters|notesMasters|printerSettings)/"
    r"|(?:.*/)?(?:styles\w*|settings|webSettings|fontTable|numbering|calcChain)\.xml$"
)
_LINES = frozenset(("p", "h", "si", "is", "br", "TextObject"))
_TEXTS = frozenset(("t", "TextCode"))
_OPEN_DOCUMENT_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:"
_LINK = re.compile(r"""(?i)(?:https?|ftp|file):[^\s"']+""")


def is_document(names: Collection[str]) -> bool:
    """Whether a zip with these members is a document."""
    return not _MARKERS.isdisjoint(names)


def is_xml(name: str) -> bool:
    return name.endswith((".xml", ".rels"))


def xml_bytes(name: str) -> int:
    """How much to read of a part."""
    if _WORDLESS.match(name):
        return 0
    return MAX_SHEET_BYTES if name.startswith("xl/worksheets/") else MAX_PART_BYTES


def read_xml(data: bytes, contents: Contents) -> None:
    if not data:
        return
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
