"""Drafting a template, and releasing what it was made from."""

import asyncio
import shlex

import pytest

from filterd.errors import InputError
from filterd.message import Context
from filterd.policy.rules import checked_pattern
from filterd.policy.templates import Templates
from filterd.review import approval
from filterd.review.drafts import draft
from filterd.review.view import AbsentError
from filterd.store.reach import Reach
from tests.review.desk import mail
from tests.samples import TESTER

PARCEL = "【云山】{}您好，您的快递已经到达东门驿站，取件码{}，请在今晚之前凭码领取"
TEMPLATE = PARCEL.format("{text}", "{digits}")


@pytest.mark.parametrize(
    ("texts", "template"),
    [
        (
            ["张三您好，应还186.40元，戳 3.cn/a1", "欧阳修您好，应还1,200元，戳 3.cn/Zz"],
            "{text}您好，应还{digits}元，戳 3.cn/{text}",
        ),
        (["码1234，5分钟有效", "码1299，5分钟有效"], "码{digits}，5分钟有效"),
        (["房间12已订", "房间A座已订", "房间已订"], "房间{text}已订"),
        (["Hi Anna, code 12", "Hi  Anne,\ncode 13"], "Hi {text}, code {digits}"),
        (["备注：好。", "备注：" + "长" * 40 + "。"], "备注：{text}{text}。"),
        (["满200减30"] * 2, "满200减30"),
        (["亲爱的{name}，${1}已到{digits}"] * 2, "亲爱的{text}，{text}已到{text}"),
        (
            ["【360借条】验证码48151623，还款95588元，详询95588或400-820-8820，戳 3.cn/2aK9"],
            "【360借条】验证码{digits}，还款{digits}元，详询95588或400-820-8820，戳 3.cn/2aK9",
        ),
        (["请回拨号码13800138000，提货码K7X2"], "请回拨号码13800138000，提货码{text}"),
        (["你好｛name｝，余额１２元\u200b"], "你好{text}，余额{digits}元{text}"),
    ],
)
def test_a_draft_keeps_what_is_shared_and_matches_its_texts(texts, template):
    assert draft(texts) == template
    assert all(map(Templates([checked_pattern("template", template)]).matching, texts))


def test_a_draft_takes_in_a_rare_variant():
    texts = [f"您的取件码是{number}，请来东门" for number in range(1000)]
    texts[501] = "您的取件码是7，请来西门"
    assert draft(texts) == "您的取件码是{digits}，请来{text}门"


def hold(desk, name, account="Shop"):
    return desk.hold(PARCEL.format(name, 1000 + ord(name[0])), context=Context("out", account))


def test_the_command_shows_the_draft_and_then_releases_just_what_it_showed(desks):
    desk = desks()
    ids = [hold(desk, name) for name in ("张三", "李四")]
    shown = desk.site.run("quarantine", "approve", "--campaign", "--transactional", ids[0]).stdout
    assert TEMPLATE in shown and "matches 2 of 2" in shown
    assert desk.store.audit.latest(1) == []
    ids.append(hold(desk, "王五"))
    assert desk.site.held("--grouped")[0]["count"] == 3
    desk.site.run(*shlex.split(shown.rpartition("To approve and release: ")[2]))
    assert [desk.states(id)["13800138000"] for id in ids] == ["queued", "queued", "held"]
    [rule], _ = desk.store.rules.search((), 9)
    assert (rule.approves, rule.account, rule.transactional) == (True, "shop", True)


def test_what_cannot_be_approved_changes_nothing(desk):
    own, other = hold(desk, "张三"), hold(desk, "张三", "bank")
    limited = desk.store.within(Reach("mei", accounts=("shop",)))

    def approve(store, *ids, template=TEMPLATE):
        chosen = approval.Approval(ids, template=template)
        return asyncio.run(approval.approve(desk.settings, store, TESTER, chosen))

    for ids in (
        [own, other],
        [hold(desk, "张三", "")],
        [desk.hold("回复")],
        [desk.hold(mail("甲"))],
    ):
        with pytest.raises(InputError, match="of one account"):
            approve(desk.store, *ids)
    for template, problem in [("别的", "matches none"), ("你好{name}", "variables"), ("", "empty")]:
        with pytest.raises(InputError, match=problem):
            approve(desk.store, own, template=template)
    with pytest.raises(AbsentError):
        approve(limited, other)
    assert desk.store.audit.latest(1) == []
    assert approve(limited, own).rule.account == "shop"


def test_a_file_of_templates_is_imported_whole(desks):
    desk = desks()
    lines = ['"好", 她说; 再见|{text}', "#{digits}号订单已发货", "# 话题 {text}", "'+1 分,已到账"]
    (file := desk.site.folder / "templates.txt").write_text("\n".join(lines))
    desk.site.run("rules", "add", "allow", "template", "--file", file, "--transactional")
    found, _ = desk.store.rules.search((), 9)
    assert {(rule.pattern, rule.transactional) for rule in found} == {(one, True) for one in lines}
