"""`filterd quarantine` and `filterd rules`, with no daemon."""

import subprocess
import time

from tests.review.desk import mail

GBK = (
    b"From: a@shop.example\r\nSubject: \xb7\xa2\xc6\xb1\r\n"
    b"Content-Type: text/plain; charset=gbk\r\n"
    b"Content-Transfer-Encoding: 8bit\r\n\r\n"
    + "代开发票\r\n.以点开头\r\n..\r\n.\r\n完\r\n".encode("gbk")
)


def test_an_8_bit_mail_with_leading_dots_is_released_byte_for_byte_and_taught(desk):
    id = desk.hold(GBK, sender_options=["BODY=8BITMIME"], recipient_options=[["NOTIFY=NEVER"]])
    [listed] = desk.site.held()
    assert (listed["id"], listed["channel"], listed["subject"]) == (id, "mail", "发票")
    assert (listed["sender"], listed["recipients"]) == ("wang@shop.example", ["ann@corp.example"])
    assert subprocess.check_output(desk.site.command("quarantine", "show", "--raw", id)) == GBK
    assert f"{id} released" in desk.site.run("quarantine", "release", id).stdout
    [sent] = desk.sink.mails
    assert sent.raw == GBK
    assert sent.commands == [
        b"MAIL FROM:<wang@shop.example> BODY=8BITMIME",
        b"RCPT TO:<ann@corp.example> NOTIFY=NEVER",
    ]
    assert desk.examples() == (1, 0)
    assert desk.store.queue.totals() == {"held": 0, "tagged": 0, "releasing": 0}


def test_show_spam_undo_and_history(desks):
    desk = desks()
    id = desk.hold(mail("本公司代开各类增值税发票", "优惠"))
    shown = desk.site.run("quarantine", "show", id).stdout
    assert "Subject:    优惠" in shown and "ann@corp.example (held)" in shown
    assert "tagged above 90.00%, held above 99.00%" in shown and "增值税发票" in shown
    [report] = desk.site.lines("quarantine", "spam", "--json", id)
    assert report["results"] == [{"id": id, "fate": "deleted"}] and desk.examples() == (0, 1)
    assert "no such message" in desk.site.run("quarantine", "show", id, ok=False).stderr
    desk.site.run("quarantine", "undo", report["event"])
    assert desk.examples() == (0, 0) and desk.states(id) == {"ann@corp.example": "held"}
    undo, spam = desk.site.run("quarantine", "history").stdout.splitlines()
    assert "undo" in undo and "(command line)" in spam and "(undone)" in spam
    assert "1 held" in desk.site.run("quarantine", "overview").stdout


def test_failures_are_a_line_each_and_stop_nothing_else(desks):
    desk = desks()
    good, refused = desk.hold(mail("甲")), desk.hold(mail("乙"), "gone@corp.example")
    lapsed = desk.hold("过期的短信", valid_until=time.time() - 1)
    desk.sink.refuse["gone@corp.example"] = "550 5.1.1 No such user"
    ids = "unknown", refused, lapsed, good
    done = desk.site.run("quarantine", "release", "--no-teach", *ids, ok=False)
    assert done.stdout == f"{good} released\n"
    assert done.stderr.splitlines() == [
        "filterd: unknown: no such message is waiting",
        f"filterd: {refused}: still held for gone@corp.example: 550 5.1.1 No such user",
        f"filterd: {lapsed}: still held for 13800138000: its validity period is over",
    ]
    assert "[release failed]" in desk.site.run("quarantine", "list").stdout
    assert desk.examples() == (0, 0)
    assert "UTF-8" in desk.site.run("quarantine", "delete", "\udcb7", ok=False).stderr


def test_an_sms_is_queued_and_stays_listed_until_it_is_sent(desks):
    desk = desks()
    id = desk.hold("长" * 5000 + "尾")
    assert "queued" in desk.site.run("quarantine", "release", id).stdout
    [listed] = desk.site.held()
    assert listed["shelf"] == "releasing"
    [example] = desk.store.examples.history("sms").examples
    assert example.document.text == "长" * 5000 + "尾"


def test_a_campaign_is_one_line_and_one_decision(desks):
    desk = desks()
    for n in range(8):
        desk.hold(f"澳门金沙娱乐城上线啦，注册即送{n}8元彩金，真人荷官在线发牌，详询客服")
    other = desk.hold("明天下午三点开会")
    lone, campaign = desk.site.held("--grouped")
    assert (lone["count"], campaign["count"]) == (1, 8)
    desk.site.run("quarantine", "delete", "--campaign", campaign["id"])
    assert [entry["id"] for entry in desk.site.held("--search", "开会", "--channel", "sms")] == [
        other
    ]
    assert desk.store.queue.totals()["held"] == 1


def test_terminal_escapes_stay_text(desks):
    desk = desks()
    evil = "\x1b]0;owned\x07\x9b2J\u202e\nfake line"
    raw = mail(evil, evil, f'Content-Disposition: attachment; filename="{evil[:10]}"\r\n')
    ids = desk.hold(raw, evil, sender=evil), desk.hold(evil, evil, sender=evil)
    output = desk.site.run("quarantine", "list").stdout
    assert len(output.splitlines()) == 2
    output += desk.site.run("quarantine", "list", "--json").stdout
    for id in ids:
        output += desk.site.run("quarantine", "show", id).stdout
    output += desk.site.run("quarantine", "spam", *ids).stdout
    output += desk.site.run("quarantine", "history").stdout
    assert "owned" in output and not set(output) & set("\x1b\x07\x9b\u202e")


def test_rules_are_added_replaced_listed_and_removed(desk):
    run = desk.site.run
    run("rules", "add", "block", "domain", "@Spam.Example", "b.example")
    run("rules", "add", "allow", "domain", "spam.example")
    rules = desk.site.lines("rules", "list", "--json")
    assert [(rule["effect"], rule["pattern"]) for rule in rules] == [
        ("allow", "spam.example"),
        ("block", "b.example"),
    ]
    assert "block domain b.example" in run("rules", "remove", rules[1]["id"]).stdout
    assert (
        "'x': that is not a number"
        in run("rules", "add", "block", "prefix", 1, "x", ok=False).stderr
    )
    assert len(desk.site.lines("rules", "list", "--json")) == 1
    assert [event.deed for event in desk.store.audit.latest(9)] == ["remove rule"] + 2 * [
        "add rule"
    ]
