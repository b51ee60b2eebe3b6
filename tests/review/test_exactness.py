"""A decision covers what was shown and nothing else, and the history says what came of it."""

import random
from collections import Counter

import pytest

from filterd.errors import InputError
from filterd.message import Context
from filterd.policy.rules import Rule
from filterd.review import campaigns, history, lessons, rules, upkeep, view
from filterd.store.audit import Actor
from filterd.store.filters import Filter
from filterd.store.reach import Reach
from tests.review.desk import mail
from tests.samples import TESTER

ANN, BOB, JOANN = "ann@corp.example", "bob@corp.example", "joann@corp.example"
TEXTS = (
    "{}先生您好，您已获得{}万元备用金额度，无抵押当天放款，月息低至三厘，详询客服经理",
    "{}同学，你的快递已到东门驿站，取件码{}，请在今晚九点之前凭码领取，逾期退回",
)


def rows(desk, **fields):
    campaigns.gather(desk.store, "held", 60)
    return view.page(desk.store, Filter(**fields), view.Paging()).groups


def held_copies(desk, ids):
    copies = desk.store.queue.copies(ids)
    return {(id, one.address) for id in copies for one in copies[id] if one.state == "held"}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_acted_on_is_what_was_shown(desk, seed):
    """Arrivals, grouping, other decisions and undos all come between a list and its decision."""
    chance, ids, shown, events, tried = random.Random(seed), [], [], [], Counter()
    for _ in range(150):
        step = chance.choice(["arrive"] * 4 + ["group", "list", "list", "decide", "decide", "undo"])
        if step == "arrive":
            text = chance.choice(TEXTS).format(chance.choice("张王李赵"), chance.randrange(99))
            ids.append(
                desk.hold(mail(text), *chance.sample([ANN, BOB, JOANN], chance.randint(1, 3)))
            )
        elif step == "group":
            campaigns.gather(desk.store, "held", 0)
        elif step == "list":
            filter = Filter(recipient=chance.choice(["", "", "ann@", "bob"]))
            for row in desk.store.queue.groups(filter, 50):
                # Worked out from every message, and not by the query that a decision uses.
                name = row.latest.campaign.partition("@")[0]
                members = [e.id for e in desk.store.queue.entries(ids) if e.campaign == name]
                copies = {
                    each for each in held_copies(desk, members) if filter.recipient in each[1]
                }
                assert row.count == len({id for id, _ in copies})
                pick = (
                    {"campaigns": [row.latest.campaign]}
                    if row.count > 1
                    else {"ids": [row.latest.pick]}
                )
                shown.append((pick, filter, copies))
        elif step == "decide" and shown:
            pick, filter, copies = shown.pop(chance.randrange(-min(len(shown), 12), 0))
            before = held_copies(desk, ids)
            report = desk.decide(
                "delete", *pick.get("ids", ()), campaigns=pick.get("campaigns", ()), filter=filter
            )
            acted = before - held_copies(desk, ids)
            events += [report.event] * bool(report.event)
            assert acted <= copies
            # What has been deleted and restored since is no longer what was shown.
            assert {id for id, _ in copies & before} - tried.keys() <= {id for id, _ in acted}
            tried["campaign" if "campaigns" in pick else "single"] += bool(acted)
        elif step == "undo" and events:
            before = held_copies(desk, ids)
            lessons.undo(desk.store, TESTER, events.pop())
            tried.update(id for id, _ in held_copies(desk, ids) - before)
    assert tried["campaign"] and tried["single"]


def test_a_message_that_is_grouped_after_the_list_is_not_decided(desks):
    desk = desks()
    for number in range(300):
        desk.hold(TEXTS[0].format("张", number))
    campaign, *alone = sorted(
        view.page(desk.store, Filter(), view.Paging(limit=60)).groups, key=lambda row: -row.count
    )
    assert (campaign.count, len(alone)) == (250, 50)
    campaigns.gather(desk.store, "held", 60)
    assert len(desk.decide("spam", campaigns=[campaign.latest.campaign]).results) == 250
    assert desk.store.queue.totals()["held"] == 50


def test_a_footer_an_account_or_a_domain_parts_campaigns(desks):
    desk = desks()
    footer = (
        "\n本邮件及其附件含有宁波华星机械制造有限公司的保密信息，仅限于发送给上面地址中列出的个人或群组。"
        * 2
    )
    for text in ("下午三点开会", "发票已经寄出了", "样品周五到"):
        desk.hold(mail(text + footer, "通知"))
    advert = "【云山商城】年货节开抢！您有一张满200减30券即将过期，家电再享8折，戳 {} 拒收请回复R"
    for account, link in [
        ("shop", "3.cn/a"),
        ("shop", "3.cn/b"),
        ("other", "3.cn/a"),
        ("shop", "k8.cc"),
    ]:
        desk.hold(advert.format(link), context=Context("out", account))
    for _ in range(3):
        desk.hold(TEXTS[1].format("李", 7))
    assert Counter((row.count, row.identical) for row in rows(desk)) == {
        (1, True): 5,
        (2, False): 1,
        (3, True): 1,
    }


def test_a_list_for_one_recipient_decides_for_that_one(desk):
    id = desk.hold(mail("你好"), "Иван@corp.example", "Émile@corp.example", BOB)
    [row] = rows(desk, recipient="иВАН")
    assert row.latest.recipients == ["Иван@corp.example"]
    desk.decide("delete", id, filter=Filter(recipient="иВАН"))
    desk.decide("release", id, recipient="éMILE@corp.example")
    assert desk.states(id) == {
        "Иван@corp.example": "deleted",
        "Émile@corp.example": "released",
        BOB: "held",
    }


def test_one_search_finds_words_addresses_and_ids(desk):
    letter = desk.hold(mail("季度报表"), BOB, sender="bounce@esp.example", gateway_id="4Xk9Qz")
    sms = desk.hold("验证码 4815", "13800138000", sender="95588", gateway_id="77001234")
    for search, found in {
        "Wang@shop.example": [letter],
        "esp.example 报表": [letter],
        "bob@corp": [letter],
        "4xk9qz": [letter],
        letter: [letter],
        "77001234": [sms],
        "+8613800138000": [sms],
        "bob@corp 验证码": [],
    }.items():
        assert desk.store.queue.ids(Filter(search=search)) == found, search


def test_the_history_says_what_came_of_each_decision(desk, monkeypatch):
    desk.sink.refuse[BOB] = "550 No such user"
    [result] = desk.decide("release", desk.hold(mail("甲", "部分"), ANN, BOB)).results
    assert (result.fate, result.released, list(result.errors)) == ("failed", (ANN,), [BOB])
    desk.decide("release", desk.hold(mail("乙", "拒收"), BOB))
    desk.decide("release", desk.hold(mail("丙", "已送达"), kept="tagged"))
    desk.decide("release", desk.hold("待发送"))
    spam = desk.decide("spam", id := desk.hold(mail("丁", "广告")))
    assert [
        (one.excerpt, one.sent, one.failed, one.waiting, one.tagged)
        for one in history.history(desk.store, 9)
    ] == [
        ("广告", 0, 0, 0, 0),
        ("待发送", 0, 0, 1, 0),
        ("已送达", 0, 0, 0, 1),
        ("拒收", 0, 1, 0, 0),
        ("部分", 1, 1, 0, 0),
    ]

    monkeypatch.setattr(upkeep, "UNDO_SECONDS", 0)
    upkeep.expire(desk.settings, desk.store)
    assert lessons.undo(desk.store, TESTER, spam.event) == lessons.Undone(1, 0, gone=1)
    late = history.history(desk.store, 2)[1]
    assert (late.message, late.recipient, late.undone, late.gone) == (id, ANN, True, 1)


def test_each_change_of_rules_can_be_undone(desk):
    run = desk.site.run

    def listed():
        return [
            (r["id"], r["effect"], r["pattern"]) for r in desk.site.lines("rules", "list", "--json")
        ]

    run("rules", "add", "block", "sender", "a@x.example", "b@x.example")
    (file := desk.site.folder / "numbers.txt").write_text("13800138000\n13900139000")
    run("rules", "add", "block", "to", "--file", file, "--list", "stop")
    before = listed()
    file.write_text("13800138000\n13700137000")
    for change in (
        ("add", "allow", "sender", "a@x.example", "c@x.example"),
        ("remove", before[1][0]),
        ("remove", "--list", "stop"),
        ("add", "block", "to", "--file", file, "--list", "stop", "--replace"),
    ):
        run("rules", *change)
        assert listed() != before
        [event] = desk.store.audit.latest(1)
        lessons.undo(desk.store, TESTER, event.id)
        assert listed() == before
        with pytest.raises(InputError, match="already undone"):
            lessons.undo(desk.store, TESTER, event.id)


def test_a_whole_address_matches_itself_alone(desk):
    both = desk.hold(mail("甲"), "Ann+shop@corp.example", JOANN, sender="li@shop.example")
    desk.hold(mail("乙"), JOANN, sender="ali@shop.example")
    for filter in (Filter(recipient=ANN), Filter(sender="Li@shop.example")):
        assert desk.store.queue.ids(filter) == [both]
    assert desk.store.queue.count(Filter(recipient="ann@")) == 2
    desk.decide("delete", both, filter=Filter(recipient=ANN))
    assert desk.states(both) == {"Ann+shop@corp.example": "deleted", JOANN: "held"}


def test_a_copy_that_came_back_after_the_list_is_not_decided(desk):
    id = desk.hold(mail("你好"), ANN, BOB)
    deleted = desk.decide("delete", id, recipient=BOB)
    [row] = rows(desk)
    lessons.undo(desk.store, TESTER, deleted.event)
    assert desk.decide("release", f"{id}@-1").results[0].fate == "absent"
    assert desk.decide("release", row.latest.pick).results[0].id == id
    assert desk.states(id) == {ANN: "released", BOB: "held"}


def ruled(store, actor, effect, **more):
    form = Rule(effect, "from", recipient=ANN, **more)
    return rules.add_rules(store, actor, form, ["wang@shop.example"])


def effects(store):
    return [rule.effect for rule in store.rules.search(["wang"], 9)[0]]


def test_an_undo_leaves_a_rule_that_has_changed_since(desk):
    store, ann = desk.store, Actor(ANN, ANN)
    hers = store.within(Reach(ANN, mailbox=ANN))
    allowed = ruled(hers, ann, "allow")
    blocked = ruled(store, TESTER, "block", always=True)
    with pytest.raises(InputError, match="nothing is left"):
        lessons.undo(hers, ann, allowed.event)
    assert effects(store) == ["block"]
    lessons.undo(store, TESTER, blocked.event)
    assert effects(hers) == ["allow"]

    reversal, id = ruled(hers, ann, "block"), allowed.rules[0].id
    rules.remove_rules(store, TESTER, id, id)
    with pytest.raises(InputError, match="nothing is left"):
        lessons.undo(hers, ann, reversal.event)
    assert effects(store) == []


def test_a_recipient_cannot_lift_an_operators_rule(desk):
    store, ann = desk.store, Actor(ANN, ANN)
    hers = store.within(Reach(ANN, mailbox=ANN))
    ruled(hers, ann, "block")
    [rule] = ruled(store, TESTER, "block").rules
    ruled(hers, ann, "block")
    assert rules.own_rules(hers) == []
    with pytest.raises(InputError, match="no such rule"):
        rules.remove_rules(hers, ann, rule.id, rule.id)
    with pytest.raises(InputError, match="administrator"):
        ruled(hers, ann, "allow")
    assert effects(store) == ["block"]
