import pytest

from filterd.errors import InputError
from filterd.message import Document, Message
from filterd.policy.rulebook import MAX_PATTERN, Rulebook, make_rule


def effect(rules, sender="", text="", to="ann@corp.example"):
    book = Rulebook([make_rule(*rule) for rule in rules])
    rule = book.deciding(Message("mail", "test", "", sender, [to]), Document(text)).get(to)
    return rule and rule.effect


@pytest.mark.parametrize(
    ("kind", "typed", "matched", "missed"),
    [
        ("sender", "Wang <Wang@Shop.example>", "wang@SHOP.example", "xwang@shop.example"),
        ("sender", "+86 138-0013-8000", "8613800138000", "861380013800"),
        ("sender", "ICBC", "icbc", "icbc1"),
        ("domain", "*@Shop.example.", "a@mail.shop.example", "a@myshop.example"),
        ("domain", "ｓｈｏｐ。example", "a@shop.example", "a@shop.example.net"),
        ("prefix", "１７０", "17012345678", "13170123456"),
    ],
)
def test_senders_match_however_they_were_typed(kind, typed, matched, missed):
    assert effect([("block", kind, typed)], matched) == "block"
    assert effect([("block", kind, typed)], missed) is None


@pytest.mark.parametrize(
    ("phrase", "matched", "missed"),
    [
        ("代开发票", "本司代*開 發\u200b票", "代开。发票"),
        ("cialis", "买ＣＩＡＬＩＳ送礼", "see a specialist"),
        ("cialis", "c i a l i s now", "special island"),
        ("free\u3000money", "FREE\nmoney!", "carefree money"),
        ("400-123", "call 400-123", "call 400-124"),
    ],
)
def test_phrases_match_through_disguises_but_not_inside_words(phrase, matched, missed):
    assert effect([("block", "phrase", phrase)], text=matched) == "block"
    assert effect([("block", "phrase", phrase)], text=missed) is None


def test_the_recipients_own_rule_wins_and_then_the_narrowest():
    rules = [
        ("block", "phrase", "发票"),
        ("allow", "phrase", "电子发票"),
        ("block", "domain", "shop.example"),
        ("allow", "domain", "bills.shop.example"),
        ("block", "sender", "ads@bills.shop.example"),
        ("allow", "domain", "example", "BOB@corp.example"),
    ]
    assert effect(rules, text="电子发票") == "allow"
    assert effect(rules, "a@shop.example", "电子发票") == "block"
    assert effect(rules, "a@bills.shop.example", "发票") == "allow"
    assert effect(rules, "ads@bills.shop.example") == "block"
    assert effect(rules, "ads@bills.shop.example", to="bob@corp.example") == "allow"


@pytest.mark.parametrize(
    "rule",
    [
        ("sender", "@shop.example"),
        ("sender", "a@x.example, b@x.example"),
        ("sender", "a@x.example", "@corp.example"),
        ("domain", "a@x.example"),
        ("prefix", "170*"),
        ("phrase", " \u200b"),
        ("phrase", "a\x1bb"),
        ("phrase", "长" * (MAX_PATTERN + 1)),
    ],
)
def test_a_rule_that_could_never_match_is_refused(rule):
    with pytest.raises(InputError):
        make_rule("block", *rule)
