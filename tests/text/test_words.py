import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from filterd.errors import InputError
from filterd.text import words
from filterd.text.words import WordList, clean, word_list

FEW = "代开发票吗"


def segmented(listed, text):
    return [listed[term] for term in listed.segment(text)]


def plainly_segmented(listed, text):
    text = "".join(each for each in text if "\u4e00" <= each <= "\u9fbb")
    found = []
    while text:
        found.append(
            max((word for word in listed if text.startswith(word)), key=len, default=text[0])
        )
        text = text[len(found[-1]) :]
    return found


@hypothesis_settings(max_examples=60)
@given(
    st.lists(st.text(FEW, min_size=2, max_size=6), max_size=25),
    st.lists(st.text(FEW + "a，\u4e00\u9fbb\u9fbc", max_size=40), min_size=20, max_size=20),
)
def test_segmenting_is_forward_maximum_matching(listed, texts):
    built = WordList(listed)
    for text in texts:
        expected = plainly_segmented(listed, text)
        assert segmented(built, text) == expected
        assert built.sizes(clean(text)) == [len(word) for word in expected]


def test_a_word_inside_a_longer_one_that_fails_is_found():
    assert segmented(WordList(["发票", "代开发票吗"]), "代开发票") == ["代", "开", "发票"]


def test_the_cleaner_keeps_only_chinese():
    assert clean("\u4dff一 A发1，票\u9fbb\u9fbc\ud800") == "一发票\u9fbb"


def test_the_built_in_list_knows_ordinary_and_present_day_words():
    assert segmented(word_list(None), "公司的微信验证码") == ["公司", "的", "微信", "验证码"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_word_list_is_read_as_people_save_it(tmp_path, encoding, newline):
    lines = ["代开发票 120 n", "", "# 注释", "  优惠活动\t7", "T恤", "卡拉OK 3", "增值税"]
    (tmp_path / "words").write_bytes(newline.join(lines).encode(encoding))
    expected = WordList(["代开发票", "优惠活动", "增值税"])
    assert word_list(str(tmp_path / "words")).digest == expected.digest


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"spam\n", "Chinese word"), (b"x" * 99, "over")]
)
def test_a_bad_word_list_is_named(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(words, "MAX_WORD_LIST_BYTES", 50)
    if content:
        (tmp_path / "words").write_bytes(content)
    with pytest.raises(InputError, match=f"words: .*{cause}"):
        word_list(str(tmp_path / "words"))


def test_an_overlong_line_is_no_word(tmp_path):
    (tmp_path / "words").write_text("发票\n" + "长" * (words.MAX_WORD_CHARACTERS + 1), "utf-8")
    assert word_list(str(tmp_path / "words")).digest == WordList(["发票"]).digest
