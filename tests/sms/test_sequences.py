"""Random sequences of long messages that share their references and many of their parts."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import until
from tests.peers.sms_wire import WIRES
from tests.sms.rig import ADVERT, HAM, PREAMBLE, SPAM, accepted

SENDERS, MESSAGES = 40, 8


def draw_message(draw, wire, to):
    """Its PDUs as they are sent, and whether it is ham, complete and in order."""
    starts = draw.choices(["", "", "", HAM, HAM, SPAM], k=draw.choice([2, 2, 2, 3]))
    text = "".join((start + PREAMBLE)[:67] for start in starts)
    pdus = wire.messages(text, draw.choice([0, 0, 0, 1]), to=to)
    missing = sorted(draw.sample(pdus, len(pdus) - 1), key=pdus.index)
    repeated, reordered = draw.choices(pdus, k=4), draw.sample(pdus, len(pdus))
    sent = draw.choice([pdus, pdus, pdus, missing, missing, repeated, reordered])
    return sent, sent == pdus and ADVERT not in text


def converse(client, seed):
    """Each PDU, its response, and whether it must pass."""
    draw, sent = random.Random(seed), []
    styles = draw.choice([["part"], ["message"], ["never"], ["part", "message", "never"]])
    responses, unanswered = [], []

    def wait():
        responses.extend(map(client.response, unanswered))
        unanswered.clear()

    for _ in range(MESSAGES):
        pdus, must_pass = draw_message(draw, client.wire, f"138{seed:08}")
        sent += [(pdu, must_pass) for pdu in pdus]
        waits_after = draw.choice(styles)
        if waits_after == "part":
            wait()
            responses += map(client.call, pdus)
        else:
            unanswered += client.send(*pdus)
        if waits_after == "message":
            wait()
    wait()
    return [(*one, response) for one, response in zip(sent, responses, strict=True)]


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
def test_no_acknowledged_part_is_lost_and_no_ham_in_order_is_held(own_rig, wire):
    rig, first = own_rig(wire, sms={"part_seconds": 0.1}), WIRES.index(wire) * SENDERS
    seeds = range(first, first + SENDERS)
    clients = [rig.client(account=str(seed)) for seed in seeds]
    with ThreadPoolExecutor(SENDERS) as pool:
        sent = [one for some in pool.map(converse, clients, seeds) for one in some]
    assert accepted(response for _, _, response in sent)

    forwarded = {pdu.id for pdu in rig.smsc.messages}
    ham = [(pdu, response.id) for pdu, must_pass, response in sent if must_pass]
    assert len(ham) > 100 and len(sent) - len(forwarded) > 100
    assert [pdu for pdu, id in ham if id not in forwarded] == []
    assert not any(ADVERT.encode("utf-16-be") in content for content in rig.smsc.contents)

    while held := rig.held():
        rig.decide("release", held[0], ids=[message["id"] for message in held])
    until(lambda: not rig.held("releasing"))
    assert Counter(rig.sent()) == Counter(pdu for pdu, _, _ in sent)
    assert rig.site.events("bug") == []
