"""A model as a file in the state folder.

Each process reads a copy of its own. A mapped file that is cut short would kill it with SIGBUS,
and one that is overwritten would give wrong verdicts. The copy is in numpy's memory, for which
Linux uses huge pages, and those make a look-up in the tables quicker.

The file is the model's own bytes, then a JSON stamp, the stamp's length and a CRC-32 of it all.
A file that fails the check is treated as missing: it is only a copy of what the store can rebuild.
"""

import struct
import zlib
from pathlib import Path

import msgspec
import numpy as np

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
    return _checked(np.frombuffer(data, np.uint8).copy().data)


def _checked(view: memoryview) -> tuple[Stamp, memoryview] | None:
    if len(view) < 2 * _WORD.size or _WORD.pack(zlib.crc32(view[:-4])) != view[-4:]:
        return None
    start = len(view) - 8 - _WORD.unpack(view[-8:-4])[0]
    return msgspec.json.decode(view[start:-8], type=Stamp), view[:start]


def read(file: Path) -> tuple[Stamp, memoryview] | None:
    try:
        return _checked(np.fromfile(file, np.uint8).data)
    except OSError:
        return None
