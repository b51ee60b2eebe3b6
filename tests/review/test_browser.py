"""The pages in Chromium, and what then arrives downstream."""

from email.message import EmailMessage
from pathlib import Path

import pytest

from tests.review.browser import address, sign_in
from tests.review.desk import digest_link, digest_part, digest_settings, mail

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def desk(desks):
    desk = desks(**digest_settings(), smtp={})
    desk.site.start()
    return desk


@pytest.fixture
def pages(browser):
    """Opens pages, none of which may hit a script error or the content policy."""
    contexts, faults = [], []

    def open_page(**options):
        contexts.append(browser.new_context(**{"locale": "en-US", **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def click(page, selector):
    with page.expect_navigation():
        page.click(selector)


def test_search_release_in_bulk_and_undo(desk, pages):
    wanted = [mail("附上本月的电子发票，请查收"), mail("差旅发票已经寄出，注意签收", "快递")]
    for raw in (*wanted, mail("高薪诚聘")):
        desk.hold(raw)
    page = pages()
    sign_in(page, desk.site)
    page.keyboard.press("/")
    page.keyboard.insert_text("发票")
    press(page, "Enter")
    assert page.locator(".row").count() == 2
    page.check("#all")
    assert page.inner_text("#chosen") == "2 selected"
    click(page, ".bulk .release")
    assert "2 released. 2 taught as ham." in page.inner_text(".flash")
    assert sorted(sent.raw for sent in desk.sink.mails) == sorted(wanted)
    assert desk.examples() == (2, 0) and page.input_value("[name=search]") == "发票"
    click(page, ".flash button")
    assert desk.examples() == (0, 0)
    click(page, "text=History")
    undo, release = page.locator(".line").all_inner_texts()
    assert "Undid ×2" in undo and "Lin" in release and "Teaching undone" in release


def test_a_queue_is_cleared_by_keyboard(desk, pages):
    for number in range(4):
        desk.hold(f"澳门金沙娱乐城上线啦，注册即送{number}8元彩金，真人荷官在线发牌")
    real = desk.hold(mail("第二季度报价单，请确认"))
    desk.hold(mail("高薪诚聘"))
    page = pages()
    sign_in(page, desk.site)
    for key in "jjj":
        page.keyboard.press(key)
    assert "4 alike" in page.inner_text(".cursor")
    press(page, "s")
    assert desk.examples("sms") == (0, 4) and page.locator(".row").count() == 2
    press(page, "u")
    assert desk.examples("sms") == (0, 0) and page.locator(".row").count() == 3
    for key in "jxjjx":
        page.keyboard.press(key)
    press(page, "d")
    assert [entry["id"] for entry in desk.site.held()] == [real]
    page.keyboard.press("j")
    press(page, "o")
    page.check("[name=teach]")
    press(page, "r")
    assert "Nothing is waiting" in page.inner_text("main")
    assert len(desk.sink.mails) == 1 and desk.examples() == (0, 0)


def test_a_rule_added_on_the_page_holds_the_next_mail(desk, pages):
    page = pages()
    sign_in(page, desk.site)
    click(page, "nav >> text=Rules")
    page.select_option("[name=kind]", "domain")
    page.fill("[name=pattern]", "a@shop.example")
    click(page, "text=Add rule")
    assert "not a domain" in page.inner_text("[role=alert]")
    page.fill("[name=pattern]", "shop.example")
    click(page, "text=Add rule")
    raw = mail("本公司代开各类增值税发票")
    desk.site.send(raw, "wang@shop.example", ["ann@corp.example", "bob@corp.example"])
    assert desk.sink.mails == []
    click(page, "nav >> text=Queue")
    click(page, ".summary")
    assert "Rule 1\n\nBlock · Domain · shop.example" in page.inner_text("aside")
    marks = page.locator(".body mark").all_inner_texts()
    assert marks and all(mark in page.inner_text(".terms") for mark in marks)
    with page.expect_download() as download:
        page.click("text=Original")
    assert Path(download.value.path()).read_bytes().endswith(raw)
    page.check("[name=teach]")
    click(page, ".copy:has-text('bob@') button")
    assert [sent.recipients for sent in desk.sink.mails] == [["bob@corp.example"]]
    assert desk.examples() == (0, 0)
    click(page, "nav >> text=Rules")
    click(page, "text=Remove")
    assert desk.site.lines("rules", "list", "--json") == []


def test_trying_and_teaching_a_text_with_no_script(desk, pages):
    page = pages(java_script_enabled=False)
    sign_in(page, desk.site)
    click(page, "text=Overview")
    for button in ("Teach as spam", "Check"):
        page.fill("textarea", "周末一起去爬山吗")
        click(page, f"button:text-is('{button}')")
    assert "Tagged" in page.inner_text(".verdict") and desk.examples("sms") == (0, 1)
    assert page.locator(".chart rect.spam").count() == 1


def test_a_recipient_releases_from_a_digest_on_a_phone_in_chinese(desk, pages):
    raw = mail("第二季度报价单，请确认")
    desk.hold(raw)
    desk.site.run("digest")
    page = pages(locale="zh-CN", viewport=PHONE)
    page.set_content(digest_part(desk.sink.mails[0], "html"))
    click(page, "a")
    assert "您被隔离的邮件" in page.inner_text("h1") and len(desk.sink.mails) == 1
    click(page, ".row >> text=放行")
    assert "已放行 1 条" in page.inner_text(".flash")
    assert desk.sink.mails[1].raw == raw and desk.examples() == (0, 0)


def test_markup_in_any_field_stays_text_and_every_page_fits_a_phone(desk, pages):
    own = address(desk.site)
    evil = f"\"'></textarea><script>alert(1)</script><img src={own}/x><form id=x>"
    evil += "\x1b[2J\u202e{{7*7}}" + "w" * 120
    letter = EmailMessage()
    letter["Subject"] = letter["X-Name"] = evil.replace("\x1b", "")
    letter.set_content(evil)
    letter.add_alternative(f'<a href="javascript:alert(1)">a</a><img src="{own}/x">', "html")
    letter.add_attachment(b"x", "application", "pdf", filename=evil.replace("\x1b", ""))
    ids = [
        desk.hold(content, "ann@corp.example", evil, sender=evil)
        for content in (bytes(letter), evil)
    ]
    desk.sink.refuse["MAIL"] = "550 <img src=x>"
    desk.site.run("quarantine", "release", ids[0], ok=False)
    desk.sink.refuse.clear()
    desk.site.run("rules", "add", "block", "phrase", evil.partition("\x1b")[0])
    desk.site.run("digest")
    link = digest_link(desk.sink.mails[0])

    page, fetched = pages(viewport=PHONE), []
    sign_in(page, desk.site, "<img src=x>")
    page.on("request", lambda request: request.is_navigation_request() or fetched.append(request))
    paths = ["", "?grouped=false", "rules", "history", *(f"message?id={id}" for id in ids)]
    for target in (*(f"{own}/{path}" for path in paths), link, f"{link}&id={ids[0]}"):
        page.goto(target)
        text = page.text_content("main")
        assert "<script>alert(1)</script>" in text, target
        assert not set(text) & set("\x1b\u202e")
        assert page.locator("img, #x, main script, [href^=javascript]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], target
    page.goto(f"{own}/overview")
    page.fill("textarea", evil)
    click(page, ".primary")
    assert page.locator("img, #x").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page = pages()
    page.set_content(digest_part(desk.sink.mails[0], "html"))
    assert "<script>" in page.inner_text("body") and page.locator("img, form, script").count() == 0
    assert [one.get_attribute("href") for one in page.locator("a").all()] == [link]
    assert fetched == []


def test_a_list_is_imported_replaced_exported_and_removed_on_the_page(desk, pages):
    def upload(text, *, replace=False):
        page.goto(f"{address(desk.site)}/rules")
        page.click("summary >> text=Import a list")
        form = page.locator("#import")
        form.locator("[name=kind]").select_option("to")
        file = {"name": "退订.csv", "mimeType": "text/csv", "buffer": text.encode("gbk")}
        form.locator("[name=file]").set_input_files(file)
        form.locator("[name=list]").fill("退订" * replace)
        form.locator("[name=replace]").set_checked(replace)
        click(page, "#import button")

    page = pages()
    sign_in(page, desk.site)
    upload("姓名,手机号\n甲,13800138000\n乙,1.39E+10\n")
    assert "line 3" in page.inner_text("[role=alert]") and "No rules" in page.inner_text("main")
    upload("姓名,手机号\n甲,13800138000\n乙,+86 139 0013 9000\n")
    assert "2 added" in page.inner_text("[role=status]")
    upload("13900139000\n13700137000\n", replace=True)
    assert page.inner_text(".flash p").strip() == "1 added. 1 already there. 1 removed."
    with page.expect_download() as download:
        page.click("text=Export")
    assert download.value.suggested_filename == "退订.txt"
    assert Path(download.value.path()).read_text() == "13900139000\n13700137000\n"
    page.goto(f"{address(desk.site)}/rules?search=%2B86+137-0013-7000")
    assert page.locator(".line .subject").all_inner_texts() == ["13700137000"]
    page.goto(f"{address(desk.site)}/rules")
    page.click(".confirm summary")
    click(page, "text=Remove all 2")
    assert "No rules" in page.inner_text("main")
    assert len(desk.site.lines("quarantine", "history", "--json")) == 3
