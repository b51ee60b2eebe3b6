"""The bodies and files in Outlook's winmail.dat ([MS-OXTNEF]), with RTF made plain.

Nothing here raises: a file that is cut short or damaged yields what comes before the damage.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

import compressed_rtf

from filterd.text.bounds import Budget
from filterd.text.charset import decode
from filterd.text.mail.wrapped import Wrapped
from filterd.text.rtf import code_page, rtf_text

_START_BYTES = 6
"""The file opens with a signature and a key, which are skipped."""
_ATTRIBUTE = struct.Struct("<BII")
_CODE_PAGE, _BODY = 0x69007, 0x2800C
_FILE_START, _FILE_NAME, _FILE_DATA = 0x69002, 0x18010, 0x6800F
_MESSAGE_PROPERTIES, _ATTACHMENT_PROPERTIES = 0x69003, 0x69005
_PLAIN, _RTF, _HTML, _HTML_CODE_PAGE, _LONG_NAME = 0x1000, 0x1009, 0x1013, 0x3FDE, 0x3707
_UNICODE, _MULTIPLE, _NAMED = 0x1F, 0x1000, 0x8000
_SIZES = dict.fromkeys((2, 3, 4, 10, 11), 4) | dict.fromkeys((5, 6, 7, 20, 64), 8) | {72: 16}
_COMPRESSED = b"LZFu"
_STEPS = 3


def read_winmail(data: bytes, budget: Budget) -> Wrapped:
    found, label, html_label, pages = Wrapped([], [], []), "", "", []
    with suppress(struct.error):
        for id, kind, value in _entries(data, budget):
            own = "utf-16" if kind == _UNICODE else label
            if id == _CODE_PAGE:
                label = code_page(int.from_bytes(value[:4], "little"))
            elif id == _HTML_CODE_PAGE:
                html_label = code_page(int.from_bytes(value[:4], "little"))
            elif id == _HTML:
                pages.append((value, own if kind == _UNICODE else ""))
            elif id in (_BODY, _PLAIN):
                found.texts.append(decode(value, own))
            elif id == _FILE_START:
                found.files.append(("", b""))
            elif id in (_FILE_NAME, _LONG_NAME, _FILE_DATA):
                name, content = found.files.pop() if found.files else ("", b"")
                if id != _FILE_DATA:
                    name = decode(value, own).rstrip("\0")
                found.files.append((name, value if id == _FILE_DATA else content))
            elif id == _RTF and budget.spend(
                len(value) // (2 if value[8:12] == _COMPRESSED else 64)
            ):
                found.texts.append(rtf_text(_unpacked(value, budget), budget))
    found.pages.extend(decode(page, own or html_label) for page, own in pages)
    return found


def _entries(data: bytes, budget: Budget) -> Iterator[tuple[int, int, bytes]]:
    """The id, type and value of each attribute, and of each property in those that hold some."""
    at = _START_BYTES
    while budget.spend(_STEPS):
        _, id, size = _ATTRIBUTE.unpack_from(data, at)
        at += _ATTRIBUTE.size
        if id in (_MESSAGE_PROPERTIES, _ATTACHMENT_PROPERTIES):
            with suppress(struct.error):
                yield from _properties(data[at : at + size], budget)
        elif id in (_CODE_PAGE, _BODY, _FILE_START, _FILE_NAME, _FILE_DATA):
            yield id, 0, data[at : at + size]
        at += size + 2


def _properties(data: bytes, budget: Budget) -> Iterator[tuple[int, int, bytes]]:
    at = 4

    def number() -> int:
        nonlocal at
        at += 4
        return int(struct.unpack_from("<I", data, at - 4)[0])

    def take(size: int) -> bytes:
        nonlocal at
        start, at = at, at + size + -size % 4
        return data[start : start + size]

    while budget.spend(_STEPS):
        id, kind = divmod(number(), 1 << 16)
        if id >= _NAMED:
            take(16)
            take(number() if number() else 4)
        size = _SIZES.get(kind & ~_MULTIPLE)
        count = 1 if size and not kind & _MULTIPLE else number()
        for _ in range(count if budget.spend(count) else 0):
            yield id, kind, take(size or number())


def _unpacked(packed: bytes, budget: Budget) -> bytes:
    try:
        return bytes(compressed_rtf.decompress(packed))
    except Exception:  # The library raises nothing more particular.
        budget.unread = True
        return b""
