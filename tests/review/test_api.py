"""The JSON API, on both engines."""

from filterd.review.choices import MAX_CHOSEN
from filterd.review.view import MAX_PAGE
from filterd.store.filters import MAX_QUERY
from tests.review.desk import mail, summed


def test_the_api_does_what_the_pages_do(desks, engine):
    desk = desks(http={}, **engine)
    http, raw = desk.site.start().http, mail("本公司代开各类增值税发票")
    id, sms = desk.hold(raw), desk.hold("明天开会")
    page = http("/v1/quarantine?limit=1")[1]
    assert [group["latest"]["id"] for group in page["groups"]] == [sms] and page["more"]
    reading = http(f"/v1/quarantine/{id}")[1]
    assert reading["document"]["text"] == "本公司代开各类增值税发票" and reading["terms"]
    assert (round(reading["tag_above"], 6), round(reading["quarantine_above"], 6)) == (0.9, 0.99)
    assert http(f"/v1/quarantine/{id}/original") == (200, raw.decode())

    http("/v1/learn?label=spam", raw)
    assert http("/v1/check", raw)[1]["action"] == "tag"
    report = http("/v1/decisions", {"action": "release", "ids": [id, sms, "x"]})[1]
    assert [result["fate"] for result in report["results"]] == ["released", "queued", "absent"]
    assert desk.sink.mails[0].raw == raw
    assert http("/v1/check", raw)[1]["action"] == "pass"
    assert http(f"/v1/quarantine/{id}")[0] == 404
    overview = http("/v1/overview")[1]
    assert summed(overview, "corrections") == {"ham": 2}
    assert overview["waiting"] == {"held": 0, "tagged": 0, "releasing": 1}
    assert overview["channels"]["mail"]["state"] == "tagging"
    assert [event.deed for event in desk.store.audit.about(id)] == ["release"]
    assert http(f"/v1/history/{report['event']}/undo", {}) == (200, {"examples": 2, "restored": 1})

    rule = http("/v1/rules", {"effect": "block", "kind": "prefix", "pattern": "170"})[1]
    check = {"text": "你好", "sender": "17012345678"}
    verdict = http("/v1/check", check)[1]
    assert (verdict["action"], verdict["reason"]) == ("quarantine", "rule 1: block prefix 170")
    assert http("/v1/rules")[1] == {"rules": [rule]}
    assert http(f"/v1/rules/{rule['id']}", method="DELETE") == (200, rule)
    assert http("/v1/check", check)[1]["reason"] == "model"
    events = http("/v1/history")[1]["events"]
    assert [event["deed"] for event in events] == [
        "remove rule",
        "add rule",
        "undo",
        "cancel",
        "release",
        "teach",
    ]
    assert http(f"/v1/history?before={events[2]['id']}")[1]["events"] == events[3:]

    for path, body, cause in [
        ("/v1/quarantine?serch=a", None, "serch"),
        ("/v1/quarantine?since=yesterday", None, "since"),
        ("/v1/quarantine?search=%00", None, "search"),
        (f"/v1/quarantine?sender={'a' * (MAX_QUERY + 1)}", None, "sender"),
        (f"/v1/quarantine?limit={MAX_PAGE + 1}", None, "limit"),
        ("/v1/quarantine/%00", None, "id"),
        ("/v1/decisions", {"action": "delete", "id": "a"}, "id"),
        ("/v1/decisions", {"action": "delete", "ids": ["\ud800"]}, "ids"),
        ("/v1/decisions", {"action": "delete", "ids": ["a"] * (MAX_CHOSEN + 1)}, "ids"),
        ("/v1/decisions", {"action": "delete", "filter": {"serch": "a"}}, "serch"),
        ("/v1/rules", {"effect": "block", "kind": "phrase", "pattern": "\ud800"}, "printable"),
        ("/v1/history/unknown/undo", {}, "no such"),
    ]:
        status, answer = http(path, body)
        assert status == 400 and cause in answer["error"], path
    assert http(f"/v1/rules/{2**70}", method="DELETE")[0] == 400
