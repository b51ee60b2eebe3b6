"""Bytes to text, for mail, training files and word lists.

chardetng names the encoding and the WHATWG Encoding Standard's decode step applies it, so a byte
order mark wins. Labels are too often wrong to obey, and, but for UTF-16, only say which language
to expect. Nothing here raises: a byte that does not decode becomes U+FFFD.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import webencodings
from chardetng_py import EncodingDetector

from filterd.text.bounds import WINDOW, search, windows

MAX_SAMPLE = 1024
"""The most bytes that the detector sees. It costs far more a byte than decoding does."""
MAX_WORDS = 64
SHORT_TEXT = 256
"""With no label, a text of up to this many bytes is expected to be Chinese."""

# chardetng takes its hint as a country's domain. Singapore's expects GBK and allows Big5.
_GBK, _EITHER_CHINESE, _WESTERN = b"cn", b"sg", b"fr"
_HINTS = {
    **dict.fromkeys(("gbk", "gb18030", "cp936", "ms936", "windows-936", "euc-cn"), _GBK),
    **dict.fromkeys(("big5", "cp950"), b"tw"),
    **dict.fromkeys(("shift_jis", "euc-jp", "iso-2022-jp", "cp932"), b"jp"),
    **dict.fromkeys(("euc-kr", "cp949"), b"kr"),
    **dict.fromkeys(("windows-1252", "iso-8859-15"), _WESTERN),
    **dict.fromkeys(("windows-1250", "iso-8859-2"), b"pl"),
    **dict.fromkeys(("windows-1251", "koi8-r", "koi8-u"), b"ru"),
    **dict.fromkeys(("windows-1253", "iso-8859-7"), b"gr"),
    **dict.fromkeys(("windows-1255", "iso-8859-8", "iso-8859-8-i"), b"il"),
    **dict.fromkeys(("windows-1256", "iso-8859-6"), b"eg"),
    **dict.fromkeys(("windows-1257", "iso-8859-13"), b"lt"),
    "windows-1254": b"tr",
    "windows-1258": b"vn",
    "windows-874": b"th",
    "utf-8": _EITHER_CHINESE,
}
# A strong hint leaves the detector little to decide.
_SAMPLES = {_GBK: 32, None: MAX_SAMPLE}
_SAMPLE = 96
# ASCII is the same in every candidate, so only words with other bytes tell them apart.
_TELLING = re.compile(rb"[\x1b\x80-\xff][\x1b!-\xff]{0,%d}" % MAX_SAMPLE)
_TWO_BYTE_UTF8 = bytes(range(0xE0))


def decode(data: bytes, label: str = "") -> str:
    """The text of `data`, whose sender says that it is in the charset `label`."""
    if data.isascii() and b"\x1b" not in data and not is_utf16(label):
        return data.decode()
    return webencodings.decode(data, _detect(data, label))[0]


def decode_in_pieces(data: bytes, label: str = "") -> Iterable[str]:
    """`decode`, for a reader that may want only the start of a long text."""
    if len(data) <= WINDOW:
        return (decode(data, label),)
    return webencodings.iter_decode(windows(data), _detect(data, label))[0]


def is_utf16(label: str) -> bool:
    """The one kind of label that is obeyed, since chardetng does not know the encoding."""
    return label.lower() in ("utf-16", "utf-16le", "utf-16be")


def _detect(data: bytes, label: str) -> str:
    if is_utf16(label):
        return label
    hint = _hint(label[:64])
    sample = _sample(data, _SAMPLES.get(hint, _SAMPLE))
    detector = EncodingDetector()
    # The sample may stop inside a character, which `last` would hold against the right encoding.
    detector.feed(sample, last=False)
    name: str = detector.guess(
        # A Chinese hint would make a Chinese character of the apostrophe and t in an English don’t.
        tld=hint or (_EITHER_CHINESE if len(data) <= SHORT_TEXT else _WESTERN),
        # 通知 in GBK is also valid UTF-8, but not with the three bytes that Chinese takes.
        allow_utf8=hint != _GBK or bool(sample.translate(None, _TWO_BYTE_UTF8)),
    )
    # The one name that chardetng-py gives in Python's spelling and not the standard's.
    return "windows-874" if name == "cp874" else name


@lru_cache(maxsize=64)
def _hint(label: str) -> bytes | None:
    encoding = webencodings.lookup(label) if label.isascii() else None
    return _HINTS.get(encoding.name if encoding else label.lower())


def _sample(data: bytes, size: int) -> bytes:
    """The longest of the first telling words. A stray byte makes a short one, and would mislead."""
    words: list[bytes] = []
    position = found = 0
    for _ in range(MAX_WORDS):
        if found >= 2 * size or not (match := search(_TELLING, data, position, len(data))):
            break
        start, end = match.span()
        word = data[max(position, start - 2) : end + 1]
        if len(word) >= size:
            return word[:size]
        words.append(word if end < len(data) else word + b" ")
        position = end + 1
        found += len(word)
    words.sort(key=len, reverse=True)
    return b"".join(words)[:size]
