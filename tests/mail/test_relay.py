"""The SMTP client: what it says to the next hop, and what it repeats of the replies."""

import asyncio
import socket
import ssl

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from filterd import relay
from filterd.config import MailSettings
from filterd.relay import connection, wire
from tests.harness import free_port, until
from tests.mail.clients import Milter, mail_packets, packet
from tests.mail.doors import listen, through, without_trace
from tests.mail.samples import HAM, HELD
from tests.peers.smtp import EXTENSIONS, Sink

TO = "to@mx.test"
TLS_FIELD = b"Require-TLS-ESMTP: yes\r\n"
QUOTING = (
    *(f"{code} 5.7.1 Subject: Payroll" for code in (199, 250, 354, 421, 450, 554, 600)),
    "550-Payroll\r\n550 Payroll",
    "550 5.7.1Payroll",
    "Subject: Payroll",
)


def send(sink, *options, mail=HAM, **settings):
    settings = MailSettings(relay=sink.address, **settings)
    return asyncio.run(relay.send(settings, "", [TO], mail, *options))


def test_send_reports_each_recipient_and_suits_an_old_next_hop(sink):
    def codes(port):
        settings = MailSettings(relay=f"127.0.0.1:{port}")
        options = ["BODY=8BITMIME", "RET=FULL"], [["NOTIFY=NEVER"], []]
        errors = asyncio.run(relay.send(settings, "", ["a@x", "b@x"], b"A: b\n\n.c", *options))
        return {recipient: error[:3] for recipient, error in errors.items()}

    sink.refuse |= {"EHLO": "502 What?", "b@x": "550 No"}
    assert codes(sink.port) == {"b@x": "550"}
    assert sink.mails[0].commands == [b"MAIL FROM:<>", b"RCPT TO:<a@x>"]
    assert sink.mails[0].raw == b"A: b\r\n\r\n.c\r\n"
    sink.refuse["."] = "452 Later"
    assert codes(sink.port) == {"a@x": "452", "b@x": "550"}
    assert asyncio.run(relay.send(MailSettings(relay="[a..b]:25"), "", ["a@x"], HAM))
    assert codes(free_port()) == {"a@x": "451", "b@x": "451"}


@pytest.mark.parametrize("step", ["CONNECT", "HELO", "STARTTLS", "MAIL", "RCPT", "DATA", "."])
def test_a_reason_has_the_next_hops_codes_and_none_of_its_words(step, certificate):
    tls = {"relay_tls": True, "relay_ca": certificate[0]} if step == "STARTTLS" else {}
    with Sink(tls=bool(tls)) as sink:
        for reply in QUOTING:
            if (step, reply[:3]) == ("DATA", "354"):
                continue
            sink.refuse = {step: reply, **({"EHLO": reply} if step == "HELO" else {})}
            reason = send(sink, **tls).get(TO, "")
            assert "Payroll" not in reason
            if reply.startswith("554"):
                assert "554 5.7.1 " in reason


@through("smtp")
def test_a_next_hops_words_reach_neither_the_log_nor_the_store(door):
    id = door.hold(HELD)
    for reply in QUOTING:
        for step in ("RCPT", "."):
            door.sink.refuse = {step: reply}
            door.send(HAM)
    door.sink.refuse = {".": "554 5.7.1 Subject: Payroll"}
    door.site.run("quarantine", "release", "--no-teach", id, ok=False)
    door.sink.refuse = {}
    until(lambda: "554 5.7.1" in door.site.run("trace", "--id", id).stdout)
    until(lambda: any("421 5.7.1" in line.get("error", "") for line in door.site.events("relay")))
    for file in (door.site.log_file, *door.site.state.glob("filterd.db*")):
        assert b"Payroll" not in file.read_bytes()


def test_a_parameter_is_sent_only_if_its_extension_is_offered():
    sender = ["MT-PRIORITY=3", "by=120;R", "HOLDFOR=60", "XVERP", "SOLICIT=a.b", "RequireTLS"]
    recipient = ["RRVS=2027-01-01T00:00:00Z", "CONNEG"]
    offers = "MT-PRIORITY DELIVERBY FUTURERELEASE XVERP SOLICIT REQUIRETLS RRVS CONNEG"
    with Sink() as plain, Sink(extensions=offers.split()) as rich:
        for sink in (plain, rich):
            assert send(sink, [*sender, "BODY=BINARYMIME", "UNHEARD=1"], [recipient]) == {}
    assert plain.mails[0].commands == [b"MAIL FROM:<> BODY=8BITMIME", b"RCPT TO:<to@mx.test>"]
    assert [line.decode().split()[2:] for line in rich.mails[0].commands] == [sender, recipient]
    assert (plain.mails[0].raw, rich.mails[0].raw) == (TLS_FIELD + HAM, HAM)


@through("milter")
@pytest.mark.parametrize("field", [b"", TLS_FIELD])
def test_a_mail_held_with_parameters_that_postfix_does_not_know_is_released(door, field):
    before = len(door.site.events("message"))
    with Milter(listen(door.site, "milter")) as milter:
        envelope = (
            packet(b"M", b"<from@client.test>\0REQUIRETLS\0MT-PRIORITY=1\0BODY=BINARYMIME\0"),
            packet(b"R", b"<to@mx.test>\0RRVS=2027-01-01T00:00:00Z\0NOTIFY=NEVER\0"),
        )
        milter.socket.sendall(b"".join((*envelope, *mail_packets(field + HELD)[2:])))
        assert milter.answer() == [(b"d", b"")]
    [line] = until(lambda: door.site.events("message")[before:])
    door.site.run("quarantine", "release", "--no-teach", line["id"])
    [mail] = door.arrived(1)
    assert b"NOTIFY=NEVER" in mail.commands[-1]
    assert mail.raw.count(TLS_FIELD) == 1 and without_trace(mail.raw).endswith(HELD)


def test_requiretls_goes_to_another_machine_only_over_tls_and_if_it_is_offered(
    certificate, monkeypatch
):
    monkeypatch.setattr(connection, "_LOOPBACK", ())
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(*certificate)
    tls = {"relay_tls": True, "relay_ca": certificate[0]}
    with Sink(tls=server) as old, Sink(tls=server, extensions=(*EXTENSIONS, "REQUIRETLS")) as new:
        for sink, settings in ((old, {}), (old, tls), (new, {})):
            assert send(sink, ["REQUIRETLS"], **settings)[TO].startswith("550 5.7.30 REQUIRETLS")
            assert not sink.mails
        assert send(new, ["REQUIRETLS"], **tls) == send(old) == {}
    assert (new.mails[0].commands[0], new.mails[0].raw) == (b"MAIL FROM:<> REQUIRETLS", HAM)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_the_end_of_a_mail_that_was_given_up_on_never_arrives(run):
    async def scene(listener):
        loop = asyncio.get_running_loop()
        settings = MailSettings(relay=f"127.0.0.1:{listener.getsockname()[1]}")
        delivery = relay.Delivery(settings, relay.Pool())
        sending = asyncio.create_task(delivery.data(b"padding\r\n" * 2_000_000))
        with (await loop.sock_accept(listener))[0] as peer:
            for reply in (b"220 Hi\r\n", b"250 Ok\r\n", b"354 Go\r\n"):
                await loop.sock_sendall(peer, reply)
                last = await loop.sock_recv(peer, 1000)
            sending.cancel()
            while received := await loop.sock_recv(peer, 2**20):
                last = last[-5:] + received
        assert not last.endswith(b"\r\n.\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        run(scene(listener))


@given(
    st.lists(st.sampled_from([b"\r\n", b"\r", b"\n", b".", b"a"])).map(b"".join), st.integers(1, 9)
)
def test_a_relayed_mail_has_no_lone_dot_by_anyones_line_ends(mail, window):
    [sent] = wire.stuffed(mail)
    assert b"." not in sent.splitlines() and (sent.endswith(b"\r\n") or not mail)
    assert sent.count(b"\n") == sent.count(b"\r\n")
    assert b"".join(wire.stuffed(mail, window)) == sent


@given(st.binary() | st.text().map(str.encode))
def test_an_envelope_is_storable_text_and_goes_out_as_it_came(raw):
    text = relay.envelope_text(raw)
    assert wire.envelope_bytes(text.encode().decode()) == raw
