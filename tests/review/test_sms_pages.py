"""Approving, stopping and refusing SMS, in Chromium and through the API."""

from contextlib import closing
from urllib.parse import parse_qsl

import pytest

from filterd.message import Context
from filterd.review import campaigns
from tests.review.browser import FAULTS, address, sign_in
from tests.review.desk import Visitor

TEXT = "【云山】</textarea><b>{}</b>您好，您的快递已经到达东门驿站，取件码{}，请在今晚之前凭码领取"
CONTEXT = Context("out", "shop", carrier="mobile")


def states(desk, ids):
    return {state for id in ids for state in desk.states(id).values()}


@pytest.mark.parametrize(("locale", "script"), [("en-US", True), ("zh-CN", False)])
def test_approve_watch_stop_and_refuse_on_a_phone(browser, desks, locale, script):
    desk = desks(http={})
    ids = [desk.hold(TEXT.format(name, ord(name)), context=CONTEXT) for name in "张王李"]
    desk.site.start()
    phone = {"viewport": {"width": 320, "height": 740}, "has_touch": True, "is_mobile": True}
    with closing(
        browser.new_context(locale=locale, java_script_enabled=script, **phone)
    ) as context:
        page = context.new_page()

        def press(selector):
            assert page.evaluate(FAULTS, 320) == [] and not page.locator("main bdi b").count()
            with page.expect_navigation():
                page.press(selector, "Enter")

        sign_in(page, desk.site)
        press(".row a[href^=approve]")
        assert page.input_value("textarea") == TEXT.format("{text}", "{digits}")
        later = desk.hold(TEXT.format("赵", 1), context=CONTEXT)
        campaigns.gather(desk.store, "held", 60)
        page.fill("textarea", "你好{name}")
        press("[name=confirm]")
        assert page.is_visible("[role=alert]") and states(desk, ids) == {"held"}
        page.fill("textarea", edited := TEXT.format("张", "{digits}"))
        page.check("[name=transactional]")
        press("[name=check]")
        assert page.inner_text(".hint").startswith(("It matches 1 of 3", "共 3 条，1 条"))
        press("[name=confirm]")
        [rule], _ = desk.store.rules.search((), 9)
        assert (rule.pattern, rule.account, rule.transactional) == (edited, "shop", True)
        assert (states(desk, ids), states(desk, [later])) == ({"queued"}, {"held"})

        page.goto(f"{address(desk.site)}/overview")
        press(".shares a[href*='carrier=mobile&shelf=releasing']")
        assert page.get_attribute("progress", "max") == "3"
        press("[name=decision]")
        assert states(desk, ids) == {"held"}

        page.goto(address(desk.site))
        page.fill("[name=reason]", "<b>未报备</b>")
        press(".row .delete")
        page.goto(f"{address(desk.site)}/history")
        assert "<b>未报备</b>" in page.locator(".line").first.inner_text()
        assert states(desk, ids) == {"deleted"}


def test_the_api_and_the_forms_approve_stop_and_undo(desks):
    desk = desks(http={})
    site, id = desk.site.start(), desk.hold("您的验证码是481516", context=CONTEXT)
    draft = site.http("/v1/drafts", {"ids": [id]})[1]
    assert (draft["template"], draft["matched"]) == ("您的验证码是{digits}", 1)
    done = site.http("/v1/approvals", {"ids": [id], "template": draft["template"]})[1]
    [running] = site.http("/v1/releases")[1]["events"]
    assert (running["id"], running["waiting"]) == (done["release"]["event"], 1)
    report = site.http("/v1/decisions", {"action": "cancel", "decision": running["id"]})[1]
    assert report["results"] == [{"id": id, "fate": "cancelled"}]
    assert site.http(f"/v1/history/{running['id']}")[1]["cancelled"] == 1
    site.http(f"/v1/history/{done['rule_event']}/undo", {})

    visitor = Visitor(site).sign_in()
    for stop, fields in [
        ("/decide?shelf=releasing", {"all": "true"}),
        ("/decide?shelf=releasing", {"action": f"cancel {id}"}),
        ("/undo", {}),
    ]:
        answer = visitor.post(f"/approve?pick={id}", template=draft["template"], confirm="true")
        said = dict(parse_qsl(answer.headers["Location"].partition("?")[2]))
        assert "0 of 1 sent" in visitor.ask(f"/progress?id={said['progress']}").text
        assert 'value="cancel ' in visitor.ask(f"/message?id={id}").text
        # A list of held messages did not show it as released.
        visitor.post("/decide", action=f"delete {id}")
        assert states(desk, [id]) == {"queued"}
        visitor.post(stop, id=said["undo"], **fields)
        assert states(desk, [id]) == {"held"}
        if stop != "/undo":
            visitor.post("/undo", id=said["undo"])
        assert site.http("/v1/rules")[1]["rules"] == []

    kept = desk.hold("被拒绝的", kept="rejected", context=CONTEXT)
    for path in ("/?shelf=rejected", f"/message?id={kept}"):
        text = visitor.ask(path).text
        assert "cannot be released" in text and '<button name="action"' not in text
