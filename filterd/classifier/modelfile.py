"""A model as a file in the state folder.

Each process reads the file into memory, and does not map it. A mapped file that was cut short would
kill the process with SIGBUS, and one that was overwritten would give wrong verdicts. The memory is
numpy's, for which Linux uses huge pages, and those make a look-up in the tables quicker.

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
    """How far through the store's history of lessons the fit had come."""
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
