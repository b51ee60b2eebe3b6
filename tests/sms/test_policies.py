"""Accounts, lists of recipients and limits, through the proxies."""

import pytest

from tests.harness import until
from tests.peers.sms_wire import CMPP3, DELIVER, RECIPIENT, SMPP
from tests.sms.rig import ADVERT, BLOCKING, HAM, LONG_HAM, SPAM, accepted

both = pytest.mark.parametrize("wire", [SMPP, CMPP3], ids=lambda wire: wire.name)


def add(rig, effect, kind, pattern, **scope):
    rule = {"effect": effect, "kind": kind, "pattern": pattern, **scope}
    assert rig.site.http("/v1/rules", rule)[0] == 200


def test_an_allow_rule_for_one_account_is_not_anothers(rig):
    add(rig, "allow", "sender", "95555", account=rig.account)
    rig.client().submit(SPAM, RECIPIENT, "95555")
    response = rig.client(account="other").submit(SPAM, RECIPIENT, "95555")
    [held] = rig.held()
    assert len(rig.sent()) == 1
    context = held["account"], held["direction"], held["client"], held["gateway_id"]
    assert context == ("other", "out", "127.0.0.1", response.id)


def test_a_rule_for_outbound_traffic_leaves_a_subscribers_reply_alone(rig):
    add(rig, "block", "phrase", "贷款", account=rig.account, direction="out")
    client = rig.client()
    client.submit("贷款到账")
    rig.smsc.connections[-1].call(rig.wire.message("别再发贷款短信了", command=DELIVER))
    assert rig.texts() == ["贷款到账"] and len(client.received) == 1


def test_a_number_that_must_not_be_sent_to_is_rejected_alone_or_among_others(rig):
    gone, wire = "13600136000", rig.wire
    add(rig, "block", "to", f"+86 {gone}", account=rig.account)
    client = rig.client()
    assert client.submit(HAM, f"86{gone}").status not in (0, *wire.RETRY)
    assert rig.sent() == []
    response = client.submit(HAM, [gone, RECIPIENT, BLOCKING], registered=1)
    assert response.status == 0 and [pdu.recipients for pdu in rig.smsc.messages] == [[RECIPIENT]]
    assert [message["recipients"] for message in rig.held()] == [[BLOCKING]]
    until(lambda: len(client.receipts) == 2)
    assert sorted(client.receipts) == [(response.id, "DELIVRD"), (response.id, "REJECTD")]
    if wire is SMPP:
        assert response.body.partition(b"\0")[2] == b"\1\1\1%b\0\0\0\0\x45" % gone.encode()


@both
def test_each_account_has_its_own_policy(own_rig, wire):
    policies = [
        {"accounts": ["trial"], "observe": True},
        {"accounts": ["bulk"], "on_spam": "reject"},
    ]
    rig = own_rig(wire, policy=policies)
    statuses = [
        rig.client(account=name).submit(ADVERT).status for name in ("trial", "bulk", "rest")
    ]
    assert [bool(status) for status in statuses] == [False, True, False]
    assert len(rig.sent()) == 1 and [message["account"] for message in rig.held()] == ["rest"]
    assert [line.get("policy") for line in rig.site.events("message")] == ["1", "2", None]


@both
def test_a_flood_of_codes_to_one_number_is_held_past_the_limit(own_rig, wire):
    rig = own_rig(wire, limit=[{"per": "recipient", "count": 10, "seconds": 3600}])
    codes = [wire.message(f"验证码{n:06}", "86" * (n % 2) + RECIPIENT) for n in range(100)]
    assert accepted(rig.client().calls([*codes, wire.message(HAM, "13700137000")]))
    assert (len(rig.sent()), len(rig.held())) == (11, 90)
    assert rig.held()[0]["reason"] == "limit 1: over 10 per recipient in 3600 s"


def test_a_long_message_counts_once_and_a_throttled_try_not_at_all(own_rig):
    rig = own_rig(limit=[{"per": "account", "count": 2, "seconds": 3600, "then": "defer"}])
    client, long = rig.client(), SMPP.messages(LONG_HAM)
    rig.smsc.statuses += [SMPP.THROTTLED] * 3
    assert [client.submit(HAM).status for _ in range(4)] == [SMPP.THROTTLED] * 3 + [0]
    assert accepted(client.calls(long)) and client.call(long[1]).status == 0
    later = client.calls([SMPP.message(HAM), *SMPP.messages(LONG_HAM, 1)])
    assert all(response.status in SMPP.RETRY for response in later)
    assert (len(rig.sent()), rig.held()) == (4, [])


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), slice(1)])
def test_a_long_message_is_counted_however_its_parts_come(own_rig, order):
    limit = {"per": "recipient", "count": 3, "seconds": 3600, "then": "reject"}
    client = own_rig(limit=[limit], sms={"part_seconds": 0.05}).client()
    messages = [SMPP.messages(LONG_HAM, reference)[order] for reference in range(5)]
    statuses = [[client.call(part).status for part in parts] for parts in messages]
    assert list(map(any, statuses)) == [False] * 3 + [True] * 2
