"""The cursor, the ticks and the buttons in Chromium: a decision covers what was shown."""

from contextlib import closing
from urllib.parse import parse_qs

import pytest

from tests.harness import TOKEN, until
from tests.review.browser import address, sign_in
from tests.review.desk import digest_link, digest_settings, mail

TEXTS = (
    "第二季度报价单，请确认",
    "高薪诚聘兼职打字员",
    "周末一起去爬山吗",
    "Minutes of the board meeting",
    "Your parcel is waiting at the depot",
    "差旅发票已经寄出，注意签收",
)
NEWCOMER = mail("Lunch is on the third floor today", "lunch")


@pytest.fixture
def desk(desks):
    desk = desks(**digest_settings())
    desk.site.start()
    return desk


@pytest.fixture
def ids(desk):
    """Six held mails, in the order of the list."""
    return [desk.hold(mail(text, text)) for text in TEXTS][::-1]


@pytest.fixture
def page(browser, desk, ids):
    faults = []
    with closing(browser.new_context(locale="en-US", has_touch=True)) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        sign_in(page, desk.site)
        yield page
    assert faults == []


def keys(page, stay="", *leave):
    """Press the keys that stay on the page, and then those that each load another."""
    for key in stay:
        page.keyboard.press(key)
    for key in leave:
        with page.expect_event("load"):
            page.keyboard.press(key)


def click(page, selector):
    with page.expect_event("load"):
        page.click(selector)


def row_ids(page, selector):
    return page.eval_on_selector_all(selector, "rows => rows.map(row => row.dataset.id)")


def cursor(page):
    """The cursor's row, which must be the one with the focus."""
    found = row_ids(page, ".cursor")
    assert found == row_ids(page, ".row:focus-within")
    return found[0] if found else None


def ticked(page):
    return row_ids(page, ".row:has(:checked)")


def decided(desk, ids):
    return [id for id in ids if "held" not in desk.states(id).values()]


def test_the_cursor_stays_with_its_message_while_mail_arrives(desk, ids, page):
    keys(page, "jjj", "o")
    newcomer = desk.hold(NEWCOMER)
    keys(page, "", "Escape", "r")
    assert decided(desk, [newcomer, *ids]) == [ids[2]] and cursor(page) == ids[3]

    # With a message that somebody else has decided, the cursor goes too.
    keys(page, "", "o")
    desk.site.run("quarantine", "delete", ids[3])
    keys(page, "", "Escape")
    assert cursor(page) is None

    keys(page, "jj", "Enter", "d")
    assert cursor(page) == ids[1]
    keys(page, "", "u")
    assert cursor(page) is None


def test_fast_keys_go_on_only_to_rows_that_were_on_the_screen(desk, ids, page):
    page.clock.set_fixed_time(0)
    page.goto(f"{address(desk.site)}/?limit=3")
    keys(page, "j")
    newcomer = desk.hold(NEWCOMER)
    keys(page, "", "r", "r", "r")
    assert decided(desk, [newcomer, *ids]) == ids[:3]

    page.goto(f"{address(desk.site)}/?limit=1")
    keys(page, "j", "d")
    assert row_ids(page, ".row") == [ids[3]] and cursor(page) is None


def test_the_cursor_and_the_focus_are_one(desk, ids, page):
    keys(page, "jj")
    for _ in range(6):
        page.keyboard.press("Tab")
    assert cursor(page) == ids[2]
    keys(page, "j")
    assert cursor(page) == ids[3]
    page.focus(f"[data-id='{ids[0]}'] .release")
    keys(page, "j", "Enter")
    assert ids[1] in page.url
    keys(page, "", "Escape")
    page.focus("#all")
    assert cursor(page) is None and decided(desk, ids) == []


def test_ticks_outlast_a_look_at_a_message_and_back(desk, ids, page):
    keys(page, "jxjxjxj", "o", "Escape")
    assert ticked(page) == ids[:3]
    keys(page, "", "o")
    newcomer = desk.hold(NEWCOMER)
    page.go_back()
    assert ticked(page) == ids[:3]
    keys(page, "", "s")
    assert decided(desk, [newcomer, *ids]) == ids[:3]
    assert page.inner_text("#chosen") == "" and cursor(page) == ids[3]


def test_ticks_on_other_pages_are_counted_sent_and_cleared(desk, ids, page):
    page.goto(f"{address(desk.site)}/?limit=2")
    keys(page, "a", "n")
    assert page.inner_text("#chosen") == "2 selected" and ticked(page) == []
    page.click("#clear")
    assert page.is_disabled(".bulk .delete") and page.is_hidden("#clear")
    keys(page, "jx", "p")
    assert page.inner_text("#chosen") == "1 selected" and ticked(page) == []
    keys(page, "jx", "n", "n", "d")
    assert decided(desk, ids) == [ids[0], ids[2]]


def test_a_campaign_is_sent_as_it_was_when_it_was_ticked(desk, page):
    text = "澳门金沙娱乐城上线啦，注册即送{}8元彩金，真人荷官在线发牌"
    for number in range(3):
        desk.hold(text.format(number))
    page.reload()
    shown = page.get_attribute("[name=pick]", "value")
    keys(page, "jx", "o")
    assert page.inner_text("#chosen") == ""
    desk.hold(text.format(3))
    keys(page, "", "Escape")
    assert "4 alike" in page.inner_text(".cursor")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        keys(page, "", "d")
    assert parse_qs(sent.value.post_data)["pick"] == [shown]


def test_a_tick_ends_with_a_decision_or_a_sign_out_but_not_with_a_refusal(desk, ids, page):
    keys(page, "a")
    click(page, ".row .delete")
    keys(page, "", "o", "d")
    assert decided(desk, ids) == ids[:2] and page.inner_text("#chosen") == "4 selected"

    page.eval_on_selector("[data-list] [name=csrf]", "field => field.value = 'old'")
    keys(page, "", "d")
    click(page, "#back")
    assert ticked(page) == ids[2:]

    click(page, "[action=sign-out] button")
    assert ids[2] not in page.evaluate("JSON.stringify(sessionStorage)")
    page.fill("[name=token]", TOKEN)
    keys(page, "", "Enter")
    assert ticked(page) == [] and cursor(page) is None


@pytest.mark.parametrize("script", [True, False])
def test_enter_on_a_checkbox_decides_nothing(browser, desk, ids, script):
    with closing(browser.new_context(java_script_enabled=script)) as context:
        page, posts = context.new_page(), []
        sign_in(page, desk.site)
        page.on("request", lambda request: request.method == "POST" and posts.append(request))
        for path, box in (("", "[name=pick]"), (f"message?id={ids[0]}", "[name=teach]")):
            page.goto(f"{address(desk.site)}/{path}")
            page.check(box)
            page.press(box, "Enter")
            assert page.locator(f"{box}:checked").count() == 1 and posts == []
        click(page, ".delete")
    assert len(posts) == 1 and decided(desk, ids) == [ids[0]] and desk.sink.mails == []


def middle(page, selector):
    button = page.locator(selector).first
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def tap_twice_and_again_later(page, selector, rows):
    """The page's clock is set by hand, so that the gaps are the same on any machine."""
    spot, before = middle(page, selector), page.locator(rows).count()
    page.clock.set_fixed_time(100)
    with page.expect_event("load"):
        page.touchscreen.tap(*spot)
    assert middle(page, selector) == spot
    page.clock.set_fixed_time(100.35)
    page.touchscreen.tap(*spot)
    assert page.locator("[aria-busy]").count() == 0 and page.locator(rows).count() == before - 1
    page.clock.set_fixed_time(101)
    with page.expect_event("load"):
        page.touchscreen.tap(*spot)
    assert page.locator(rows).count() == before - 2


def test_a_double_tap_decides_one_of_a_recipients_mails(desk, ids, page):
    desk.site.run("digest")
    for button in (".row .delete", ".row .release"):
        page.goto(digest_link(desk.sink.mails[0]))
        tap_twice_and_again_later(page, button, ".row")
    assert decided(desk, ids) == ids[:4]


def import_list(page, content):
    page.click("summary >> text=Import a list")
    page.select_option("#import [name=kind]", "to")
    page.set_input_files("[name=file]", {"name": "a.txt", "mimeType": "", "buffer": content})
    click(page, "#import button")


def test_a_double_tap_removes_one_rule_and_confirms_nothing(desk, page):
    page.set_viewport_size({"width": 1280, "height": 1200})
    click(page, "nav >> text=Rules")
    for word in ("casino", "lottery", "invoice"):
        page.select_option("#new [name=kind]", "phrase")
        page.fill("[name=pattern]", word)
        keys(page, "", "Enter")
    tap_twice_and_again_later(page, ".line > button", ".line")

    import_list(page, b"13800138000\n")
    spot = middle(page, ".confirm summary")
    page.touchscreen.tap(*spot)
    assert page.is_visible(".confirm button")
    page.touchscreen.tap(*spot)
    assert page.is_hidden(".confirm button") and page.locator(".line").count() == 2


def test_a_slow_release_shows_its_button_at_work_and_takes_no_second_press(desk, ids, page):
    desk.sink.stall.add(".")
    with page.expect_event("load"):
        # All in one call, since Chromium answers no other while it waits for the next page.
        shown = page.evaluate("""() => {
            for (const button of document.querySelectorAll(".row .release")) button.click();
            return [...document.querySelectorAll("[aria-busy=true]")].map((button) => [
                button.value,
                getComputedStyle(button, "::after").animationName,
                document.querySelector(".spoken[aria-live]").textContent,
            ]);
        }""")
        until(lambda: desk.sink.stalled)
        desk.sink.stall.clear()
    assert shown == [[f"release {ids[0]}", "spin", "Release…"]]
    assert decided(desk, ids) == [ids[0]] and page.locator("[aria-busy]").count() == 0


def test_back_leads_to_a_page_after_a_decision_or_a_form(desk, ids, page):
    keys(page, "j", "d")
    page.go_back()
    assert row_ids(page, ".row") == ids[1:]

    click(page, "nav >> text=Overview")
    page.fill("textarea", "周末一起去爬山吗")
    click(page, "#try .primary")
    click(page, "nav >> text=Rules")
    page.go_back()
    assert page.is_visible("#try")

    click(page, "nav >> text=Rules")
    import_list(page, b"1.39E+10\n")
    assert page.is_visible("[role=alert]")
    click(page, "nav >> text=Queue")
    page.go_back()
    assert page.is_visible("#new")
