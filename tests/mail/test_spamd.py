"""The spamd gateway with its real clients: spamc, Exim, and Dovecot by way of spamc."""

import json
import re
import zlib

import pytest

from filterd.errors import InputError, ProtocolError
from filterd.gateways.mail.spamd import wire
from filterd.pipeline.spool import Spool
from tests.harness import until
from tests.mail.clients import ask_spamd, request
from tests.mail.doors import listen, reload, spamc, split_marks, through
from tests.mail.samples import HAM, HAM_TEXT, HELD, SPAM, mail
from tests.peers.dovecot import Dovecot
from tests.peers.exim import Exim

spamd = through("spamd")
NOVEL = mail("周六陶艺课记得带围裙")


def verdict(site, sent):
    reply = ask_spamd(listen(site, "spamd"), request(b"CHECK", sent)).decode()
    spam, score, required = re.search(r"Spam: (\w+) ; (\S+) / (\S+)", reply).groups()
    assert (spam == "True") == (float(score) >= float(required))
    return spam == "True"


def labels(site):
    """How many examples of ham and of spam there are."""
    examples = json.loads(site.run("model", "--channel", "mail", "--json").stdout)["examples"]
    return examples["ham"], examples["spam"]


@spamd
def test_each_of_spamcs_commands(door):
    def run(option, sent):
        done = spamc(door.site, option, mail=sent)
        return done.returncode, done.stdout

    assert run("-K", b"") == (0, b"SPAMD/1.5 0\n")
    assert [run("-c", sent)[0] for sent in (HAM, SPAM, HELD)] == [0, 1, 1]
    assert run("-y", HAM)[1] == b"FILTERD_PASS,FILTERD_MODEL"
    assert run("-y", HELD)[1] == b"FILTERD_QUARANTINE,GTUBE"
    assert re.fullmatch(rb"\S+/2.2\nNo, score=.* action=pass reason=model\n", run("-R", HAM)[1])
    assert run("-r", HAM)[1] == b"" and b"Yes, score=" in run("-r", SPAM)[1]
    for sent in (
        SPAM,
        b"From li@client.test Mon Jan  4 10:00:00 2021\n" + SPAM.replace(b"\r", b""),
    ):
        code, processed = run("-E", sent)
        newline = b"\r\n" if sent == SPAM else b"\n"
        marks = b"X-Spam-Flag: YES%sX-Spam-Status: [ -~]+%s(?=From: Li)" % (newline, newline)
        assert code == 1 and re.subn(marks, b"", processed) == (sent, 1)
        assert run("--headers", sent)[1] == processed
    assert door.site.held() == door.site.held("--tagged") == []


@spamd
def test_an_indented_first_line_does_not_join_our_field(door):
    marks, rest = split_marks(door.through(b" indented\r\nX-Spam-Flag: YES\r\n"))
    assert len(marks) == 1 and rest == b"\r\n indented\r\nX-Spam-Flag: YES\r\n"


@spamd
def test_a_byte_order_mark_does_not_cut_the_header_in_two(door):
    assert door.through(b"\xef\xbb\xbf" + SPAM) == door.through(SPAM)


@spamd
def test_old_clients_get_the_headers_they_expect(door):
    def ask(data):
        return ask_spamd(door.listen, data)

    assert ask(request(b"REPORT", HAM, version=b"1.2")).startswith(b"SPAMD/1.1 0 EX_OK\r\nSpam: F")
    assert ask(request(b"REPORT", HAM)).startswith(b"SPAMD/1.1 0 EX_OK\r\nContent-length: ")
    processed = door.through(HAM)
    old = b"SPAMD/1.1 0 EX_OK\r\nContent-length: %d\r\n\r\n%s" % (len(processed), processed)
    assert ask(request(b"PROCESS", HAM, version=b"1.2")) == old
    assert ask(b"PROCESS SPAMC/1.2\r\n\r\n" + HAM) == old
    assert ask(b"PROCESS SPAMC/1.0\r\n" + HAM) == b"SPAMD/1.1 0 EX_OK\r\n" + processed
    assert ask(b"SKIP SPAMC/1.5\r\n\r\n") == b""
    assert ask(request(b"CHECK", HAM)[:-1]) == b"SPAMD/1.0 76 the request is cut short\r\n"


@spamd
def test_an_oversized_mail_is_an_error_and_never_ham(door):
    with door.configured(mail={"max_megabytes": 0.1}):
        large = SPAM + b"padding\r\n" * 900_000
        assert spamc(door.site, "-c", mail=large).returncode > 1
        assert ask_spamd(door.listen, request(b"CHECK", large)).startswith(b"SPAMD/1.0 65 ")
    assert "max_megabytes" in door.site.events("refused")[-1]["cause"]


@spamd
def test_score_and_threshold_agree_with_whatever_gave_the_verdict(door):
    site = door.site
    assert [verdict(site, sent) for sent in (HAM, SPAM, HAM + HELD)] == [False, True, True]
    # Too tangled to read in full, and so tagged whatever its score.
    assert verdict(site, b"Content-Type: text/html\r\n\r\n" + b"<div><b>" * 500_000)
    with door.configured(mail={"observe": True}):
        assert not verdict(site, SPAM) and not verdict(site, HELD)
    site.run("rules", "add", "allow", "phrase", "放行暗号")
    site.run("rules", "add", "block", "phrase", "拦截暗号")
    until(lambda: verdict(site, HAM + "拦截暗号".encode()))
    assert not verdict(site, SPAM + "放行暗号".encode())
    assert b" action=pass reason=rule-1\r\n" in door.through(SPAM + "放行暗号".encode())


@spamd
def test_tell_is_off_over_tcp_until_it_is_allowed(door):
    def tell(kind, sent=NOVEL):
        return spamc(door.site, "-L", kind, mail=sent).stdout.decode().strip()

    assert spamc(door.site, "-L", "spam", mail=NOVEL).returncode and labels(door.site) == (1, 1)
    with door.configured(spamd={"allow_tell": True}):
        assert not verdict(door.site, NOVEL)
        assert tell("spam") == "Message successfully un/learned" and verdict(door.site, NOVEL)
        assert tell("spam", door.through(NOVEL)) == "Message was already un/learned"
        assert tell("spam", HELD) == "Message was already un/learned"
        assert labels(door.site) == (1, 2)
        assert tell("ham") == "Message successfully un/learned" and not verdict(door.site, NOVEL)
        assert labels(door.site) == (2, 1)
        assert tell("forget") == "Message successfully un/learned" and labels(door.site) == (1, 1)
        for headers in (
            b"Set: local\r\n",
            b"Message-class: spam\r\nSet: local\r\nRemove: local\r\n",
        ):
            reply = ask_spamd(door.listen, request(b"TELL", NOVEL, headers))
            assert reply.startswith(b"SPAMD/1.0 76 ")


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_request_is_read_the_same_however_it_is_cut(size, compressed):
    body, headers = (zlib.compress(HAM), b"Compress: zlib\r\n") if compressed else (HAM, b"")
    data, reader = request(b"CHECK", body, headers) + b"trailing", wire.Reader(Spool(), len(HAM))
    results = (reader.receive(data[at : at + size]) for at in range(0, len(data), size))
    assert next(filter(None, results)).mail == HAM


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"GET / HTTP/1.1\r\n", ProtocolError),
        (b"x" * wire.MAX_HEAD_BYTES, ProtocolError),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * wire.MAX_HEAD_BYTES, ProtocolError),
        (b"CHECK SPAMC/1.5\r\nno colon\r\n\r\n", ProtocolError),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", ProtocolError),
        (b"CHECK SPAMC/1.5\r\nContent-length: " + b"9" * 5000 + b"\r\n\r\n", ProtocolError),
        (request(b"CHECK", b"plain", b"Compress: zlib\r\n"), ProtocolError),
        (request(b"CHECK", zlib.compress(HAM)[:-9], b"Compress: zlib\r\n"), ProtocolError),
        (request(b"CHECK", zlib.compress(HAM) + b"x", b"Compress: zlib\r\n"), ProtocolError),
        (request(b"CHECK", zlib.compress(bytes(10**5)), b"Compress: zlib\r\n"), InputError),
        (b"CHECK SPAMC/1.5\r\nContent-length: 1001\r\n\r\n", InputError),
        (b"CHECK SPAMC/1.5\r\n\r\n" + bytes(1001), InputError),
    ],
    ids=lambda value: "",
)
def test_a_bad_request_is_refused_at_once(data, error):
    with pytest.raises(error):
        wire.Reader(Spool(), 1000).receive(data)


def test_exim_marks_refuses_observes_and_defers(started, sink):
    def delivered(sent):
        count = len(sink.mails)
        assert exim.send(sent).startswith("250")
        marks, rest = split_marks(sink.wait(count + 1)[-1].raw)
        return marks, rest[rest.index(b"From: Li") :]

    site = started(spamd={})
    forged = b"x-spam-flag: YES\r\nX-Spam-Bar: +\r\n +\r\nX-Filterd-Status: Observed\r\n"
    refusing = {"condition     = no": "condition = yes"}
    with Exim(site.port("spamd"), sink.port) as exim:
        marks, rest = delivered(mail(HAM_TEXT, extra=forged))
        assert list(marks) == ["X-Spam-Status"] and rest == HAM
        marks, rest = delivered(HAM)
        assert marks["X-Spam-Status"].startswith("No, score=") and rest == HAM
        for sent in (SPAM, HELD):
            marks, rest = delivered(sent)
            assert marks["X-Spam-Flag"] == "YES" and rest == sent
        with Exim(site.port("spamd"), sink.port, refusing) as strict:
            assert strict.send(HELD).startswith("550") and strict.send(SPAM).startswith("250")
            assert strict.send(HELD, ["Abuse@mx.test"]).startswith("250")
            count = len(sink.mails)
            assert strict.send(HELD, login="li").startswith("250")
            assert b"X-Spam" not in sink.wait(count + 1)[-1].raw
        site.configure(mail={"observe": True})
        reload(site)
        assert list(delivered(HELD)[0]) == ["X-Filterd-Status"]
        site.stop()
        assert exim.send(HAM).startswith("451")


@pytest.mark.parametrize("version", ["2.3", "2.4"])
def test_dovecot_files_tagged_mail_and_reports_moves(started, version):
    def move(source, target):
        imap.select(source)
        assert imap.uid("MOVE", "1:*", target)[0] == "OK"

    def count(folder):
        return int(imap.select(folder)[1][0])

    def reported():
        return [report["reporters"] for report in site.lines("reports", "list", "--json")]

    def is_spam_for(user):
        return spamc(site, "-c", "-u", user, mail=NOVEL).returncode == 1

    user = "user@mx.test"
    with Dovecot(version) as dovecot:
        site = started(spamd={"listen": dovecot.listen}, mail={"subject_tag": "[SPAM]"})
        dovecot.deliver(spamc(site, mail=SPAM).stdout)
        dovecot.deliver(spamc(site, mail=NOVEL).stdout)
        with dovecot.imap() as imap:
            assert (count("INBOX"), count("Junk"), labels(site)) == (1, 1, (1, 1))
            # "&XfJSIJZk-" is 已删除, as Chinese clients call the trash. The server marks the last.
            for trash in ("Trash", "&XfJSIJZk-", "Papierkorb"):
                imap.create(trash)
                move("Junk", trash)
                assert {user: "ham"} not in reported()
                move(trash, "Junk")
            move("INBOX", "Junk")
            assert reported() == [{user: "spam"}] * 2, dovecot.log()
            assert is_spam_for(user) and not is_spam_for("other@mx.test")
            move("Junk", "INBOX")
            assert reported() == [{user: "ham"}] * 2 and labels(site) == (1, 1)
            assert not is_spam_for(user)
            assert f"Dovecot v{version}." in dovecot.log()
            assert not re.search("Error|Warning", dovecot.log())
            site.stop()
            move("INBOX", "Junk")
            assert count("Junk") == 2
