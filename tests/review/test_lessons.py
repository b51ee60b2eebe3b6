"""Only what was meant is learned: sources, undo, reports and samples."""

import time

import pytest

from filterd.learning import learn
from filterd.message import Document, Example
from filterd.review import lessons
from filterd.review.history import history as entries
from filterd.store.audit import Actor
from filterd.store.ids import new_id
from tests.harness import until
from tests.mail.clients import ask_spamd, request
from tests.review.desk import Visitor, mail, summed
from tests.samples import HAM, SPAM, event, table

OPERATOR = Actor("operator")
NOTICE = mail("本周六机房检修，校园网暂停服务两小时，请各位老师提前保存资料", "停网通知")


def history(site):
    return site.lines("quarantine", "history", "--json")


def labels(desk, channel="sms"):
    return {e.document.text: e.label for e in desk.store.examples.history(channel).examples}


def test_every_way_of_teaching_leaves_its_source_and_an_undo(desks, engine):
    desk = desks(**engine, http={}, spamd={"allow_tell": True})
    site = desk.site.start()
    site.http("/v1/learn", {"text": SPAM[0], "label": "ham"})
    before = labels(desk)
    site.run("train", table(site.folder))
    tell(site, "root", "spam")
    site.http("/v1/forget", {"text": HAM[0]})
    events = history(site)
    assert [(e["deed"], e["actor"].rpartition(" ")[2], e["taught"]) for e in events] == [
        ("forget", "API", 1),
        ("teach", "(spamd)", 1),
        ("train", "line)", 8),
        ("teach", "API", 1),
    ]
    assert events[2]["detail"].endswith("samples.tsv") and all(e["undoable"] for e in events)
    site.run("quarantine", "undo", events[0]["id"])
    assert len(labels(desk)) == 8
    for each in events[1:3]:
        site.run("quarantine", "undo", each["id"])
    assert (labels(desk), labels(desk, "mail")) == (before, {})
    assert site.lines("check", "--json", SPAM[0])[0]["action"] == "pass"
    site.run("quarantine", "undo", events[3]["id"])
    assert labels(desk) == {}


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 1, 0), (0, 1, 2), (1, 0, 2)])
def test_an_undone_lesson_never_comes_back(desks, engine, order):
    desk = desks(**engine)
    steps = [("spam", event()), ("ham", event()), ("spam", event())]
    for number, (label, each) in enumerate(steps):
        each.id = new_id(1e9 + number)
        learn.teach(desk.store, each, "sms", [Example(Document(SPAM[0]), label)])
    standing = dict(enumerate(steps))
    for number in order:
        desk.store.lessons.undo(standing.pop(number)[1])
        assert list(labels(desk).values()) == [label for label, _ in standing.values()][-1:]


def test_undoing_a_lesson_leaves_what_a_reviewer_confirmed_since(desks, engine):
    desk = desks(**engine)
    first, second = event(), event()
    first.id, second.id = new_id(1e9), new_id(1e9 + 1)
    for each, standing in (first, "feedback"), (second, "review"):
        learn.teach(desk.store, each, "sms", [Example(Document(SPAM[0]), "spam")], standing)
    assert desk.store.lessons.undo(first) == 0 and labels(desk) == {SPAM[0]: "spam"}
    assert desk.store.lessons.undo(second) == 1 and labels(desk) == {}


def test_a_mailbox_that_reports_under_two_names_is_one_user(desk):
    for user in "ann", "ann@corp.example", "bob":
        learn.report(desk.store, event(), "sms", Document(SPAM[0]), user, "spam")
    assert labels(desk) == {}
    learn.report(desk.store, event(), "sms", Document(SPAM[0]), "cai", "spam")
    assert labels(desk) == {SPAM[0]: "spam"}


def test_an_import_leaves_what_a_reviewer_confirmed(desk):
    texts = [f"{SPAM[0]}，编号{number}" for number in range(12)]
    for text in texts:
        desk.hold(text, kept="tagged")
    [row] = desk.site.lines("quarantine", "list", "--tagged", "--grouped", "--json")
    desk.site.run("quarantine", "spam", "--campaign", row["id"])
    (file := desk.site.folder / "inbox.txt").write_text("\n".join([*texts, HAM[0]]))
    assert "1 new, 12 left as a reviewer" in desk.site.run("train", "--ham", file).stdout
    assert desk.examples("sms") == (1, 5)
    desk.site.run("train", "--ham", file, "--overrule")
    assert desk.examples("sms") == (13, 0)
    desk.site.run("quarantine", "undo", history(desk.site)[0]["id"])
    desk.site.run("train", "--ham", file)
    assert desk.examples("sms") == (1, 5)


def tell(site, user, label, content=NOTICE):
    what = f"Message-class: {label}\r\nSet: local" if label else "Remove: local"
    asked = request(b"TELL", content, f"User: {user}\r\n{what}\r\n".encode())
    assert b"EX_OK" in ask_spamd(site.settings["spamd"]["listen"], asked)


@pytest.fixture
def reporting(desks, engine):
    desk = desks(
        **engine, http={}, smtp={}, spamd={"allow_tell": True}, classifier={"min_examples": 0}
    )
    desk.site.start()
    return desk


def test_a_report_acts_for_its_user_and_teaches_when_three_agree(reporting):
    desk, site = reporting, reporting.site
    tell(site, "Ann+x@corp.example", "spam")
    tell(site, "ann@corp.example", "spam")
    tell(site, "bob", "spam")
    site.send(NOTICE, recipients=["ann@corp.example", "bob@corp.example", "cai@corp.example"])
    [held] = site.held()
    assert (held["recipients"], held["reason"]) == (
        ["ann@corp.example", "bob@corp.example"],
        "report",
    )
    assert desk.sink.mails[0].recipients == ["cai@corp.example"] and desk.examples() == (0, 0)

    tell(site, "dan", "ham")
    tell(site, "cai", "spam")
    assert desk.examples() == (0, 0)
    tell(site, "dan", None)
    tell(site, "eve", "spam")
    lesson, *reports = history(site)
    assert [(e["actor"], e["deed"], e["label"], e["undone"]) for e in reports[:4]] == [
        ("eve", "teach", "spam", False),
        ("dan", "undo", None, False),
        ("cai", "teach", "spam", False),
        ("dan", "teach", "ham", True),
    ]
    assert reports[0]["excerpt"] == "停网通知" and reports[0]["undoable"]
    assert desk.examples() == (0, 1) and lesson["actor"] == "ann@corp.example, bob, cai"
    site.run("quarantine", "undo", lesson["id"])
    tell(site, "fay", "spam")
    assert desk.examples() == (0, 0) and len(waiting(desk)[0]) == 5


def say(desk, label, *users):
    for user in users:
        learn.report(desk.store, made := event(), "sms", Document(SPAM[0]), user, label)
    return made


def waiting(desk):
    return [list(each.reporters) for each in desk.store.reports.waiting(9)]


def settle(desk, label):
    id = f"sms-{Document(SPAM[0]).identity().hex()}"
    return lessons.settle_reports(desk.store, OPERATOR, id, label)


@pytest.mark.parametrize("label", ["spam", "ham", None])
def test_undoing_an_operators_word_reopens_the_reports(desks, engine, monkeypatch, label):
    desk = desks(**engine)
    say(desk, "spam", "ann", "bob")
    settled = settle(desk, label)
    desk.store.reports.trim(0)
    assert waiting(desk) == [] and entries(desk.store, 1)[0].undoable
    assert lessons.undo(desk.store, OPERATOR, settled.id).restored == 1
    assert (waiting(desk), labels(desk)) == ([["ann", "bob"]], {})

    # Later on, only a message that is kept as an example can wait again.
    settled = settle(desk, label)
    monkeypatch.setattr("filterd.store.reports.REOPEN_SECONDS", -1)
    desk.store.reports.trim(0)
    assert desk.store.reports.reopen(settled) == len(waiting(desk)) == bool(label)


@pytest.mark.parametrize("how", ["ham", None, "undo"])
def test_a_lesson_by_users_lasts_while_they_agree(desks, engine, how):
    desk = desks(**engine)
    last = say(desk, "spam", "ann", "bob", "cai")
    assert labels(desk) == {SPAM[0]: "spam"}
    if how == "undo":
        lessons.undo(desk.store, OPERATOR, last.id)
    else:
        say(desk, how, "cai")
    assert labels(desk) == {} and waiting(desk)[0][:2] == ["ann", "bob"]
    assert [e.undone for e in desk.store.audit.latest(9) if e.taught] == [1]
    say(desk, "spam", "cai", "dan")
    say(desk, None, "ann")
    assert labels(desk) == {SPAM[0]: "spam"}


@pytest.mark.parametrize("since", ["confirmed", "expired"])
def test_a_lesson_that_no_longer_rests_on_reports_stands(desks, engine, since):
    desk = desks(**engine)
    say(desk, "spam", "ann", "bob", "cai")
    if since == "confirmed":
        lessons.teach_one(desk.store, OPERATOR, "sms", Document(SPAM[0]), "spam")
    else:
        desk.store.reports.trim(time.time() + 1)
    say(desk, "ham", "cai")
    assert labels(desk) == {SPAM[0]: "spam"}


def test_an_operator_settles_reports_and_users_do_not_overturn_that(reporting):
    desk, site = reporting, reporting.site
    tell(site, "ann", "spam")
    tell(site, "ann", "spam", mail("<b>别的</b>"))
    operator = Visitor(site).sign_in()
    assert (
        "停网通知" in operator.ask("/reports").text
        and "<b>别的" not in operator.ask("/reports").text
    )
    other, notice = site.http("/v1/reports")[1]["reports"]
    assert operator.post("/reports", action=f"ham {notice['id']}").status == 303
    assert site.http(f"/v1/reports/{other['id']}", {"action": "dismiss"})[0] == 200
    assert site.http(f"/v1/reports/{other['id']}", {"action": "spam"})[0] == 404
    for user in ("bob", "cai", "dan"):
        tell(site, user, "spam")
    assert desk.examples() == (1, 0) and len(site.lines("reports", "list", "--json")) == 1


def test_samples_are_half_the_most_doubtful_and_half_of_any_kind(desks, engine):
    desk = desks(**engine, http={}, smtp={}, mail={"sample_per_day": 10})
    site = desk.site.start()
    assert "Label the samples" in (operator := Visitor(site).sign_in()).ask("/").text
    for number in range(120):
        site.send(mail(HAM[number % 4][: 5 + number // 8] + "甲乙"[number // 4 % 2]))
    scores = sorted(
        (e["score"] for e in site.events("message") if e["action"] == "pass"), reverse=True
    )
    site.stop()
    samples = site.held("--sampled")
    kept = sorted((round(each["score"], 2) for each in samples), reverse=True)
    assert len(desk.sink.mails) == 120 and len(kept) == 10
    assert kept[:5] == scores[:5] and kept[-1] < scores[15]
    site.start()
    assert (
        operator.post("/decide", action="release", pick=[each["id"] for each in samples]).status
        == 303
    )
    assert desk.examples() == (10, 0) and len(desk.sink.mails) == 120


def test_observing_shows_what_would_have_been_held(desks):
    desk = desks(http={}, smtp={}, mail={"observe": True}, classifier={"min_examples": 0})
    site = desk.site
    site.run("rules", "add", "block", "phrase", "检修")
    site.start().send(NOTICE)
    site.send(mail(HAM[0]))
    site.http("/v1/check", NOTICE)
    [would] = until(lambda: site.held("--observed"))
    assert would["subject"] == "停网通知" and not site.held("--sampled")
    assert "Look over what would have been held" in Visitor(site).sign_in().ask("/").text
    site.stop()
    [overview] = site.lines("quarantine", "overview", "--json")
    assert summed(overview, "traffic") == {"pass": 1, "observed": 2}
