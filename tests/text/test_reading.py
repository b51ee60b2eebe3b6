"""Taking disguises off a text, and cutting it as the textbook preset does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.text.reading import reading_for
from filterd.text.words import WordList, clean, word_list

LETTERS = "发票代开公司"


def undisguised(text):
    reading, trie = reading_for(len(text)), word_list(None).trie
    reading.fold(text)
    reading.undisguise(trie, trie)
    return reading.text(0, reading.size)


@given(st.lists(st.text(LETTERS, min_size=2, max_size=5)), st.text(f"{LETTERS}a1， ", max_size=40))
def test_the_loop_cuts_a_text_as_aho_corasick_does(words, text):
    listed, reading = WordList(words), reading_for(len(text))
    reading.fold(text)
    reading.segment(listed.trie)
    ends = np.asarray(reading.ends)[: reading.size].tolist()
    found = [clean(reading.text(start, end)) for start, end in enumerate(ends) if end]
    assert found == [listed[term] for term in listed.segment(text)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("佰家樂", "百家乐"),
        ("佰佳乐", "百家乐"),
        ("酉己资", "配资"),
        ("贝者博", "赌博"),
        ("加徽信", "加微信"),
        ("代开发漂", "代开发票"),
        ("六合菜", "六合彩"),
        ("中囯移动", "中国移动"),
        ("发a票b代c开d点e数f，优g惠h电x话y13800138000", "发票代开点数,优惠电话13800138000"),
        ("本x公司a代开7发票k，点b数优c惠", "本公司代开发票,点数优惠"),
        ("c7l7a7i7m7 7y7o7u7r7 7p7r7i7z7e", "claim your prize"),
    ],
)
def test_a_disguise_comes_off(written, meant):
    assert undisguised(written) == meant


@pytest.mark.parametrize(
    "text",
    [
        "头发漂亮",
        "官网开抢",
        "年化收益",
        "哪天有空",
        "1月5日9点在a座3楼",
        "验证码 4821,5分钟内有效",
    ],
)
def test_plain_text_is_left_alone(text):
    assert undisguised(text) == text
