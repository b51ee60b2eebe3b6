"""Who gets in to the pages."""

import re
import tomllib
from types import SimpleNamespace

import pytest
from aiohttp import web as aiohttp

from filterd import web
from filterd.review import signing
from filterd.web import auth, requests, sign_in
from filterd.web.render import language
from tests.harness import ROOT, TOKEN
from tests.review.desk import Visitor, digest_settings, mail


@pytest.fixture
def desk(desks):
    desk = desks(**digest_settings())
    desk.site.start()
    return desk


def test_no_route_answers_a_stranger_or_a_forged_form(desk):
    id = desk.hold(mail("机密内容"))
    app = aiohttp.Application()
    web.mount(app, SimpleNamespace(store=None))
    routes = [(route.method, route.resource.canonical) for route in app.router.routes()]
    assert len(routes) > 20
    stranger, forger, operator = Visitor(desk.site), Visitor(desk.site), Visitor(desk.site)
    other_csrf = Visitor(desk.site).sign_in("another").csrf
    forger.cookie = (
        operator.sign_in().cookie.swapcase().replace("FILTERD_SESSION", "filterd_session")
    )
    assert forger.cookie != operator.cookie
    form = {"action": "delete", "pick": id, "id": id}
    for method, route in routes:
        if route == "/sign-in":
            continue
        path = f"{re.sub('{.*}', id, route)}?id={id}"
        for visitor in (stranger, forger):
            response = visitor.ask(path, form if method == "POST" else None, method=method)
            assert response.status in (401, 403) and "机密" not in response.text, path
        if method == "POST":
            for csrf in ("", other_csrf, "é"):
                assert operator.ask(path, {**form, "csrf": csrf}).status in (401, 403), path
    genuine = {**form, "csrf": operator.csrf}
    assert operator.ask("/decide", genuine, Sec_Fetch_Site="same-site").status == 403
    assert desk.states(id) == {"ann@corp.example": "held"}
    assert operator.ask("/decide", genuine).status == 303
    assert desk.states(id) == {"ann@corp.example": "deleted"}


def test_the_cookie_the_policy_and_where_a_sign_in_leads(desk):
    visitor = Visitor(desk.site)
    assert 'value="./?shelf=tagged"' in visitor.ask("/?shelf=tagged").text
    for wanted, reached in [
        ("rules?a=b", "rules?a=b"),
        ("//else.example", "./"),
        ("./\r\nA: b", "./"),
    ]:
        response = visitor.ask("/sign-in", {"token": TOKEN, "next": wanted})
        assert response.headers["Location"] == reached
    assert {"HttpOnly", "SameSite=Lax"} <= set(response.headers["Set-Cookie"].split("; "))
    policy = visitor.ask("/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    visitor.sign_in("名" * 99)
    assert f">{'名' * sign_in.MAX_NAME}<" in visitor.ask("/").text
    visitor.post("/sign-out")
    assert visitor.ask("/").status == 401


def test_sign_in_tries_are_limited(desk):
    visitor = Visitor(desk.site)
    for _ in range(auth.MAX_TRIES):
        assert visitor.ask("/sign-in", {"token": "guess"}).status == 401
    refusal = visitor.ask("/sign-in", {"token": TOKEN})
    assert refusal.status == 429 and 0 < int(refusal.headers["Retry-After"]) <= auth.TRY_SECONDS


def test_a_session_holds_on_another_node_until_the_token_changes(desks, postgres):
    store = postgres.database()
    first, second = (desks(http={}, store=store).site.start() for _ in range(2))
    link = web.sign_in_link(SimpleNamespace(store=desks(store=store).store, token=TOKEN), "")
    there, here = Visitor(first), Visitor(second)
    assert there.ask(link[:-1]).status == 401
    assert there.ask(link).headers["Location"] == "./"
    assert here.ask(link).status == 401
    here.cookie = there.cookie
    assert here.ask("/").status == 200
    copied = Visitor(second)
    copied.cookie = (leaving := Visitor(first).sign_in()).cookie
    assert copied.ask("/").status == 200
    leaving.post("/sign-out")
    assert copied.ask("/").status == 401
    second.stop()
    second.configure(http={"token": "another"})
    second.start()
    assert here.ask("/").status == 401


def test_bad_requests_get_a_page_that_names_the_cause(desk):
    operator = Visitor(desk.site).sign_in()
    for path, status in [
        ("/?skip=-1", 400),
        ("/?search=%ff%00", 400),
        ("/?released=" + "9" * 5000, 400),
        ("/message", 400),
        ("/message?id=unknown", 404),
        ("/original?id=unknown", 404),
        ("/mine?link=%ff.%ff.%ff", 403),
    ]:
        response = operator.ask(path)
        assert (response.status, 'role="alert"' in response.text) == (status, True), path
    assert operator.ask("/decide", b"\xff").status == 400
    assert operator.ask("/sign-in", b"a" * (requests.MAX_FORM_BYTES + 1)).status == 413
    assert operator.post("/overview", text=" ", label="spam").status == 400
    assert operator.post("/decide", action="spam").status == 303


def test_a_ticket_is_for_one_key_one_purpose_and_a_while():
    ticket = signing.issue(b"key", "session", "林.a", 60)
    assert signing.holder(b"key", "session", ticket) == ("林.a", False)
    assert signing.holder(b"key", "recipient", ticket) is None
    assert signing.holder(b"other", "session", ticket) is None
    assert signing.holder(b"key", "session", signing.issue(b"key", "session", "a", -1)) == (
        "a",
        True,
    )


@pytest.mark.parametrize(
    ("header", "chosen"),
    [
        ("", "en"),
        ("zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        ("en-US,en;q=0.9,zh-CN;q=0.8", "en"),
        ("fr, en;q=0.2, ZH-tw; q=0.5", "zh"),
        ("de", "en"),
    ],
)
def test_the_language_is_the_browsers(header, chosen):
    assert language(header) == chosen


def test_each_phrase_has_its_chinese_and_none_is_left_over():
    chinese = tomllib.loads((ROOT / "filterd/data/zh.toml").read_text("utf-8"))
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("filterd/web/templates/*"))
    said = {found[1] for found in re.findall(r"""\b_\((["'])(.+?)\1[,)]""", pages)}
    assert said <= set(chinese)
    code = "".join(file.read_text("utf-8") for file in ROOT.glob("filterd/**/*.py"))
    assert [phrase for phrase in set(chinese) - said if f'"{phrase}"' not in code] == []
    for english, phrase in chinese.items():
        assert set(re.findall(r"\{\w+\}", english)) == set(re.findall(r"\{\w+\}", phrase))
