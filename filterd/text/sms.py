"""The user data of an SMS: its header, and its bytes as text.

3GPP TS 23.038 gives the codings, TS 23.040 9.2.3.24 the header, and SMPP 3.4 5.2.19 the codings
below 16. Nothing here raises: a byte that does not decode becomes U+FFFD.
"""

import codecs
import re
import unicodedata
from collections.abc import Mapping

from gsm0338 import Codec

from filterd.text import charset

Place = tuple[int, int, int]
"""A part's reference, the total number of parts, and its own number from 1."""

_GSM = "gsm"
_UCS2 = "utf-16-be"
_ALPHABET = Codec()
_SINGLE_SEPTETS = "".join(_ALPHABET.decode(bytes([n]))[0] or " " for n in range(128))

_BELOW_16 = {
    1: "ascii",
    2: None,
    3: "latin-1",
    4: None,
    5: "shift_jis",
    6: "iso8859-5",
    7: "iso8859-8",
    8: _UCS2,
    10: "iso2022_jp",
    13: "euc_jp",
    14: "euc_kr",
    # CMPP's code for GBK, which Chinese SMSCs use in SMPP too.
    15: "gb18030",
}

_OPT_OUT = re.compile(
    r"\W*(td|t|n|r|qx|0{4,5}|退订|退訂|取消|拒收|stop( ?all)?|unsubscribe|cancel|end|quit)\W*", re.I
)
_LONGEST_OPT_OUT = 16


def encoding(data_coding: int) -> str | None:
    """None for a binary payload. A reserved value means the default alphabet (TS 23.038 4)."""
    if data_coding < 0x10:
        return _BELOW_16.get(data_coding, _GSM)
    if data_coding < 0x80:
        compressed = data_coding & 0x20
        return None if compressed else (_GSM, None, _UCS2, _GSM)[data_coding >> 2 & 3]
    if data_coding >= 0xF0:
        return None if data_coding & 4 else _GSM
    return _UCS2 if data_coding >= 0xE0 else _GSM


def decode(content: bytes, encoding: str) -> str:
    if encoding == _UCS2:
        # Looking the codec up by its name would take longer than decoding.
        text = codecs.utf_16_be_decode(content, "replace", True)[0]
    elif encoding in (_GSM, "ascii") and not content.isascii():
        # No septet has its top bit set: this is the SMSC's own default, often UTF-8 or GBK.
        text = charset.decode(content)
    elif encoding != _GSM:
        text = content.decode(encoding, "replace")
    elif b"\x1b" in content:
        text = _ALPHABET.decode(content, "replace")[0]
    else:
        text = codecs.charmap_decode(content, "replace", _SINGLE_SEPTETS)[0]
    return text.replace("\0", "")


def join(parts: Mapping[int, tuple[bytes, str]]) -> str:
    """The text of the numbered parts, each with its encoding. A space stands for missing ones.

    Neighbours are joined before decoding, since senders cut characters in two.
    """
    text, run = "", b""
    for number in sorted(parts):
        content, encoding = parts[number]
        if text and number - 1 not in parts:
            text += " "
        run += content
        following = parts.get(number + 1)
        if not following or following[1] != encoding:
            text, run = text + decode(run, encoding), b""
    return text


def place(reference: int, total: int, number: int) -> Place | None:
    """A handset ignores numbers out of range (TS 23.040 9.2.3.24.1), and shows the part alone."""
    return (reference, total, number) if total > 1 and 1 <= number <= total else None


def split_header(user_data: bytes) -> tuple[Place | None, bytes]:
    """Take off the user data header. One that overruns the data is read as text."""
    end = user_data[0] + 1 if user_data else 1
    if end > len(user_data):
        return None, user_data
    found, at = None, 1
    while at + 2 <= end:
        element, start = user_data[at], at + 2
        at = start + user_data[at + 1]
        if at <= end and (element, at - start) in ((0, 3), (8, 4)):
            reference = int.from_bytes(user_data[start : at - 2])
            found = place(reference, user_data[at - 2], user_data[at - 1])
    return found, user_data[end:]


def is_opt_out(text: str) -> bool:
    """Whether the whole text is a reply that asks a sender to stop."""
    return len(text) <= _LONGEST_OPT_OUT and bool(
        _OPT_OUT.fullmatch(unicodedata.normalize("NFKC", text))
    )
