"""An account's templates, review before sending, opt-outs, and binary messages."""

from functools import partial

import pytest

from filterd.policy.rules import Rule
from tests.harness import Site, until
from tests.peers.sms_wire import DELIVER, RECIPIENT, SENDER, SMPP
from tests.peers.smsc import Smsc
from tests.samples import event
from tests.sms.rig import ADVERT, HAM, PREAMBLE, SPAM, Rig, accepted

REJECTED, BINARY = 0x45, 4
CODE = "您的验证码是{digits}"
INVOICE = f"{{text}}您好，{ADVERT}已完成"
LONG = PREAMBLE + "{text}"
POLICIES = [
    {"accounts": ["review"], "review": True, "on_spam": "reject"},
    {"accounts": ["textual"], "on_binary": "reject"},
    {"accounts": ["shop", "bank"], "opt_outs": True},
]
LIMITS = [
    {"accounts": ["limited"], "per": "recipient", "count": count, "seconds": 3600, "then": then}
    for count, then in ((1, "hold"), (3, "reject"))
]


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    with Smsc(SMPP) as smsc:
        make_site = partial(Site, tmp_path_factory.mktemp("platform"))
        rig = Rig(make_site, smsc, policy=POLICIES, limit=LIMITS)
        yield rig
        rig.site.stop()
    assert rig.site.events("bug") == []


@pytest.fixture
def rig(platform):
    platform.begin()
    yield platform
    platform.end()


def add(rig, effect, kind, pattern, **scope):
    rule = {"effect": effect, "kind": kind, "pattern": pattern, **scope}
    status, answer = rig.site.http("/v1/rules", rule)
    assert status < 300, answer


def approve(rig, account, *templates, transactional=False):
    form = Rule("allow", "template", account=account, transactional=transactional)
    rig.store.rules.add(form, templates, event())
    # A change through the API is in force when it is answered, and so are those before it.
    add(rig, "block", "sender", f"9{rig.account}")


def test_an_approved_template_is_held_only_by_a_rule_that_always_applies(rig):
    approve(rig, rig.account, INVOICE)
    client, text = rig.client(), INVOICE.format(text="李先生")
    add(rig, "block", "account", rig.account)
    assert accepted([client.submit(text), client.submit(HAM), client.submit(text + "！")])
    assert rig.client(account="stranger").submit(text).status == 0
    add(rig, "block", "phrase", "王先生", account=rig.account, always=True)
    assert client.submit(INVOICE.format(text="王先生")).status == 0
    assert rig.sent() == [SMPP.message(text)]
    assert len(rig.held()) == 4


def test_review_holds_what_matches_no_template_and_rejects_what_the_policy_would(rig):
    approve(rig, "review", CODE, LONG)
    add(rig, "allow", "phrase", "六点下班", account="review")
    add(rig, "allow", "sender", "95588")
    add(rig, "allow", "sender", "95599", account="review")
    client = rig.client(account="review")
    assert accepted([client.submit("明天见", RECIPIENT, sender) for sender in ("95588", "95599")])
    assert [pdu.sender for pdu in rig.smsc.messages] == ["95599"]
    rig.decide("delete", *rig.held())
    rig.smsc.messages.clear()
    texts = CODE.format(digits=482913), HAM, SPAM
    assert [client.submit(text).status for text in texts] == [0, 0, REJECTED]
    assert client.submit(b"\1\2", coding=BINARY).status == REJECTED
    assert rig.smsc.connections[-1].call(SMPP.message(HAM, command=DELIVER)).status == 0
    assert (len(rig.sent()), len(client.received)) == (1, 1)
    assert [(message["text"], message["cause"]) for message in rig.held()] == [(HAM, "review")]


def test_a_long_template_passes_review_from_a_client_that_waits_for_each_part(rig):
    approve(rig, "review", LONG)
    client = rig.client(account="review")
    fitting, overlong = (SMPP.messages(PREAMBLE + "好" * n, n) for n in (35, 36))
    assert accepted([client.call(pdu) for pdu in fitting + overlong])
    assert rig.sent() == [*fitting, overlong[0]]
    assert rig.texts() == [PREAMBLE + "好" * 36]


def test_a_limit_may_reject_a_template_or_a_binary_message_but_not_hold_one(rig):
    approve(rig, "limited", CODE)
    client = rig.client(account="limited")
    codes = [client.submit(CODE.format(digits=n)).status for n in range(4)]
    pushes = [client.submit(b"\1", "13700137000", coding=BINARY).status for _ in range(4)]
    assert codes == pushes == [0, 0, 0, REJECTED]
    assert (len(rig.sent()), rig.held()) == (6, [])


def test_a_binary_message_is_traced_and_obeys_to_rules_and_its_policy(rig):
    add(rig, "block", "account", rig.account)
    add(rig, "block", "to", "13700137000", account=rig.account)
    client, push = rig.client(), SPAM.encode()
    statuses = [
        client.submit(push, coding=BINARY).status,
        client.submit(push, "13700137000", coding=BINARY).status,
        rig.client(account="textual").submit(push, coding=BINARY).status,
    ]
    assert (statuses, rig.sent()) == ([0, REJECTED, REJECTED], [SMPP.message(push, coding=BINARY)])

    def traced():
        lines = rig.site.lines("trace", "--json", "--account", rig.account)
        return sorted((line["fate"], line["reason"].split()[0]) for line in lines)

    until(lambda: traced() == [("deliver", "binary"), ("reject", "rule")])


@pytest.mark.parametrize(("reply", "number"), [("TD", "13500135000"), ("别再发了", "13600136000")])
def test_one_who_opts_out_gets_only_transactional_texts_from_that_account(rig, reply, number):
    approve(rig, "shop", CODE, transactional=True)
    approve(rig, "shop", INVOICE)
    shop, upstream = rig.client(account="shop"), rig.smsc.connections[-1]
    assert shop.submit(SPAM, number).status == 0
    for text, sender in ((HAM, RECIPIENT), (reply, f"86{number}"), (reply, "ICBC")):
        assert upstream.call(SMPP.message(text, SENDER, sender, command=DELIVER)).status == 0
    assert len(shop.received) == 3
    until(lambda: shop.submit(HAM, number).status == REJECTED)
    assert number in rig.store.rules.patterns("opt-outs-shop")[1]

    assert shop.submit(INVOICE.format(text="李先生"), number).status == REJECTED
    assert "forbids sending" in rig.release()[0]
    rig.smsc.messages.clear()
    bank = rig.client(account="bank")
    assert accepted(
        [shop.submit(CODE.format(digits=1), number), shop.submit(HAM), bank.submit(HAM, number)]
    )
    assert len(rig.sent()) == 3
    add(rig, "block", "to", number, always=True)
    assert shop.submit(CODE.format(digits=1), number).status == REJECTED


def test_without_the_policy_key_an_opt_out_is_only_passed_on(rig):
    client, shop = rig.client(), rig.client(account="bank")
    for upstream in rig.smsc.connections:
        upstream.call(SMPP.message("退订", SENDER, "13400134000", command=DELIVER))
    until(lambda: shop.submit(HAM, "13400134000").status == REJECTED)
    assert client.submit(HAM, "13400134000").status == 0
