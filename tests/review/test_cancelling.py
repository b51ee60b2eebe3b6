"""Stopping a release, the reason for a refusal, and accounts and carriers in lists."""

import asyncio

import pytest

from filterd.errors import InputError
from filterd.message import Context
from filterd.review import campaigns, cancel, choices, history, overview, view
from filterd.store import releases
from filterd.store.audit import Event
from filterd.store.filters import Filter
from filterd.store.reach import Reach
from filterd.store.sms import Alias
from filterd.store.states import batches
from filterd.web import changes
from tests.review.desk import mail
from tests.samples import TESTER

ROUTE = "smpp account"
TEXT = "【云山商城】您有一张满{}减30的优惠券即将过期，请尽快使用"


def hold(desk, count, account="shop", carrier="mobile"):
    context = Context("out", account, carrier=carrier)
    return [desk.hold(TEXT.format(number), context=context) for number in range(count)]


def states(desk, ids):
    return [state for id in ids for state in desk.states(id).values()]


def fates(report):
    return {result.id: result.fate for result in report.results}


def progress(desk, event):
    record = history.find(desk.store, event)
    return record.sent, record.failed, record.cancelled, record.waiting, record.queued


def rows(desk, **fields):
    campaigns.gather(desk.store, fields.get("shelf", "held"), 60)
    return view.page(desk.store, Filter(**fields), view.Paging()).groups


def test_a_cancel_takes_all_but_what_the_sender_keeps(desk, monkeypatch):
    monkeypatch.setattr(cancel, "WAIT_SECONDS", 60)
    ids, queue = hold(desk, 5), desk.store.releases
    event = desk.decide("release", *ids).event
    [sent], [given_back] = queue.claim(ROUTE), queue.claim(ROUTE)
    with monkeypatch.context() as patch:
        patch.setattr(releases, "LEASE_SECONDS", -1)
        queue.claim(ROUTE, id=ids[2])
    assert [record.waiting for record in history.releases(desk.store)] == [5]
    take_back = desk.store.cancels.take_back

    def meanwhile(*words):
        # What is parked is out of the sender's way before any of it is held again.
        assert queue.claim(ROUTE, 9) == []
        queue.finish([(sent, {})])
        queue.give_back([given_back])
        monkeypatch.setattr(desk.store.cancels, "take_back", take_back)
        return take_back(*words)

    monkeypatch.setattr(desk.store.cancels, "take_back", meanwhile)
    report = desk.decide("cancel", decision=event, reason="wrong link")
    assert fates(report) == {ids[0]: "late"} | dict.fromkeys(ids[1:], "cancelled")
    assert states(desk, ids) == ["released"] + ["held"] * 4
    assert progress(desk, event) == (1, 0, 4, 0, 5) and history.releases(desk.store) == []
    record = history.find(desk.store, report.event)
    assert (record.deed, record.messages, record.reason) == ("cancel", 4, "wrong link")
    desk.decide("release", *ids)
    assert len(queue.claim(ROUTE, 9)) == 4


@pytest.mark.parametrize("by_list", [False, True])
def test_a_release_that_is_still_queueing_stops_there(desk, monkeypatch, by_list):
    ids, queue, events = hold(desk, 4), desk.store.releases.queue, []
    monkeypatch.setattr(choices, "batches", lambda ids: batches(ids, 1))

    def queue_then_cancel(chosen, event):
        if events:
            desk.decide("cancel", all=by_list, decision="" if by_list else event.id)
        events.append(event)
        return queue(chosen, event)

    monkeypatch.setattr(desk.store.releases, "queue", queue_then_cancel)
    report = desk.decide("release", *ids)
    assert states(desk, ids) == ["held"] * 4 and progress(desk, report.event) == (0, 0, 2, 0, 2)


def test_a_page_leaves_a_large_release_to_go_on(desks, monkeypatch):
    monkeypatch.setattr(changes, "_WATCH_SECONDS", 0.01)
    store, event = desks().store, Event.new(TESTER, "release")
    store.audit.record(event, messages=5000, queued=5000)

    async def watched():
        decision = asyncio.get_running_loop().create_future()
        return await changes.unless_large(store, event, decision), decision.done()

    assert asyncio.run(watched()) == (None, False)


def test_a_live_lease_is_left_alone(desks, monkeypatch):
    monkeypatch.setattr(cancel, "WAIT_SECONDS", 0.1)
    ids = hold(desk := desks(), 1)
    desk.decide("release", *ids)
    desk.store.releases.claim(ROUTE)
    for action in ("cancel", "delete"):
        report = desk.decide(action, *ids)
        assert (report.event, fates(report)) == (None, {ids[0]: "late"})
    assert states(desk, ids) == ["sending"]


def test_undo_and_delete_stop_what_is_not_sent(desk):
    ids = hold(desk, 3)
    event = desk.decide("release", *ids).event
    assert fates(desk.decide("delete", ids[0], unsent=False)) == {ids[0]: "absent"}
    desk.decide("delete", ids[0], reason=" 未报备\n签名 ")
    [decided] = desk.store.queue.decided(ids[0])
    assert (decided.state, decided.reason) == ("deleted", "未报备 签名")
    undone = history.undo(desk.store, TESTER, event)
    assert (undone.restored, undone.examples) == (2, 3)
    assert states(desk, ids) == ["deleted", "held", "held"]
    assert progress(desk, event) == (0, 0, 3, 0, 3)

    untaught = desk.decide("release", *ids, teach=False).event
    assert history.find(desk.store, untaught).undoable
    assert history.undo(desk.store, TESTER, untaught).restored == 2
    with pytest.raises(InputError, match="nothing is left"):
        history.undo(desk.store, TESTER, untaught)


def test_a_campaign_or_a_list_is_stopped_as_it_was_shown(desk):
    first, other = hold(desk, 2), hold(desk, 2, carrier="unicom")
    desk.decide("release", *first, *other)
    [row] = rows(desk, shelf="releasing", carrier="mobile")
    desk.decide("release", *(later := hold(desk, 1)))
    assert [each.count for each in rows(desk, shelf="releasing")] == [3, 2]
    shown = {"campaigns": [row.latest.campaign], "filter": Filter(shelf="releasing")}
    assert fates(desk.decide("cancel", **shown)) == dict.fromkeys(first, "cancelled")
    everything = desk.decide("cancel", all=True, filter=Filter(carrier="unicom"))
    assert fates(everything) == dict.fromkeys(other, "cancelled")
    assert states(desk, later) == ["queued"]


def test_a_limited_user_stops_only_their_own(desk):
    mine, theirs = hold(desk, 1), hold(desk, 1, "bank")
    letter = desk.hold(mail("你好"), "ann@mine.example", "bob@theirs.example")
    event = desk.decide("release", *mine, *theirs).event
    desk.store.releases.queue({letter: list(desk.states(letter))}, desk.store.audit.find(event))
    whole = desk.store
    desk.store = whole.within(Reach("mei", ("mine.example",), ("shop",)))
    with pytest.raises(InputError, match="no such release"):
        desk.decide("cancel", decision=event)
    assert fates(desk.decide("cancel", *theirs)) == {theirs[0]: "absent"}
    assert history.releases(desk.store) == []
    desk.decide("cancel", all=True)
    desk.store = whole
    assert states(desk, [*mine, *theirs, letter]) == ["held", "queued", "held", "queued"]


def test_accounts_and_carriers_part_rows_and_are_summed(desk):
    hold(desk, 3), hold(desk, 2, carrier="unicom")
    desk.decide("release", *hold(desk, 1, "Bank"))
    assert [(row.latest.carrier, row.count) for row in rows(desk)] == [("unicom", 2), ("mobile", 3)]
    assert desk.store.queue.count(Filter(shelf="releasing", account="BANK", carrier="mobile")) == 1
    assert rows(desk, account="sho") == []
    state = overview.Overview({}, 0, 0, {}, [], desk.store.queue.shares())
    assert [(s.carrier, s.held, s.releasing) for s in state.by("carrier")] == [
        ("mobile", 3, 1),
        ("unicom", 2, 0),
    ]
    assert [(s.account, s.held) for s in state.by("account")] == [("shop", 5), ("bank", 0)]


def test_a_flood_of_one_text_is_sketched_once(desks, monkeypatch):
    hold(desk := desks(), 30)
    sketched, of = [], campaigns._Sketches.of
    monkeypatch.setattr(campaigns._Sketches, "of", lambda one: sketched.append(one) or of(one))
    assert [row.count for row in rows(desk)] == [30]
    hold(desk, 5)
    assert [row.count for row in rows(desk)] == [35] and len(sketched) == 1


def test_a_busy_daemon_groups_a_whole_flood_and_few_other_texts(desks):
    hold(desk := desks(), 300)
    campaigns.group(desk.store, is_busy=True)
    assert desk.store.campaigns.ungrouped("held", 1) == []
    for number in range(60):
        desk.hold(mail(chr(0x4E00 + number) * 30))
    campaigns.group(desk.store, is_busy=True)
    assert len(desk.store.campaigns.ungrouped("held", 60)) == 10


def test_the_commands_release_watch_stop_and_reroute(desks):
    desk = desks(smpp=[{"name": "unicom", "upstream": "127.0.0.1:1"}])
    site, ids, other = desk.site, hold(desk, 2), hold(desk, 1, "bank")
    [report] = site.lines("quarantine", "release", "--json", "--all", "--account", "shop")
    assert "2 waiting, of 2" in site.run("quarantine", "progress").stdout
    assert "held again" in site.run("quarantine", "cancel", report["event"]).stdout
    assert states(desk, ids + other) == ["held"] * 3
    assert "have: unicom" in site.run("quarantine", "reroute", "mobile", "x", ok=False).stderr
    site.run("quarantine", "reroute", "mobile", "unicom")
    assert len(site.held("--carrier", "unicom")) == 3
    record = history.history(desk.store, 1)[0]
    assert (record.deed, record.detail, record.messages) == ("reroute", "mobile → unicom", 3)


def test_a_running_daemon_hears_of_the_aliases_after_any_number_of_reroutes(desk):
    sms, serial = desk.store.sms, 2
    sms.add_aliases([Alias("smpp c0 shop submit", upstream_id, "1", 0) for upstream_id in "ab"])
    for number in range(70):
        sms.reroute(f"c{number}", f"c{number + 1}")
        news = sms.news(f"c{number + 1}", serial, 9)
        assert [alias.upstream_id for alias in news.aliases] == ["a", "b"]
        serial = news.serial
