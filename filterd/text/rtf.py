"""The text of RTF, as winmail.dat and attached documents have it. Nothing here raises.

No library is used, since those for RTF backtrack without bound on a crafted font table or link.
"""

import re

from filterd.text.bounds import Budget
from filterd.text.charset import decode, paired

_LABELS = {65001: "utf-8", 54936: "gb18030", 1200: "utf-16"}
_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d{1,9})? ?|\\'([0-9a-fA-F]{2})|([{}]|\\.)|([^\\{}]+)")
_UNSHOWN = frozenset(b"\\* colortbl fonttbl info object pict stylesheet".split())
_CHARSETS = {b"128": "cp932", b"129": "cp949", b"134": "cp936", b"136": "cp950"}
_TEXT = {b"par": b"\n", b"line": b"\n", b"row": b"\n", b"tab": b" ", b"cell": b" "}


def code_page(number: int) -> str:
    """The charset label for one of Windows's code pages."""
    return _LABELS.get(number, f"cp{number}")


def rtf_text(rtf: bytes, budget: Budget) -> str:
    texts: list[str] = []
    run = bytearray()
    usual = label = ""
    font, fonts = b"", dict[bytes, str]()
    # After each \u character come `stand_ins` bytes for readers that lack Unicode.
    unshown, stand_ins, skip = [False], 1, 0
    for token in _TOKEN.finditer(rtf):
        if not budget.spend(1):
            break
        word, number, escaped, mark, plain = token.groups(b"")
        if mark == b"{":
            unshown.append(unshown[-1])
        elif mark == b"}":
            del unshown[max(len(unshown) - 1, 1) :]
        elif (word or mark) in _UNSHOWN:
            unshown[-1] = True
        elif word == b"ansicpg" and number:
            usual = label = code_page(int(number))
        elif word == b"fcharset":
            fonts[font] = _CHARSETS.get(number, usual)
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
            run += _TEXT.get(word, b"")
        else:
            piece = bytes.fromhex(escaped.decode()) or plain.translate(None, b"\r\n") or mark[1:]
            run += piece[skip:]
            skip = max(skip - len(piece), 0)
    return paired("".join([*texts, decode(bytes(run), label)]))
