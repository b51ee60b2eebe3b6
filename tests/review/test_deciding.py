"""Decisions, undoing, expiry and the lists, on both engines."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

from filterd.config import DAY, JournalSettings
from filterd.errors import InputError
from filterd.message import MAIL_ROUTE, Document, Example
from filterd.review import choices, lessons, send, upkeep, view
from filterd.store import releases
from filterd.store.filters import Filter
from filterd.store.quarantine import SEARCHED_CHARACTERS
from tests.harness import until
from tests.review.desk import mail
from tests.samples import TESTER, queue_release, teach

ANN, BOB = "ann@corp.example", "bob@corp.example"
ADVERT = "{}先生您好，您已获得{}万元备用金额度，无抵押当天放款，月息低至三厘，详询 t.example/{}"


def listed(desk, **fields):
    return desk.store.queue.ids(Filter(**fields))


def groups(desk, paging=None, **fields):
    return view.page(desk.store, Filter(**fields), paging or view.Paging()).groups


def test_one_recipient_releases_and_the_other_still_decides(desk):
    raw = mail("报价单", headers="Cc: outsider@else.example\r\n")
    id = desk.hold(raw, ANN, BOB)
    desk.decide("release", id, recipient=ANN.upper())
    assert [(sent.recipients, sent.raw) for sent in desk.sink.mails] == [([ANN], raw)]
    assert groups(desk)[0].latest.recipients == [BOB]
    assert desk.decide("release", id, recipient=ANN).results[0].fate == "absent"
    desk.decide("delete", id, recipient=BOB)
    assert desk.states(id) == {ANN: "released", BOB: "deleted"}
    assert len(desk.sink.mails) == 1 and desk.store.counters()["held.bytes"] == 0


def test_release_clicked_many_times_at_once_sends_one_unflagged_copy(desk):
    raw = mail("报价单")
    id = desk.hold(raw)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: desk.decide("release", id), range(4)))
    assert sorted(report.results[0].fate for report in reports) == [*["absent"] * 3, "released"]
    assert [sent.raw for sent in desk.sink.mails] == [raw]


def test_with_the_relay_down_a_release_stays_held_with_the_reason(desk):
    id = desk.hold(mail("报价单"))
    desk.sink.down()
    [result] = desk.decide("release", id).results
    assert result.fate == "failed" and desk.sink.address in result.errors[ANN]
    [copy] = groups(desk)[0].latest.copies
    assert (copy.state, copy.error) == ("held", result.errors[ANN])
    desk.sink.up()
    assert desk.decide("release", id).results[0].fate == "released"


def test_a_dead_senders_lease_is_taken_over_and_a_slow_senders_is_not(desk, monkeypatch):
    id = desk.hold(mail("报价单"))
    queue_release(desk.store, id)
    monkeypatch.setattr(releases, "LEASE_SECONDS", -1)
    assert desk.store.releases.claim(MAIL_ROUTE)
    monkeypatch.setattr(releases, "LEASE_SECONDS", 30)
    monkeypatch.setattr(send, "LEASE_SECONDS", 0.03)

    def lease():
        with desk.store.engine.read() as transaction:
            return transaction.rows("SELECT lease FROM recipients")[0][0]

    desk.sink.stall.add(".")
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(asyncio.run, send.send_releases(desk.settings, desk.store))
        until(lambda: desk.sink.stalled)
        first = lease()
        until(lambda: lease() > first)
        assert not desk.store.releases.claim(MAIL_ROUTE)
        desk.sink.stall.clear()
        sending.result()
    assert len(desk.sink.mails) == 1 and desk.states(id) == {ANN: "released"}


def test_a_tagged_message_teaches_and_is_not_sent_again(desk):
    ham, spam = (desk.hold(mail(text), kept="tagged") for text in ("会议纪要", "代开发票"))
    assert listed(desk) == [] and listed(desk, shelf="tagged") == [spam, ham]
    desk.decide("release", ham)
    desk.decide("spam", spam)
    assert desk.examples() == (1, 1) and desk.sink.mails == []
    assert desk.states(ham) == desk.states(spam) == {ANN: "dismissed"}


def test_undo_gives_back_the_earlier_label_and_spares_a_later_teaching(desk):
    earlier = Example(Document("甲乙丙"), "ham", 5)
    teach(desk.store, "sms", [earlier])
    ids = [desk.hold(text) for text in ("甲乙丙", "丁戊己", "庚辛壬")]
    report = desk.decide("spam", *ids)
    assert report.taught == 3 and desk.examples("sms") == (0, 3)
    later = Example(Document("庚辛壬"), "ham", 7)
    teach(desk.store, "sms", [later])
    assert lessons.undo(desk.store, TESTER, report.event) == lessons.Undone(2, 3)
    assert set(desk.store.examples.history("sms").examples) == {earlier, later}
    assert listed(desk) == ids[::-1]
    with pytest.raises(InputError, match="already undone"):
        lessons.undo(desk.store, TESTER, report.event)


def test_expiry_frees_the_room_then_the_content_then_the_states(desk, monkeypatch):
    old, fresh = desk.hold(mail("旧"), age=31 * DAY), desk.hold(mail("新"), age=29 * DAY)
    desk.hold(mail("旧"), kept="tagged", age=8 * DAY)
    tagged = desk.hold(mail("新"), kept="tagged", age=6 * DAY)
    lapsed = desk.hold("过期", valid_until=time.time() - 1)
    unsent_mail, unsent_sms = desk.hold(mail("甲"), age=31 * DAY), desk.hold("乙", age=31 * DAY)
    for id in (unsent_mail, unsent_sms):
        queue_release(desk.store, id)
    deleted = desk.hold(mail("删"))
    event = desk.decide("delete", deleted).event
    with ThreadPoolExecutor(2) as nodes:
        list(nodes.map(lambda _: upkeep.expire(desk.settings, desk.store), range(2)))
    assert listed(desk) == [fresh] and listed(desk, shelf="tagged") == [tagged]
    assert listed(desk, shelf="releasing") == [unsent_mail]
    assert {*desk.states(old).values(), *desk.states(lapsed).values()} == {"expired"}
    assert list(desk.states(unsent_sms).values()) == ["expired"]
    assert desk.examples() == (0, 0) and not desk.store.queue.miscounted()

    monkeypatch.setattr(upkeep, "UNDO_SECONDS", 0)
    upkeep.expire(desk.settings, desk.store)
    assert not desk.store.queue.content(deleted) and desk.states(deleted) == {ANN: "deleted"}
    with pytest.raises(InputError, match="nothing is left"):
        lessons.undo(desk.store, TESTER, event)

    for name in ("STATE_DAYS", "HISTORY_DAYS", "CAMPAIGN_DAYS"):
        monkeypatch.setattr(upkeep, name, -1)
    desk.store.traffic.add({(1, "sms", "pass"): 1})
    upkeep.expire(replace(desk.settings, journal=JournalSettings(keep_days=0)), desk.store)
    with desk.store.engine.read() as transaction:
        for table in ("messages", "parts", "searched", "recipients"):
            ids = {id for (id,) in transaction.rows(f"SELECT id FROM {table}")}
            assert ids == {fresh, tagged, unsent_mail}
        for table in ("events", "traffic", "campaigns"):
            assert transaction.rows(f"SELECT * FROM {table}") == []


def test_filters_and_search(desk):
    old = desk.hold(mail("代開發 票 100%", "Cheap Watches"), BOB, age=3 * DAY, score=5)
    sms = desk.hold("验证码 ４８１５ 请勿泄露", sender="95588", score=9)
    long = desk.hold(mail("长" * (SEARCHED_CHARACTERS - 9) + "近处" + "长" * 9 + "远处"), score=7)
    then = date.fromtimestamp(time.time() - 3 * DAY)
    for fields, expected in [
        ({}, [long, sms, old]),
        ({"order": "doubt"}, [old, long, sms]),
        ({"channel": "sms"}, [sms]),
        ({"sender": "SHOP.ex"}, [long, old]),
        ({"recipient": "Bob@"}, [old]),
        ({"search": "发票"}, [old]),
        ({"search": "watches 发票"}, [old]),
        ({"search": "watches 验证"}, []),
        ({"search": "4815"}, [sms]),
        ({"search": "4816"}, []),
        ({"search": "近处"}, [long]),
        ({"search": "远处"}, []),
        ({"search": "_ ' OR 1=1 --"}, []),
        ({"since": then, "until": then}, [old]),
        ({"since": then + timedelta(1)}, [long, sms]),
        ({"since": date.min, "until": date.max}, [long, sms, old]),
    ]:
        assert listed(desk, **fields) == expected, fields
        assert [group.latest.id for group in groups(desk, **fields)] == expected, fields


@pytest.mark.parametrize("order", ["newest", "doubt"])
def test_pages_of_campaigns_cover_each_once(desk, order):
    for number in range(60):
        desk.hold(
            "".join(chr(0x4E00 + number % 23 * 40 + at) for at in range(30)), score=number % 7
        )
    whole = groups(desk, order=order)
    assert len(whole) == 23 and sum(group.count for group in whole) == 60
    pages = [groups(desk, view.Paging(limit=5, skip=skip), order=order) for skip in range(0, 25, 5)]
    assert [group for page in pages for group in page] == whole


def test_a_campaign_is_one_decision_that_covers_only_what_was_listed(desk):
    for number, name in enumerate("张王李赵刘陈杨黄周吴"):
        desk.hold(ADVERT.format(name, number * 7, "abcdefghijklm"[number:][:3]), sender=str(number))
    other = desk.hold("张先生您好，您预约的体检安排在明天上午，请空腹前往门诊三楼")
    same_words = desk.hold(mail(ADVERT.format("张", 5, "abc"), ""))
    *lone, campaign = groups(desk)
    assert [group.count for group in lone] == [1, 1]
    assert (campaign.count, campaign.one_sender) == (10, False)
    late = desk.hold(ADVERT.format("孙", 3, "xyz"))
    assert groups(desk)[0].count == 11
    report = desk.decide("spam", campaigns=[campaign.latest.campaign])
    assert (len(report.results), report.taught) == (10, choices.TAUGHT_PER_CAMPAIGN)
    assert listed(desk) == [late, same_words, other]


def test_an_empty_campaign_means_nothing_rather_than_everything(desks):
    desk = desks()
    id = desk.hold("甲")
    assert desk.decide("delete", campaigns=[""]).results == [] and listed(desk) == [id]
