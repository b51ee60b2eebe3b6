import base64
import re
from email.header import Header

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.text.bounds import WINDOW
from filterd.text.mail.fields import MAX_FIELDS, MAX_VALUE_BYTES
from filterd.text.mail.headers import (
    all_values,
    content_field,
    decode_value,
    first_values,
    header_end,
    header_start,
    split_fields,
)
from tests.harness import ROOT


def word(data, charset=b"gb2312"):
    return b"=?%s?B?%s?=" % (charset, base64.b64encode(data))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("last", [b"", b"no field here"])
def test_fields_and_their_offsets(newline, last):
    fields = [b"SUBJECT : a\n\tb\n c\n", b"X-Empty:\n", b"To: x: y\n"]
    fields = [field.replace(b"\n", newline) for field in fields]
    raw = b"From a@example.org Mon 10:00" + newline + b"".join(fields) + last + newline + b"A: b"
    found = list(split_fields(raw, header_start(raw)))
    assert [field.name for field in found] == [b"subject", b"x-empty", b"to"]
    assert [raw[field.start : field.end] for field in found] == fields
    assert raw[found[2].value_start : found[2].end] == b" x: y" + newline
    assert header_end(raw, header_start(raw)) == found[-1].end


def test_a_from_field_with_a_space_is_no_mbox_line():
    assert header_start(b"From : a@example.org\n") == 0


@given(st.lists(st.sampled_from([b"a:", b"B :", b"c", b"\n", b"\r\n", b" ", b"\xff", b":"])))
def test_the_fast_ways_agree_with_splitting(pieces):
    raw = b"".join(pieces)
    fields = list(split_fields(raw))
    end = fields[-1].end if fields else 0
    assert header_end(raw) == end
    names = frozenset((b"a", b"b"))
    expected = {f.name: raw[f.value_start : f.end] for f in reversed(fields) if f.name in names}
    assert first_values(raw, 0, end, names) == expected


@pytest.mark.parametrize("shift", range(-12, 3))
def test_a_field_on_the_edge_of_a_window(shift):
    raw = b"A: " + b"x" * (WINDOW + shift) + b"\nSubject: s\nB: " + b"y" * WINDOW + b"\n\nbody"
    assert raw[header_end(raw) :] == b"\nbody"
    assert first_values(raw, 0, len(raw), frozenset([b"subject"])) == {b"subject": b" s\n"}


GBK = "发票优惠".encode("gbk")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (word(GBK[:3]) + b"\r\n " + word(GBK[3:], b"GB2312"), "发票优惠"),
        (b" " + GBK + b"\n", "发票优惠"),
        (b"Re: " + word(GBK) + b" ok", "Re: 发票优惠 ok"),
        (b"a" + word(GBK) + b"b", "a发票优惠b"),
        (word(GBK) + b" " + word("é".encode(), b"utf-8"), "发票优惠é"),
        (word(GBK) + b" " + GBK, "发票优惠 发票优惠"),
        (word(GBK).replace(b"=?=", b"?="), "发票优惠"),
        (word(GBK, b"gbk*zh"), "发票优惠"),
        (word(GBK, b""), "发票优惠"),
        (b"=?iso-8859-1?q?caf=E9_au lait?=", "café au lait"),
        (b"=?utf-8?Q?a=00b=0D=0AX:_c?=", "ab X: c"),
        (b"=?utf-8?B?Y?=", ""),
        (b"=?utf-8?X?abc?= =?", "=?utf-8?X?abc?= =?"),
        (b" ".join(word(s.encode("iso2022_jp"), b"iso-2022-jp") for s in "日本"), "日本"),
    ],
)
def test_values(value, text):
    assert decode_value(value) == text


@given(st.text("ab发票é=?_", min_size=1, max_size=200))
def test_what_the_standard_library_encodes(text):
    assert decode_value(Header(text, "utf-8").encode().encode()) == text


def test_only_the_start_of_a_huge_value_is_decoded():
    assert len(decode_value(b"x" * 2 * MAX_VALUE_BYTES)) == MAX_VALUE_BYTES


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b' Text/HTML;\n charset="GBK"\n', ("text/html", "GBK", b"", b"")),
        (b"(note) text / plain charset = gbk", ("text/plain", "gbk", b"", b"")),
        (b'multipart/mixed; boundary="a;\\"b "', ("multipart/mixed", "", b'a;"b', b"")),
        (b"multipart/mixed; boundary==_a=", ("multipart/mixed", "", b"=_a=", b"")),
        (b"multipart/mixed; boundary=a (note)", ("multipart/mixed", "", b"a", b"")),
        (b"multipart/mixed; boundary*1=b; boundary*0=a", ("multipart/mixed", "", b"ab", b"")),
        (b'multipart/mixed; x="; boundary=no"; boundary=b', ("multipart/mixed", "", b"b", b"")),
        (b'multipart/mixed; boundary="open', ("multipart/mixed", "", b"open", b"")),
        (b"inline; filename*0*=gbk''%B7; filename*1*=%A2", ("inline", "", b"", "发".encode())),
        (b"inline; filename=a.txt; filename*=utf-8''a.vbs", ("inline", "", b"", b"a.vbs")),
        (b"inline; filename*=utf-8''a.vbs; filename=a.txt", ("inline", "", b"", b"a.vbs")),
        (b"inline; name=x; name*0=a; name*1=.vbs", ("inline", "", b"", b"a.vbs")),
        (b"inline; filename=my file.txt", ("inline", "", b"", b"my file.txt")),
        (b' "BASE64" (note)', ("base64", "", b"", b"")),
        (b"", ("", "", b"", b"")),
    ],
)
def test_content_fields(value, expected):
    assert content_field(value) == expected


def test_a_field_name_as_long_as_postfix_takes_does_not_end_the_header():
    raw = b"X" * 2047 + b": a\nX-Spam-Status: No\n\nbody"
    assert [field.name[:6] for field in split_fields(raw)] == [b"xxxxxx", b"x-spam"]
    assert raw[header_end(raw) :] == b"\nbody"


def test_possessive_groups_are_safe_on_debians_python():
    """docs/code.md gives the reason. Single characters and optional groups are not affected."""
    unguarded = re.compile(r"(?<!\|\(\?!\))(?<!\|_)\)(?:[*+]|\{\d*,\d*\})\+")
    sources = (ROOT / "filterd").rglob("*.py")
    assert [path.name for path in sources if unguarded.search(path.read_text())] == []


@pytest.mark.parametrize(
    ("text", "codec"), [("下周会议", "utf-8"), ("通知", "gbk"), ("你好", "gbk")]
)
def test_bare_bytes_are_in_utf8_or_in_the_charset_of_the_body(text, codec):
    assert decode_value(text.encode(codec), "gb2312") == text


def test_all_values_stop_at_the_body_and_at_their_limit():
    names = frozenset([b"a"])
    raw = b"From x\nA: 1\nB: 2\na : 3\r\n 4\r\nno field\nA: 5\n"
    assert list(all_values(raw, names)) == [(b"a", b" 1\n"), (b"a", b" 3\r\n 4\r\n")]
    assert len(list(all_values(b"B:\nA:\n" * (MAX_FIELDS + 1), names))) == MAX_FIELDS
