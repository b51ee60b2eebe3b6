"""The pages on a narrow touch screen, measured in Chromium in both languages."""

from contextlib import closing

import pytest

from tests.review.browser import FAULTS, address, sign_in
from tests.review.desk import digest_link, digest_settings, mail

LINKS = {
    "en-US": ["Queue", "Trace", "Reports", "Overview", "Rules", "History", "Users"],
    "zh-CN": ["队列", "追踪", "用户举报", "概览", "规则", "历史", "用户"],
}
TABS = {
    "en-US": ["Held", "Tagged", "To be sent", "Released", "Deleted"],
    "zh-CN": ["已隔离", "已标记", "等待发送", "已放行", "已删除"],
}

# Which links and tabs a page has depends on the site, so they are filled up to the most.
CROWD = """([links, tabs]) => {
    for (const [selector, names] of [[".top nav", links], [".tabs", tabs]]) {
        const bar = document.querySelector(selector);
        if (!bar) continue;
        while (bar.children.length < names.length) bar.append(bar.lastElementChild.cloneNode(true));
        names.forEach((name, at) => bar.children[at].firstChild.textContent = `${name} `);
        for (const count of bar.querySelectorAll("b")) count.textContent = "12,345";
    }
}"""


@pytest.mark.parametrize("locale", LINKS)
def test_controls_fit_a_phone_and_a_finger(browser, desks, locale):
    desk = desks(**digest_settings(recipients_teach=True))
    desk.site.start()
    to = "ann.with.a.rather.long.address@corp.example"
    id = desk.hold(mail("第二季度报价单，请确认"), to)
    desk.hold(mail("Your parcel is waiting at the depot. " * 5, "Delivery"), to, age=3 * 86400)
    for number in range(3):
        desk.hold(f"澳门金沙娱乐城上线啦，注册即送{number}8元彩金，真人荷官在线发牌")
    desk.site.run("digest")
    own, link = address(desk.site), digest_link(desk.sink.mails[0])
    targets = {
        "queue": own,
        "message": f"{own}/message?id={id}",
        "rules": f"{own}/rules",
        "overview": f"{own}/overview",
        "history": f"{own}/history",
        "mine": link,
        "my_message": f"{link}&id={id}",
    }

    with closing(browser.new_context(locale=locale, has_touch=True, is_mobile=True)) as context:
        page = context.new_page()
        sign_in(page, desk.site, "An operator with a rather long name")
        page.goto(targets["rules"])
        page.click("details:has(#import) > summary")
        file = {"name": "lottery.txt", "mimeType": "text/plain", "buffer": b"13800138000\n"}
        page.select_option("#import [name=kind]", "to")
        page.set_input_files("[name=file]", file)
        with page.expect_event("load"):
            page.click("#import button")
        for name, target in targets.items():
            page.goto(target)
            page.evaluate(CROWD, [LINKS[locale], TABS[locale]])
            if name == "rules":
                page.click(".confirm summary")
            for width in (700, 390, 320):
                page.set_viewport_size({"width": width, "height": 740})
                assert page.evaluate(FAULTS, width) == [], (name, width)
            if name in ("queue", "mine"):
                place = page.locator(".row").first.bounding_box()
                page.keyboard.press("a")
                assert page.locator(".row").first.bounding_box() == place
                assert page.is_visible("#chosen") and page.evaluate(FAULTS, width) == []
