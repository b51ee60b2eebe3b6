"""Bytes to text, as a mail reader does it.

A byte order mark wins, and then the label. Only text with no usable label goes to the detector.
Labels mean what the WHATWG Encoding Standard says. `_CODECS` adds those that only mail still has.
"""

import codecs
import re

import webencodings
from chardetng_py import EncodingDetector

from filterd.text.bounds import cached_if_short, search

# Mail programs use these labels whatever the real charset is.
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
_OTHER_LATIN = re.compile(r"windows-125[0478]|iso-8859-(?:2|4|13)")
_STRAY_BYTES_IN = ("utf-8", "gbk")
_SHORT_TEXT_BYTES = 256
_ESCAPE = 0x1B
"""ISO-2022-JP is all ASCII bytes, and this one gives it away."""
_BEYOND_ASCII = re.compile(rb"[\x1b\x80-\xff]")


def decode(data: bytes, label: str = "") -> str:
    """It never raises: a byte that does not decode becomes U+FFFD."""
    encoding = named(label) if label else None
    if not encoding and data.isascii() and _ESCAPE not in data:
        return data.decode()
    text, encoding = webencodings.decode(data, encoding or detected(data, label))
    return paired(text) if encoding.name == "utf-7" else text


def paired(text: str) -> str:
    """The text with each pair of surrogates joined, and each lone one replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@cached_if_short(64, 256)
def named(label: str) -> webencodings.Encoding | None:
    """The encoding that a label names, unless it is unknown or says nothing."""
    label = label.strip().lower()
    if not label.isascii() or label in _SAYING_NOTHING:
        return None
    encoding = _CODECS.get(label) or webencodings.lookup(label)
    if not encoding or encoding.name in ("replacement", "x-user-defined"):
        return None
    return _CODECS.get(encoding.name, encoding)


def detected(data: bytes, label: str = "", enough: int = 2048) -> webencodings.Encoding:
    """A guess from `enough` bytes, starting at the first that is not ASCII.

    Detecting costs far more than decoding, so the rest is not looked at.
    """
    if not (first := search(_BEYOND_ASCII, data, 0, len(data))):
        return webencodings.UTF8
    start, is_western = max(first.start() - 2, 0), label.lower() == "iso-8859-1"
    sample = data[start : start + enough]
    # A few bytes fit many encodings. Told that they come from Singapore's domain, the detector
    # prefers both the simplified and the traditional Chinese one.
    guess = _guess(sample, b"sg" if len(data) <= _SHORT_TEXT_BYTES and not is_western else None)
    if guess not in _STRAY_BYTES_IN:
        guess = next(
            (each for each in _STRAY_BYTES_IN if _fits_but_for_strays(sample, each)), guess
        )
    if is_western and _OTHER_LATIN.fullmatch(guess):
        # The detector takes a lone £ for the Polish Ł.
        guess = "windows-1252"
    return named(guess) or webencodings.UTF8


def _guess(sample: bytes, tld: bytes | None = None) -> str:
    detector = EncodingDetector()
    detector.feed(sample, last=False)
    return str(detector.guess(tld=tld, allow_utf8=True)).lower()


def _fits_but_for_strays(sample: bytes, codec: str) -> bool:
    """Whether the sample is in this encoding, apart from a few invalid bytes.

    One such byte makes the detector rule the encoding out, but a mail reader shows the rest.
    """
    text = sample.decode(codec, "ignore")
    valid, wide = text.encode(codec), len(text) - len(text.encode("ascii", "ignore"))
    return 0 < len(sample) - len(valid) <= wide // 10 and _guess(valid) == codec
