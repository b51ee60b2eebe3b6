"""A site of three domains behind a real Postfix with SASL: each recipient by their own policy."""

import re
import shutil
import smtplib

import pytest

from filterd.gateways.mail.refusals import MAX_FOREIGN_MARKS
from tests.harness import until
from tests.mail.clients import Smtp
from tests.mail.doors import Door, split_marks, through, without_trace
from tests.mail.samples import HAM, HELD, SPAM
from tests.peers.dovecot import sasl

SETTINGS = {
    "classifier": {"min_examples": 0},
    "policy": [
        {"name": "pilot", "domains": ["trade.example"], "observe": True},
        {"name": "lab", "domains": ["lab.example"], "on_spam": "tag"},
    ],
    "limit": [{"per": "account", "accounts": ["hijacked"], "count": 3, "seconds": 3600}],
}


@pytest.fixture(scope="module", params=["milter", "before-queue", "after-queue"])
def campus(request, tmp_path_factory, taught):
    folder = tmp_path_factory.mktemp("campus")
    shutil.copytree(taught, folder / "state")
    with sasl() as main:
        # Only the milter is told the login. The proxy reads it from Postfix's Received field.
        main += "smtpd_sasl_authenticated_header = yes\n" * (request.param != "milter")
        with Door(request.param, folder, main) as door:
            door.site.run("rules", "add", "block", "to", "gone@else.example")
            door.site.run("rules", "add", "block", "phrase", "实验室", "--account", "intern")
            with door.configured(**SETTINGS):
                yield door


def submit(door, login, mail, *recipients):
    """The refusals, at once or, after the queue, from the bounce that the sender gets."""
    logged = len(door.postfix.log())
    with smtplib.SMTP("127.0.0.1", door.postfix.port, "client.test") as client:
        client.login(login, "secret")
        try:
            refused = client.sendmail("li@hzu.example", recipients, mail).values()
        except smtplib.SMTPDataError as error:
            refused = [error.args]
    until(lambda: not door.postfix.queued())
    if bounced := re.findall(r"said: (5\d\d .*) \(in reply", door.postfix.log()[logged:]):
        [bounce] = [sent for sent in door.sink.mails if not sent.sender]
        door.sink.mails.remove(bounce)
        assert bounce.recipients == ["li@hzu.example"]
    return sorted({*bounced, *(f"{code} {text.decode()}" for code, text in refused)})


def delivered(door):
    """By recipient, since Postfix may split a mail by domain."""
    until(lambda: not door.postfix.queued())
    mails, door.sink.mails = door.sink.mails, []
    return {to: sent.raw for sent in mails for to in sent.recipients}


def marks(raw):
    return split_marks(without_trace(raw))[0]


def test_one_domain_observes_while_another_holds(campus):
    id = campus.hold(SPAM, ["a@hzu.example", "b@trade.example"])
    [(to, raw)] = delivered(campus).items()
    assert (to, list(marks(raw))) == ("b@trade.example", ["X-Filterd-Status"])
    [held] = [entry for entry in campus.site.held() if entry["id"] == id]
    assert (held["recipients"], held["reason"]) == (["a@hzu.example"], "model")
    assert (held["direction"], held["client"]) == ("in", "127.0.0.1")
    assert bool(held["gateway_id"]) == (campus.kind != "before-queue")
    until(lambda: ["b@trade.example"] in [e["recipients"] for e in campus.site.held("--tagged")])


def test_the_delivered_copy_has_the_mildest_mark(campus):
    campus.hold(SPAM, ["a@hzu.example", "c@lab.example"])
    assert marks(delivered(campus).pop("c@lab.example"))["X-Spam-Flag"] == "YES"
    campus.send(SPAM, ["b@trade.example", "c@lab.example"])
    assert [b"X-Spam-" in raw for raw in delivered(campus).values()] == [False, False]


def test_abuse_gets_its_mail_and_is_no_way_in_for_others(campus):
    with campus.configured(mail={"on_spam": "reject"}):
        id = campus.hold(HELD, ["a@hzu.example", "Abuse@hzu.example", "postmaster@hzu.example"])
    assert set(delivered(campus)) == {"Abuse@hzu.example", "postmaster@hzu.example"}
    assert [e["recipients"] for e in campus.site.held() if e["id"] == id] == [["a@hzu.example"]]


@pytest.mark.parametrize("spelling", ["abuse@x:a@hzu.example;", "abuse+ <a@hzu.example>"])
def test_an_address_that_only_looks_like_abuse_is_not_exempt(campus, spelling):
    with Smtp(f"127.0.0.1:{campus.postfix.port}") as client:
        client.ask(b"MAIL FROM:<a@else.example>")
        client.ask(f"RCPT TO:<{spelling}>".encode())
        client.ask(b"DATA")
        client.ask(HELD + b".")
    assert delivered(campus) == {}


def test_an_account_may_be_allowed_a_recipient_who_is_blocked_for_others(campus):
    for effect in (["block"], ["allow", "--account", "legal"]):
        campus.site.run("rules", "add", *effect, "to", "sued@else.example")
    with campus.configured():
        assert submit(campus, "legal", HAM, "sued@else.example") == []
        assert list(delivered(campus)) == ["sued@else.example"]
        assert submit(campus, "li", HAM, "sued@else.example", "a@else.example")
        assert "sued@else.example" not in delivered(campus)


def test_outbound_mail_is_unmarked_and_the_next_client_is_not_taken_for_its_sender(campus):
    assert submit(campus, "li", SPAM, "buyer@else.example") == []
    [raw] = delivered(campus).values()
    assert raw.endswith(SPAM) and b"X-Spam" not in raw and b"X-Filterd" not in raw
    line = campus.site.events("message")[-1]
    assert (line["direction"], line["account"], line["reason"]) == ("out", "li", "outbound")
    forged = raw[raw.rindex(b"Received: from client.test") :]
    assert b"with ESMTPA" in forged
    campus.hold(forged, ["a@hzu.example"])
    assert delivered(campus) == {}


def test_mail_from_a_local_network_is_outbound(campus):
    with campus.configured(mail={"local_networks": ["127.0.0.0/8"]}):
        campus.send(SPAM, ["buyer@else.example"])
        assert marks(delivered(campus)["buyer@else.example"]) == {}


def test_outbound_mail_that_is_stopped_is_refused_and_never_held(campus):
    held = campus.site.held()
    assert submit(campus, "intern", HAM, "a@else.example") == [
        "550 5.7.1 Message refused by rule 2"
    ]
    assert delivered(campus) == {}
    [refusal] = submit(campus, "intern", HAM, "a@else.example", "abuse@else.example")
    assert refusal.endswith("for a@else.example; only abuse@else.example got it")
    assert list(delivered(campus)) == ["abuse@else.example"]
    assert campus.site.held() == held


def test_a_recipient_who_must_not_be_sent_to_is_refused(campus):
    refusals = submit(campus, "li", HAM, "a@else.example", "Gone+x@else.example")
    reached = list(delivered(campus))
    if campus.kind == "before-queue":
        whole = "550 5.7.1 Message refused by rule 1 for Gone+x@else.example; nobody got it"
        assert (refusals, reached) == ([whole], [])
    else:
        alone = "550 5.7.1 Mail to this recipient is not allowed"
        assert (refusals, reached) == ([alone], ["a@else.example"])
    with smtplib.SMTP("127.0.0.1", campus.postfix.port) as client:
        client.sendmail("", ["gone@else.example", "abuse@hzu.example"], HAM)
    assert list(delivered(campus)) == ["abuse@hzu.example"]


def test_a_hijacked_mailbox_is_refused_past_its_limit(campus):
    refusals = [
        submit(campus, login, HAM, "a@else.example", "b@else.example")
        for login in ("hijacked", "Hijacked")
    ]
    assert refusals == [[], ["550 5.7.1 Message refused by a limit on the number of messages"]]
    assert len(delivered(campus)) == 2


@through("smtp")
def test_the_proxy_believes_a_received_field_only_with_xforward(door):
    trace = b"Received: from a (b [192.0.2.7])\r\n\tby mx (Postfix) with ESMTPSA id 1\r\n"

    def direction(address):
        with Smtp(door.listen) as client:
            if address:
                client.ask(b"XFORWARD ADDR=" + address)
            client.send(trace + HAM)
        door.arrived(1)
        return door.site.events("message")[-1]["direction"]

    assert [direction(each) for each in (b"", b"192.0.2.8", b"192.0.2.7")] == ["in", "in", "out"]


@through("smtp")
def test_a_mail_that_the_next_hop_defers_is_not_counted_twice(door):
    limit = {"per": "recipient", "count": 1, "seconds": 3600, "then": "defer"}
    with door.configured(limit=[limit]):
        door.sink.refuse["."] = "452 4.3.1 Full"
        assert door.send(HAM).startswith("452")
        del door.sink.refuse["."]
        assert [door.send(HAM)[:9] for _ in range(2)][1] == "451 4.7.1"
    door.arrived(1)


@through("smtp", "milter")
def test_a_mail_that_is_refused_for_its_header_uses_up_no_limit(door):
    flood, to = b"X-Spam-Flag: NO\r\n" * (MAX_FOREIGN_MARKS + 1), ["once@mx.test"]
    limit = {"per": "recipient", "count": 1, "seconds": 3600, "then": "defer"}
    with door.configured(limit=[limit]):
        assert [door.send(mail, to)[:3] for mail in (flood + HAM, HAM)] == ["552", "250"]
    door.arrived(1)
