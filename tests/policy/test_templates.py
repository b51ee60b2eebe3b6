"""Which texts a template matches."""

import random
import re

import pytest

from filterd.errors import InputError
from filterd.policy.rules import checked_pattern
from filterd.policy.templates import Templates

CODE = "【某银行】验证码{digits}，{digits}分钟内有效。"
PARCEL = "【驿站】{text}，您的包裹已到{text}，详见 https://post.example/{text}"


def matches(pattern, text, **options):
    return Templates([checked_pattern("template", pattern)]).matching(text, **options) == [pattern]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("【某银行】验证码482913，5分钟内有效。", True),
        (" 【某银行】验证码４８２９１３,5分钟内有效。\n", True),
        ("【某银行】验证码1,234.50，5分钟内有效。", True),
        ("【某银行】验证码，5分钟内有效。", False),
        ("【某银行】验证码48a913，5分钟内有效。", False),
        ("【某银行】验证码482913，5分钟内有效。代开发票", False),
        ("代开发票【某银行】验证码482913，5分钟内有效。", False),
        ("【某银行】验证码\1，\1分钟内有效。", False),
        ("", False),
    ],
)
def test_a_template_matches_a_whole_text(text, expected):
    assert matches(CODE, text) == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", True),
        ("东门" * 17 + "口", True),
        ("东门" * 18, False),
        ("3号柜12-3-4567", True),
        ("2027-01-02 10:30", True),
        ("20270102", True),
        ("运费12345.50元", True),
        ("余额1,234,567.00", True),
        ("单号SF1234567890123", True),
        ("report.pdf", True),
        ("dk88.top", False),
        ("点ＤＫ８８．ｔｏｐ领取", False),
        ("点dk88。top领取", False),
        ("192.0.2.7/a", False),
        ("13800138000", False),
        ("电138 0013 8000", False),
        ("138.0013.8000", False),
        ("一三八〇〇一三八〇〇〇", False),
        ("+44 20 7946 0000", False),
        ("0571-88886666", False),
        ("400-800-8888", False),
        ("88886666", False),
        ("2026-2027学年", True),
        ("5000-8000元", True),
        ("12-3-4567、12-3-4568", True),
        ("li@post.example.com", True),
        ("👩\u200d🔧小李", True),
        ("张三13800138000", False),
        ("13800138000一号柜", False),
        ("138 - 0013 - 8000", False),
        ("138,0013,8000", False),
        ("❶❸❽⓿⓿❶❸❽⓿⓿⓿", False),
        ("8888" + "\u200b" * 4 + "6666", False),
        ("dk88\u200b.t\xadop", False),
        ("\u202epot.88kd", False),
        ("点@dk88.top", False),
        ("dk88.top_", False),
    ],
)
def test_text_holds_no_link_and_no_phone_number(words, expected):
    text = f"【驿站】李先生，您的包裹已到{words}，详见 https://post.example/Ab3"
    assert matches(PARCEL, text) == expected


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("详见 post.example{text}", "详见 post.example.dk88.top"),
        ("详见 https://post.example{text}", "详见 https://post.example@dk88.top"),
        ("详见{text}post.example", "详见 fake-post.example"),
        ("详见{text}post.example.com", "详见 fake--post.example.com"),
        ("详见 post.example", "详见 pоst.example"),
        ("联系{text}{text}", "联系13800138000"),
        ("联系{text}.{text}", "联系dk88.top"),
    ],
)
def test_a_variable_cannot_help_to_make_a_link_or_a_number(pattern, text):
    assert not matches(pattern, text)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("验证码${code}", "not \\${code}"),
        ("验证码{1}", "not {1}"),
        ("验证码{{digits}}", "doubled braces"),
        ("{text}，{digits}", "fixed words"),
        ("码{digits}" * 21, "at most 20"),
    ],
)
def test_a_template_in_another_notation_is_refused(pattern, cause):
    with pytest.raises(InputError, match=cause):
        checked_pattern("template", pattern)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("Dear {text} your code is {digits}", "Dear  your code is 4829"),
        ("{text} {text} Code {digits} {text}", "Code 4829"),
        ("订单{digits}，{text}已发货", "订单1234567890，3件商品已发货"),
    ],
)
def test_a_variable_does_not_run_into_its_neighbours(pattern, text):
    assert matches(pattern, text)


def test_the_tree_finds_what_each_template_alone_would():
    chance = random.Random(17)

    def made(pieces, most):
        return "".join(chance.choices(pieces, k=chance.randint(1, most)))

    patterns = {made(["甲", "乙", "丙", "1", "{digits}", "{text}"], 5) for _ in range(300)}
    expressions = {
        pattern: re.compile(pattern.replace("{digits}", "[0-9]+").replace("{text}", ".{0,35}"))
        for pattern in patterns
    }
    templates, found = Templates(patterns), 0
    for _ in range(500):
        text = made(["甲", "乙", "丙", "1", "2", "丁" * 20], 6)
        expected = {pattern for pattern, each in expressions.items() if each.fullmatch(text)}
        assert set(templates.matching(text)) == expected
        found += len(expected)
        for pattern in list(expected)[:2]:
            assert Templates([pattern]).matching(text[: len(text) // 2 + 1], unfinished=True)
    assert found > 500


def test_an_unfinished_text_need_only_begin_as_a_template_does():
    assert matches(CODE, "【某银行】验证码48", unfinished=True)
    assert matches(CODE, "【某银行】验证码482913，5分\ufffd", unfinished=True)
    assert matches("已付{digits}元", "已付1,234.", unfinished=True)
    assert not matches(CODE, "【某银行】验证码48")
    assert not matches(CODE, "【某银行】代开发票", unfinished=True)
