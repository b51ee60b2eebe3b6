import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.text.bounds import WINDOW
from filterd.text.charset import decode

ADVERT = "本公司代开各类发票，价格优惠，欢迎来电咨询。"
TRADITIONAL = "本公司代開各類發票，價格優惠，歡迎來電諮詢。"


@pytest.mark.parametrize("text", ["朱镕基", "發票", ADVERT])
@pytest.mark.parametrize("label", ["gb2312", "x-gbk", "cp936", "gb_2312-80", "GBK"])
def test_gbk_under_its_many_labels(text, label):
    assert decode(text.encode("gbk"), label) == text


@pytest.mark.parametrize("label", ["iso-8859-1", "us-ascii", "", "unknown-8bit", "发\ud800"])
@pytest.mark.parametrize("times", [1, 100])
def test_gbk_under_a_label_that_says_nothing(label, times):
    assert decode(ADVERT.encode("gbk") * times, label) == ADVERT * times


@pytest.mark.parametrize("label", ["us-ascii", "iso-8859-1", "utf-8", ""])
@pytest.mark.parametrize("text", ["发票", ADVERT, "ok 👍"])
def test_utf8_needs_no_label(label, text):
    assert decode(text.encode(), label) == text


@pytest.mark.parametrize("text", ["通知", "应聘", "谢谢", "票"])
def test_short_gbk_that_is_also_valid_utf8(text):
    data = text.encode("gbk")
    assert data.decode() != text
    assert decode(data, "gb2312") == text


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        (TRADITIONAL, "big5", "big5"),
        ("發票", "big5", "big5"),
        (TRADITIONAL, "big5", ""),
        (ADVERT, "utf-16-le", "unicode"),
        (ADVERT, "utf-16-le", "UCS-2"),
        (ADVERT, "utf-16-be", "unicodeFFFE"),
        (ADVERT, "utf-7", "unicode-1-1-utf-7"),
        (ADVERT, "hz", "HZ-GB-2312"),
        ("안녕하세요", "iso2022_kr", "iso-2022-kr"),
        ("こんにちは世界", "iso2022_jp", ""),
        ("代考\n黑户", "gbk", ""),
        ("5 €", "iso8859_15", "iso-8859-15"),
        ("㐀𠀀" + ADVERT, "gb18030", "gb2312"),
        ("Grüße aus München, £5", "cp1252", "iso-8859-1"),
        ("We don’t know. " + "Nothing more to say. " * 20, "cp1252", ""),
        ("Привет, как дела?", "cp1251", "windows-1251"),
        ("こんにちは世界", "iso2022_jp", "iso-2022-jp"),
        ("こんにちは世界", "cp932", "shift_jis"),
        ("안녕하세요", "cp949", "ks_c_5601-1987"),
        ("สวัสดีครับ ยินดีต้อนรับ", "cp874", "tis-620"),
    ],
)
def test_other_encodings(text, codec, label):
    assert decode(text.encode(codec), label) == text


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [ADVERT, "ham\thello\n"])
def test_a_byte_order_mark_wins(codec, text):
    assert decode(f"\ufeff{text}".encode(codec), "gb2312") == text


@pytest.mark.parametrize("label", ["utf-16le", "UTF-16BE"])
@pytest.mark.parametrize("text", [ADVERT, "hello", ADVERT * 5000], ids=len)
def test_a_utf16_label_is_obeyed(label, text):
    data = text.encode(label)
    assert decode(data, label) == text


def test_half_a_pair_in_utf7_is_replaced():
    assert decode(b"a+2AA-b", "utf-7") == "a\ufffdb"


def test_a_wrong_label_is_obeyed_too():
    assert decode(ADVERT.encode("gbk"), "utf-8") == ADVERT.encode("gbk").decode(errors="replace")


@pytest.mark.parametrize(("codec", "label"), [("utf-8", "utf-8"), ("gbk", "gb2312")])
def test_damage_costs_only_the_damaged_character(codec, label):
    data = (ADVERT * 5).encode(codec)
    assert decode(b"\xff " + data, label) == "\ufffd " + ADVERT * 5
    assert decode(data[:-1], label).startswith((ADVERT * 5)[:-1])


@pytest.mark.parametrize("codec", ["utf-8", "gbk", "utf-16"])
def test_long_text_that_starts_in_ascii(codec):
    text = "x" * (3 * WINDOW + 1) + ADVERT * 5000
    assert decode(text.encode(codec)) == text


@given(st.binary(), st.sampled_from(["", "gbk", "big5", "utf-16", "utf-7"]) | st.text())
def test_any_bytes_give_text_that_can_be_stored(data, label):
    text = decode(data, label)
    assert text.encode().decode() == text


@pytest.mark.parametrize("codec", ["utf-8", "gbk"])
def test_a_stray_byte_does_not_garble_unlabelled_text(codec):
    whole = (ADVERT * 2).encode(codec)
    assert decode(whole + b"\xff " + whole).count(ADVERT) == 4


@pytest.mark.parametrize("text", ["It costs £5 a month", "only £20, or £30 with a case", "¥500"])
def test_a_lone_western_symbol_under_a_western_label(text):
    assert decode(text.encode("latin-1"), "iso-8859-1") == text
