"""Fuzz the readers of attached files. They run here without their sandbox.

    python -m fuzz files -max_total_time=180 -timeout=3 FOLDER

FOLDER holds files to start from. An input fails if it crashes a parser, if what is read from it
could not be stored, or if finding its signals raises.
"""

from msgspec import msgpack

from filterd.message import Document, File
from filterd.policy import bait
from filterd.text.files import kinds
from filterd.text.files.reader import read_file

NAMES = ("a", "a.zip", "a.rar", "a.js", "a.html")


def check(data: bytes) -> None:
    name = NAMES[len(data) % len(NAMES)]
    kind = kinds.kind_of(name, data)
    kinds.danger(name, kind, data)
    file = read_file(name, kind, data, "")
    assert msgpack.decode(msgpack.encode(file), type=File) == file

    text, locked = data[:2000].decode(errors="replace"), File(traits=(("encrypted", name),))
    document = Document(text, files=(file, locked), captions=(("corp.example", text),))
    list(bait.findings(document, frozenset(["corp.example"])))
