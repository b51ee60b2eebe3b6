"""Bytes to text, for mail, training files and word lists.

chardetng names the encoding and the WHATWG Encoding Standard's decode step applies it, so a byte
order mark wins. Labels are too often wrong to obey, and only say which language to expect. Nothing
here raises: a byte that does not decode becomes U+FFFD.
"""

import re
from collections.abc import Iterable

import webencodings
from chardetng_py import EncodingDetector

from filterd.text.bounds import WINDOW, search, windows

SAMPLE_BYTES = 96
"""How much of a short text the detector sees. It costs far more a byte than decoding does."""
MAX_SAMPLE_BYTES = 4096

# chardetng takes its hint as a country domain. Singapore's expects GBK and allows Big5.
_CHINESE = b"sg"
_HINTS = {
    "gbk": _CHINESE,
    "gb18030": _CHINESE,
    "utf-8": _CHINESE,
    "big5": b"hk",
    "shift_jis": b"jp",
    "euc-jp": b"jp",
    "euc-kr": b"kr",
}
# ASCII is the same in every candidate, so only words with other bytes tell them apart.
_TELLING = re.compile(rb"[\x1b\x80-\xff][\x1b!-\xff]{0,255}")


def decode(data: bytes, label: str = "") -> str:
    """The text of `data`, whose sender says that it is in the charset `label`."""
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
    labelled = webencodings.lookup(label) if label.isascii() else None
    name = detector.guess(tld=_HINTS.get(labelled.name) if labelled else _CHINESE, allow_utf8=True)
    # The one name that chardetng-py gives in Python's spelling and not the standard's.
    return "windows-874" if name == "cp874" else name


def _sample(data: bytes) -> bytes:
    if data.isascii() and b"\x1b" not in data:
        return b""
    size = min(SAMPLE_BYTES + len(data) // 256, MAX_SAMPLE_BYTES)
    sample, position = b"", 0
    while len(sample) < size and (word := search(_TELLING, data, position, len(data))):
        sample += data[max(position, word.start() - 2) : word.end() + 1]
        position = word.end() + 1
    return sample[:size]
