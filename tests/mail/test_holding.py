"""Pass, tag, hold and release, through the proxy and through a real Postfix in each mode."""

import re
import sqlite3
from contextlib import closing

from filterd.text.mail.document import read_mail
from tests.harness import until
from tests.mail.clients import Smtp, stuffed
from tests.mail.doors import POSTFIX, split_marks, through, without_trace
from tests.mail.samples import HAM, HELD, SPAM

everywhere = through("smtp", *POSTFIX)


def released(door, id, *options):
    """The one mail that a release sends, less the trace of its way in and out."""
    screened = len(door.site.events("message"))
    door.site.run("quarantine", "release", "--no-teach", id, *options)
    [mail] = door.arrived(1)
    assert len(door.site.events("message")) == screened, "a released mail was filtered again"
    return mail


def refusal(door, mail):
    """The reply that the sender gets, at once or from the after-queue filter's log."""
    logged = len(door.postfix.log()) if door.kind == "after-queue" else 0
    reply = door.send(mail)
    if door.kind != "after-queue":
        return reply
    return until(lambda: re.search(r"said: ([45]\d\d .*)", door.postfix.log()[logged:]))[1]


@everywhere
def test_nothing_carries_over_on_one_connection(door):
    with Smtp(door.listen) as client:
        assert client.send(SPAM, ["first@mx.test"]).startswith("250")
        [spam] = door.arrived(1)
        assert client.ask(b"MAIL FROM:<dropped@client.test>").startswith("250")
        assert client.ask(b"RCPT TO:<dropped@mx.test>").startswith("250")
        assert client.ask(b"RSET").startswith("250")
        assert client.send(HAM, ["second@mx.test"]).startswith("250")
    [ham] = door.arrived(1)
    marks, rest = split_marks(without_trace(spam.raw))
    assert (marks["X-Spam-Flag"], rest) == ("YES", SPAM)
    marks, rest = split_marks(without_trace(ham.raw))
    assert marks["X-Spam-Status"].startswith("No, ") and len(marks) == 1 and rest == HAM
    assert (ham.sender, ham.recipients) == ("from@client.test", ["second@mx.test"])
    assert door.site.events("message")[-1]["recipients"] == 1


@everywhere
def test_each_recipient_of_a_held_mail_gets_the_original_on_release(door):
    sent = b"Cc: outside@elsewhere.test\r\n" + HELD
    id = door.hold(sent, ["a@mx.test", "blind@mx.test"])
    door.arrived(0)
    for recipient, other in (("a@mx.test", b"blind@"), ("blind@mx.test", b"a@mx")):
        mail = released(door, id, "--recipient", recipient)
        assert (mail.sender, mail.recipients) == ("from@client.test", [recipient])
        assert without_trace(mail.raw) == sent and other not in mail.raw
        if door.kind != "smtp":
            assert mail.raw.count(b"\r\n\tby mx.test ") == 2, "a Received field each way"
            assert b"Received: from client.test (" in mail.raw


@everywhere
def test_odd_addresses_in_the_header_keep_their_bytes_and_the_mails_identity(door):
    odd = "From: 李 <li>,\r\n (a) b . c @ d\r\nTo: a@\r\nSubject: hi\r\n\r\n".encode("gbk")
    passing, held = (odd + sent.partition(b"\r\n\r\n")[2] for sent in (HAM, HELD))
    delivered = door.through(passing)
    assert split_marks(delivered)[1] == passing
    assert read_mail(delivered).identity() == read_mail(passing).identity()
    assert without_trace(released(door, door.hold(held)).raw) == held


@everywhere
def test_dsn_parameters_survive_delivery_and_release(door):
    def send(mail):
        with Smtp(door.listen) as client:
            assert client.ask(b"MAIL FROM:<> RET=HDRS ENVID=Ab+2Bc").startswith("250")
            assert client.ask(b"RCPT TO:<to@mx.test> " + wanted).startswith("250")
            client.ask(b"DATA")
            assert client.ask(stuffed(mail)[:-2]).startswith("250")

    wanted = b"NOTIFY=FAILURE ORCPT=rfc822;Was@mx.test"
    send(HAM)
    [passed] = door.arrived(1)
    send(HELD)
    door.arrived(0)
    for mail in (passed, released(door, door.site.events("message")[-1]["id"])):
        assert mail.sender == ""
        assert {b"RET=HDRS", b"ENVID=Ab+2Bc", *wanted.split()} <= set(
            b" ".join(mail.commands).split()
        )


@everywhere
def test_a_recipients_own_rule_holds_for_that_recipient_alone(door):
    door.site.run("rules", "add", "block", "phrase", "实验室", "--recipient", "picky@mx.test")

    def held():
        before = len(door.site.events("message"))
        door.send(HAM, ["other@mx.test", "picky@mx.test"])
        [mail] = door.arrived(1)
        return "picky@mx.test" not in mail.recipients and (
            mail,
            door.site.events("message")[before]["id"],
        )

    mail, id = until(held)
    assert mail.recipients == ["other@mx.test"]
    assert split_marks(without_trace(mail.raw))[1] == HAM
    assert released(door, id).recipients == ["picky@mx.test"]


@everywhere
def test_reject_in_place_of_hold(door):
    before = door.site.held()
    with door.configured(mail={"on_spam": "reject"}):
        assert refusal(door, HELD).startswith("550 5.7.1 ")
    assert door.site.held() == before
    assert all(mail.sender == "" for mail in door.arrived(door.kind == "after-queue"))


@everywhere
def test_a_mail_over_the_limit_is_refused_and_the_next_one_passes(door):
    with door.configured(mail={"max_megabytes": 0.1}):
        if door.kind == "after-queue":
            # Postfix goes by the SIZE that the proxy offers, and returns the mail to its sender.
            door.send(HAM + b"padding\r\n" * 20_000)
            assert b"exceeds size limit" in door.arrived(1)[0].raw
        else:
            assert door.send(HAM + b"padding\r\n" * 20_000).startswith("552 5.3.4 ")
        assert split_marks(door.through(HAM))[1] == HAM


@through("smtp", "milter")
def test_with_the_store_locked_holding_is_deferred_and_others_pass(door):
    with closing(sqlite3.connect(door.site.state / "filterd.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        with Smtp(door.listen) as waiting:
            waiting.begin()
            waiting.socket.sendall(stuffed(HELD))
            assert split_marks(door.through(HAM))[1] == HAM
            assert waiting.reply().startswith("451 4.3.0 ")


@everywhere
def test_with_the_quarantine_full_holding_is_deferred_and_others_pass(door):
    before = len(door.site.held())
    with door.configured(quarantine={"max_megabytes": 1e-6}):
        assert refusal(door, HELD).startswith("451 4.3.0 ")
        assert door.send(HAM).startswith("250") and door.sink.wait(1)
    assert len(door.site.held()) == before
    if door.kind == "after-queue":
        door.postfix.flush()
        until(lambda: len(door.site.held()) > before)
    door.arrived(1)


@through(*POSTFIX)
def test_with_filterd_stopped_nothing_is_delivered_or_lost(door):
    door.site.stop()
    try:
        reply = door.send(SPAM)
        if door.kind == "after-queue":
            until(lambda: "Connection refused" in door.postfix.log())
    finally:
        door.site.start()
    if door.kind == "after-queue":
        door.postfix.flush()
        assert b"X-Spam-Flag: YES" in door.arrived(1)[0].raw
    else:
        assert reply.startswith("451")
        door.arrived(0)
