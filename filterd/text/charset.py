"""Bytes to text, as a mail reader does it.

A byte order mark wins, and then the label. Only text with no usable label goes to the detector.
Labels mean what the WHATWG Encoding Standard says, but for those that only mail still has.
"""

import codecs
import re

import webencodings
from chardetng_py import EncodingDetector

from filterd.text.bounds import search

# Programs put these on whatever they send.
_SAYING_NOTHING = frozenset(("us-ascii", "ascii", "iso-8859-1"))
_CODECS = {
    label: webencodings.Encoding(codec, codecs.lookup(codec))
    for codec, labels in {
        "gb18030": "gbk cp936 ms936 windows-936 euc-cn",
        "big5hkscs": "cp950",
        "cp932": "cp932",
        "cp949": "cp949",
        "cp874": "cp874",
        "hz": "hz hz-gb-2312",
        "iso2022_kr": "iso-2022-kr csiso2022kr",
        "utf-7": "utf-7 utf7 csutf7 unicode-1-1-utf-7 csunicode11utf7 x-unicode-2-0-utf-7",
        "utf-16-le": "utf16",
        "utf-32-le": "utf-32le",
        "utf-32-be": "utf-32be",
    }.items()
    for label in labels.split()
}
_FEW = 256
_BEYOND_ASCII = re.compile(rb"[\x1b\x80-\xff]")


def decode(data: bytes, label: str = "") -> str:
    """It never raises: a byte that does not decode becomes U+FFFD."""
    text, encoding = webencodings.decode(data, named(label) or detected(data, label))
    return paired(text) if encoding.name == "utf-7" else text


def paired(text: str) -> str:
    """With each pair of surrogates joined, and each lone one replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def named(label: str) -> webencodings.Encoding | None:
    label = label.strip().lower()
    if not label.isascii() or label in _SAYING_NOTHING:
        return None
    encoding = _CODECS.get(label) or webencodings.lookup(label)
    if not encoding or encoding.name in ("replacement", "x-user-defined"):
        return None
    return _CODECS.get(encoding.name, encoding)


def detected(data: bytes, label: str = "", enough: int = 2048) -> webencodings.Encoding:
    """By `enough` bytes from the first that is not ASCII, since it costs far more than decoding."""
    if not (first := search(_BEYOND_ASCII, data, 0, len(data))):
        return webencodings.UTF8
    detector, start = EncodingDetector(), max(first.start() - 2, 0)
    detector.feed(data[start : start + enough], last=False)
    # A few bytes fit many encodings. Singapore's domain makes it expect either Chinese one.
    tld = b"sg" if len(data) <= _FEW and label.lower() != "iso-8859-1" else None
    return named(detector.guess(tld=tld, allow_utf8=True)) or webencodings.UTF8
