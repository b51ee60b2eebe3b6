"""The journal, and searching it."""

import smtplib
import time
from datetime import datetime, timedelta

import pytest

from filterd.store.journal import Entry
from tests.harness import until
from tests.review.desk import Visitor, mail, summed
from tests.samples import HAM, held_mail

ANN, BOB = "ann@corp.example", "bob@corp.example"


def traced(site, *words):
    return site.lines("trace", "--json", *words)


def test_what_became_of_each_mail(desks, engine):
    desk = desks(**engine, http={}, smtp={})
    site = desk.site
    site.run("rules", "add", "block", "phrase", "机密", "--recipient", BOB)
    site.start().send(
        mail("机密内容", "机密主题", "Message-ID: <One+1@shop.example>\r\n"),
        "b@esp.example",
        ["Ann+x@corp.example", BOB],
    )
    site.send(held_mail(), recipients=[f"jo{ANN}"])
    desk.sink.refuse["."] = "554 No"
    with pytest.raises(smtplib.SMTPDataError):
        site.send(mail(HAM[0]), recipients=["cai@corp.example"])
    desk.sink.refuse.clear()
    refused, held, split = until(lambda: len(found := traced(site)) == 3 and found)
    assert [each["fate"] for each in (refused, held, split)] == ["refused", "held", "partial"]
    assert (split["author"], split["held"]) == ("wang@shop.example", [BOB])
    assert (split["action"], split["reason"]) == ("quarantine", "rule 1: block phrase")
    assert f"{BOB}: quarantine (rule 1: block phrase)" in site.run("trace").stdout
    assert site.events("message")[0]["message_id"] == "One+1@shop.example"

    now = datetime.now()
    for words, found in [
        (["--recipient", ANN], [split]),
        (["--recipient", "ann@"], [held, split]),
        (["--sender", "B@esp.example"], [split]),
        (["--sender", "wang@shop.example", "--recipient", "cai"], [refused]),
        (["--id", "<One+1@shop.example>"], [split]),
        (["one+1@shop.example"], [split]),
        ([held["id"]], [held]),
        (["--since", "1h", "--limit", "1"], [refused]),
        (["--since", f"{now + timedelta(minutes=2):%Y-%m-%d %H:%M}"], []),
        (["--until", f"{now - timedelta(minutes=5):%Y-%m-%dT%H:%M}"], []),
        (["--account", "nobody"], []),
    ]:
        assert traced(site, *words) == found, words
    assert "two hours ago" in site.run("trace", "--since", "soon", ok=False).stderr

    site.run("quarantine", "release", split["id"])
    [copy] = site.http(f"/v1/trace?recipient={BOB}")[1]["entries"][0]["copies"]
    assert (copy["recipient"], copy["state"]) == (BOB, "released") and "command line" in copy[
        "actor"
    ]
    page = Visitor(site).sign_in().ask("/trace?search=corp.example").text
    assert "Refused by the next hop" in page and "Released" in page and "Partly held" in page
    with desk.store.engine.read() as transaction:
        stored = transaction.rows("SELECT keys, entries FROM journal")
    assert stored and all(
        "机密" not in keys and "机密".encode() not in block and b"Wang" not in block
        for keys, block in stored
    )
    site.stop()
    [overview] = site.lines("quarantine", "overview", "--json")
    assert summed(overview, "traffic")["quarantine"] == 2


def test_the_journal_is_bounded_by_age_and_size(desk):
    journal, now = desk.store.journal, time.time()

    def entry(age):
        envelope = "sms", "smpp", "out", "1069", [str(13800000000 + age)], "", "", "shop"
        return Entry(now - age, *envelope, "", "", "", 0.0, "pass", "model", "model", 0, "deliver")

    def ages():
        return [round(now - each.time) for each in journal.search([], 0, now + 1, bool)]

    journal.add([entry(age) for age in reversed(range(10_000))])
    assert ages() == list(range(10_000))
    journal.trim(now - 4999.5, 2**30)
    assert ages() == list(range(5000))
    journal.trim(0, desk.store.counters()["journal.bytes"] // 2)
    assert 2000 < len(ages()) <= 2500 and ages()[0] == 0
