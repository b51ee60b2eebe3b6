"""What a file is, by its content, and what a double click would do with it, by its name.

Nothing here raises or parses, so it is safe in the process that serves mail.
"""

import re

from filterd.message import FileKind, Trait
from filterd.text.fold import fold_text

HEAD_BYTES = 40_000
"""Enough for every signature. That of ISO 9660 stands at byte 32,769."""
OLE = bytes.fromhex("d0cf11e0a1b11ae1")

_SIGNATURES: dict[FileKind, re.Pattern[bytes]] = {
    # ELF, Mach-O and a Windows shortcut. A Windows program takes two looks, in `_is_pe`.
    "program": re.compile(rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|L\0\0\0\x01\x14\x02\0"),
    "archive": re.compile(
        rb"PK\x03\x04|7z\xbc\xaf'\x1c|Rar!\x1a\x07|\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ\0|.{257}ustar",
        re.DOTALL,
    ),
    "disk image": re.compile(rb"conectix|vhdxfile|KDMV|.{32769}(?:CD001|BEA01)", re.DOTALL),
    "document": re.compile(re.escape(OLE)),
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavif",
        re.DOTALL,
    ),
    "page": re.compile(
        rb"(?:\xef\xbb\xbf)?(?:\s|<\?.{0,200}?>|<!--.{0,1000}?-->){0,100}"
        rb"<(?:!doctype\s+)?(?:html|svg|head|body|script|form)\b",
        re.DOTALL | re.IGNORECASE,
    ),
    # Readers allow anything before the header, in the first kilobyte.
    "pdf": re.compile(rb".{0,1024}?%PDF-", re.DOTALL),
}
_ZIP_END = b"PK\x05\x06"
_ZIP_TAIL = 2**16 + 22


def _endings(words: str) -> frozenset[str]:
    return frozenset(words.split())


PROGRAMS = _endings(
    """exe scr pif cpl msi msp msix msixbundle appx appinstaller application lnk chm hta xll msc
    apk dmg iso vhd vhdx vbe jse wsf wsh scf"""
)
"""A double click runs or mounts these, and they have no other use."""
_SCRIPTS = _endings("bat cmd js vbs ps1 jar reg")
"""It runs these too, but a folder of source code or a saved web page holds them by right."""
_CODE = _endings("sh command url dll")
_PAGES = _endings("htm html shtml xhtml xht svg")
DOCUMENTS = _endings("pdf doc docx xls xlsx ppt pptx wps ofd txt rtf jpg jpeg png gif mp3 mp4")


def kind_of(name: str, data: bytes, media: str = "") -> FileKind:
    """`data` may be just the file's head. Text has no signature, so its name or `media` tells."""
    if _is_pe(data):
        return "program"
    for kind, signature in _SIGNATURES.items():
        if signature.match(data, 0, HEAD_BYTES):
            return kind
    # A zip is found from its end, so anything may stand before it.
    if ending(name) == "zip" and _ZIP_END in data[-_ZIP_TAIL:]:
        return "archive"
    if ending(name) in _PAGES or media in ("text/html", "image/svg+xml"):
        return "page"
    return "text" if ending(name) in ("txt", "csv") or media.startswith("text/") else "other"


def _is_pe(data: bytes) -> bool:
    return data[:2] == b"MZ" and data.startswith(b"PE\0\0", int.from_bytes(data[60:64], "little"))


def _parts(name: str) -> list[str]:
    # Windows drops the dots and spaces at the end of a name.
    leaf = re.split(r"[/\\]", name)[-1]
    return [part.strip() for part in fold_text(leaf).rstrip(". ").split(".")]


def ending(name: str) -> str:
    *stem, last = _parts(name)
    return last if stem else ""


def poses(name: str) -> bool:
    """Whether a name has a document's ending before its true one, as 会议资料.pdf.exe has."""
    parts = _parts(name)
    return len(parts) > 2 and parts[-2] in DOCUMENTS and parts[-1] not in DOCUMENTS


def danger(name: str, kind: FileKind, *, in_project: bool = False) -> Trait | None:
    """`in_project` says that the file lies among many others, as source code does."""
    last = ending(name)
    if last in PROGRAMS or kind == "disk image" or (kind == "program" and last == "com"):
        return "program"
    if last in _SCRIPTS or kind == "program":
        return "script" if in_project and not poses(name) else "program"
    if last in _CODE:
        return "program" if poses(name) else "script"
    return None
