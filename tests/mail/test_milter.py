"""The milter's wire format, and a real Sendmail. The other modules run it with Postfix."""

import runpy
import struct
from pathlib import Path

import pytest

from filterd.errors import ProtocolError
from filterd.gateways.mail.milter import wire
from filterd.gateways.mail.refusals import MAX_RECIPIENTS, TOO_BIG, TOO_MANY_RECIPIENTS
from tests.mail.clients import Client, Milter, mail_packets, negotiation, packet
from tests.mail.doors import listen, reload, split_marks
from tests.mail.samples import HAM, HELD, SPAM
from tests.peers.exim import Sendmail

UNCOMPILED = runpy.run_path(str(Path(wire.__file__).with_name("wire.py")))["Conversation"]


def events(data, size=None, max_bytes=10**6, kind=wire.Conversation):
    conversation, found = kind(), []
    for start in range(0, len(data), size or len(data)):
        conversation.receive(data[start : start + (size or len(data))])
        found += iter(lambda: conversation.next(max_bytes), None)
    return found


@pytest.mark.parametrize("kind", [wire.Conversation, UNCOMPILED], ids=["installed", "source"])
@pytest.mark.parametrize("size", [None, 1, 7])
def test_a_mail_is_rebuilt_below_a_received_field(size, kind):
    opening = [
        negotiation(),
        packet(b"D", b"Cj\0mx.test\0v\0Postfix\0"),
        packet(b"C", b"far.test\x004\x00\x19192.0.2.7\0"),
        packet(b"H", "发票\r\nX-Evil: (x)\0".encode("gbk")),
        *mail_packets(SPAM, ["dropped@mx.test"])[:-1],
        packet(b"A"),
    ]
    *packets, end = mail_packets(HAM)
    data = b"".join([*opening, *packets, packet(b"D", b"Ei\x004F2A\0"), end])
    _, mail = events(data + b"\0\0", size, kind=kind)
    assert mail.content.startswith(
        b"Received: from X-Evil:x (far.test [192.0.2.7])\r\n\tby mx.test (filterd) id 4F2A;\r\n\t"
    )
    assert mail.content.split(b"\r\n", 3)[3] == HAM
    assert [wire.address(recipient) for recipient in mail.recipients] == ["to@mx.test"]


def test_postfix_is_asked_for_one_reply_a_mail_and_an_old_server_gets_them_all():
    options, _ = events(negotiation() + b"".join(mail_packets(HAM)))
    assert struct.unpack("!III", options[5:17]) == (6, 0x119, 0x1FF3C0)
    packets = [packet(b"M", b"<>\0"), packet(b"L", b"A\0b\0"), packet(b"N"), packet(b"E", b"end")]
    options, *replies, mail = events(negotiation(2, 0x3F, 0x3F) + b"".join(packets))
    assert struct.unpack("!III", options[5:]) == (2, 0x19, 0)
    assert replies == [wire.CONTINUE] * 3 and mail.content.endswith(b"\r\nA: b\r\n\r\nend")


@pytest.mark.parametrize(
    "data",
    [
        b"EHLO client.test\r\n",
        b"\0\0\0\0O",
        packet(b"O", b"\0"),
        packet(b"O", struct.pack("!III", 6, 0, 0)),
        packet(b"M", b"<>\0"),
        negotiation() + packet(b"?"),
        negotiation() + packet(b"L", b"Subject\0"),
        negotiation() + packet(b"L", b"Subject\0no end"),
        negotiation() + packet(b"B", b"text") + packet(b"L", b"Subject\0late\0"),
        negotiation() + struct.pack("!I", wire.MAX_PACKET_BYTES + 1) + b"B",
    ],
)
def test_a_broken_packet_is_refused(data):
    with pytest.raises(ProtocolError):
        events(data)


def test_a_macro_is_known_by_its_name_and_a_login_lasts_for_one_mail():
    # The value of the first macro is the name of the one that we want.
    macros = packet(b"D", b"M{mail_addr}\0{auth_authen}\0i\0ID\0")
    login = packet(b"D", b"M{auth_authen}\0li\0")
    mail = b"".join(mail_packets(HAM))
    _, *mails = events(negotiation() + macros + mail + login + mail + mail)
    assert [each.account for each in mails] == ["", "li", ""]


def test_size_and_recipients_are_bounded():
    _, mail = events(negotiation() + b"".join(mail_packets(HAM)), max_bytes=100)
    assert (mail.refusal, mail.content) == (TOO_BIG, b"")
    crowd = [f"{number}@mx.test" for number in range(MAX_RECIPIENTS + 1)]
    for recipients, refusal in ((crowd[1:], ""), (crowd, TOO_MANY_RECIPIENTS)):
        _, mail = events(negotiation() + b"".join(mail_packets(HAM, recipients)))
        assert mail.refusal == refusal


def test_answers_keep_their_order_and_a_broken_peer_costs_only_itself(started):
    site = started(milter={}, mail={"max_megabytes": 0.01})
    with Milter(listen(site, "milter")) as milter, Client(listen(site, "milter")) as broken:
        broken.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert broken.rest() == b""
        mails = (HELD, HAM, HAM + b"x" * 20_000, HELD)
        milter.socket.sendall(b"".join(b"".join(mail_packets(mail)) for mail in mails))
        assert [milter.answer()[-1][0] for _ in mails] == [b"d", b"c", b"y", b"d"]
        assert len(site.held()) == 2
        milter.socket.sendall(packet(b"Q"))
        assert milter.rest() == b""


def test_observing_lets_even_an_oversized_mail_go_on(started):
    site = started(milter={}, mail={"max_megabytes": 0.01, "observe": True})
    with Milter(listen(site, "milter")) as milter:
        assert milter.send(HAM + b"x" * 20_000) == [(b"c", b"")]
    assert site.events("refused")[0]["cause"] == TOO_BIG


def test_sendmail_passes_tags_holds_and_drops_a_recipient(started, sink):
    def delivered():
        return {name: raw.replace(b"\n", b"\r\n") for name, raw in sendmail.delivered().items()}

    with Sendmail() as sendmail:
        mail = {"relay": sink.address, "subject_tag": "[SPAM]"}
        site = started(milter={"listen": sendmail.listen}, mail=mail)
        site.run("rules", "add", "block", "phrase", "实验室", "--recipient", "picky@mx.test")
        reload(site)
        folded = b"X-Fold: a\r\n\tb\r\n"
        forged = b"X-Spam-Status: No\r\nx-spam-status: No\r\n" + folded
        assert sendmail.send(forged + SPAM, ["wang"]).startswith("250")
        marks, rest = split_marks(delivered()["wang"])
        assert marks["X-Spam-Flag"] == "YES"
        assert rest == folded + SPAM.replace(b"hello", b"[SPAM] hello")

        assert sendmail.send(folded + HELD, ["wang"]).startswith("250") and not delivered()
        site.run("quarantine", "release", "--no-teach", site.held()[0]["id"])
        assert sink.mails[0].raw.split(b"\r\n", 3)[3] == folded + HELD

        assert sendmail.send(HAM, ["wang", "picky@mx.test"]).startswith("250")
        assert {name: split_marks(raw)[1] for name, raw in delivered().items()} == {"wang": HAM}
        site.stop()
        assert sendmail.send(HAM, ["wang"]).startswith("4") and not delivered()
