"""Importing, replacing and exporting lists, and how a process keeps up with the rules."""

import io
import shutil

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from filterd import config
from filterd.errors import InputError
from filterd.learning.sources.files import Source
from filterd.learning.sources.patterns import read_patterns, write_patterns
from filterd.pipeline import live_rules
from filterd.pipeline.live_rules import LiveRules
from filterd.policy.rules import Rule
from filterd.policy.scope import Envelope
from filterd.store import Store
from filterd.store import rules as stored
from tests.samples import event

NUMBERS = {"13800138000", "13900139000"}


def read(name, content, kind="to"):
    data = content if isinstance(content, bytes) else content.encode()
    return read_patterns(Source(name, io.BytesIO(data)), kind)


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff13800138000\r\n\r\n +86 139-0013-9000 \r\n13800138000"),
        ("a.txt", "# opted out\n１３８００１３８０００\r13900139000".replace("\r", "\n")),
        ("a.txt", "13800138000\r13900139000\r"),
        ("a.txt", "13800138000.0,\n13900139000,\n"),
        ("a.txt", "手机号\t姓名\n13800138000\t甲\n13900139000\t乙\n".encode("utf-16")),
        (
            "a.csv",
            "退订名单（一月）,\n,\n姓名,手机号码\n甲,13800138000\n丙,\n乙,13900139000\n".encode(
                "gbk"
            ),
        ),
        ("a.CSV", 'Name;Phone Number\n"A; B";="13800138000"\nC;\'13900139000\n'),
        (
            "a.xlsx",
            workbook(["退订"], [], ["日期", "号码"], ["1-2", 13800138000], [None, "13900139000"]),
        ),
    ],
    ids=range(8),
)
def test_a_list_reads_the_same_however_it_was_saved(name, content):
    assert read(name, content) == NUMBERS


def test_a_phrase_that_could_be_a_heading_is_never_dropped_in_silence():
    with pytest.raises(InputError, match="line 3: '敏感词' may be a heading"):
        read("a.txt", "赌博\n色情\n敏感词\n贷款\n", "phrase")
    for phrases in (["敏感词", "贷款"], ["赌博", "pattern"], ["赌博"]):
        assert read("a.txt", write_patterns(phrases, "phrase"), "phrase") == set(phrases)


def test_an_import_does_not_reverse_a_rule(site):
    one, command = site(), ["rules", "add", "block", "sender", "--file", "-"]
    one.run("rules", "add", "allow", "sender", "95588")
    assert "reverse rule 1" in one.run(*command, input="170\n95588\n", ok=False).stderr
    assert [rule["effect"] for rule in one.lines("rules", "list", "--json")] == ["allow"]


def test_a_phrase_keeps_its_marks():
    assert read("a.txt", "敏感词\n好，再见\na, b\n#话题#\n# note\n", "phrase") == {
        "好，再见",
        "a, b",
        "#话题#",
    }
    assert read("a.csv", 'keyword,since\n"a, b",2026\n', "phrase") == {"a, b"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("13800138000\n1.39E+10\n", "line 2: '1.39E+10': a spreadsheet"),
        ("13800138000,13900139000\n", "line 1: has several columns"),
        ("手机,电话\n13800138000,13900139000\n", "more than one column"),
        ("a\nb\nc\nd\ne\n", "and 2 more"),
        ('13800138000\n"139\n', "line 2: a quoted cell"),
    ],
)
def test_a_list_in_doubt_is_refused_with_its_line(content, cause):
    with pytest.raises(InputError) as refusal:
        read("a.csv", content)
    assert cause in str(refusal.value)


def test_a_list_is_imported_whole_replaced_and_exported(site, engine, tmp_path):
    def load(text, *options, ok=True):
        return one.run("rules", "add", "block", "to", "--file", "-", *options, input=text, ok=ok)

    def action(number):
        return one.lines("check", "--json", "--recipient", number, "你好")[0]["action"]

    one, many = site(**engine), "".join(f"138{n:08}\n" for n in range(3000))
    assert "line 3001" in load(f"{many}li\n", ok=False).stderr
    assert one.lines("rules", "list", "--json") == []
    assert "3,000 added" in load(many, "--list", "退订").stdout
    assert "list  block to (3,000) in the list 退订" in one.run("rules", "list").stdout
    assert "another effect" in load(many, "--list", "退订", "--account", "a", ok=False).stderr
    assert "empty" in load("\n", "--list", "退订", "--replace", ok=False).stderr
    assert one.run("rules", "export", "退订").stdout == many
    replaced = load("13800000007\n13900139000\n", "--list", "退订", "--replace")
    assert "1 added, 1 already there, 2,999 removed" in replaced.stdout
    assert list(map(action, ["13800000006", "13800000007"])) == ["pass", "quarantine"]
    numbers = load("1\n2\n13800000007\n").stdout.split()[-1]
    assert "3 rules" in one.run("rules", "remove", numbers).stdout
    assert action("13800000007") == "quarantine"
    one.run("rules", "remove", "--list", "退订")
    assert action("13800000007") == "pass"
    assert len(one.lines("quarantine", "history", "--json")) == 5


def test_the_api_does_the_same(site):
    one = site(http={}).start()
    rule = {
        "effect": "block",
        "kind": "link",
        "list": "a/b",
        "patterns": ["x.example", "y.example"],
    }
    assert one.http("/v1/rules", rule)[1]["added"] == 2
    assert (
        one.http("/v1/rules", rule | {"patterns": ["z.example"], "replace": True})[1]["removed"]
        == 2
    )
    assert one.http("/v1/lists/a%2Fb") == (200, "z.example\n")
    assert one.http("/v1/check", {"text": "见z.example"})[1]["reason"] == "rule 3: block link"
    [listed] = one.http("/v1/rules")[1]["rules"]
    assert one.http("/v1/rules", listed) == (200, listed)
    assert one.http("/v1/rules", listed | {"acount": "a"})[0] == 400
    assert one.http("/v1/lists/a%2Fb", method="DELETE") == (200, {"removed": 1})


def test_each_recipient_that_is_given_gets_the_rule_and_a_verdict(site):
    one, to = site(), ["--recipient", "a@x.example", "--recipient", "b@x.example"]
    assert (
        len(one.run("rules", "add", "block", "client", "10.0.0.0/8", *to).stdout.splitlines()) == 2
    )
    [verdict] = one.lines(
        "check", "--json", "--client", "10.1.2.3", *to, "--recipient", "c@x.example", "hi"
    )
    assert [own["fate"] for own in verdict["recipients"]] == ["held", "held", "deliver"]
    assert "not an IP address" in one.run("check", "--client", "x", "hi", ok=False).stderr


def effects(live):
    numbers = [str(number) for number in range(6)]
    deciding = live.book.deciding_early(Envelope("sms", "out", "", "", "", numbers))
    return {number: rule.effect for number, rule in deciding.items()}


def refreshed(live, store):
    live.refresh(store, store.counters()["rules"])
    return effects(live)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["allow", "block", "remove"]),
            st.sets(st.sampled_from("012345"), min_size=1),
        ),
        max_size=8,
    )
)
def test_following_changes_equals_reading_everything(site, engine, monkeypatch, steps):
    monkeypatch.setattr(stored, "MAX_CHANGES", 4)
    monkeypatch.setattr(live_rules, "MAX_RECENT", 2)
    one = site(**engine)
    store = Store(config.load(one.config))
    store.rules.remove(0, 2**62, event())
    live, wanted, ids = LiveRules(one.state, read_only=False), {}, {}
    for deed, numbers in steps:
        for number in sorted(numbers & wanted.keys()) if deed == "remove" else ():
            store.rules.remove(ids[number], ids[number], event())
            del wanted[number]
        for rule in (
            store.rules.add(Rule(deed, "to"), sorted(numbers), event()) if deed != "remove" else ()
        ):
            wanted[rule.pattern], ids[rule.pattern] = deed, rule.id
        offline = LiveRules(one.state, read_only=True)
        assert refreshed(LiveRules(one.state, read_only=True), store) == wanted
        assert refreshed(live, store) == wanted
        offline.load_copy()
        assert effects(offline) == wanted
    store.engine.close()


def test_an_index_that_is_damaged_or_from_another_store_is_built_again(site):
    ours, theirs = site(), site()
    for one, number in (ours, "1"), (theirs, "2"):
        one.run("rules", "add", "block", "to", "--file", "-", input=number)
    store, index = Store(config.load(ours.config)), ours.state / "rules.index"
    shutil.copy(theirs.state / "rules.index", index)
    assert refreshed(LiveRules(ours.state, read_only=False), store) == {"1": "block"}
    whole = index.read_bytes()
    index.write_bytes(whole[:30] + bytes([whole[30] ^ 1]) + whole[31:])
    assert refreshed(LiveRules(ours.state, read_only=False), store) == {"1": "block"}
    assert index.read_bytes() == whole
