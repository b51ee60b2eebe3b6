"""The bodies and files in Outlook's winmail.dat ([MS-OXTNEF]), with RTF made plain.

Nothing here raises: a file that is cut short or damaged yields what comes before the damage.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

import compressed_rtf

from filterd.text.bounds import Budget
from filterd.text.charset import decode, paired
from filterd.text.mail.wrapped import Wrapped

_START_BYTES = 6
"""A signature and a key."""
_ATTRIBUTE = struct.Struct("<BII")
_CODE_PAGE, _BODY = 0x69007, 0x2800C
_FILE_START, _FILE_NAME, _FILE_DATA = 0x69002, 0x18010, 0x6800F
_MESSAGE_PROPERTIES, _ATTACHMENT_PROPERTIES = 0x69003, 0x69005
_PLAIN, _RTF, _HTML, _HTML_CODE_PAGE, _LONG_NAME = 0x1000, 0x1009, 0x1013, 0x3FDE, 0x3707
_UNICODE, _MULTIPLE, _NAMED = 0x1F, 0x1000, 0x8000
_SIZES = dict.fromkeys((2, 3, 4, 10, 11), 4) | dict.fromkeys((5, 6, 7, 20, 64), 8) | {72: 16}
_LABELS = {"65001": "utf-8", "54936": "gb18030", "1200": "utf-16"}
_COMPRESSED = b"LZFu"
_STEPS = 3

_RTF_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d{1,9})? ?|\\'([0-9a-fA-F]{2})|([{}]|\\.)|([^\\{}]+)")
_RTF_UNSHOWN = frozenset(b"\\* colortbl fonttbl info object pict stylesheet".split())
_RTF_CHARSETS = {b"128": "cp932", b"129": "cp949", b"134": "cp936", b"136": "cp950"}
_RTF_TEXT = {b"par": b"\n", b"line": b"\n", b"row": b"\n", b"tab": b" ", b"cell": b" "}


def read_winmail(data: bytes, budget: Budget) -> Wrapped:
    found, label, html_label, pages = Wrapped([], [], []), "", "", []
    with suppress(struct.error):
        for id, kind, value in _entries(data, budget):
            own = "utf-16" if kind == _UNICODE else label
            if id == _CODE_PAGE:
                label = _label(int.from_bytes(value[:4], "little"))
            elif id == _HTML_CODE_PAGE:
                html_label = _label(int.from_bytes(value[:4], "little"))
            elif id == _HTML:
                pages.append((value, own * (kind == _UNICODE)))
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
                found.texts.append(_rtf_text(_unpacked(value, budget), budget))
    found.pages.extend(decode(page, own or html_label) for page, own in pages)
    return found


def _label(code_page: int) -> str:
    return _LABELS.get(str(code_page), f"cp{code_page}")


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


def _rtf_text(rtf: bytes, budget: Budget) -> str:
    """The libraries for this backtrack without bound on a crafted font table or link."""
    texts: list[str] = []
    run = bytearray()
    usual = label = ""
    font, fonts = b"", dict[bytes, str]()
    unshown, stand_ins, skip = [False], 1, 0
    if not budget.spend(sum(map(rtf.count, (b"\\", b"{", b"}"))) // 2):
        return ""
    for word, number, escaped, mark, plain in _RTF_TOKEN.findall(rtf):
        if mark == b"{":
            unshown.append(unshown[-1])
        elif mark == b"}":
            del unshown[max(len(unshown) - 1, 1) :]
        elif (word or mark) in _RTF_UNSHOWN:
            unshown[-1] = True
        elif word == b"ansicpg" and number:
            usual = label = _label(int(number))
        elif word == b"fcharset":
            fonts[font] = _RTF_CHARSETS.get(number, usual)
        elif word == b"f":
            texts.append(decode(bytes(run), label))
            run.clear()
            font, label = number, fonts.get(number, usual)
        elif word == b"uc" and number:
            stand_ins = max(int(number), 0)
        elif unshown[-1]:
            continue
        elif word == b"u" and number:
            texts += decode(bytes(run), label), chr(int(number) % 0x10000)
            run.clear()
            skip = stand_ins
        elif word:
            run += _RTF_TEXT.get(word, b"")
        else:
            piece = bytes.fromhex(escaped.decode()) or plain.translate(None, b"\r\n") or mark[1:]
            run += piece[skip:]
            skip = max(skip - len(piece), 0)
    return paired("".join([*texts, decode(bytes(run), label)]))
