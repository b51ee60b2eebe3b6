"""Mails that are built to be costly to read."""

import base64
from collections.abc import Callable

ADVERT = "代开各类发票优惠"
BIG = 25_000_000

_SIGNED_START = "308006092a864886f70d010702a08030800201013100308006092a864886f70d010701a0802480"
"""Of opaque-signed S/MIME whose content comes in pieces."""


def hostile_mails(size: int = BIG) -> dict[str, Callable[[], bytes]]:
    """Mails of up to about `size` bytes that show `ADVERT`, each built to be costly to read."""
    advert = ADVERT.encode()
    encoded = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(advert)
    html = b"Content-Type: text/html\n\n"
    mixed = b"Content-Type: multipart/mixed; boundary=b\n\n"
    last = b"\n--b\n" + encoded + b"--b--\n"

    def many(unit: str | bytes, share: int = 1) -> bytes:
        data = unit.encode() if isinstance(unit, str) else unit
        return data * (size // share // len(data))

    def numbered(unit: bytes, count: int = 0) -> bytes:
        return b"".join(unit % {b"n": n} for n in range(count or size // (len(unit) + 2)))

    def in_base64(data: bytes) -> bytes:
        return b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(data)

    level = b"Content-Type: multipart/alternative; boundary=b%(n)d\n\n--b%(n)d\n"
    return {
        "attachment": lambda: (
            mixed + b"--b\nContent-Type: image/png\n" + in_base64(bytes(size * 3 // 4)) + last
        ),
        "text": lambda: b"\n" + advert + many("很长的一封信。\n"),
        "text in base64": lambda: in_base64(advert + many("很长的一封信。\n", 4) * 3),
        "text in quoted-printable": lambda: (
            b"Content-Transfer-Encoding: quoted-printable\n\n" + advert + many("=41 b=\n")
        ),
        "base64 padded on each line": lambda: encoded + many("YQ==\n"),
        "empty lines": lambda: b"\n" + many("\n") + advert,
        "invisible characters": lambda: b"\n" + many("\u200b \0\n") + advert,
        "sparse text": lambda: b"\n" + advert + many("\0 " * 30 + "é"),
        "parts of sparse text": lambda: (
            mixed + many(b"\n--b\n\n" + (b"\0 " * 30 + "é".encode()) * 20_000) + last
        ),
        "parts of odd bytes": lambda: (
            mixed + many(b"\n--b\n\n" + (b"\xb7\xa2" * 20 + b" ") * 30) + last
        ),
        "HTML": lambda: html + advert + many("<p>A line of <b>text</b> here.</p>\n"),
        "HTML, all tags": lambda: html + many("<i></i>") + advert,
        "HTML, all entities": lambda: html + many("&nbsp;") + advert,
        "HTML, all hidden": lambda: html + b"<div hidden>" + many("decoy ") + b"</div>" + advert,
        "HTML, unclosed": lambda: html + many("<div><b>") + advert,
        "HTML, stray end tags": lambda: html + b"<b>" * 500 + many("</i>") + advert,
        "HTML, all styles": lambda: html + numbered(b'<i style="top:%(n)dpx"></i>') + advert,
        "HTML, all attributes": lambda: html + b"<i" + numbered(b" a%(n)x") + b">" + advert,
        "HTML, inline image": lambda: html + b'<img src="data:,' + many("AAAA") + b'">' + advert,
        "HTML, unclosed comment": lambda: html + advert + b"<!--" + many("a"),
        "HTML, Outlook comments": lambda: (
            html + many("<!--[if a]><xml<style<b>&a;<![endif]-->") + advert
        ),
        "one long style": lambda: html + b'<i style="' + many("top:1px;") + b'"></i>' + advert,
        "style block": lambda: (
            html + b"<style>" + numbered(b".c%(n)d{color:red}") + b"</style>" + advert
        ),
        "one long value, many elements": lambda: (
            html
            + b"<style>.a{font-size:"
            + many("1 ", 2)
            + b"}</style>"
            + numbered(b"<i class=a id=%(n)d></i>", size // 50)
            + advert
        ),
        "invitation": lambda: (
            b"Content-Type: text/calendar\n\nSUMMARY:" + advert + many('\nCOMMENT;A="b":c')
        ),
        "winmail.dat": lambda: (
            mixed
            + b"--b\nContent-Type: application/ms-tnef\n"
            + in_base64(bytes(size * 3 // 4))
            + last
        ),
        "signed": lambda: (
            mixed
            + b"--b\nContent-Type: application/pkcs7-mime\n"
            + in_base64(bytes.fromhex(_SIGNED_START) + many(b"\x04\x01a", 2) + bytes(12))
            + last
        ),
        "UTF-7": lambda: (
            mixed + b"--b\nContent-Type: text/plain; charset=utf-7\n\n+" + many("U9F5aE8Y") + last
        ),
        "disguises": lambda: b"\n" + advert + many("佰家樂酉己资a贝者博，"),
        "10,000 parts": lambda: mixed + numbered(b"\n--b\n\ndecoy %(n)d", 10_000) + last,
        "10,000 HTML parts": lambda: (
            mixed + numbered(b"\n--b\n" + html + b"<p>decoy %(n)d", 10_000) + last
        ),
        "all parts": lambda: mixed + many("\n--b\n") + b"\n" + advert,
        "all dashes": lambda: mixed + b"--b\n\n" + advert + many("\n--"),
        "10,000 levels": lambda: numbered(level, 10_000) + encoded,
        "10,000 forwards": lambda: b"Content-Type: message/rfc822\n\n" * 10_000 + encoded,
        "1 MB subject": lambda: (
            b"Subject:" + many(" =?gbk?B?t6I=?= =?utf-8?Q?=C3=A9?=\n", 25) + encoded
        ),
        "1 MB parameter": lambda: (
            b'Content-Type: text/plain; name="' + many(";\\\\", 25) + b'"\n' + encoded
        ),
        "100,000 fields": lambda: numbered(b"X-Field-%(n)d: value\n", 100_000) + encoded,
        "all fields": lambda: many("From:\n") + encoded,
        "all folds": lambda: b"Subject:" + many("\n ") + b"\n" + encoded,
    }
