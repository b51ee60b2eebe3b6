"""Releases go out over a live bind, and receipts come back under the ids that the client knows."""

import re
import time

from filterd import config
from filterd.review import upkeep
from tests.harness import until
from tests.peers.sms_wire import CMPP3, DELIVER, RECIPIENT, SENDER, SMPP, tlv
from tests.samples import queue_release
from tests.sms.rig import BLOCKING, HAM, LONG_SPAM, SPAM

OTHER = "13700137000"


def test_a_release_waits_for_a_bind_of_its_own_account(rig):
    with rig.client() as client:
        id = client.submit(SPAM, registered=1).id
    stranger = rig.client(account="other")
    stranger.submit(SPAM + "！")
    mine, theirs = rig.held()
    until(lambda: rig.smsc.connections[0].closed)
    rig.site.run("quarantine", "release", "--no-teach", mine["id"])
    rig.decide("release", theirs)
    until(lambda: len(rig.held("releasing")) == 1)
    assert (rig.texts("releasing"), len(rig.sent())) == ([SPAM], 1)

    client = rig.client()
    assert until(lambda: client.receipts) == [(id, "DELIVRD")]
    assert rig.sent()[1] == rig.wire.message(SPAM, registered=1)
    assert client.responses == {} and stranger.received == []


def test_a_transmitter_and_a_receiver_share_the_work(smpp):
    smpp.smsc.receipts = False
    transmitter, receiver = smpp.client("transmitter"), smpp.client("receiver")
    assert receiver.submit(SPAM).status == 4
    released, deleted = (transmitter.submit(SPAM, registered=1).id for _ in range(2))
    smpp.decide("delete", smpp.held()[1])
    until(lambda: receiver.receipts)
    assert smpp.release() == []
    smpp.receipt(smpp.smsc.messages[0].id)
    assert receiver.receipts == [(deleted, "DELETED"), (released, "DELIVRD")]
    assert transmitter.received == []


def test_a_receipt_that_outruns_its_response_still_gets_the_known_id(rig):
    client, wire = rig.client(), rig.wire
    id, upstream = client.submit(SPAM, registered=1).id, rig.smsc.connections[-1]
    rig.smsc.stalled = True
    rig.decide("release", *rig.held())
    [released] = until(lambda: rig.smsc.ignored)
    upstream.send(wire.receipt(wire.id(5)))
    assert rig.receipt(wire.id(6), OTHER).status == 0
    upstream.write(wire.response(released, 0, wire.id(5)))
    until(lambda: client.receipts == [(wire.id(6), "DELIVRD"), (id, "DELIVRD")])


def test_a_receipt_may_spell_the_id_another_way(smpp):
    smpp.smsc.receipts, client = False, smpp.client()
    for answered, receipted in [
        ("00AB12CD", "ab12cd"),
        ("1c8f3a", "0001871674"),
        ("11259375", "ABCDEF"),
    ]:
        id = client.submit(SPAM, registered=1).id
        ids, smpp.smsc.ids = smpp.smsc.ids, iter([answered])
        assert smpp.release() == []
        smpp.smsc.ids = ids
        smpp.receipt(receipted, with_options=False)
        assert client.receipts[-1] == (id, "DELIVRD")


def test_an_id_that_the_upstream_uses_again_is_left_alone(rig):
    client, smsc = rig.client(), rig.smsc
    client.submit(SPAM)
    assert rig.release() == []
    ids, smsc.ids = smsc.ids, iter([smsc.messages[0].id])
    id = client.submit(HAM, registered=1).id
    smsc.ids = ids
    assert until(lambda: client.receipts) == [(id, "DELIVRD")]


def test_a_throttled_release_is_retried_and_a_refused_one_is_held_with_the_reason(rig):
    client, pdus = rig.client(), rig.wire.messages(LONG_SPAM)
    client.calls(pdus)
    rig.smsc.statuses.append(rig.wire.FINAL)
    reason = f"the upstream refused it with status {rig.wire.FINAL:#04x}"
    assert rig.release() == [reason]
    assert (rig.held()[0]["copies"][0]["error"], rig.sent()) == (reason, [])
    rig.smsc.statuses += [0, rig.wire.THROTTLED]
    assert rig.release() == []
    assert rig.sent() == pdus


def test_a_release_that_the_upstream_drops_is_held_again(rig):
    rig.client().submit(SPAM)
    rig.smsc.stalled = True
    rig.decide("release", *rig.held())
    until(lambda: rig.smsc.ignored)
    rig.smsc.drop()
    assert "did not answer" in until(rig.held)[0]["copies"][0]["error"]


def test_each_recipient_is_released_or_deleted_alone(rig):
    client = rig.client()
    id = client.submit(SPAM, [RECIPIENT, OTHER], registered=1).id
    assert rig.release(recipient=OTHER) == []
    assert [pdu.recipients for pdu in rig.smsc.messages] == [[OTHER]]
    rig.decide("delete", *rig.held())
    until(lambda: client.receipts == [(id, "DELIVRD"), (id, "DELETED")])
    assert [(pdu.sender, pdu.recipients) for pdu in client.received] == [
        (OTHER, [SENDER]),
        (RECIPIENT, [SENDER]),
    ]


def test_nothing_is_released_past_its_validity_and_only_who_asked_gets_a_receipt(rig):
    client = rig.client()
    assert client.submit(SPAM + "！").status == 0
    rig.decide("delete", *rig.held())
    id = client.submit(SPAM, registered=1, validity="200101000000032+").id
    [message] = rig.held()
    assert message["valid_until"] == 1577808000
    # As if it had been released in time, and had then waited for a bind.
    queue_release(rig.store, message["id"])
    until(lambda: not rig.held("releasing"))
    upkeep.expire(config.load(rig.site.config), rig.store)
    assert until(lambda: client.receipts) == [(id, "EXPIRED")]
    assert rig.sent() == []


def test_receipts_survive_a_restart_and_the_purge(own_rig, engine):
    rig = own_rig(CMPP3, **engine)
    rig.smsc.receipts, client = False, rig.client()
    released = client.submit(SPAM, registered=1).id
    assert rig.release() == []
    deleted = client.submit(SPAM, registered=1).id
    client.close()
    until(lambda: rig.smsc.connections[0].closed)
    rig.decide("delete", *rig.held())
    rig.site.process.kill()
    rig.site.process.wait()
    rig.store.sms.sweep()
    rig.store.quarantine.purge(time.time() + 1, time.time() + 1)
    rig.site.start()

    client = rig.client()
    rig.receipt(rig.smsc.messages[0].id)
    until(lambda: set(client.receipts) == {(released, "DELIVRD"), (deleted, "DELETED")})
    rig.site.stop()
    with rig.store.engine.read() as transaction:
        assert transaction.rows("SELECT * FROM sms_receipts") == []


def test_one_node_releases_and_another_takes_the_receipt(own_rig, postgres):
    store = postgres.database()
    one = own_rig(store=store)
    other = own_rig(smsc=one.smsc, store=store)
    transmitter, receiver = one.client("transmitter"), other.client("receiver", one.account)
    id = transmitter.submit(SPAM, registered=1).id
    one.smsc.stalled = True
    other.decide("release", *other.held())
    [released] = until(lambda: one.smsc.ignored)
    one.smsc.connections[1].send(SMPP.receipt("abc"))
    one.smsc.connections[0].write(SMPP.response(released, 0, "abc"))
    assert until(lambda: receiver.receipts) == [(id, "DELIVRD")]


def test_a_receipt_marked_only_by_its_options_gets_the_known_id(smpp):
    def receipt(id):
        options = tlv(0x1E, id.encode() + b"\0") + tlv(0x427, b"\2")
        return SMPP.message(b"", command=DELIVER, coding=0, options=options)

    client, upstream = smpp.client(), smpp.smsc.connections[-1]
    id = client.submit(SPAM).id
    assert smpp.release() == []
    upstream.call(receipt(smpp.smsc.messages[0].id))
    upstream.call(SMPP.message(SPAM, command=DELIVER, options=tlv(0x1E, b"\0")))
    assert [SMPP.numbered(pdu.raw, 0) for pdu in client.received] == [receipt(id)]
    assert smpp.texts() == [SPAM]


def test_an_smpp_3_3_bind_gets_a_short_id_and_no_options(smpp):
    client = smpp.client(None)
    assert client.call(SMPP.bind(smpp.account, version=0x33)).status == 0
    id = client.submit(SPAM, registered=1).id
    assert re.fullmatch("[0-9a-f]{8}", id)
    smpp.decide("delete", *smpp.held())
    assert until(lambda: client.receipts) == [(id, "DELETED")]
    assert client.received[0].raw.endswith(b" text:")


def reports(client):
    return sorted((pdu.id, pdu.sender, pdu.state) for pdu in client.received)


def test_each_recipient_of_held_group_sends_gets_a_receipt_under_the_id_for_its_place(rig):
    client, wire, group = rig.client(), rig.wire, [f"137{n:08}" for n in range(99)]
    responses = client.calls([wire.message(f"{SPAM}{n}", group, registered=1) for n in range(3)])
    ranges = [wire.ids(response.id, len(group)) for response in responses]
    assert len({id for ids in ranges for id in ids}) == (3 if wire is SMPP else 3 * 99)
    for message in rig.held():
        rig.decide("release", message)
    due = sorted((id, to, "DELIVRD") for ids in ranges for id, to in zip(ids, group, strict=True))
    until(lambda: len(client.received) == len(due))
    assert reports(client) == due


def test_recipients_who_part_ways_keep_the_ids_of_their_places(rig):
    client, group = rig.client(), [RECIPIENT, BLOCKING, OTHER]
    for action, state in (("release", "DELIVRD"), ("delete", "DELETED")):
        client.received.clear()
        ids = rig.wire.ids(client.submit(HAM, group, registered=1).id, 3)
        rig.decide(action, *rig.held())
        until(lambda: len(client.received) == 3)
        assert reports(client) == sorted(
            zip(ids, group, ["DELIVRD", state, "DELIVRD"], strict=True)
        )


def test_the_upstreams_range_may_wrap_and_be_used_again(own_rig):
    rig, group = own_rig(CMPP3), [RECIPIENT, OTHER, "13500135000"]
    client = rig.client()
    for text, first in ((SPAM, 0x1FFFF), (HAM, 0x1FFFE)):
        client.received.clear()
        rig.smsc.ids = iter([CMPP3.id(first)])
        ids = CMPP3.ids(client.submit(text, group, registered=1).id, 3)
        assert text == HAM or rig.release() == []
        until(lambda: len(client.received) == 3)
        assert reports(client) == sorted(zip(ids, group, ["DELIVRD"] * 3, strict=True))


def test_a_long_message_that_is_begun_is_finished_when_its_client_goes(own_rig):
    rig = own_rig(smpp={"release_per_second": 2})
    client, pdus = rig.client(), SMPP.messages(LONG_SPAM)
    client.calls(pdus)
    rig.decide("release", *rig.held())
    until(rig.sent)
    client.close()
    assert until(lambda: rig.site.events("release"))[0]["errors"] == []
    assert rig.sent() == pdus


def test_a_lease_that_runs_out_in_the_senders_hands_makes_no_duplicate(smpp):
    client, smsc = smpp.client(), smpp.smsc
    client.submit(SPAM), client.submit(SPAM, OTHER)
    first, second = smpp.held()
    smsc.stalled = True
    smpp.decide("release", first)
    until(lambda: smsc.ignored)
    # As after an outage of the store, or a step of the clock.
    with smpp.store.engine.write() as transaction:
        transaction.run("UPDATE recipients SET lease = -1 WHERE id = ?", [first["id"]])
    smpp.decide("release", second)
    until(lambda: len(smsc.ignored) > 1)
    assert [pdu.recipients for pdu in smsc.ignored] == [[RECIPIENT], [OTHER]]
    smsc.drop()
    until(lambda: len(smpp.held()) == 2)


def test_a_release_does_not_follow_its_connection_to_another_account(own_rig):
    rig = own_rig(smpp={"release_per_second": 10, "release_window": 1})
    client, smsc = rig.client(), rig.smsc
    client.submit(SPAM), client.submit(SPAM, OTHER)
    smsc.stalled = True
    rig.site.http("/v1/decisions", {"action": "release", "all": True, "teach": False})
    [first] = until(lambda: smsc.ignored)
    smsc.stalled = False
    assert client.call(SMPP.bind("other")).status == 0
    smsc.connections[0].write(SMPP.response(first, 0, "1"))
    until(lambda: rig.site.events("release"))
    rig.client()
    until(lambda: smsc.messages)
    assert smsc.messages[0].connection is smsc.connections[1]
