"""Named arrays as bytes, laid out so that they can be used in place, with no copy.

Bytes that are not such a pack raise `InputError`.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from filterd.errors import InputError

Buffer = bytes | memoryview
_ALIGNMENT = 64
_Header = tuple[str, list[tuple[str, str, tuple[int, ...]]]]


def pack(fingerprint: str, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = msgspec.json.encode((fingerprint, layout))
    pieces: list[Any] = []
    for piece in (
        len(header).to_bytes(4, "little") + header,
        *(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays.values()),
    ):
        pieces += piece, bytes(-len(piece) % _ALIGNMENT)
    return b"".join(pieces)


def unpack(fingerprint: str, buffer: Buffer) -> dict[str, NDArray[Any]]:
    """Views of `buffer`, which must have been packed under the same fingerprint."""
    end = 4 + int.from_bytes(buffer[:4], "little")
    arrays = {}
    try:
        packed_under, layout = msgspec.json.decode(buffer[4:end], type=_Header)
        for name, dtype, shape in layout:
            start = end + -end % _ALIGNMENT
            arrays[name] = np.frombuffer(buffer, dtype, math.prod(shape), start).reshape(shape)
            end = start + arrays[name].nbytes
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise InputError("the stored model is damaged") from error
    if packed_under != fingerprint:
        raise InputError("the stored model was made under other classifier settings")
    return arrays
