import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.text.fold import FOLDED, fold_letters, fold_text, locate


@pytest.mark.parametrize(
    ("text", "folded"),
    [
        ("代開發票，優惠", "代开发票,优惠"),
        ("裏面 裡面", "里面 里面"),
        ("ＦＲＥＥ　Ｇｉｆｔ", "free gift"),
        ("𝐅𝐫𝐞𝐞 ⓕⓡⓔⓔ 🅵🆁🅴🅴 ꜰʀᴇᴇ", "free free free free"),
        ("frее саsh, café", "free cash, cafe"),
        ("①２3❹٥", "12345"),
        ("加薇信", "加微信"),
        ("发\u200b\ufe0f\U000e0041\u3164\x00票", "发票"),
        ("buy \r\n\t now", "buy now"),
        ("lone\ud800", "lone"),
        ("", ""),
    ],
)
def test_forms_fold_to_one(text, folded):
    assert fold_text(text) == folded


def test_digits_can_keep_their_values():
    assert fold_text("电话①３8") == "电话138"
    assert fold_letters("電話: ①３8-A!") == "电话138a"


def test_the_table_folds_all_the_way():
    assert np.array_equal(FOLDED[FOLDED], FOLDED)


@given(st.text())
def test_folding_twice_changes_nothing(text):
    assert fold_text(fold_text(text)) == fold_text(text)


@pytest.mark.parametrize(
    ("text", "term", "found"),
    [
        ("代開發 * 票，发票", "发票", ["發 * 票", "发票"]),
        ("😀 ＦＲＥＥ freedom", "free", ["ＦＲＥＥ"]),
        ("快来！", "!", ["！"]),
        ("电话138，共5元", "138", ["138"]),
        ("第12345号，3个", "3", ["3"]),
        ("发票", "", []),
        ("", "发票", []),
    ],
)
def test_a_term_is_found_in_the_original_text(text, term, found):
    assert [text[start:end] for start, end in locate(text, term)] == found
