"""A model as a file in the state folder.

Each process reads a copy of its own. A mapped file that is cut short would kill it with SIGBUS,
and one that is overwritten would give wrong verdicts.

The file is the model's own bytes, then a JSON stamp, the stamp's length and a CRC-32 of it all.
A file that fails the check is treated as missing: it is only a copy of what the store can rebuild.
"""

import struct
import zlib
from pathlib import Path

import msgspec

from filterd.config import Settings
from filterd.message import Channel, Label

_WORD = struct.Struct("<I")


class Stamp(msgspec.Struct, frozen=True):
    fingerprint: str
    edition: int = 0
    """When it was fitted, in Unix microseconds. Zero for a model that has had no examples."""
    position: int = 0
    examples: dict[Label, int] = {}


def path(settings: Settings, channel: Channel) -> Path:
    return Path(settings.state, f"{channel}.model")


def pack(stamp: Stamp, model: bytes) -> bytes:
    encoded = msgspec.json.encode(stamp)
    tail = encoded + _WORD.pack(len(encoded))
    return b"".join((model, tail, _WORD.pack(zlib.crc32(tail, zlib.crc32(model)))))


def unpack(data: bytes) -> tuple[Stamp, memoryview] | None:
    view = memoryview(data)
    if len(view) < 2 * _WORD.size or _WORD.pack(zlib.crc32(view[:-4])) != view[-4:]:
        return None
    start = len(view) - 8 - _WORD.unpack(view[-8:-4])[0]
    return msgspec.json.decode(view[start:-8], type=Stamp), view[:start]


def read(file: Path) -> tuple[Stamp, memoryview] | None:
    try:
        return unpack(file.read_bytes())
    except OSError:
        return None
