"""What each kind of rule matches, which rule decides, and which are refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from filterd.errors import InputError
from filterd.message import Context, Document, Message
from filterd.policy.index import Index, Packed
from filterd.policy.kinds import Subject
from filterd.policy.rulebook import Rulebook
from filterd.policy.rules import MAX_PATTERN, Rule, check_fit, checked_form, checked_pattern
from filterd.policy.scope import Envelope
from filterd.text.mail.document import read_mail
from filterd.text.words import word_list
from tests.attacks import files


def typed(effect, kind, pattern, **scope):
    form, pattern = checked_form(Rule(effect, kind, **scope)), checked_pattern(kind, pattern)
    check_fit(form, [pattern])
    return replace(form, pattern=pattern)


def block(kind, pattern, **scope):
    return typed("block", kind, pattern, **scope)


def allow(kind, pattern, **scope):
    return typed("allow", kind, pattern, **scope)


def effect(rules, text="", *, sender="", to="ann@corp.example", raw=None, **context):
    """Of the rule that decides. The later of two rules is the newer."""
    book = Rulebook(Index(Packed.of(replace(r, id=n) for n, r in enumerate(rules, 1))))
    envelope = Envelope.of(Message("mail", "test", "", sender, [to], context=Context(**context)))
    document = read_mail(raw) if raw else Document(text)
    found = book.deciding(Subject(envelope, document, raw or text, word_list(None)))
    return next((rule.effect for rule in found.values()), None)


@pytest.mark.parametrize(
    ("kind", "pattern", "matched", "missed"),
    [
        ("sender", "Wang <Wang@Shop.example>", "wang@SHOP.example", "xwang@shop.example"),
        ("sender", "li@corp.example", "Li+tag@corp.example", "lin@corp.example"),
        ("sender", "li+a@corp.example", '"li"@corp.example.', "a@corp.example"),
        ("sender", "李@例子.中国", "李@xn--fsqu00a.xn--fiqs8s", "李@例.中国"),
        ("sender", "+86 138-0013-8000", "13800138000", "861380013800"),
        ("sender", "13800138000", "8613800138000", "113800138000"),
        ("sender", "008613800138000", "+8613800138000", "3800138000"),
        ("sender", "+86 10 6552 9988", "861065529988", "1065529988"),
        ("sender", "a@x.example", "<@relay.example:a(b(c))@x.example(d)>", "b(a@x.example)@y.z"),
        ("sender", "a@x.example", "b@y.z:a@x.example;", "a+%y.z@x.example"),
        ("prefix", "0086", "008613912345678", "0044123456789"),
        ("sender", "ICBC", "icbc", "icbc1"),
        ("sender", '"Booking.com"', "booking.com", "a@booking.com"),
        ("domain", "*@Shop.example.", "a@mail.shop.example", "a@myshop.example"),
        ("domain", "ｓｈｏｐ。example", "a@shop.example", "a@shop.example.net"),
        ("domain", "例子.中国", "a@xn--.mail.XN--fsqu00a.xn--fiqs8s", "a@xn--fsqu00a.example"),
        ("domain", "xn--fsqu00a.xn--fiqs8s", "a@例子.中国", "a@例子.example"),
        ("domain", "bank.example", "a@bank.example", "a@xn--bank-.example"),
        ("prefix", "１７０", "+8617012345678", "13170123456"),
        ("prefix", "+86 170", "17012345678", "17112345678"),
        ("prefix", "86", "8617012345678", "447012345678"),
    ],
)
def test_senders_match_however_they_were_typed(kind, pattern, matched, missed):
    assert effect([block(kind, pattern)], sender=matched) == "block"
    assert effect([block(kind, pattern)], sender=missed) is None


@pytest.mark.parametrize(
    ("rule", "sender", "to"),
    [
        (Rule("block", "sender", "8613800138000"), "13800138000", "1"),
        (Rule("block", "prefix", "86170"), "8617012345678", "1"),
        (Rule("block", "domain", "xn--fiqs8s"), "a@例子.中国", "1"),
        (Rule("block", "sender", "a+b@x.example", "8613800138000"), "a+b@x.example", "13800138000"),
    ],
)
def test_a_rule_that_was_stored_in_another_form_still_matches(rule, sender, to):
    assert effect([rule], sender=sender, to=to) == "block"


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("192.0.2.0/24", "192.0.2.200", "192.0.3.1"),
        ("192.0.2.7", "::ffff:192.0.2.7", "192.0.2.8"),
        ("192.0.2.7/24", "192.0.2.1", ""),
        ("2001:DB8::/32", "IPv6:2001:db8:0::25", "32.1.13.184"),
        ("0.0.0.0/0", "192.0.2.1", "::1"),
    ],
)
def test_a_client_rule_takes_a_network(pattern, matched, missed):
    assert effect([block("client", pattern)], client=matched) == "block"
    assert effect([block("client", pattern)], client=missed) is None


@pytest.mark.parametrize(
    ("phrase", "matched", "missed"),
    [
        ("代开发票", "本司代*開 發\u200b票", "代开。发票"),
        ("代开发票", "本司代、开、发、票优惠", "代开、发票"),
        ("代开发票", "代开【发票】", "代开：发票"),
        ("口交", "提供口交服务", "前方路口交通管制"),
        ("口交", "口 交", "港口、交易所"),
        ("口交", "路口交通，口交", "港口 交易"),
        ("发票", "增值税发票", "头发，票"),
        ("【招商银行】", "您好【招商银行】通知", "我在招商银行"),
        ("好，再见", "好，再 见", "好再。见"),
        ("cialis", "买ＣＩＡＬＩＳ送礼", "see a specialist"),
        ("cialis", "c i a l i s now", "special island"),
        ("free\u3000money", "FREE\nmoney!", "carefree money"),
        ("free money", "freemoney", "free, money"),
        ("400-123", "call 400-123", "call 400-124"),
        ("🧧🧧", "快来🧧🧧", "🧧"),
    ],
)
def test_phrases_match_through_disguises_but_not_across_words_or_clauses(phrase, matched, missed):
    assert effect([block("phrase", phrase)], matched) == "block"
    assert effect([block("phrase", phrase)], missed) is None


@given(st.text(), st.text("ab代开口交，* 1\U00020000é", min_size=1, max_size=8), st.text())
def test_a_phrase_that_stands_alone_is_always_found(before, phrase, after):
    if phrase.strip(" *，") == phrase:
        assert effect([block("phrase", phrase)], f"{before}xx。{phrase}。xx{after}") == "block"


def head(fields, body="hi"):
    return f"{fields}\nContent-Type: text/html; charset=utf-8\n\n{body}\n".encode()


def attaching(name):
    return (
        "Content-Type: multipart/mixed; boundary=b\n\n--b\n"
        f'Content-Type: application/octet-stream; name="{name}"\n\nMZ\n--b--\n'
    ).encode()


@pytest.mark.parametrize(
    ("kind", "pattern", "matched", "missed"),
    [
        (
            "from",
            "a@x.example",
            head("From: A <A+1@x.example>"),
            head('From: "<a@x.example>" <b@y.z>'),
        ),
        ("from", "x.example", head("From: a@m.x.example (A)"), head("From: b@y.z (<a@x.example>)")),
        (
            "link",
            "x.example",
            head("A: b", '<a href="//m.X.example/a">点</a>'),
            head("A: b", "a@x.example"),
        ),
        (
            "link",
            "x.example",
            head("A: b", "点ｘ。example领取"),
            head("A: b", "x.example.net ax.example"),
        ),
        ("link", "x.example", head("A: b", "http://y.z@x.example。Go"), head("A: b", "x example")),
        (
            "link",
            "https://t.example/Ab?",
            head("A: b", "见t.example/ab/c。"),
            head("A: b", "t.example/abc"),
        ),
        ("from", "x.example", head('From: "<b>" a@x.example'), head("From: a@x.example <b@y.z>")),
        ("from", "x.example", head("From: a@x.example, b@y.z"), head('From: "a@x.example," b@y.z')),
        ("link", "例子.中国", head("A: b", "见www.例子.中国。"), head("A: b", "www.例.中国")),
        ("link", "t.example", head("A: b", "详情-t.example/x"), head("A: b", "a-t.example")),
        (
            "link",
            "t.example/发",
            head("A: b", '<a href="http://t.example/%E5%8F%91/a">点</a>'),
            head("A: b", "t.example/%E5"),
        ),
        (
            "link",
            "t.example/%E5%8F%91",
            head("A: b", '<a href="//t.example/发?a">点</a>'),
            head("A: b", "t.example/"),
        ),
        ("attachment", "tar.gz", attaching("a.tar.gz"), attaching("a.gz")),
        ("link", "例子.中国", head("A: b", "xn--fsqu00a.xn--fiqs8s"), head("A: b", "例子中国")),
        (
            "link",
            "xn--fsqu00a.cn",
            head("A: b", "http://例子.cn领取"),
            head("A: b", "http://例.cn"),
        ),
        ("attachment", "exe", attaching("会议.pdf.EXE. "), attaching("exe.pdf")),
        ("attachment", "*发票*.zip", attaching("电子發票1.zip"), attaching("发票.pdf")),
        ("attachment", "a[1].js", attaching("a[1].js"), attaching("a1.js")),
        (
            "header",
            "X-Mailer: bulk",
            head("x-mailer: a\nX-MAILER: My Bulk 2"),
            head("X-Mailer: a", "bulk"),
        ),
        ("header", "List-Id", head("List-Id: <a>"), head("X-List-Id: <a>")),
        ("header", "X-A：发票", head("X-A: =?gbk?B?t6LGsQ==?="), head("X-B: 发票")),
    ],
)
def test_rules_on_what_a_mail_holds(kind, pattern, matched, missed):
    assert effect([block(kind, pattern)], raw=matched) == "block"
    assert effect([block(kind, pattern)], raw=missed) is None


@pytest.mark.parametrize("path", ["db/names.mdb", "db\\names.mdb"])
def test_an_attachment_rule_goes_by_a_members_name_without_its_folders(path):
    raw = files.mail("a@b.example", "", files={"a.zip": files.zipped({path: b""})})
    assert effect([block("attachment", "names.*")], raw=raw) == "block"


def test_the_narrowest_scope_wins_and_then_the_narrowest_match():
    rules = [
        block("phrase", "发票"),
        block("domain", "shop.example"),
        allow("domain", "bills.shop.example"),
        block("sender", "ads@bills.shop.example"),
        allow("domain", "example", recipient="BOB@corp.example"),
        allow("sender", "ads@bills.shop.example", domain="trade.example"),
        block("account", "Hijacked"),
    ]
    advert = {"sender": "ads@bills.shop.example"}
    assert effect(rules, sender="a@shop.example") == "block"
    assert effect(rules, "发票", sender="a@bills.shop.example") == "allow"
    assert effect(rules, sender="a@bills.shop.example", account="hijackeD") == "block"
    assert effect(rules, **advert) == "block"
    assert effect(rules, **advert, to="bob+news@corp.example") == "allow"
    assert effect(rules, **advert, to="li@sales.trade.example") == "allow"


def test_an_account_cannot_borrow_anothers_allow_rule():
    rules = [block("sender", "95555"), allow("sender", "95555", account="bank")]
    assert effect(rules, sender="95555", account="bank") == "allow"
    assert effect(rules, sender="95555", account="shop") == "block"


def test_a_direction_or_our_own_domain_narrows_a_rule():
    rules = [block("phrase", "报价", direction="out", domain="trade.example")]
    assert effect(rules, "报价", sender="li@trade.example", direction="out") == "block"
    assert effect(rules, "报价", sender="li@hzu.example", direction="out") is None
    assert effect(rules, "报价", to="li@trade.example") is None
    assert effect([allow("phrase", "a", domain="t.example")], "a", sender="x@t.example") is None


def test_an_allow_phrase_lifts_only_the_block_phrases_inside_it():
    rules = [
        allow("phrase", "电子发票"),
        allow("phrase", "【招商银行】验证码", account="bank"),
        *(block("phrase", phrase) for phrase in ("发票", "百家乐", "验证码")),
        block("phrase", "电子", recipient="picky@corp.example"),
        block("sender", "170"),
        block("link", "t.example"),
    ]
    assert effect(rules, "您的电子发票") == "allow"
    assert effect(rules, "电子发票，代开发票") == "block"
    assert effect(rules, "电子发票", to="picky@corp.example") == "block"
    assert effect(rules, "电子发票 t.example") == "block"
    assert effect(rules, "【招商银行】验证码 1234", account="bank") == "allow"
    assert effect(rules, "【招商银行】验证码 百家乐", account="bank") == "block"
    assert effect(rules, "【招商银行】验证码", account="bank", sender="170") == "block"


def test_an_allow_link_lifts_a_block_for_that_link_alone():
    rules = [block("link", "t.example"), allow("link", "t.example/ours")]
    assert effect(rules, "t.example/ours/1") == "allow"
    assert effect(rules, "t.example/ours t.example/theirs") == "block"


def test_an_allowed_name_lifts_only_a_block_that_it_is_a_case_of():
    exe, raw = block("attachment", "exe"), attaching("report1.exe")
    assert effect([exe, allow("attachment", "report*")], raw=raw) == "block"
    assert effect([exe, allow("attachment", "report*.exe")], raw=raw) == "allow"
    assert effect([block("attachment", "*"), allow("attachment", "exe")], raw=raw) == "allow"


def test_always_and_to_rules_outrank_every_allow():
    allows = [
        allow("sender", "a@x.example", recipient="ann@corp.example"),
        allow("phrase", "百家乐园"),
    ]
    case = {"text": "百家乐园", "sender": "a@x.example"}
    assert effect([*allows, block("phrase", "百家乐")], **case) == "allow"
    assert effect([*allows, block("phrase", "百家乐", always=True)], **case) == "block"
    assert effect([*allows, block("to", "Ann+x@corp.example")], **case) == "block"
    assert effect([*allows, block("to", "bob@corp.example")], **case) == "allow"


def test_a_rule_of_its_own_is_an_exception_to_a_list():
    listed = block("to", "13800138000", list="opted out")
    assert effect([allow("to", "13800138000"), listed], to="8613800138000") == "allow"
    assert effect([allow("phrase", "发票"), block("phrase", "發票")], "发票") == "block"


@pytest.mark.parametrize(
    ("kind", "pattern", "scope", "cause"),
    [
        ("sender", "spam.example", {}, "a domain"),
        ("sender", "@shop.example", {}, "a domain"),
        ("sender", "*@shop.example", {}, "a domain"),
        ("sender", "127.0.0.0/8", {}, "client rule"),
        ("sender", "2001:db8::1", {}, "client rule"),
        ("sender", "mailto:bob@m.example", {}, "a link"),
        ("sender", "Bob <mailto:bob@m.example>", {}, "a link"),
        ("sender", "a@x.example, b@x.example", {}, "more than one"),
        ("sender", "a@x.example b@x.example", {}, "more than one"),
        ("sender", "13800138000 13900139000", {}, "more than one"),
        ("sender", "13800138000，13900139000", {}, "more than one"),
        ("sender", "13800138000/13900139000", {}, "more than one"),
        ("sender", "95588 95555", {}, "more than one"),
        ("sender", "138*", {}, "not an address"),
        ("sender", "bob@", {}, "not a mail address"),
        ("to", "1.38001E+10", {}, "spreadsheet"),
        ("to", "li", {}, "whole address"),
        ("to", "Abuse@corp.example", {}, "never stopped"),
        ("to", "138", {"recipient": "139"}, "in its pattern"),
        ("domain", "a@x.example", {}, "an address"),
        ("domain", "13800138000", {}, "a number"),
        ("domain", "192.0.2.1", {}, "client rule"),
        ("domain", "http://x.example/", {}, "not one domain"),
        ("domain", "x.example", {"recipient": "13800138000"}, "only for SMS"),
        ("prefix", "170*", {}, "prefix"),
        ("prefix", "170 171", {}, "more than one"),
        ("prefix", "170", {"domain": "corp.example"}, "only for SMS"),
        ("client", "x.example", {}, "IP address"),
        ("client", "192.0.2.0/33", {}, "IP address"),
        ("account", "a,b", {}, "one account"),
        ("link", "example", {}, "not a link"),
        ("link", "a@x.example", {}, "not a link"),
        ("attachment", "*.exe,*.scr", {}, "one file name"),
        ("header", "发票", {}, "name"),
        ("header", "X-A: a*", {}, "no *"),
        ("phrase", "*", {}, "needs a letter"),
        ("phrase", "*发票*", {}, "no *"),
        ("phrase", " \u200b", {}, "printable"),
        ("phrase", " ", {}, "empty"),
        ("phrase", "a\x1bb", {}, "printable"),
        ("phrase", "长" * (MAX_PATTERN + 1), {}, "at most"),
        ("phrase", "a", {"recipient": "corp.example"}, "recipient: that is a domain"),
        ("phrase", "a", {"recipient": "li"}, "recipient: that is not a whole"),
        ("phrase", "a", {"domain": "li@corp.example"}, "domain: that is an address"),
        ("sender", "95588 1069000012", {}, "more than one"),
        ("prefix", "1065 1069", {}, "more than one"),
        ("attachment", "exe bat", {}, "one file name"),
        ("client", "::ffff:192.0.2.0/120", {}, "IPv4"),
        ("link", "https://t.example/s?id=5", {}, "from the ?"),
        ("link", "t.example/#/offer", {}, "from the ?"),
        ("to", "13800138000", {"domain": "corp.example"}, "only for SMS"),
        ("sender", "a@x.example", {"recipient": "13800138000"}, "only for SMS"),
        ("phrase", "a", {"recipient": "a@x.example", "domain": "y.z", "direction": "in"}, "not in"),
        ("stencil", "a", {}, "kind"),
    ],
)
def test_a_rule_that_could_never_match_is_refused_with_the_cause(kind, pattern, scope, cause):
    with pytest.raises(InputError) as refusal:
        block(kind, pattern, **scope)
    assert cause in str(refusal.value)
