"""What other filters got wrong in learning, through the running daemon."""

import signal
import smtplib
import sqlite3
import subprocess
from contextlib import closing

import pytest

from filterd.daemon import doctor
from filterd.message import GTUBE
from tests.harness import until
from tests.review.desk import mail

ADVERT = "本公司有增值税发票可以优惠代开，点数低，验证后付款，欢迎来电洽谈，联系陈经理"


def submit(site, raw):
    site.send(raw, "wang@shop.example", ["ann@corp.example"])


def test_teach_twice_flip_and_forget_and_two_mails_with_one_message_id(desks):
    desk = desks(http={})
    http = desk.site.start().http
    one, other = (mail(text, headers="Message-ID: <1@x>\r\n") for text in (ADVERT, "会议纪要"))
    before = http("/v1/check", one)[1]["score"]
    for label, examples in (("spam", (0, 1)), ("spam", (0, 1)), ("ham", (1, 0))):
        assert http(f"/v1/learn?label={label}", one)[0] == 200
        assert desk.examples() == examples
    http("/v1/forget", one)
    assert desk.examples() == (0, 0)
    until(lambda: http("/v1/check", one)[1]["score"] == pytest.approx(before, abs=0.01))
    desk.decide("spam", desk.hold(one), desk.hold(other))
    assert desk.examples() == (0, 2)


def test_the_delivered_copy_has_the_identity_and_score_of_the_original(desks):
    desk = desks(smtp={}, http={}, mail={"subject_tag": "[垃圾]", "tag_cost": 1e-9})
    http, raw = desk.site.start().http, mail(ADVERT, "优惠代开发票")
    submit(desk.site, raw)
    delivered = b"Received: from a by b\r\n" + desk.sink.wait()[0].raw
    assert b"X-Spam-Flag: YES" in delivered and raw not in delivered
    assert http("/v1/check", delivered)[1]["score"] == http("/v1/check", raw)[1]["score"]
    [tagged] = until(lambda: desk.site.held("--tagged"))
    desk.decide("spam", tagged["id"])
    assert http("/v1/learn?label=spam", delivered)[1]["known"] == 1
    assert desk.examples() == (0, 1)


def test_a_kill_during_training_leaves_the_counts_equal_to_the_examples(desks, tmp_path):
    desk = desks()
    lines = tmp_path / "spam.txt"
    lines.write_text("".join(f"{ADVERT}{chr(0x4E00 + n % 9000)}{n}\n" for n in range(45_000)))
    # Without the lock it cannot fit, so it cannot end before the kill.
    with desk.store.engine.lock("refit-sms"):
        training = subprocess.Popen(desk.site.command("train", "--spam", lines))
        try:
            until(lambda: desk.examples("sms")[1], 120)
        finally:
            training.kill()
    assert training.wait() == -signal.SIGKILL
    assert desk.examples("sms") == (0, len(desk.store.examples.history("sms").examples))
    findings = doctor.examine_store(desk.settings, desk.store)
    assert [finding for finding in findings if finding.mend] == []


def test_while_another_process_has_the_write_lock_mail_passes_and_holding_is_deferred(desks):
    desk = desks(smtp={})
    desk.site.start()
    with closing(sqlite3.connect(desk.site.state / "filterd.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        submit(desk.site, mail("明天下午开会"))
        with pytest.raises(smtplib.SMTPDataError, match=r"\(4"):
            submit(desk.site, mail(GTUBE))
    assert len(desk.sink.mails) == 1 and desk.site.held() == []
