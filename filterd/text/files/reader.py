"""Reading one attached file, and the files inside it, each by its kind.

A parser's error marks the file as damaged, and a limit as unreadable. What was found before either
is kept.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from PIL.Image import DecompressionBombError

from filterd.message import File, FileKind
from filterd.text.charset import decode
from filterd.text.files import archives, images, kinds, legacy, office, pages, pdf
from filterd.text.files.archives import Member
from filterd.text.files.contents import MAX_TEXT, Contents

MAX_DEPTH = 4
"""How deep a file may lie in archives and documents."""
MAX_MEMBERS = 20_000
MAX_MEMBER_BYTES = 64 * 2**20
MAX_OPENED = 30
"""How many documents, pages and images in an archive are read. The rest give only their kind."""


def read_file(name: str, kind: FileKind, data: bytes, charset: str) -> File:
    reader = _Reader(kind)
    reader.read(name, kind, data, 0, charset)
    return reader.contents.file()


class _Reader:
    def __init__(self, kind: FileKind) -> None:
        self.contents = Contents(kind)
        self._opened = self._seen = 0

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RecursionError, DecompressionBombError):
            self.contents.note("unreadable", name)
        except Exception:  # Each library has errors of its own, and lets others through.
            self.contents.note("damaged", name)

    def read(
        self,
        name: str,
        kind: FileKind,
        data: bytes,
        depth: int,
        charset: str = "",
        *,
        in_project: bool = False,
    ) -> None:
        contents = self.contents
        if depth > MAX_DEPTH:
            contents.note("unreadable", name)
            return
        with self._trying(name):
            if kind == "archive":
                self._read_archive(name, data, depth, in_project)
            elif kind == "pdf":
                self._read_embedded(pdf.read_pdf(name, data, contents), depth)
            elif kind == "document" and not data.startswith(kinds.OLE):
                self._read_embedded(legacy.read_rtf(data, contents), depth)
            elif kind == "document":
                self._read_embedded(legacy.read_ole(name, data, contents), depth)
            elif kind == "image":
                images.read_image(data, contents)
            elif kind == "text":
                contents.add_text(decode(data[: 4 * MAX_TEXT], charset))
            elif kind == "page":
                for image in pages.read_page(name, decode(data, charset), contents):
                    self.read(name, kinds.kind_of("", image), image, depth + 1)

    def _read_embedded(self, files: Iterable[tuple[str, bytes]], depth: int) -> None:
        for name, data in files:
            self.contents.members.append(name)
            kind = kinds.kind_of(name, data)
            self.contents.note(kinds.danger(name, kind, data), name)
            self.read(name, kind, data, depth + 1)

    def _read_archive(self, name: str, data: bytes, depth: int, in_project: bool) -> None:
        contents = self.contents
        members: list[Member] = []
        # An unpacker gives the members that come before any damage, so those still count.
        with self._trying(name):
            members.extend(islice(archives.members(name, data), MAX_MEMBERS + 1))
        if len(members) > MAX_MEMBERS:
            contents.note("unreadable", name)
        names = [member.name for member in members]
        is_document = office.is_document(names)
        if not is_document or kinds.ending(name) == "zip":
            contents.members += filter(None, names)
        elif not depth:
            contents.kind = "document"
        if "AndroidManifest.xml" in names and "classes.dex" in names:
            contents.note("program", name)
        in_project = in_project or kinds.is_project(names)
        for member in members:
            if member.encrypted:
                contents.note("encrypted", name)
            with self._trying(name):
                if is_document and office.is_xml(member.name):
                    office.read_xml(self._unpack(member, office.xml_bytes(member.name)), contents)
                else:
                    self._read_member(member, depth, in_project)

    def _read_member(self, member: Member, depth: int, in_project: bool) -> None:
        contents, name, last = self.contents, member.name, kinds.ending(member.name)
        self._seen += 1
        # The number of members bounds the heads, so they are not charged as unpacked bytes.
        size = archives.head_bytes(self._seen)
        head = b""
        try:
            head = member.read(size) if member.read else b""
        finally:
            # The name counts even if the member cannot be unpacked.
            kind = kinds.kind_of(name, head)
            contents.note(kinds.danger(name, kind, head, in_project=in_project), name)
        if last in ("zip", "rar") and len(head) == size:
            # The archive's signature may come later than the head that was read.
            kind = "archive"
        # A project's own pages have scripts and sign-in forms.
        if kind in ("other", "program", "disk image") or (in_project and kind in ("page", "text")):
            return
        self._opened += 1
        # An inner archive could hide a program, so failing to read all of one marks the file.
        # Documents and saved mails are exempt, since honest archives hold hundreds of them.
        must_read = kind == "archive" and last not in kinds.DOCUMENTS | kinds.MAILS
        if not must_read and (self._opened > MAX_OPENED or not contents.bytes_left):
            return
        data = self._unpack(member, 4 * MAX_TEXT if kind == "text" else MAX_MEMBER_BYTES)
        if len(data) < MAX_MEMBER_BYTES and contents.bytes_left:
            self.read(name, kind, data, depth + 1, in_project=in_project)
        elif must_read:
            contents.note("unreadable", name)

    def _unpack(self, member: Member, size: int) -> bytes:
        if not self.contents.bytes_left:
            raise MemoryError
        data = member.read(min(size, self.contents.bytes_left)) if member.read else b""
        self.contents.bytes_left -= len(data)
        return data
