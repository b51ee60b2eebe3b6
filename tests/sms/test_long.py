"""Long messages are judged joined, and their parts are never changed."""

import itertools
import math
import time

import pytest

from filterd.gateways.sms.parts import MAX_PART_BYTES, MAX_REPEATS
from tests.harness import until
from tests.peers.sms_wire import CMPP2, CMPP3, SMPP, split, tlv
from tests.sms.rig import (
    ADVERT,
    HAM,
    LONG_HAM,
    LONG_SPAM,
    PART_SECONDS,
    PREAMBLE,
    SPAM,
    accepted,
)

STRADDLING = PREAMBLE[:-2] + ADVERT + HAM
"""Neither part has the whole advert."""


def test_an_advert_in_part_two_holds_every_part_and_a_release_sends_them_as_they_came(rig):
    client, pdus = rig.client(), rig.wire.messages(LONG_SPAM, registered=1)
    responses = client.calls(pdus)
    assert accepted(responses) and (rig.texts(), rig.sent()) == ([LONG_SPAM], [])
    assert rig.release() == []
    assert rig.sent() == pdus
    until(lambda: client.receipts == [(response.id, "DELIVRD") for response in responses])


@pytest.mark.parametrize(
    "header",
    [
        lambda n: bytes([11, 5, 4, 0x0B, 0x84, 0x23, 0xF0, 0, 3, 9, 2, n]),
        lambda n: bytes([6, 8, 4, 0x12, 0x34, 2, n]),
    ],
    ids=["port first", "16-bit reference"],
)
def test_other_headers_join_too(rig, header):
    pieces = [part[6:] for part in split(STRADDLING)]
    pdus = [rig.wire.message(header(n) + piece, udhi=True) for n, piece in enumerate(pieces, 1)]
    assert accepted(rig.client().calls(pdus))
    assert rig.texts() == [STRADDLING]


def test_sar_fields_join(smpp):
    common = tlv(0x020C, b"\x12\x34") + tlv(0x020E, b"\2")
    pdus = [
        SMPP.message(part[6:], options=common + tlv(0x020F, part[5:6]))
        for part in split(STRADDLING)
    ]
    assert accepted(smpp.client().calls(pdus))
    assert smpp.texts() == [STRADDLING]


def test_parts_out_of_order_repeated_and_on_different_binds_join(rig):
    one, other = rig.client(), rig.client()
    first, second, third = rig.wire.messages(PREAMBLE + STRADDLING)
    numbers = one.send(third, first, first)
    one.call(rig.wire.pack(rig.wire.ENQUIRE))
    assert other.call(second).status == 0
    responses = [one.response(number) for number in numbers]
    assert accepted(responses) and responses[1].id != responses[2].id
    assert rig.texts() == [PREAMBLE + STRADDLING]
    assert rig.release() == []
    assert rig.sent() == [first, first, second, third]


def test_senders_recipients_and_accounts_with_one_reference_stay_apart(rig):
    wire, client, stranger = rig.wire, rig.client(), rig.client(account="other")
    spam, ham = wire.messages(LONG_SPAM), wire.messages(LONG_HAM)
    by, to = wire.messages(LONG_HAM, sender="1069001"), wire.messages(LONG_HAM, to="13700137000")
    waiting = stranger.send(ham[0])
    assert accepted(client.calls([by[0], to[0], spam[0], spam[1], by[1], to[1]]))
    assert accepted([stranger.call(ham[1]), stranger.response(*waiting)])
    assert (rig.texts(), sorted(rig.sent())) == ([LONG_SPAM], sorted(ham + by + to))


def test_a_reference_used_again_starts_a_new_message(rig):
    client, texts = rig.client(), [LONG_SPAM, LONG_HAM, HAM + LONG_SPAM, HAM + LONG_HAM]
    for text in texts:
        assert accepted(client.calls(rig.wire.messages(text)))
    assert rig.texts() == texts[::2]
    assert rig.sent() == rig.wire.messages(texts[1]) + rig.wire.messages(texts[3])


@pytest.mark.parametrize("coding, encoding, size", [(8, "utf-16-be", 134), (15, "gb18030", 133)])
def test_a_character_cut_between_parts_is_whole_again(rig, coding, encoding, size):
    text = "啊" * 66 + "😀" + SPAM
    parts = split(text, size=size, encoding=encoding)
    rig.client().calls([rig.wire.message(part, udhi=True, coding=coding) for part in parts])
    assert rig.texts() == [text]


def test_a_part_whose_sibling_never_comes_is_judged_after_the_wait(rig):
    pdus = [rig.wire.messages(LONG_HAM, 1)[0], rig.wire.messages(LONG_SPAM, 2)[1]]
    client, began = rig.client(), time.monotonic()
    assert accepted(client.calls(pdus))
    assert time.monotonic() - began > PART_SECONDS * 0.9
    assert (rig.sent(), rig.texts()) == (pdus[:1], [SPAM])


def test_late_and_retried_parts_join_their_held_message(own_rig, engine):
    rig = own_rig(**engine)
    text = SPAM + PREAMBLE + LONG_HAM
    client, pdus = rig.client(), SMPP.messages(text, registered=1)
    ids = [client.call(pdu).id for pdu in (*pdus, pdus[1])]
    [message] = rig.held()
    assert (message["text"], rig.sent()) == (text, [])
    assert rig.store.counters()["held.bytes"] == message["size"] > sum(map(len, pdus))
    rig.decide("delete", message)
    until(lambda: client.receipts == [(id, "DELETED") for id in ids])


def test_a_late_part_is_held_after_a_release_or_a_deletion(smpp):
    client, pdus = smpp.client(), SMPP.messages(SPAM + PREAMBLE, 1)
    client.call(pdus[0])
    assert smpp.release() == []
    client.call(pdus[1])
    assert (smpp.sent(), smpp.texts()) == (pdus[:1], [SPAM + PREAMBLE])
    assert smpp.release() == []

    first, second = SMPP.messages(SPAM + PREAMBLE, 2)
    client.call(first)
    smpp.decide("delete", *smpp.held())
    assert client.call(second).status == 0
    assert (smpp.sent(), smpp.texts()) == (pdus, [SPAM + PREAMBLE])


@pytest.mark.parametrize("throttled", [0, 1])
def test_a_throttled_part_is_retried_under_the_verdict_of_its_whole_message(smpp, throttled):
    """The part with the advert would be held alone, since the allow phrase runs over both."""
    allowed = f"严禁{smpp.account}{ADVERT}{smpp.account}"
    smpp.site.http("/v1/rules", {"effect": "allow", "kind": "phrase", "pattern": allowed})
    text = PREAMBLE[: 62 if throttled else 55] + allowed + HAM
    client, pdus = smpp.client(), SMPP.messages(text)
    statuses = [SMPP.THROTTLED * (n == throttled) for n in range(2)]
    smpp.smsc.statuses += statuses
    assert [response.status for response in client.calls(pdus)] == statuses
    assert client.call(pdus[throttled]).status == 0
    assert (sorted(smpp.sent()), smpp.held()) == (sorted(pdus), [])


@pytest.mark.parametrize("window", [1, 2])
def test_a_small_window_pays_the_wait_once(rig, window):
    client, messages = rig.client(), 100
    pdus = [p for n in range(messages) for p in rig.wire.messages(PREAMBLE + LONG_HAM, n)]
    unanswered, began = [], time.monotonic()
    for pdu in pdus:
        unanswered += client.send(pdu)
        if len(unanswered) == window:
            assert client.response(unanswered.pop(0)).status == 0
    assert accepted(map(client.response, unanswered))
    assert rig.sent() == pdus
    assert time.monotonic() - began < PART_SECONDS * messages / 5


def test_with_a_window_of_one_the_part_that_shows_the_advert_is_held(rig):
    client, pdus = rig.client(), rig.wire.messages(STRADDLING + PREAMBLE)
    assert accepted([client.call(pdu) for pdu in pdus])
    assert (rig.sent(), rig.texts()) == (pdus[:1], [STRADDLING + PREAMBLE])
    assert rig.release() == []
    assert rig.sent() == pdus
    # The same bind is waited for again as soon as it sends parts together.
    assert accepted(client.calls(rig.wire.messages(PREAMBLE + LONG_SPAM, 1)))
    assert (rig.sent(), rig.texts()) == (pdus, [PREAMBLE + LONG_SPAM])


def test_with_a_window_of_one_ham_that_starts_like_held_spam_passes_whole(smpp):
    client, spam, ham = smpp.client(), SMPP.messages(LONG_SPAM), SMPP.messages(LONG_HAM)
    assert accepted([client.call(pdu) for pdu in spam + ham])
    assert (smpp.sent(), smpp.texts()) == (spam[:1] + ham, [LONG_SPAM])


def test_with_a_window_of_one_messages_that_share_a_held_first_part_are_each_kept_whole(rig):
    client, texts = rig.client(), [(SPAM + PREAMBLE)[:67] + name + HAM for name in ("张", "李")]
    pdus = [pdu for text in texts for pdu in rig.wire.messages(text)]
    responses = [client.call(pdu) for pdu in pdus]
    assert accepted(responses) and len({response.id for response in responses}) == len(pdus)
    assert (rig.sent(), rig.texts()) == ([], texts)
    for message in rig.held():
        rig.decide("release", message)
    until(lambda: sorted(rig.sent()) == sorted(pdus))


@pytest.mark.parametrize("answered", [True, False], ids=["answered", "waiting"])
@pytest.mark.parametrize("stray", [HAM[::-1], SPAM], ids=["ham", "spam"])
def test_a_stray_part_does_not_shift_the_messages_after_it(rig, stray, answered):
    client, texts = rig.client(), [HAM + LONG_HAM, "好" + LONG_SPAM, "喂喂" + LONG_HAM]
    lone = rig.wire.messages(PREAMBLE + stray)[1:]
    ham, spam, last = map(rig.wire.messages, texts)
    for pdus in (*([lone, ham] if answered else [lone + ham]), spam, last):
        assert accepted(client.calls(pdus))
    assert rig.texts() == [SPAM] * (stray == SPAM) + [texts[1]]
    assert rig.sent() == lone * (stray != SPAM) + ham + last


def test_with_a_window_of_one_ham_after_a_held_stray_part_passes_whole(rig):
    client, ham = rig.client(), rig.wire.messages(LONG_HAM)
    assert accepted([client.call(pdu) for pdu in rig.wire.messages(LONG_SPAM)[1:] + ham])
    assert (rig.sent(), rig.texts()) == (ham, [SPAM])


def test_ham_whose_parts_change_places_between_binds_does_not_wait(own_rig):
    rig = own_rig(sms={"part_seconds": 1000})
    one, other, (first, second) = rig.client(), rig.client(), SMPP.messages(LONG_HAM)
    waiting = one.send(second)
    one.call(SMPP.pack(SMPP.ENQUIRE))
    assert accepted([other.call(first), one.response(*waiting)])
    assert sorted(rig.sent()) == sorted([first, second])


def test_repeats_are_all_kept_but_one_message_takes_only_so_many(smpp):
    client, pdus = smpp.client(), SMPP.messages(LONG_SPAM)
    assert accepted(client.calls(pdus + pdus[1:] * MAX_REPEATS))
    assert smpp.texts() == [LONG_SPAM]
    assert client.call(pdus[1]).status == 0
    assert smpp.texts() == [LONG_SPAM, SPAM]


def test_a_part_too_large_for_a_handset_is_a_message_of_its_own(smpp):
    parts = split(LONG_HAM * 2 + SPAM, size=MAX_PART_BYTES + 1)
    smpp.client().calls([SMPP.message(b"", udhi=True, options=tlv(0x0424, p)) for p in parts])
    assert smpp.smsc.contents == parts[:1]


def test_the_model_needs_more_evidence_to_hold_on_a_first_part(own_rig):
    rig = own_rig(classifier={"min_examples": 0})
    first = ("澳门赌场上线，注册即送彩金888元，百家乐真人荷官，提款秒到，加微信领取。" * 2)[:67]
    score = rig.site.http("/v1/check", {"text": first})[1]["score"]
    for reference, (margin, held) in enumerate([(0.5, []), (2, [first])]):
        rig.site.stop()
        rig.site.configure(sms={"tag_cost": 1e-3, "quarantine_cost": math.exp(score - margin)})
        rig.site.start()
        rig.client().call(SMPP.messages(first + HAM, reference)[0])
        assert rig.texts() == held
    assert rig.texts("tagged") == [first]


@pytest.mark.parametrize("wire", [SMPP, CMPP3], ids=lambda wire: wire.name)
def test_with_a_window_of_one_the_part_that_completes_an_advert_is_held_in_any_order(own_rig, wire):
    rig, text = own_rig(wire, sms={"part_seconds": 0.02}), PREAMBLE + STRADDLING
    orders = [*itertools.permutations(range(3)), (0, 1, 0, 2), (0, 2, 0, 1), (2, 0, 0, 1)]
    client = rig.client()
    for reference, order in enumerate(orders):
        pdus = wire.messages(text, reference)
        assert accepted([client.call(pdus[at]) for at in order])
        assert pdus[max(1, 2, key=order.index)] not in rig.sent()
        assert pdus[min(1, 2, key=order.index)] in rig.sent()
    assert [ADVERT in held for held in rig.texts()].count(True) >= len(orders)


def test_messages_sent_last_part_first_under_one_reference_are_each_judged_whole(own_rig):
    rig = own_rig(sms={"part_seconds": 0.02})
    client, texts = rig.client(), [LONG_HAM, "好" + LONG_HAM, STRADDLING]
    pdus = [pdu for text in texts for pdu in SMPP.messages(text)[::-1]]
    assert accepted([client.call(pdu) for pdu in pdus])
    assert (rig.sent(), rig.texts()) == (pdus[:-1], [STRADDLING])
    assert rig.release() == []
    assert rig.sent() == pdus


@pytest.mark.parametrize("wire", [CMPP2, CMPP3], ids=lambda wire: wire.name)
def test_parts_with_no_header_join_by_pk_total_and_pk_number(own_rig, wire):
    rig = own_rig(wire)
    spam, ham = (
        [wire.message(part[6:], pk=part[4:6]) for part in split(text)]
        for text in (STRADDLING, LONG_HAM)
    )
    assert accepted(rig.client().calls(spam + ham))
    assert (rig.texts(), rig.sent()) == ([STRADDLING], ham)
    assert rig.release() == []
    assert rig.sent() == ham + spam
