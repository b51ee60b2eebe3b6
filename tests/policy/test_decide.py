"""`decide` as tables, and how the decisions for several recipients become one outcome."""

import itertools

import msgspec
import pytest

from filterd.config import LimitSettings, Settings
from filterd.message import GTUBE, Assessment, Context, Document, Message, Signal
from filterd.policy.decide import Case, decide
from filterd.policy.limits import Limit
from filterd.policy.outcome import combine
from filterd.policy.policies import Policies
from filterd.policy.rules import Rule
from filterd.policy.scope import Envelope

HAM, DOUBTFUL, SPAM = Assessment(-3), Assessment(3), Assessment(5)
PADDED = Assessment(-1, passage=9)
BLOCK, ALLOW = (Rule(effect, "domain", "x.example", id=7) for effect in ("block", "allow"))
ALLOW_PHRASE, TO = Rule("allow", "phrase", "验证码", id=8), Rule("block", "to", "a@b.c", id=9)
OUT = {"context": Context("out", "li"), "sender": "li@trade.example"}


def over(then):
    return Limit(1, LimitSettings(per="sender", count=2, seconds=60, then=then), then)


def judged(
    assessment,
    to=("li@corp.example",),
    *,
    settings=None,
    channel="mail",
    document=Document("text"),  # noqa: B008
    may_hold=True,
    rules=None,
    limits=None,
    **fields,
):
    """`rules` and `limits` are by recipient."""
    policies = Policies(msgspec.convert(settings or {}, Settings))
    message = Message(channel, "test", "", recipients=to, route="route", **fields)
    case, envelope = Case(message, document, assessment, may_hold), Envelope.of(message)
    decisions = [
        decide(
            case, own, policies.of(envelope, own), (rules or {}).get(own), (limits or {}).get(own)
        )
        for own in envelope.recipients
    ]
    return combine(message, decisions)


def said(assessment, to="li@corp.example", *, rule=None, limit=None, **more):
    decision = judged(assessment, [to], rules={to: rule}, limits={to: limit}, **more).decision
    return f"{decision.action} {decision.fate} {decision.reason.cause}"


@pytest.mark.parametrize(
    ("text", "spared"),
    [
        ("不要再给我发借钱的短信，不然我打12321", True),
        ("退订你们的理财广告", True),
        ("我回复TD退订了，怎么还给我发贷款短信", True),
        ("請勿再發送貸款簡訊", True),
        ("我要投诉你们骚扰", True),
        ("Stop sending me loan offers", True),
        ("低息贷款当天到账，回T退订", False),
        ("低息贷款当天到账，退订请回复ＴＤ【速贷】", False),
        ("低息贷款当天到账，拒收请回复R", False),
        ("Cheap loans today. Reply STOP to unsubscribe", False),
        ("别再发愁了，低息贷款当天到账", False),
        ("退订贷款请致电 138 0013 8000", False),
        ("退订贷款请点 dk88.top/a", False),
        ("不要再发朋友圈借钱了，加微信dk88a", False),
        ("退订贷款短信" + "好" * 70, False),
    ],
)
def test_a_subscribers_complaint_passes_and_an_advert_does_not(text, spared):
    sms = {"channel": "sms", "document": Document(text), "rule": BLOCK}
    held = "quarantine held rule"
    assert said(SPAM, "1069", **sms) == ("pass deliver opt-out" if spared else held)
    assert said(SPAM, "1069", **sms, context=Context("out", "shop")) == held


@pytest.mark.parametrize(
    ("costs", "assessment", "action"),
    [
        ((9, 99), Assessment(2.19), "pass"),
        ((9, 99), Assessment(2.2), "tag"),
        ((9, 99), Assessment(4.59), "tag"),
        ((9, 99), Assessment(4.6), "quarantine"),
        ((70, 99), Assessment(4.2), "pass"),
        ((70, 99), Assessment(4.3), "tag"),
        ((9, 50), Assessment(4), "quarantine"),
        ((1, 1), Assessment(0), "pass"),
        ((1, 1), Assessment(0.01), "quarantine"),
        *((costs, PADDED, "tag") for costs in [(9, 99), (70, 99), (9, 50), (2, 3), (50, 50)]),
        ((70, 99), Assessment(3, passage=9), "tag"),
        ((70, 99), Assessment(-1, passage=3), "pass"),
        ((9, 50), Assessment(3, passage=9), "tag"),
        *(
            (c, Assessment(-5, taught="spam"), "quarantine")
            for c in [(9, 99), (9, 1e6), (1e9, 1e9)]
        ),
        *((c, Assessment(9, 9, taught="ham"), "pass") for c in [(9, 99), (0.1, 0.1)]),
    ],
)
def test_the_action_of_least_risk(costs, assessment, action):
    table = dict(zip(("tag_cost", "quarantine_cost"), costs, strict=True))
    for settings in ({"mail": table}, {"policy": [table]}):
        decision = judged(assessment, settings=settings).decision
        score, required = decision.points()
        assert (decision.action, score >= required) == (action, action != "pass")


def mail(**table):
    return {"settings": {"mail": table}}


def policy(**table):
    return {"settings": {"policy": [table]}}


@pytest.mark.parametrize(
    ("assessment", "case", "expected"),
    [
        (SPAM, {}, "quarantine held model"),
        (SPAM, {"may_hold": False}, "tag deliver model"),
        (SPAM, mail(on_spam="reject"), "quarantine reject model"),
        (SPAM, mail(on_spam="tag"), "tag deliver model"),
        (DOUBTFUL, mail(on_spam="pass"), "pass deliver policy"),
        (SPAM, mail(observe=True), "quarantine observe model"),
        (HAM, {"document": Document("", overgrown=True)}, "tag deliver overgrown"),
        # Rules, in their order.
        (HAM, {"rule": BLOCK, "may_hold": False}, "quarantine held rule"),
        (HAM, {"rule": BLOCK, **mail(on_spam="pass")}, "quarantine held rule"),
        (HAM, {"rule": BLOCK, **mail(on_spam="reject")}, "quarantine reject rule"),
        (SPAM, {"rule": ALLOW}, "pass deliver rule"),
        (SPAM, {"rule": ALLOW_PHRASE}, "pass deliver rule"),
        (HAM, {"rule": ALLOW, "document": Document(GTUBE)}, "quarantine held gtube"),
        (HAM, {"rule": TO, "document": Document(GTUBE)}, "quarantine reject rule"),
        (HAM, {"rule": TO, **mail(observe=True)}, "quarantine observe rule"),
        # Limits.
        (HAM, {"limit": over("hold"), "may_hold": False}, "quarantine held limit"),
        (HAM, {"limit": over("hold"), **mail(on_spam="reject")}, "quarantine held limit"),
        (HAM, {"limit": over("reject")}, "quarantine reject limit"),
        (SPAM, {"limit": over("defer")}, "quarantine deferred limit"),
        (HAM, {"limit": over("hold"), "rule": ALLOW}, "pass deliver rule"),
        (HAM, {"limit": over("hold"), "rule": ALLOW_PHRASE}, "quarantine held limit"),
        # What is never stopped.
        (SPAM, {"to": "Abuse+x@corp.example"}, "tag deliver model"),
        (SPAM, {"to": "postmaster", **mail(on_spam="reject")}, "tag deliver model"),
        (HAM, {"to": "abuse@corp.example", "rule": BLOCK}, "tag deliver rule"),
        (HAM, {"to": "abuse@corp.example", "document": Document(GTUBE)}, "tag deliver gtube"),
        (HAM, {"to": "abuse@corp.example"}, "pass deliver model"),
        (SPAM, {"to": "abuser@corp.example"}, "quarantine held model"),
        (
            SPAM,
            {"channel": "sms", "document": Document("ＴＤ"), "rule": BLOCK},
            "pass deliver opt-out",
        ),
        # Outbound mail.
        (SPAM, OUT, "pass deliver outbound"),
        (SPAM, OUT | mail(on_spam="reject"), "pass deliver outbound"),
        (SPAM, OUT | policy(domains=["trade.example"], on_spam="reject"), "pass deliver outbound"),
        (SPAM, OUT | policy(direction="out", tag_cost=20), "pass deliver outbound"),
        (SPAM, OUT | policy(direction="out", on_spam="hold"), "quarantine reject model"),
        (SPAM, OUT | policy(accounts=["LI"], quarantine_cost=50), "quarantine reject model"),
        (HAM, OUT | {"rule": BLOCK}, "quarantine reject rule"),
        (HAM, OUT | {"limit": over("hold")}, "quarantine reject limit"),
        (SPAM, OUT | {"channel": "sms"}, "quarantine held model"),
        # Some parts of a long SMS.
        (SPAM, {"channel": "sms", "unfinished": True}, "tag deliver model"),
        (Assessment(5.8), {"channel": "sms", "unfinished": True}, "quarantine held model"),
        (HAM, {"channel": "sms", "unfinished": True, "rule": BLOCK}, "quarantine held rule"),
    ],
)
def test_the_first_step_that_applies_decides(assessment, case, expected):
    assert said(assessment, **case) == expected


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ({"to": ["boss+x@例子.中国"]}, "boss"),
        ({"to": ["li@mail.xn--fsqu00a.xn--fiqs8s"]}, "pilot"),
        ({"to": ["li@corp.example"], "sender": "a@例子.中国"}, ""),
        ({"to": ["li@corp.example"], "sender": "a@例子.中国", "context": Context("out")}, "pilot"),
        ({"to": ["8613800138000"], "channel": "sms"}, "boss"),
        ({"to": ["1"], "channel": "sms", "context": Context("out", "Bank")}, "3"),
        ({"to": ["1"], "channel": "sms", "context": Context("in", "bank")}, ""),
        ({"context": Context("out", "bank")}, ""),
    ],
)
def test_the_first_policy_that_matches_applies(case, name):
    tables = [
        {"name": "boss", "recipients": ["Boss@xn--fsqu00a.xn--fiqs8s", "+86 138 0013 8000"]},
        {"name": "pilot", "domains": ["例子.中国"]},
        {"accounts": ["bank"], "direction": "out", "channel": "sms"},
    ]
    assert judged(HAM, settings={"policy": tables}, **case).decision.policy.name == name


DOMAINS = {
    "policy": [
        {"domains": ["observe"], "observe": True},
        {"domains": ["pass"], "on_spam": "pass"},
        {"domains": ["tag"], "on_spam": "tag"},
        {"domains": ["reject"], "on_spam": "reject"},
    ]
}


@pytest.mark.parametrize(
    ("to", "fate", "action", "held"),
    [
        ("a@hold b@observe", "observe", "quarantine", "a@hold"),
        ("a@hold b@tag", "deliver", "tag", "a@hold"),
        ("a@pass b@tag c@hold", "deliver", "pass", "c@hold"),
        ("a@observe b@tag", "observe", "quarantine", ""),
        ("a@reject b@reject", "reject", "quarantine", ""),
        ("a@reject b@hold", "held", "quarantine", "a@reject b@hold"),
        ("a@reject abuse@reject", "deliver", "tag", "a@reject"),
        ("a@slow b@tag c@hold", "deferred", "quarantine", ""),
        ("a@slow abuse@slow", "deliver", "tag", "a@slow"),
    ],
)
def test_each_recipient_has_their_own_fate_in_any_order(to, fate, action, held):
    for order in itertools.permutations(to.split()):
        outcome = judged(SPAM, order, settings=DOMAINS, limits={"a@slow": over("defer")})
        assert (outcome.fate, outcome.decision.action) == (fate, action)
        assert set(outcome.held) == set(held.split())


def test_outbound_mail_is_refused_whole_but_still_reaches_abuse():
    outcome = judged(HAM, ["a@x", "b@x", "abuse@y"], rules={"a@x": BLOCK}, **OUT)
    assert (outcome.fate, outcome.rejected, outcome.spared) == ("reject", ["a@x"], ["abuse@y"])
    assert not outcome.held


def test_an_unfinished_sms_has_one_verdict_in_any_order_of_its_recipients():
    for order in itertools.permutations("123"):
        outcome = judged(SPAM, order, channel="sms", unfinished=True, rules={"1": BLOCK, "2": TO})
        assert (outcome.decision.action, outcome.held, outcome.rejected) == ("tag", ["1"], ["2"])


@pytest.mark.parametrize(("words", "action"), [(0, "tag"), (0.5, "quarantine")])
def test_weak_signals_together_hold_only_if_the_words_lean_to_spam(words, action):
    signals = [Signal(name, 2.5, "") for name in ("own_domain", "dmarc_fail", "reply_elsewhere")]
    message = Message("mail", "test", "", recipients=["li@corp.example"], route="route")
    case = Case(message, Document("text"), Assessment(words), True, signals=signals)
    policy = Policies(Settings()).of(Envelope.of(message), "li@corp.example")
    assert decide(case, "li@corp.example", policy, None, None).action == action
