"""Files that are built to cost a reader its time or its memory. None does any other harm."""

import gzip
import io
import struct
import zipfile
import zlib
from collections.abc import Callable

from tests.attacks import files


def _zeros(megabytes: int) -> bytes:
    """As a raw deflate stream. Each megabyte packs alike, so one is packed and repeated."""
    packer = zlib.compressobj(9, wbits=-15)
    return (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)) * megabytes + b"\3\0"


def _gzipped(head: bytes, megabytes: int) -> bytes:
    return gzip.compress(head) + b"\x1f\x8b\x08" + bytes(7) + _zeros(megabytes) + bytes(8)


def nested(depth: int, width: int = 1) -> bytes:
    data = files.zipped({"note.txt": b"Minutes"})
    for _ in range(depth):
        data = files.zipped({f"{number}.zip": data for number in range(width)})
    return data


def many_members() -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for number in range(60_000):
            archive.writestr(str(number), b"")
    return out.getvalue()


def huge_image(side: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))
    rows = chunk(b"IDAT", b"\x78\xda" + _zeros(4 * side * side // 2**20 + 1))
    return b"\x89PNG\r\n\x1a\n" + head + rows + chunk(b"IEND", b"")


def _pdf(content: bytes, more: bytes = b"") -> bytes:
    """One page with this content, already deflated. A reader finds the objects with no index."""
    return (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R>>endobj\n"
        + b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n" % len(content)
        + content
        + b"\nendstream endobj\n"
        + more
        + b"trailer<</Root 1 0 R>>\n%%EOF"
    )


def slow_pdf() -> bytes:
    """It fills its page half a million times."""
    return _pdf(zlib.compress(b"0 0 m 595 9 l 580 842 l 7 830 l f\n" * 500_000))


def entities() -> bytes:
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    xml = f'<!DOCTYPE d [<!ENTITY e0 "ha">{levels}]><d><t>&e12;</t></d>'
    return files.zipped({"[Content_Types].xml": b"<a/>", "word/document.xml": xml.encode()})


HOSTILE: dict[str, Callable[[], bytes]] = {
    "10 GB of zeros.gz": lambda: _gzipped(b"", 10_000),
    "10 GB after a zip's signature.gz": lambda: _gzipped(b"PK\3\4", 10_000),
    "200 deep.zip": lambda: nested(200),
    "16 wide and 6 deep.zip": lambda: nested(6, 16),
    "60,000 members.zip": many_members,
    "14,000 pixels square.png": lambda: huge_image(14_000),
    "40,000 pixels square.png": lambda: huge_image(40_000),
    "4 GB of content.pdf": lambda: _pdf(b"\x78\xda" + _zeros(4000)),
    "slow to draw.pdf": slow_pdf,
    "nested entities.docx": entities,
    "cut short.docx": lambda: files.docx("会议纪要")[:9000],
    "cut short.pdf": lambda: files.pdf("会议纪要")[:600],
}
