"""Files and signals through the running daemon and its commands."""

import os
import smtplib
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from filterd import config
from filterd.config import DAY
from filterd.store import Store
from tests.attacks import files, hostile
from tests.harness import until
from tests.mail.doors import split_marks
from tests.policy.test_signals import bounce
from tests.samples import HAM, SPAM

CHECKED = "Authentication-Results"


def note(sender="a@shop.example", text=HAM[0], **more):
    return files.mail(sender, "Note", text=text, **more)


def test_a_program_is_held_and_review_says_why(site, sink):
    one = site(smtp={}, mail={"relay": sink.address}).start()
    raw = note(files={"资料.zip": files.zipped({"会议.pdf.exe": files.program()})})
    one.send(raw)
    [held] = one.held()
    assert held["signals"] == [{"name": "program", "weight": 20, "detail": "会议.pdf.exe"}]
    assert one.events("message")[0]["signals"] == ["program"]
    assert "会议" not in one.log_file.read_text() and not sink.mails
    shown = one.run("quarantine", "show", held["id"]).stdout
    assert "is attached: 会议.pdf.exe" in shown and "资料.zip (Archive)" in shown


def test_explain_speaks_the_terminals_language(site):
    page = '<a href="https://evil.example/">www.bank.com</a>'
    raw = files.mail("a@b.example", "", html=page, files={"a.png": files.qr("https://c.example")})
    for lang, words in {
        "en_GB.UTF-8": [
            "leads to another: www.bank.com → evil.example",
            "QR code: https://c.example",
        ],
        "zh_CN.UTF-8": ["链接: https://evil.example/ (显示为 www.bank.com)", "附件: a.png (图片)"],
    }.items():
        command = site().command("check", "--explain", "--mail", "-")
        done = subprocess.run(
            command, input=raw, capture_output=True, env=os.environ | {"LANGUAGE": lang}
        )
        assert all(each in done.stdout.decode() for each in words), done.stdout.decode()


def test_other_mail_moves_while_a_file_stalls_the_sandbox(site, sink):
    one = site(smtp={}, mail={"relay": sink.address}).start()
    daemon = psutil.Process(one.process.pid)
    one.send(note())
    assert not daemon.children()
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(one.send, note(files={"a.pdf": hostile.slow_pdf()}))
        [child] = until(daemon.children)
        until(lambda: child.cpu_times().user > 1)
        child.suspend()
        one.send(note())
        one.send(note(files={"a.pdf": files.pdf(HAM[1])}))
        assert not slow.done()
        child.resume()
        slow.result()
    flags = ["X-Spam-Flag" in split_marks(sent.raw)[0] for sent in sink.mails]
    assert flags == [False, False, False, True]
    assert one.events("message")[-1]["signals"] == ["unreadable"]


def test_whom_we_wrote_to_is_known_across_a_restart_until_it_expires(site, sink, engine):
    mail = {"relay": sink.address, "local_networks": ["10.0.0.0/8"], "authserv_ids": ["mx"]}
    one = site(**engine, smtp={}, http={}, mail=mail).start()
    ours = "li@corp.example"
    with smtplib.SMTP("127.0.0.1", one.port("smtp"), "client") as client:
        for to, field in {
            "x@spam.example": "Auto-Submitted: auto-replied",
            "Chen+a@shop.example": "Message-ID: <q1@corp.example>",
        }.items():
            client.ehlo()
            client.docmd("XFORWARD ADDR=10.1.1.1")
            client.sendmail(ours, [to], f"{field}\r\n\r\nA quotation?")

    def answer(sender):
        passed = (CHECKED, f"mx; dmarc=pass header.from={sender.partition('@')[2]}")
        return note(sender, SPAM[0], headers=[passed, ("References", "<a@b> <q1@corp.example>")])

    def verdict(sender):
        found = one.http("/v1/check", answer(sender))[1]
        return found["action"], [signal["name"] for signal in found.get("signals", [])]

    known = ("pass", ["reply", "correspondent"])
    until(lambda: verdict("chen@shop.example") == known)
    assert verdict("x@spam.example") == ("tag", [])
    one.stop()
    one.start()
    assert verdict("chen@shop.example") == known
    one.stop()

    store, today = Store(config.load(one.config)), int(time.time() // DAY)
    sizes = [len(store.correspondents.since(0, today + days)[1]) for days in (0, 62, 367)]
    assert sizes[0] == sizes[1] + 8 > 8 and sizes[2] == 0
    assert b"shop" not in store.correspondents.since(0, today)[1]
    for number in range(150):
        store.correspondents.add({today + 400: number.to_bytes(8)})
    before = store.correspondents.since(0, today + 367)
    store.correspondents.trim(today + 367)
    serial, hashes = store.correspondents.since(0, 0)
    assert (serial, sorted(hashes)) == (before[0], sorted(before[1]))
    store.engine.close()


@pytest.mark.parametrize("rule", ["sender a@shop.example", "domain example", "from shop.example"])
def test_an_allow_rule_does_not_cover_a_forgery(site, rule):
    one = site(mail={"authserv_ids": ["mx"]})
    one.run("rules", "add", "allow", *rule.split())
    for checks, action in {
        "mx; dmarc=pass header.from=shop.example": "pass",
        "other; dmarc=fail": "pass",
        "mx; spf=fail smtp.mailfrom=shop.example; dkim=pass header.d=shop.example": "pass",
        "mx; spf=fail smtp.mailfrom=a@shop.example": "tag",
        "mx; dmarc=fail (p=none) header.from=shop.example": "tag",
    }.items():
        raw = note(text=SPAM[0], headers=[(CHECKED, checks)]).decode()
        words = "check", "--json", "--sender", "a@shop.example", "--mail", "-"
        assert one.lines(*words, input=raw)[0]["action"] == action, checks


def test_rules_see_inside_files(site):
    one = site()
    one.run("rules", "add", "block", "attachment", "*.mdb")
    one.run("rules", "add", "block", "phrase", "内部名单")
    one.run("rules", "add", "block", "link", "claim.example")
    inside = (
        files.zipped({"x/a.mdb": b""}),
        files.docx("內部名單"),
        files.qr("https://claim.example/"),
    )
    for number, data in enumerate(inside, 1):
        raw = note(files={"a": data}).decode()
        assert one.lines("check", "--json", "--mail", "-", input=raw)[0]["reason"].startswith(
            f"rule {number}"
        )


def test_a_trusted_filters_flag_is_kept_and_a_site_can_change_a_weight(site, sink):
    mail = {"relay": sink.address, "upstream_flags": ["X-Spam-Verdict: spam"]}
    one = site(smtp={}, mail=mail, signals={"program": 0}).start()
    one.send(note(headers=[("X-Spam-Verdict", "Spam"), ("X-Spam-Level", "***")]))
    one.send(note(headers=[("X-Spam-Verdict", "clean")], files={"a.exe": files.program()}))
    (marks, flagged), (clean_marks, clean) = (split_marks(sent.raw) for sent in sink.mails)
    assert marks["X-Spam-Status"].endswith("action=tag reason=signals")
    assert b"X-Spam-Verdict: Spam" in flagged and b"X-Spam-Level" not in flagged
    assert "X-Spam-Flag" not in clean_marks and b"X-Spam-Verdict" not in clean


def test_a_bounce_of_a_program_that_we_sent_passes(site, sink):
    mail = {"relay": sink.address, "local_networks": ["127.0.0.0/8"]}
    one = site(smtp={}, http={}, mail=mail | {"local_domains": ["corp.example"]}).start()
    ours = "li@corp.example"
    with smtplib.SMTP("127.0.0.1", one.port("smtp"), "client") as client:
        client.ehlo()
        client.docmd("XFORWARD ADDR=127.0.0.2")
        client.sendmail(ours, ["a@shop.example"], note(ours, files={"a.exe": files.program()}))

    def action(program):
        raw = bounce("MAILER-DAEMON@shop.example", ours, program)
        return one.http("/v1/check", raw)[1]["action"]

    until(lambda: action(files.program()) == "pass")
    assert action(files.program() + b"other") == "tag"
