"""Cancelling and querying a message by the id that filterd gave it."""

import re
import time

from tests.harness import until
from tests.peers.sms_wire import RECIPIENT, SENDER, SMPP
from tests.samples import event, queue_release
from tests.sms.rig import HAM, LONG_SPAM, SPAM

OTHER = "13700137000"
ENROUTE, DELETED = b"\0\0\1\0", rb"\0\d{12}000\+\0\x04\0"


def forwarded(rig):
    return [rig.wire.numbered(pdu.raw, 0) for pdu in rig.smsc.others[1:]]


def test_cancelling_any_part_deletes_a_held_message_for_its_own_account_alone(rig):
    client, wire = rig.client(), rig.wire
    first, second = client.calls(wire.messages(LONG_SPAM, registered=1))
    rig.client(account="other").call(wire.cancel(second.id))
    assert len(rig.held()) == 1
    asked = len(rig.smsc.others)
    assert all(wire.cancelled(client.call(wire.cancel(part.id))) for part in (second, first))
    assert (rig.held(), len(rig.smsc.others)) == ([], asked)
    until(lambda: set(client.receipts) == {(first.id, "DELETED"), (second.id, "DELETED")})
    [cancelled] = rig.store.audit.latest(1)
    assert (cancelled.actor, cancelled.reason) == (rig.account, "cancelled by its sender")


def test_a_released_message_is_cancelled_under_the_upstreams_id_and_any_other_as_it_came(rig):
    client, wire = rig.client(), rig.wire
    held, passed = client.submit(SPAM).id, client.submit(HAM).id
    assert rig.release() == []
    client.calls([wire.cancel(held)]), client.calls([wire.cancel(passed)])
    assert forwarded(rig) == [wire.cancel(rig.smsc.messages[1].id), wire.cancel(passed)]


def test_a_query_says_that_a_held_message_is_on_its_way_until_it_ends(smpp):
    client = smpp.client()
    deleted, released = (client.submit(SPAM).id for _ in range(2))
    assert client.call(SMPP.query(deleted)).body == deleted.encode() + ENROUTE
    smpp.decide("delete", smpp.held()[0])
    assert re.fullmatch(deleted.encode() + DELETED, client.call(SMPP.query(deleted)).body)
    assert smpp.release() == []
    assert client.call(SMPP.query(released)).id == released
    assert forwarded(smpp) == [SMPP.query(smpp.smsc.messages[0].id)]


def test_smpp_cancels_for_one_recipient_or_all_between_two_addresses(smpp):
    client = smpp.client()
    id = client.submit(SPAM, [RECIPIENT, OTHER]).id
    client.submit(SPAM + "！", OTHER)
    client.submit(SPAM + "？", OTHER, "10691111")
    assert SMPP.cancelled(client.call(SMPP.cancel(id, RECIPIENT)))
    assert [message["recipients"] for message in smpp.held()] == [[OTHER]] * 3
    assert SMPP.cancelled(client.call(SMPP.cancel("", OTHER)))
    assert (smpp.texts(), forwarded(smpp)) == ([SPAM + "？"], [SMPP.cancel("", OTHER)])


def test_a_message_that_is_being_sent_cannot_be_cancelled(rig):
    client, wire = rig.client(), rig.wire
    id = client.submit(SPAM).id
    rig.smsc.stalled = True
    rig.decide("release", *rig.held())
    until(lambda: rig.smsc.ignored)
    assert not wire.cancelled(client.call(wire.cancel(id)))
    rig.smsc.drop()
    until(rig.held)


def test_cancelling_between_two_addresses_stops_a_queued_release_too(smpp):
    client = smpp.client()
    client.submit(SPAM, OTHER), client.submit(SPAM + "！", OTHER)
    client.close()
    until(lambda: smpp.smsc.connections[0].closed)
    queue_release(smpp.store, smpp.held()[0]["id"])
    route = f"smpp smpp {smpp.account} submit"
    found = smpp.store.enquiries.find(route, "", SENDER, OTHER)
    assert len(found.copies) == 2 and smpp.store.enquiries.withdraw(found.copies, event())
    assert smpp.held() == [] and route not in smpp.store.releases.backlog()


def test_a_deleted_message_is_answered_for_after_its_content_is_gone(smpp):
    client = smpp.client()
    id = client.submit(SPAM).id
    smpp.decide("delete", *smpp.held())
    smpp.store.quarantine.purge(time.time() + 1, 0)
    assert re.fullmatch(id.encode() + DELETED, client.call(SMPP.query(id)).body)


def test_a_cancellation_spares_a_later_message_that_has_the_same_upstream_id(smpp):
    client, smsc = smpp.client(), smpp.smsc
    id = client.submit(SPAM).id
    assert smpp.release() == []
    ids, smsc.ids = smsc.ids, iter([smsc.messages[0].id])
    client.submit(HAM)
    smsc.ids = ids
    until(lambda: not smpp.store.sms.news("smpp", 0, 1).aliases[0].client_id)
    client.call(SMPP.cancel(id))
    assert forwarded(smpp) == [SMPP.cancel(id)]
