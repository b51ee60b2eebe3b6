"""Roles, and a limit that holds on every route."""

import json
import re
from base64 import b64encode
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest

from filterd.message import Context
from filterd.web.server import Http
from tests.harness import until
from tests.review.desk import Visitor, mail
from tests.samples import held_mail

PASSWORD = "correct horse"
MINE, THEIRS = "ann@sub.mine.example", "hidden@theirs.example"
SECRET = re.compile("hidden|theirs|外人|notmine")


def add(site, name, role, *limits):
    site.run("users", "add", name, "--role", role, *limits, input=f"{PASSWORD}\n")


def signed_in(site, name):
    visitor = Visitor(site).sign_in(name, PASSWORD)
    visitor.basic = f"Basic {b64encode(f'{name}:{PASSWORD}'.encode()).decode()}"
    return visitor


def routes(desk):
    services = SimpleNamespace(store=None, settings=desk.settings)
    app = Http(services)._runner.app
    found = {(route.method, route.resource.canonical) for route in app.router.routes()}
    return sorted(each for each in found if each[0] != "HEAD" and "sign-" not in each[1])


def stored(desk):
    tables = "recipients", "rules", "examples", "reports", "users", "events", "reviewed"
    with desk.store.engine.read() as transaction:
        return {table: set(transaction.rows(f"SELECT * FROM {table}")) for table in tables}


def walk(desk, visitor, names):
    """Every route, with each of these for whatever it takes. Yields the answers."""
    for method, route in routes(desk):
        for name in names:
            fields = {"id": name, "list": name, "search": "", "campaign": "", "remove": name}
            fields |= {"pick": name}
            path = re.sub("{.*}", name, route)
            if route.startswith("/v1/"):
                rule = {"effect": "allow", "kind": "to", "patterns": ["1"], "account": "shop"}
                bodies = [
                    {"action": "spam", "ids": [name]},
                    {"action": "release", "campaigns": [name]},
                    {"action": "spam"},
                    {"ids": [name], "template": "{text}人"},
                    {"text": "你好", "label": "spam"},
                    {**rule, "list": name, "replace": True},
                    {**rule, "account": "", "list": ""},
                ]
                for body in bodies if method == "POST" else [None]:
                    sent = body and json.dumps(body).encode()
                    yield visitor.ask(path, sent, method=method, Authorization=visitor.basic)
            elif method == "GET":
                yield visitor.ask(f"{path}?{urlencode(fields)}")
            else:
                yield visitor.post(path, id=name, action="spam", pick=[name, f"*{name}"])
                yield visitor.post(
                    path,
                    **fields,
                    text="你好",
                    label="spam",
                    effect="allow",
                    kind="phrase",
                    pattern="你好",
                )


@pytest.fixture
def busy(desks, engine):
    """A site with something of every sort outside the limit, and the names of it all."""
    desk = desks(**engine, http={}, smtp={})
    site = desk.site.start()
    add(site, "hidden-admin", "admin")
    site.send(held_mail("外人"), "a@theirs.example", [THEIRS, "x@notmine.example"])
    site.send(held_mail("共同"), "a@shop.example", [MINE, THEIRS])
    until(lambda: len(site.lines("trace", "--json")) == 2)
    desk.shared, outside = (each["id"] for each in site.held())
    others = [
        desk.hold("外人", context=Context("out", "theirs")),
        desk.hold("外人", MINE),
        desk.hold(mail("外人"), THEIRS, sender="a@mine.example", kept="tagged"),
        desk.hold(mail("外人"), THEIRS, kept="sampled"),
    ]
    desk.own = desk.hold("自己的", context=Context("out", "Shop"))
    event = desk.decide("spam", desk.hold(mail("外人", "外人"), THEIRS)).event
    site.run("rules", "add", "block", "phrase", "外人")
    site.run("rules", "add", "block", "phrase", "外人", "--domain", "example")
    site.http(
        "/v1/rules", {"effect": "block", "kind": "sender", "patterns": [THEIRS], "list": "theirs"}
    )
    desk.names = [outside, *others, event, "1", "2", "3", "theirs", "hidden-admin"]
    return desk


def test_a_limited_user_sees_and_changes_nothing_outside_the_limit(busy):
    desk, site = busy, busy.site
    add(site, "Mei", "admin", "--domain", "Mine.example", "--account", "shop")
    mei = signed_in(site, "mei")
    mei.ask("/")
    before = stored(desk)
    answers = list(walk(desk, mei, desk.names[:-2]))
    assert {200, 303, 400, 403, 404} <= {answer.status for answer in answers}
    assert [found[0] for answer in answers if (found := SECRET.search(_shown(answer)))] == []
    list(walk(desk, mei, desk.names[-2:]))
    after = stored(desk)
    # The walk did make lists for her own account.
    assert {"shop" in row for row in after["rules"] - before["rules"]} == {True}
    assert {"mei" in row for row in after["events"] - before["events"]} == {True}
    assert all(
        before[t] == after[t] or (t in ("rules", "events") and before[t] < after[t]) for t in before
    )

    def asked(path):
        return json.loads(mei.ask(path, Authorization=mei.basic).text)

    assert [row["latest"]["id"] for row in asked("/v1/quarantine")["groups"]] == [
        desk.own,
        desk.shared,
    ]
    for query in (
        "search=theirs",
        "recipient=hidden",
        "search=外人",
        "shelf=tagged",
        "shelf=sampled",
    ):
        assert asked(f"/v1/quarantine?{quote(query, safe='=')}")["total"] == 0, query
    assert [entry["recipients"] for entry in asked("/v1/trace")["entries"]] == [[MINE]]
    assert asked("/v1/trace?search=hidden")["entries"] == []
    assert not SECRET.search(_shown(mei.ask(f"/message?id={desk.shared}")))
    mei.post("/decide", action="spam", pick=[desk.shared, desk.own])
    assert desk.states(desk.shared) == {MINE: "deleted", THEIRS: "held"}
    assert stored(desk)["examples"] == before["examples"] and desk.store.reports.count() == 1


def _shown(answer):
    """Without the markup's own words."""
    return re.sub(r'(?s)<(style|script)>.*?</\1>|[ "-]hidden[">=]', "", answer.text)


def test_a_viewer_changes_nothing(busy):
    add(busy.site, "vic", "viewer")
    vic, before = signed_in(busy.site, "vic"), stored(busy)
    assert any("外人" in answer.text for answer in list(walk(busy, vic, busy.names[::3])))
    assert stored(busy) == before and 'name="action"' not in _shown(vic.ask("/"))


def test_users_are_managed_and_a_change_signs_them_out(desks):
    site = desks(http={}).site.start()
    made = site.run("users", "add", "lin", "--role", "reviewer", input="").stdout.split()[-1]
    assert (
        "already" in site.run("users", "add", "LIN", "--role", "admin", input="", ok=False).stderr
    )
    assert "8 to" in site.run("users", "password", "lin", input="short\n", ok=False).stderr
    lin, admin = Visitor(site).sign_in("Lin", made), Visitor(site).sign_in()
    assert lin.ask("/users").status == 403 and "<nav>" in lin.ask("/users").text
    refusal = Visitor(site).ask("/sign-in", {"name": "lin", "token": "wrong"})
    assert refusal.status == 401 and 'value="lin"' in refusal.text

    admin.post(
        "/users", name="mei", password=PASSWORD, role="viewer", domains="a.example，B.example"
    )
    assert site.lines("users", "list", "--json")[1]["domains"] == ["a.example", "b.example"]
    mei = signed_in(site, "mei")
    assert mei.ask("/v1/trace", Authorization=mei.basic).status == 200
    admin.post("/users", name="mei", password="another one")
    site.run("users", "remove", "lin")
    assert [lin.ask("/").status, mei.ask("/").status] == [401, 401]
    assert mei.ask("/v1/trace", Authorization=mei.basic).status == 401
    assert PASSWORD.encode() not in b"".join(file.read_bytes() for file in site.state.glob("*.db*"))


def called(visitor, path):
    return json.loads(visitor.ask(path, Authorization=visitor.basic).text)


def test_a_limited_user_is_given_their_own_recipients_fate_and_reason(desks, engine):
    site = (desk := desks(**engine, http={}, smtp={})).site
    add(site, "mei", "reviewer", "--domain", "mine.example")
    for sender, to in [("a", MINE), ("b", THEIRS), ("c", THEIRS), ("c", MINE)]:
        site.run("rules", "add", "block", "sender", f"{sender}@shop.example", "--recipient", to)
    mei = signed_in(site.start(), "mei")
    for sender in "abc":
        site.send(mail(f"明天开会 {sender}"), f"{sender}@shop.example", [THEIRS, MINE])
    until(lambda: len(site.lines("trace", "--json")) == 3)
    entries = called(mei, "/v1/trace")["entries"]
    assert [(each["fate"], each["cause"], each["number"]) for each in entries] == [
        ("held", "rule", 4),
        ("deliver", "model", 0),
        ("held", "rule", 1),
    ]
    assert not SECRET.search(json.dumps(entries))
    shared, own = (row["latest"] for row in called(mei, "/v1/quarantine?grouped=false")["groups"])
    assert (shared["cause"], shared["number"], own["number"]) == ("rule", 4, 1)
    for path in ("/?grouped=false", "/trace", f"/message?id={shared['id']}"):
        page = mei.ask(path)
        assert page.status == 200 and not re.search("Rule [23]", page.text)
    desk.store.journal.trim(0, 0)
    assert called(mei, f"/v1/quarantine/{shared['id']}")["message"]["reason"] == "withheld"


def test_a_new_user_of_an_old_name_has_no_history(desks, engine):
    desk = desks(**engine, http={})
    site, id = desk.site.start(), desk.hold(mail("你好"), MINE)
    add(site, "mei", "reviewer", "--domain", "mine.example")
    mei = signed_in(site, "mei")
    mei.post("/decide", action=f"delete {id}")
    [event] = called(mei, "/v1/history")["events"]
    site.run("users", "remove", "mei")
    add(site, "mei", "reviewer", "--domain", "third.example")
    mei = signed_in(site, "mei")
    assert called(mei, "/v1/history")["events"] == []
    assert mei.post("/undo", id=event["id"]).status == 400
    assert desk.states(id) == {MINE: "deleted"}
