"""What a file is, by its content, and what a double click would do with it, by its name.

Nothing here raises or parses, so it is safe in the process that serves mail.
"""

import re
from collections.abc import Iterable

from filterd.message import FileKind, Trait
from filterd.text.bounds import cached_if_short
from filterd.text.files import jscript
from filterd.text.fold import fold_text

HEAD_BYTES = 40_000
"""Enough for every signature. That of ISO 9660 stands at byte 32,769."""
OLE = bytes.fromhex("d0cf11e0a1b11ae1")
RAR, ZIP_END = b"Rar!\x1a\x07", b"PK\x05\x06"

_SIGNATURES: dict[FileKind, re.Pattern[bytes]] = {
    # ELF, Mach-O and a Windows shortcut. `_is_pe` recognises a Windows program.
    "program": re.compile(rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|L\0\0\0\x01\x14\x02\0"),
    "archive": re.compile(
        rb"PK\x03\x04|7z\xbc\xaf'\x1c|Rar!\x1a\x07|\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ\0|.{257}ustar"
        rb"|MSCF\0\0\0\0",
        re.DOTALL,
    ),
    "disk image": re.compile(
        rb"conectix|vhdxfile|KDMV|\xeb.\x90(?:MSDOS|.{507}\x55\xaa)|.{32769}(?:CD001|BEA01)",
        re.DOTALL,
    ),
    "document": re.compile(re.escape(OLE) + rb"|\{\\rt"),
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavif",
        re.DOTALL,
    ),
    # The group is atomic, or a run of comments could be divided in exponentially many ways.
    "page": re.compile(
        rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.{0,200}?>|<!--.{0,1000}?-->){0,100}"
        rb"<(?:!doctype\s+)?(?:html|svg|head|body|script|form)\b",
        re.DOTALL | re.IGNORECASE,
    ),
    # Readers allow anything before the header, in the first kilobyte.
    "pdf": re.compile(rb".{0,1024}?%PDF-", re.DOTALL),
}
_MARKUP = re.compile(rb"<(?:html|svg|body|script|form|input|meta)[\s>]", re.IGNORECASE)
_DOS_CALL, _MOST_DOS_BYTES = b"\xcd\x21", 65_280
_RAR_START = 2**21
"""How far into a file WinRAR looks for an archive. It expects a self-extractor before that, but
skips whatever is there."""


def _endings(words: str) -> frozenset[str]:
    return frozenset(words.split())


PROGRAMS = _endings(
    """exe scr pif cpl msi msp msix msixbundle appx appinstaller application lnk chm hta xll msc
    apk dmg iso vhd vhdx vbs vbe jse wsf wsh wsc scf library-ms search-ms settingcontent-ms"""
)
"""A double click runs or mounts these, and they have no other use."""
ALSO_WORDS = _endings("application msc")
"""These endings of programs are also words that end honest names, as in Job.Application."""
_SCRIPTS = _endings("bat cmd js ps1 jar reg")
"""A double click runs these too, but they are normal in source code or a saved web page."""
SOURCE_SCRIPTS = _endings("js ps1")
"""Developers send these one at a time, so the ending alone does not count as a program."""
_PAPERWORK = re.compile(
    r"(?:(?<![a-z])(?:invoice|receipt|order|payment|statement|scan|doc|document)(?![a-z])"
    r"|发票|请求书|订单|账单|合同).{0,20}\d{3}"
)
_CODE = _endings("sh command url dll iqy xla xlam ppam")
_BUILT = _endings("core dmp o so ko dylib elf axf bin")
"""Dumps, libraries and firmware have a program's signature, but no click runs them."""
_HTML = _endings("htm html shtml xhtml xht")
_PAGES = _HTML | {"svg"}
_SOURCES = _SCRIPTS | _endings(
    """c cc cpp h hpp cs java class kt go rs py rb php pl lua r m swift ts tsx jsx mjs vue sql sh
    psm1 dll so"""
)
_BESIDE_SOURCES = _HTML | _endings("css scss json yml yaml toml ini config gradle md")
_SITE_PAGES = 3
MAILS = _endings("eml mht mhtml")
"""These are read as archives of their parts."""
DOCUMENTS = _endings("pdf doc docx xls xlsx ppt pptx wps ofd txt rtf jpg jpeg png gif mp3 mp4")


def kind_of(name: str, data: bytes, media: str = "") -> FileKind:
    """`data` may be just the file's head. Text, having no signature, goes by name or `media`."""
    last = ending(name)
    if _is_pe(data):
        return "program"
    kind = next((k for k, sign in _SIGNATURES.items() if sign.match(data, 0, HEAD_BYTES)), None)
    # The name chooses what opens a file. An unpacker finds a zip from its end and a browser skips
    # what is not markup, so another kind's signature may stand before either.
    if (last == "zip" and ZIP_END in data) or is_late_rar(name, data):
        return "archive"
    if last in _PAGES and kind in ("image", "pdf", "document") and _MARKUP.search(data):
        return "page"
    # A mail or a script may only quote the header of a PDF.
    is_quoted = kind == "pdf" and last in MAILS | ALSO_WORDS and not data.startswith(b"%PDF-")
    if kind and not is_quoted:
        return kind
    if last in MAILS:
        return "archive"
    if last == "com" and len(data) <= _MOST_DOS_BYTES and _DOS_CALL in data:
        return "program"
    if last in _PAGES or media in ("text/html", "image/svg+xml"):
        return "page"
    return "text" if last in ("txt", "csv") or media.startswith("text/") else "other"


def is_late_rar(name: str, data: bytes) -> bool:
    """Whether it is a RAR archive that starts after something else."""
    is_named = ending(name) == "rar" and not _SIGNATURES["archive"].match(data)
    return is_named and data.find(RAR, 0, _RAR_START) > 0


def _is_pe(data: bytes) -> bool:
    return data[:2] == b"MZ" and data.startswith(b"PE\0\0", int.from_bytes(data[60:64], "little"))


def leaf(path: str) -> str:
    """A file's name without its folders, which may be written as on Windows."""
    return path.replace("\\", "/").rpartition("/")[2]


@cached_if_short(200, 256)
def _parts(name: str) -> list[str]:
    # Windows drops the dots and spaces at the end of a name.
    return [part.strip() for part in fold_text(leaf(name)).rstrip(". ").split(".")]


def ending(name: str) -> str:
    *stem, last = _parts(name)
    return last if stem else ""


def poses(name: str) -> bool:
    """Whether a name has a document's ending before its true one, as 会议资料.pdf.exe has."""
    parts = _parts(name)
    return len(parts) > 2 and parts[-2] in DOCUMENTS and parts[-1] not in DOCUMENTS


def is_project(names: Iterable[str]) -> bool:
    """Whether these files are source code or a web site. Notes and pictures do not make one."""
    # macOS adds a ._ file for each file that it packs.
    endings = [ending(name) for name in names if "/._" not in f"/{name}"]
    sources = sum(last in _SOURCES for last in endings)
    if sources and sources + sum(last in _BESIDE_SOURCES for last in endings) > 1:
        return True
    return sum(last in _HTML for last in endings) >= _SITE_PAGES


def danger(name: str, kind: FileKind, data: bytes, *, in_project: bool = False) -> Trait | None:
    """Whether the file counts as a "program", as a mere "script", or as neither.

    `data` may be just the file's head, or empty if the file cannot be unpacked.
    """
    last = ending(name)
    if last in ALSO_WORDS and kind in ("pdf", "document", "image", "archive"):
        return None
    if last in PROGRAMS or kind == "disk image" or (kind == "program" and last == "com"):
        return "program"
    if last in SOURCE_SCRIPTS and kind != "program" and not in_project:
        head = data[:HEAD_BYTES] if last == "js" else b""
        if jscript.cannot_run(head):
            return None
        is_bait = poses(name) or _PAPERWORK.search(_parts(name)[0])
        return "program" if is_bait or jscript.uses_windows(head) else "script"
    if last in _SCRIPTS or (kind == "program" and last not in _BUILT):
        # Libraries have names such as jquery.pdf.js.
        return "script" if in_project and (last == "js" or not poses(name)) else "program"
    if last in _CODE or kind == "program":
        return "program" if poses(name) else "script"
    return None
