"""What passes is forwarded as it came, and what is spam does not pass, whatever its coding."""

import ssl

import pytest

from tests.harness import until
from tests.peers.sms_wire import CMPP3, DELIVER, RECIPIENT, RESPONSE, SENDER, SMPP, tlv
from tests.peers.smsc import Smsc
from tests.sms.rig import BLOCKING, HAM, LONG_HAM, LONG_SPAM, SPAM, accepted


def test_ham_arrives_as_it_was_sent_with_the_upstreams_id_and_receipt(rig):
    client, pdu = rig.client(), rig.wire.message(HAM, registered=1)
    response = client.call(pdu)
    assert rig.sent() == [pdu]
    assert (response.status, response.id) == (0, rig.smsc.messages[0].id)
    assert until(lambda: client.receipts) == [(response.id, "DELIVRD")]
    assert rig.held() == []


def test_the_upstreams_refusal_and_throttling_reach_the_client(rig):
    client, statuses = rig.client(), [rig.wire.FINAL, rig.wire.THROTTLED, 0]
    rig.smsc.statuses += statuses
    assert [client.submit(HAM).status for _ in statuses] == statuses


def test_a_message_is_traced_by_the_id_that_its_client_was_given(rig):
    client = rig.client()
    rig.smsc.statuses += [0, rig.wire.FINAL]
    passed, _, held = client.submit(HAM), client.submit(HAM), client.submit(SPAM)

    def traced():
        """The journal also has what earlier tests sent through this rig."""
        return [e for e in rig.site.lines("trace", "--json") if e["account"] == rig.account]

    entries = until(lambda: len(found := traced()) == 3 and found)
    assert [entry["fate"] for entry in entries] == ["held", "refused", "deliver"]
    for response, entry in (held, entries[0]), (passed, entries[2]):
        assert rig.site.lines("trace", "--json", "--id", response.id) == [entry]
    assert [each["id"] for each in rig.site.held("--search", held.id)] == [entries[0]["id"]]


def test_a_full_window_of_mixed_messages_gets_each_its_own_response(rig):
    texts = [f"{SPAM if n % 50 == 0 else HAM}{n}" for n in range(1500)]
    responses = rig.client().calls([rig.wire.message(text) for text in texts])
    ids = {pdu.content.decode("utf-16-be"): pdu.id for pdu in rig.smsc.messages}
    assert list(ids) == [text for text in texts if HAM in text]
    assert sorted(rig.texts()) == sorted(text for text in texts if SPAM in text)
    assert accepted(responses) and len({response.id for response in responses}) == len(texts)
    assert all(ids.get(text, r.id) == r.id for text, r in zip(texts, responses, strict=True))


def test_keep_alives_and_unknown_commands_pass_both_ways(rig):
    client, wire = rig.client(), rig.wire
    for command in (wire.ENQUIRE, 0x10200):
        pdu = wire.pack(command, b"\1\0vendor" * (command != wire.ENQUIRE))
        assert client.call(pdu).command == command | RESPONSE
        assert rig.smsc.connections[-1].call(pdu).command == command | RESPONSE
        assert wire.numbered(rig.smsc.others[-1].raw, 0) == pdu
        assert wire.numbered(client.received[-1].raw, 0) == pdu


@pytest.mark.parametrize(
    "header, encoding",
    [(b"", "utf-16-be"), (b"\6\10\4\0\1\2\1", "utf-16-be"), (b"", "gbk"), (b"", "utf-8")],
)
def test_a_replacement_that_would_be_held_is_refused(smpp, header, encoding):
    def replace_sm(text):
        data = header + text.encode(encoding)
        return SMPP.pack(7, b"1f\0\2\1%b\0\0\0\0\0%c%b" % (SENDER.encode(), len(data), data))

    ham, spam = replace_sm(HAM), replace_sm(SPAM)
    responses = smpp.client().calls([spam, SMPP.pack(7, ham[16:-1]), ham])
    assert [(r.command, r.status, r.body) for r in responses] == [
        (7 | RESPONSE, status, b"") for status in (0x45, 0x01, 0)
    ]
    assert [SMPP.numbered(pdu.raw, 0) for pdu in smpp.smsc.others if pdu.command == 7] == [ham]
    assert smpp.held() == []


def test_an_unbind_does_not_overtake_the_messages_before_it(rig):
    wire = rig.wire
    pdus = [wire.message(SPAM), wire.messages(LONG_HAM)[0], wire.pack(wire.UNBIND)]
    client = rig.client()
    assert accepted(client.calls(pdus))
    assert rig.smsc.messages[0].sequence < rig.smsc.others[-1].sequence
    assert client.submit(SPAM).status != 0
    assert rig.texts() == [SPAM]


def test_inbound_messages_are_screened_and_released_to_the_client(rig):
    client = rig.client()
    ham, spam = (rig.wire.message(text, SENDER, RECIPIENT, command=DELIVER) for text in (HAM, SPAM))
    responses = rig.smsc.connections[-1].calls([ham, spam])
    assert accepted(responses) and responses[0].body == responses[1].body
    assert rig.release() == []
    assert [rig.wire.numbered(pdu.raw, 0) for pdu in client.received] == [ham, spam]


@pytest.mark.parametrize(
    "coding, encoding", [(8, "utf-16-be"), (0x18, "utf-16-be"), (15, "gbk"), (0, "utf-8")]
)
def test_text_is_read_by_its_coding_group(rig, coding, encoding):
    rig.client().submit(SPAM.encode(encoding), coding=coding)
    assert (rig.texts(), rig.sent()) == ([SPAM], [])


def test_the_seven_bit_alphabet_and_latin_1_are_read(smpp):
    client, gtube = (
        smpp.client(),
        b" XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X",
    )
    for content, coding in ((b"\x01\x1b\x65\x00", 0), (b"\x05", 0xF1), (b"\xe9\xa3", 3)):
        client.submit(content + gtube, coding=coding)
    assert sorted(text.split()[0] for text in smpp.texts()) == ["£€@", "é", "é£"]


@pytest.mark.parametrize("coding", [4, 0xF5])
def test_a_binary_payload_passes_untouched(rig, coding):
    pdus = rig.wire.messages(LONG_SPAM, coding=coding)
    assert accepted(rig.client().calls(pdus))
    assert rig.sent() == pdus


def test_text_in_message_payload_and_data_sm_is_read_and_unknown_options_are_kept(smpp):
    def forms(text):
        payload = tlv(0x1400, b"vendor") + tlv(0x0424, text.encode("utf-16-be"))
        return [
            SMPP.message(b"", options=payload),
            SMPP.message(b"x", options=payload),
            SMPP.message(text, command=0x103, options=tlv(0x1401, b"")),
        ]

    assert accepted(smpp.client().calls(forms(LONG_HAM * 3) + forms(LONG_SPAM)))
    assert smpp.sent() == forms(LONG_HAM * 3)
    assert [text.endswith(LONG_SPAM) for text in smpp.texts()] == [True] * 3


def test_a_receipt_that_quotes_spam_passes_and_spam_worded_as_a_receipt_does_not(rig):
    client, wire, quoted = rig.client(), rig.wire, SPAM.encode("gbk")
    receipt = wire.receipt(wire.id(7), quoted=quoted)
    worded = wire.message(b"id:7 stat:DELIVRD text:" + quoted, command=DELIVER, coding=0)
    assert accepted(rig.smsc.connections[-1].calls([receipt, worded]))
    assert [wire.numbered(pdu.raw, 0) for pdu in client.received] == [receipt]
    assert rig.texts() == [f"id:7 stat:DELIVRD text:{SPAM}"]


def test_the_receipt_bit_does_not_exempt_a_submission(smpp):
    smpp.client().calls([SMPP.message(SPAM, esm_class=4, command=c) for c in (4, 0x103)])
    assert smpp.texts() == [SPAM, SPAM]


def test_an_opt_out_passes_even_from_a_blocked_sender(rig):
    client, sender = rig.client(), f"1{rig.account}"
    rig.site.http("/v1/rules", {"effect": "block", "kind": "sender", "pattern": sender})
    replies = ["TD", " td。", "退订", "Stop", "ＴＤ"]
    for text in (*replies, "STOP 加微信"):
        rig.smsc.connections[-1].call(rig.wire.message(text, SENDER, sender, command=DELIVER))
    assert [pdu.content.decode("utf-16-be") for pdu in client.received] == replies
    assert rig.texts() == ["STOP 加微信"]


def test_one_recipients_rule_holds_for_that_recipient_alone(rig):
    client, wire = rig.client(), rig.wire
    response = client.submit(HAM, [RECIPIENT, BLOCKING, "13700137000"], registered=1)
    assert rig.sent() == [wire.message(HAM, [RECIPIENT, "13700137000"], registered=1)]
    assert rig.held()[0]["recipients"] == [BLOCKING]
    assert rig.release() == []
    assert rig.smsc.messages[1].recipients == [BLOCKING]
    until(lambda: client.receipts == [(response.id, "DELIVRD")] * 3)


@pytest.mark.parametrize("wire", [SMPP, CMPP3], ids=lambda wire: wire.name)
def test_rejecting_is_final_and_observing_changes_nothing(own_rig, wire):
    rig = own_rig(wire, sms={"on_spam": "reject"})
    client, pdus = rig.client(), [wire.message(SPAM), *wire.messages(LONG_SPAM)]
    inbound = rig.smsc.connections[-1].call(wire.message(SPAM, command=DELIVER))
    for response in (*client.calls(pdus), client.call(pdus[2]), inbound):
        assert response.status not in (0, *wire.RETRY)
    assert (rig.sent(), rig.held()) == ([], [])

    rig.site.stop()
    rig.site.configure(sms={"observe": True, "part_seconds": 1000})
    rig.site.start()
    client = rig.client()
    assert accepted([client.call(pdu) for pdu in pdus])
    assert (rig.sent(), rig.held()) == (pdus, [])
    assert [line["fate"] for line in rig.site.events("message")[-2:]] == ["observe"] * 2
    assert "发票" not in rig.site.log_file.read_text().encode().decode("unicode_escape")


def test_tls_on_both_sides_and_an_upstream_that_is_not_trusted(own_rig, certificate):
    cert, key = certificate
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(cert, key)
    settings = {"tls_cert": cert, "tls_key": key, "upstream_tls": True}
    trusting = ssl.create_default_context(cafile=cert)
    with Smsc(SMPP, tls=server) as smsc:
        rig = own_rig(smsc=smsc, smpp={**settings, "upstream_ca": cert})
        client = rig.client(tls=trusting)
        assert accepted([client.submit(HAM), client.submit(SPAM)])
        assert (rig.sent(), rig.texts()) == ([SMPP.message(HAM)], [SPAM])

        wary = own_rig(smsc=smsc, smpp=settings)
        client = wary.client(None, tls=trusting)
        until(lambda: client.closed)
        assert "certificate" in wary.site.events("no_upstream")[0]["error"]


def test_a_delivery_whose_last_option_is_cut_off_is_screened_like_any_other(smpp):
    client, cut = smpp.client(), tlv(0x1500, b"vendor")[:-3]
    receipt = SMPP.pack(DELIVER, SMPP.receipt("51")[16:] + cut)
    opt_out, spam = (SMPP.message(text, command=DELIVER, options=cut) for text in ("退订", SPAM))
    payload = tlv(0x0424, (SPAM + "！").encode("utf-16-be"))[:-2]
    in_the_cut = SMPP.message(b"", command=DELIVER, options=payload)
    assert accepted(smpp.smsc.connections[-1].calls([receipt, opt_out, spam, in_the_cut]))
    assert [SMPP.numbered(pdu.raw, 0) for pdu in client.received] == [receipt, opt_out]
    assert smpp.texts() == [SPAM, SPAM]
