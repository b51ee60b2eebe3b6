"""The members of a zip, 7z, RAR, cabinet or tar archive, of a saved mail, or of a compressed file.

Nothing is written to disk, and nothing is unpacked until it is asked for. Unpacking RAR takes an
outside program, so what is compressed in one gives only its name. The same goes for a cabinet.
"""

import bz2
import email
import gzip
import lzma
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from typing import IO, NamedTuple

from filterd.text.charset import decode
from filterd.text.files import kinds
from filterd.text.mail.headers import decode_value

MAX_SOLID_BYTES = 32 * 2**20
"""A 7z archive is unpacked whole or not at all, and only if it holds no more than this."""

LONG_HEADS, SHORT_HEAD_BYTES = 500, 2048
"""After this many members, only a short head of each is unpacked. That is enough to recognise
every kind of file but a disk image."""

_KEPT_BYTES, _MOST_KEPT = 2**20, 64 * 2**20
"""How much of one member of a tar archive is kept in memory, and how much of all together."""
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1
_ZIP_END_BYTES = 22
_STREAMS: dict[bytes, Callable[[IO[bytes]], IO[bytes]]] = {
    b"\x1f\x8b\x08": gzip.open,  # type: ignore[dict-item]
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}


class Member(NamedTuple):
    name: str
    read: Callable[[int], bytes] | None
    """Takes a size, and gives that much of the member's start. `None` if it cannot be unpacked."""
    encrypted: bool = False


def head_bytes(number: int) -> int:
    """How much is unpacked of the member with this number, to tell its kind."""
    return kinds.HEAD_BYTES if number <= LONG_HEADS else SHORT_HEAD_BYTES


def members(name: str, data: bytes) -> Iterator[Member]:
    """An archive whose very names are encrypted gives one member, with no name."""
    others = _of_other_format(name, data)
    if others is None:
        yield from _of_zips(data)
        return
    if kinds.ending(name) == "zip":
        # An unpacker finds a zip from its end, so another archive may stand before it as a decoy.
        with suppress(zipfile.BadZipFile):
            yield from _of_zips(data)
    yield from others


def _of_other_format(name: str, data: bytes) -> Iterator[Member] | None:
    """`None` if it can only be a zip."""
    if kinds.ending(name) in kinds.MAILS and kinds.kind_of("", data) != "archive":
        return _of_mail(name, data)
    if data.startswith(kinds.RAR) or kinds.is_late_rar(name, data):
        return _of_rar(data)
    # A tar archive begins with a file's name, so a few letters are not enough of a signature.
    if data.startswith(b"MSCF\0\0\0\0"):
        return _of_cabinet(data)
    if data.startswith(b"7z\xbc\xaf"):
        return _of_7z(data)
    if data[:3] in _STREAMS:
        return _of_stream(name, data)
    return _of_tar(data) if _is_tar(data) and not data.startswith(b"PK\3\4") else None


def _is_tar(data: bytes) -> bool:
    return data.startswith(b"ustar", 257)


def _of_stream(name: str, data: bytes) -> Iterator[Member]:
    """A compressed tar archive, or else one file, whose name lacks the last ending."""

    def read(size: int) -> bytes:
        return _STREAMS[data[:3]](BytesIO(data)).read(size)

    if _is_tar(read(tarfile.BLOCKSIZE)):
        yield from _of_tar(data)
    else:
        yield Member(name.rpartition(".")[0] or name, read)


def _of_zips(data: bytes) -> Iterator[Member]:
    """Where zips are joined end to end, one unpacker shows the first and another the last."""
    end, opened = len(data), False
    while (end := data.rfind(kinds.ZIP_END, 0, end)) >= 0:
        try:
            archive = zipfile.ZipFile(BytesIO(data[: end + _ZIP_END_BYTES]))
        except zipfile.BadZipFile:
            continue
        opened = True
        yield from _of_zip(archive)
        # A zip that is stored inside this one is a member, and is read as such.
        end = max(min([end, *(entry.header_offset for entry in archive.infolist())]), 0)
    if not opened:
        raise zipfile.BadZipFile


def _of_zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    def read(entry: zipfile.ZipInfo, size: int) -> bytes:
        # Windows packs large files by a method that Python lacks.
        with suppress(NotImplementedError), archive.open(entry) as member:
            return member.read(size)
        return b""

    for entry in archive.infolist():
        if not entry.filename.endswith("/"):
            name, locked = entry.filename, bool(entry.flag_bits & _ENCRYPTED)
            if not entry.flag_bits & _UTF8_NAME:
                # It is in the sender's code page, and zipfile takes that for the American one.
                name = decode(name.encode("cp437", "replace"))
            yield Member(name, None if locked else partial(read, entry), locked)


def _of_cabinet(data: bytes) -> Iterator[Member]:
    """[MS-CAB] 2.1 and 2.3: each entry is 16 bytes, and then a name that ends in a zero."""
    at, count = struct.unpack_from("<I8xH", data, 16)
    if not count:
        raise ValueError("a cabinet has at least one file")
    for _ in range(count):
        end = data.index(b"\0", at + 16)
        yield Member(decode(data[at + 16 : end]), None)
        at = end + 1


def _of_mail(name: str, data: bytes) -> Iterator[Member]:
    """The files of a saved mail, or the page of a saved web page."""
    is_page = kinds.ending(name) != "eml"
    for part in email.message_from_bytes(data).walk():
        if is_page:
            inner = f"{name}.html" if part.get_content_type() == "text/html" else ""
        else:
            inner = decode_value(part.get_filename("").encode(errors="replace"))
        if inner and isinstance(content := part.get_payload(decode=True), bytes):
            yield Member(inner, partial(_start, content))
            if is_page:
                return


def _start(content: bytes, size: int) -> bytes:
    return content[:size]


def _of_tar(data: bytes) -> Iterator[Member]:
    """Going back in a compressed stream unpacks it again, so each member's start is kept."""
    archive = tarfile.open(fileobj=BytesIO(data))  # noqa: SIM115 - it holds no file open

    def read(entry: tarfile.TarInfo, kept: bytes, size: int) -> bytes:
        if min(size, entry.size) <= len(kept):
            return kept[:size]
        member = archive.extractfile(entry)
        return member.read(size) if member else b""

    room = _MOST_KEPT
    for number, entry in enumerate(filter(tarfile.TarInfo.isfile, archive), 1):
        kept = read(entry, b"", _KEPT_BYTES if room > 0 else head_bytes(number))
        room -= len(kept)
        yield Member(entry.name, partial(read, entry, kept))


def _of_7z(data: bytes) -> Iterator[Member]:
    import py7zr

    try:
        archive = py7zr.SevenZipFile(BytesIO(data))
    except py7zr.PasswordRequired:
        yield Member("", None, encrypted=True)
        return
    entries = [entry for entry in archive.list() if not entry.is_directory]
    locked = archive.needs_password()
    readable = not locked and sum(entry.uncompressed for entry in entries) <= MAX_SOLID_BYTES

    @cache
    def unpacked() -> py7zr.io.BytesIOFactory:
        files = py7zr.io.BytesIOFactory(MAX_SOLID_BYTES)
        archive.extractall(factory=files)
        return files

    def read(name: str, size: int) -> bytes:
        member = unpacked().products[name]
        member.seek(0)
        return member.read(size)

    for entry in entries:
        yield Member(entry.filename, partial(read, entry.filename) if readable else None, locked)


def _of_rar(data: bytes) -> Iterator[Member]:
    import rarfile

    # Skip comments. To unpack one, rarfile would run an outside program that may be missing.
    rarfile.RAR_MAX_COMMENT = -1
    archive = rarfile.RarFile(BytesIO(data), part_only=True)

    def read(entry: rarfile.RarInfo, size: int) -> bytes:
        return data[entry.data_offset : entry.data_offset + min(size, entry.compress_size)]

    if archive.needs_password() and not archive.infolist():
        yield Member("", None, encrypted=True)
    for entry in archive.infolist():
        if not entry.is_dir():
            # Before RAR 5 a name may be in the sender's code page, which rarfile takes for UTF-16.
            is_unicode = not entry.orig_filename or entry.flags & rarfile.RAR_FILE_UNICODE
            name = entry.filename if is_unicode else decode(entry.orig_filename)
            locked = entry.needs_password()
            is_plain = entry.compress_type == rarfile.RAR_M0 and not locked
            yield Member(name, partial(read, entry) if is_plain else None, locked)
