"""Other people's clients through the proxy: Kannel, smpplib, cmppy (CMPP 3.0) and pycmpp (2.0)."""

import signal

import cmppy
import pytest
import smpplib.client
import smpplib.gsm
from pycmpp.cmpp import Cmpp
from pycmpp.response import ConnectResponseInstance, SubmitResponseInstance

from tests.harness import until
from tests.peers.kannel import ACCEPTED, DELIVERED, FAILED, REFUSED, Kannel
from tests.peers.sms_wire import CMPP2, CMPP3, RECIPIENT, SENDER, SMPP
from tests.sms.rig import HAM, LONG_HAM, LONG_SPAM, PREAMBLE, SPAM

CUT_EMOJI = PREAMBLE[:-1] + "😀" + PREAMBLE + HAM


def test_kannel_sends_the_same_bytes_as_without_the_proxy_and_gets_its_receipts(smpp, tmp_path):
    arrived = []
    for port in (smpp.smsc.port, smpp.port):
        smpp.smsc.messages.clear()
        with Kannel(tmp_path / str(port), port) as kannel:
            for label, text in (("short", HAM), ("long", CUT_EMOJI)):
                first = len(smpp.smsc.messages)
                kannel.send(text, label)
                assert kannel.report(label, DELIVERED) == smpp.smsc.messages[first].id
            until(lambda: len(smpp.smsc.messages) == 4)
        arrived.append(smpp.sent())
    assert arrived[0] == arrived[1]
    assert b"".join(part[6:] for part in smpp.smsc.contents[1:]).decode("utf-16-be") == CUT_EMOJI


@pytest.mark.parametrize(
    "settings",
    ["", "msg-id-type = 0x01", "msg-id-type = 0x02"],
    ids=["plain", "hex responses", "hex receipts"],
)
def test_kannels_spam_is_held_whole_and_its_receipts_carry_the_id_it_knows(
    smpp, tmp_path, settings
):
    text = CUT_EMOJI + SPAM
    with Kannel(tmp_path / "kannel", smpp.port, settings) as kannel:
        kannel.send(text, "released")
        id = kannel.report("released", ACCEPTED)
        assert (smpp.texts(), smpp.sent()) == ([text], [])
        smpp.site.run("quarantine", "release", "--no-teach", smpp.held()[0]["id"])
        assert kannel.report("released", DELIVERED) == id != smpp.smsc.messages[0].id
        until(lambda: len(smpp.smsc.messages) == 3)
        assert b"".join(part[6:] for part in smpp.smsc.contents).decode("utf-16-be") == text

        kannel.send(SPAM, "deleted")
        id = kannel.report("deleted", ACCEPTED)
        smpp.site.run("quarantine", "delete", smpp.held()[0]["id"])
        assert kannel.report("deleted", FAILED) == id


def test_kannel_retries_a_deferral_and_not_a_rejection(own_rig, tmp_path):
    rig = own_rig(quarantine={"max_megabytes": 1e-6})
    with Kannel(tmp_path / "kannel", rig.port, "max-pending-submits = 1") as kannel:
        kannel.send(SPAM, "spam")
        until(lambda: [line["fate"] for line in rig.site.events("message")][:2] == ["deferred"] * 2)
        rig.site.configure(sms={"on_spam": "reject"})
        rig.site.process.send_signal(signal.SIGHUP)
        kannel.report("spam", REFUSED)
        kannel.send(LONG_HAM, "ham")
        until(lambda: len(rig.sent()) == 2)
    assert [line["fate"] for line in rig.site.events("message")].count("reject") == 1


def test_smpplib(smpp):
    receipts, ids = [], []
    with smpplib.client.Client("127.0.0.1", smpp.port, 30, allow_unknown_opt_params=True) as client:
        client.set_message_sent_handler(lambda pdu: ids.append(pdu.message_id))
        client.set_message_received_handler(
            lambda pdu: receipts.append((pdu.receipted_message_id, pdu.message_state))
        )
        client.connect()
        client.bind_transceiver(system_id=smpp.account, password="secret")
        for text in ("Dinner at 7? £5 {each}", LONG_SPAM):
            parts, coding, esm_class = smpplib.gsm.make_parts(text)
            for part in parts:
                client.send_message(
                    source_addr=SENDER,
                    destination_addr=RECIPIENT,
                    short_message=part,
                    data_coding=coding,
                    esm_class=esm_class,
                    registered_delivery=True,
                )
        while len(ids) < 3:
            client.read_once()
        assert (smpp.texts(), len(smpp.sent())) == ([LONG_SPAM], 1)
        smpp.decide("delete", *smpp.held())
        while len(receipts) < 3:
            client.read_once()
    assert sorted(receipts) == sorted((id, 4 if id[:1] == b"f" else 2) for id in ids)
    assert smpp.smsc.others[-1].command == SMPP.UNBIND


@pytest.mark.parametrize("rig", [CMPP3], indirect=True, ids=["cmpp3"])
def test_cmppy(rig):
    recipients = [RECIPIENT, "13700137000"]
    for text in (HAM, SPAM):
        submit = cmppy.SubmitReq(rig.account, text, SENDER, recipients)
        response = cmppy.Cmppy("127.0.0.1", rig.port, rig.account, "secret").request(submit)
        assert (response.result, response.sequence) == (0, submit.sequence)
    [held] = rig.held()
    assert (held["text"], held["sender"], sorted(held["recipients"])) == (
        SPAM,
        SENDER,
        sorted(recipients),
    )
    rig.client()
    assert rig.release() == []
    assert rig.smsc.contents == [text.encode("utf-16-be") for text in (HAM, SPAM)]
    assert rig.smsc.messages[1].body == submit.message[12:]


@pytest.mark.parametrize("rig", [CMPP2], indirect=True, ids=["cmpp2"])
def test_pycmpp(rig):
    client = Cmpp("127.0.0.1", rig.port, rig.account, "secret", SENDER)
    client.connect()
    with client.so, client.so.makefile("rb") as stream:

        def status(response):
            length = stream.read(4)
            response.resolve(length + stream.read(int.from_bytes(length) - 4))
            return response.status

        client.auth()
        assert status(ConnectResponseInstance()) == 0
        for text in (LONG_HAM, LONG_SPAM):
            client.submit(text, [RECIPIENT])
        assert [status(SubmitResponseInstance()) for _ in range(4)] == [0] * 4
    assert rig.texts() == [LONG_SPAM]
    assert b"".join(part[6:] for part in rig.smsc.contents).decode("utf-16-be") == LONG_HAM
