"""Bytes to text, for mail, training files and word lists.

chardetng names the encoding and the WHATWG Encoding Standard's decode step applies it, so a byte
order mark wins. Labels are too often wrong to obey, and only say which language to expect. Nothing
here raises: a byte that does not decode becomes U+FFFD.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import webencodings
from chardetng_py import EncodingDetector

from filterd.text.bounds import WINDOW, search, windows

SAMPLE_BYTES = 96
"""How much of a short text the detector sees. It costs far more a byte than decoding does."""
MAX_SAMPLE_BYTES = 1024

# chardetng takes its hint as a country's domain. Singapore's expects GBK and allows Big5.
_EITHER_CHINESE = b"sg"
_HINTS = {
    "utf-8": _EITHER_CHINESE,
    "gbk": b"cn",
    "gb18030": b"cn",
    "big5": b"hk",
    "shift_jis": b"jp",
    "euc-jp": b"jp",
    "euc-kr": b"kr",
    "windows-1252": b"fr",
    "iso-8859-15": b"fr",
    "windows-1250": b"cz",
    "iso-8859-2": b"pl",
    "windows-1251": b"ru",
    "koi8-r": b"ru",
    "windows-1253": b"gr",
    "iso-8859-7": b"gr",
    "windows-1254": b"tr",
    "windows-1257": b"lt",
    "windows-1258": b"vn",
    "windows-874": b"th",
}
# ASCII is the same in every candidate, so only words with other bytes tell them apart.
_TELLING = re.compile(rb"[\x1b\x80-\xff][\x1b!-\xff]{0,%d}" % MAX_SAMPLE_BYTES)


def decode(data: bytes, label: str = "") -> str:
    """The text of `data`, whose sender says that it is in the charset `label`."""
    if data.isascii() and b"\x1b" not in data:
        return data.decode()
    return webencodings.decode(data, _detect(data, label))[0]


def decode_in_pieces(data: bytes, label: str = "") -> Iterable[str]:
    """`decode`, for a reader that may want only the start of a long text."""
    if len(data) <= WINDOW:
        return (decode(data, label),)
    return webencodings.iter_decode(windows(data), _detect(data, label))[0]


def _detect(data: bytes, label: str) -> str:
    detector = EncodingDetector()
    # The sample may stop inside a character, which `last` would hold against the right encoding.
    detector.feed(_sample(data), last=False)
    name = detector.guess(tld=_hint(label[:64]), allow_utf8=True)
    # The one name that chardetng-py gives in Python's spelling and not the standard's.
    return "windows-874" if name == "cp874" else name


@lru_cache(maxsize=64)
def _hint(label: str) -> bytes | None:
    encoding = webencodings.lookup(label) if label.isascii() else None
    return _HINTS.get(encoding.name) if encoding else _EITHER_CHINESE


def _sample(data: bytes) -> bytes:
    """The longest of the first telling words. A stray byte makes a short one, and would mislead."""
    size = min(SAMPLE_BYTES + len(data) // 256, MAX_SAMPLE_BYTES)
    words = []
    position = found = 0
    while found < 2 * size and (match := search(_TELLING, data, position, len(data))):
        word = data[max(position, match.start() - 2) : match.end() + 1]
        if len(word) >= size:
            return word[:size]
        words.append(word if match.end() < len(data) else word + b" ")
        position = match.end() + 1
        found += len(word)
    return b"".join(sorted(words, key=len, reverse=True))[:size]
