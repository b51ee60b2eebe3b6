"""The SMTP proxy against a next hop that refuses, stalls and goes away."""

import asyncio
import smtplib
import socket
import ssl
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd import relay
from filterd.config import MailSettings
from filterd.config.listeners import SmtpSettings
from filterd.gateways.mail.refusals import MAX_RECIPIENTS
from filterd.gateways.mail.smtp import wire
from filterd.pipeline.spool import Spool
from filterd.relay.connection import MAILS_PER_CONNECTION
from tests.harness import until
from tests.mail.clients import Smtp, stuffed
from tests.mail.doors import listen, split_marks, through
from tests.mail.samples import HAM, HELD
from tests.peers.postfix import Postfix
from tests.peers.smtp import Sink

proxy = through("smtp")


@pytest.fixture
def client(door):
    with Smtp(door.listen) as connected:
        yield connected
    door.sink.refuse.clear()
    door.sink.stall.clear()


@proxy
def test_a_pipelined_envelope_is_forwarded_as_written(door, client):
    offers = {line[4:].split()[0] for line in client.offers.splitlines()[1:]}
    assert offers == {"PIPELINING", "SIZE", "XFORWARD", "8BITMIME", "SMTPUTF8", "DSN"}
    envelope = [
        b"XFORWARD NAME=far.test ADDR=192.0.2.7 HELO=a+20b",
        "MAIL FROM:<张三@client.test> SMTPUTF8 BODY=8BITMIME SIZE=400 ENVID=Ab".encode(),
        b'RCPT TO:<"A b>"@mx.test> NOTIFY=FAILURE,DELAY ORCPT=rfc822;Was@mx.test',
        "RCPT TO:<李四@mx.test>".encode("gbk"),
    ]
    for mail in (HAM, HELD):
        sent = b"\r\n".join([*envelope, b"DATA\r\n"]).replace(b"ENVID", b"AUTH=<> ENVID")
        client.socket.sendall(sent)
        assert [client.reply()[:3] for _ in range(5)] == ["250"] * 4 + ["354"]
        assert client.ask(stuffed(mail)[:-2]).startswith("250")
    assert door.arrived(1)[0].commands == envelope
    door.site.run("quarantine", "release", "--no-teach", door.site.held()[0]["id"])
    [released] = door.arrived(1)
    assert (sorted(released.commands), released.raw) == (sorted(envelope[1:]), HELD)
    # The client's name belongs to one mail.
    client.send(HAM)
    assert b"XFORWARD" not in b"".join(door.arrived(1)[0].commands)


@proxy
def test_the_sender_learns_which_recipient_is_refused(door, client):
    door.sink.refuse["gone@mx.test"] = "550-5.1.1 No such user\r\n550 5.1.1 用户"
    client.ask(b"MAIL FROM:<from@client.test>")
    assert client.ask(b"RCPT TO:<gone@mx.test>") == "550-5.1.1 No such user\r\n550 5.1.1 ??"
    assert client.ask(b"DATA").startswith("503")
    assert client.ask(b"RCPT TO:<here@mx.test>").startswith("250")
    client.ask(b"DATA")
    assert client.ask(stuffed(HAM)[:-2]).startswith("250")
    assert door.arrived(1)[0].recipients == ["here@mx.test"]


@proxy
@pytest.mark.parametrize("step", ["MAIL", "RCPT", "DATA", "."])
@pytest.mark.parametrize(
    ("said", "heard"),
    [
        ("554 5.7.1 No", "554"),
        ("452 4.3.1 Full", "452"),
        ("421 Bye", "451"),
        ("", "451"),
        ("?", "451"),
    ],
)
def test_a_failing_next_hop_is_never_acknowledged(door, client, step, said, heard):
    door.sink.refuse[step] = said
    assert client.send(HAM)[:3] == heard
    door.sink.refuse.clear()
    assert client.send(HAM).startswith("250")
    door.arrived(1)


@proxy
def test_a_next_hop_that_says_ok_to_data_has_not_taken_the_mail(door, client):
    door.sink.refuse["DATA"] = "250 Ok"
    assert client.send(HAM).startswith("451")


@proxy
def test_a_next_hop_that_is_down_or_silent_defers(door, client):
    door.sink.down()
    assert client.send(HAM).startswith("451 4.4.0 mail.relay")
    assert "Error connecting" in door.site.events("relay")[-1]["error"]
    door.sink.up()
    with door.configured(mail={"relay_seconds": 0.3}):
        for step in ("CONNECT", "RCPT", "."):
            door.sink.stall.add(step)
            assert client.send(HAM).startswith("451 4.4.0")
            door.sink.refuse[step] = ""
            door.sink.stall.clear()
            until(lambda: not door.sink.open)
            door.sink.refuse.clear()
    door.arrived(0)


@proxy
@pytest.mark.parametrize("step", ["RCPT", "."])
def test_a_client_that_vanishes_frees_the_next_hop(door, step):
    stalled = door.sink.stalled
    door.sink.stall.add(step)
    with Smtp(door.listen) as client:
        client.socket.sendall(b"MAIL FROM:<>\r\nRCPT TO:<to@mx.test>\r\nDATA\r\n" + stuffed(HAM))
        until(lambda: door.sink.stalled > stalled)
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    # Once this is answered, the proxy has seen the reset.
    with Smtp(door.listen):
        door.sink.stall.clear()
    until(lambda: not door.sink.open)
    door.arrived(step == ".")
    assert door.site.events("bug") == []


@proxy
def test_the_connection_to_the_next_hop_is_kept_and_may_go_stale(door, client):
    client.send(HAM)
    before = door.sink.connections
    assert door.send(HAM).startswith("250") and door.send(HELD).startswith("250")
    assert client.send(HAM).startswith("250") and door.sink.connections == before
    door.sink.hang_up()
    client.ask(b"XFORWARD ADDR=192.0.2.7")
    assert client.begin(["a@mx.test", "b@mx.test"]).startswith("354")
    # The next hop gives up on us while a slow client is still sending.
    door.sink.hang_up()
    assert client.ask(stuffed(HAM)[:-2]).startswith("250")
    last = door.arrived(4)[-1]
    assert last.recipients == ["a@mx.test", "b@mx.test"] and b"192.0.2.7" in last.commands[0]


@proxy
def test_a_kept_connection_is_closed_after_many_mails_or_a_rest(door, client):
    door.sink.hang_up()
    before = door.sink.connections
    for _ in range(MAILS_PER_CONNECTION + 1):
        client.send(HAM)
    door.arrived(MAILS_PER_CONNECTION + 1)
    assert door.sink.connections == before + 2
    until(lambda: not door.sink.open)


@proxy
@pytest.mark.parametrize(
    "end", [b"\n.\r\n", b"\n.\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r"]
)
def test_a_false_end_of_data_smuggles_no_second_mail(door, client, end):
    client.begin()
    hidden = b"MAIL FROM:<boss@mx.test>\r\nRCPT TO:<x@mx.test>\r\nDATA\r\nSubject: two\r\n\r\nhi"
    assert client.ask(HAM + b"text" + end + hidden + b"\r\n.").startswith("250")
    assert client.ask(b"QUIT").startswith("221")
    assert door.arrived(1)[0].raw.endswith(hidden + b"\r\n")


@proxy
@pytest.mark.parametrize(
    "mail", [b"", b"\r\n", b"no header\r\n", b"Subject: no body\r\n", b"\0\xff\r\r\n"]
)
def test_a_mail_of_any_shape_is_relayed(door, mail):
    assert split_marks(door.through(mail))[1] == mail


@proxy
def test_commands_out_of_order_or_broken(door, client):
    for command, code in [
        (b"RCPT TO:<a@mx.test>", "503"),
        (b"DATA", "503"),
        (b"MAIL", "501"),
        (b"MAIL FROM:<a", "501"),
        (b"MAIL FROM:<a\0@b>", "501"),
        (b"MAIL FROM:<a\r@b>", "501"),
        (b"MAIL FROM:<a@b> SIZE=99999999999", "552"),
        (b"MAIL FROM:<" + b"a" * 5000 + b">", "500"),
        (b"NOOP " + b"a" * 500_000, "500"),
        (b"XFORWARD WHO=me", "501"),
        (b"AUTH PLAIN AGEAYg==", "500"),
        (b"STARTTLS", "503"),
        (b"mail from: a@b", "250"),
        (b"MAIL FROM:<a@b>", "503"),
        (b"XFORWARD NAME=late", "503"),
        (b"RCPT TO:<>", "501"),
        ("发票 text".encode(), "500"),
    ]:
        assert client.ask(command)[:3] == code, command[:40]
    assert all(line.startswith("{") for line in door.site.log_file.read_text().splitlines())


@proxy
def test_recipients_are_bounded(door, client):
    client.ask(b"MAIL FROM:<from@client.test>")
    for _ in range(MAX_RECIPIENTS // 500):
        client.socket.sendall(b"RCPT TO:<to@mx.test>\r\n" * 500)
        assert {client.reply()[:3] for _ in range(500)} == {"250"}
    assert client.ask(b"RCPT TO:<to@mx.test>").startswith("452 4.5.3")


@proxy
def test_a_relay_that_is_the_proxy_itself_is_noticed(door):
    with door.configured(mail={"relay": door.listen}):
        assert door.send(HAM).startswith("451 4.4.6 Routing loop")


@pytest.mark.parametrize("mode", ["milter", "before-queue"])
def test_a_relay_that_is_postfixs_filtered_port_is_noticed(started, sink, mode):
    with Postfix(mode, sink.port) as postfix:
        wrong = f"127.0.0.1:{postfix.port}"
        started(**{**postfix.settings, "mail": {"relay": wrong}})
        errors = asyncio.run(relay.send(MailSettings(relay=wrong), "", ["to@mx.test"], HAM))
    assert errors["to@mx.test"].startswith("451 4.4.6 Routing loop") and not sink.mails


def test_a_stranger_cannot_relay(started, sink):
    with pytest.raises(ValueError, match="open relay"):
        SmtpSettings(allow=("0.0.0.0/0",))
    site = started(smtp={"allow": ["192.0.2.0/24"]}, mail={"relay": sink.address})
    with pytest.raises(smtplib.SMTPConnectError, match="421"):
        smtplib.SMTP("127.0.0.1", site.port("smtp"), "client.test")
    assert sink.connections == 0


def test_starttls_on_both_sides(started, certificate):
    cert, key = certificate
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(cert, key)
    trusting = ssl.create_default_context(cafile=cert)
    large = HAM + b"padding\r\n" * 200_000
    with Sink(tls=server) as sink, Sink() as plain:
        site = started(
            smtp={"tls_cert": cert, "tls_key": key},
            mail={"relay": sink.address, "relay_tls": True, "relay_ca": cert},
        )
        with Smtp(listen(site, "smtp")) as broken:
            broken.ask(b"STARTTLS")
            broken.socket.sendall(b"this is no handshake\r\n")
            broken.rest()
        with smtplib.SMTP("127.0.0.1", site.port("smtp"), "client.test") as client:
            client.ehlo()
            # RFC 3207 6: what was sent in the clear must not count once TLS is on.
            assert client.docmd("MAIL FROM:<clear@client.test>")[0] == 250
            client.send("STARTTLS\r\nEHLO injected\r\n")
            assert client.getreply()[0] == 220
            client.sock, client.file = (
                trusting.wrap_socket(client.sock, server_hostname="127.0.0.1"),
                None,
            )
            assert client.docmd("MAIL FROM:<a@client.test>")[0] == 503
            client.ehlo()
            assert not client.has_extn("starttls") and client.docmd("STARTTLS")[0] == 503
            client.sendmail("from@client.test", ["to@mx.test"], large)
        assert sink.mails[0].tls and sink.mails[0].raw.endswith(large)
        for settings, cause in (
            (MailSettings(relay=sink.address, relay_tls=True), "CERTIFICATE_VERIFY_FAILED"),
            (MailSettings(relay=plain.address, relay_tls=True), "STARTTLS"),
            (MailSettings(relay=sink.address, relay_tls=True, relay_ca=key + "x"), "relay_ca"),
        ):
            assert cause in asyncio.run(relay.send(settings, "", ["to@mx.test"], HAM))["to@mx.test"]
        assert len(sink.mails) == 1 and not plain.mails


_TRICKY = st.lists(st.sampled_from([b"\r\n", b"\r", b"\n", b".", b"a"])).map(b"".join)


@given(_TRICKY, st.integers(1, 9))
def test_data_is_read_the_same_however_it_is_cut(text, size):
    mail = text + b"\r\n"
    spool = Spool()
    sent, data = b"\r\n" + stuffed(mail)[:-3], wire.Data(spool, len(mail))
    for start in range(0, len(sent), size):
        data.add(sent[start : start + size])
    assert (data.end(), spool.take()) == ("", mail)
