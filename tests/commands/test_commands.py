"""check, train, forget and model, run as a user runs them."""

import json
import os
import subprocess

import pytest

from filterd.message import GTUBE

SPAM, HAM = "发票优惠贷款赌场中奖返利代开秒批彩金", "明天开会晚饭回家孩子作业"
MAIL = (
    "From a@example.org Mon Apr 25 10:00:00 2005\nFrom: a@example.org\nSubject: =发票{0}\n"
    'X-Mailer: b\nContent-Type: text/html\n\n<a href="https://example.org/{0}">点击</a><p>领取\n\n'
)


def test_check_leaves_nothing_behind(site):
    one = site()
    [verdict] = one.lines("check", "--json", "代开增值税发票，点数优惠")
    assert list(verdict) == ["action", "probability", "score", "reason", "terms"]
    assert verdict["terms"]
    one.run("model")
    assert one.run("model", "export").stdout == ""
    assert not one.state.exists()


def test_train_check_and_forget(site, table, engine):
    one = site(classifier={"starter": False, "min_examples": 20}, **engine)
    said = one.run("train", table()).stdout
    assert "read 40 ham and 40 spam: 80 new" in said
    assert "tags and holds" in said
    assert "0 new, 80 already known" in one.run("train", "-", input=table().read_text()).stdout
    lines = f"{SPAM}\n\n{HAM}\x0c{HAM}\r\n{GTUBE}"
    verdicts = one.lines("check", "--json", "--lines", "-", input=lines)
    assert [each["action"] != "pass" for each in verdicts] == [True, False, False, True]
    assert not any(each.get("terms") for each in verdicts)

    assert "tags and holds" in one.run("train").stdout
    assert one.lines("check", "--json", "--lines", "-", input=lines) == verdicts
    assert "80 forgotten" in one.run("forget", table()).stdout
    assert one.lines("check", "--json", "-", input=SPAM)[0]["action"] == "pass"


def test_a_message_with_both_labels_is_reported(bare):
    assert "1 came with both labels" in bare.run("train", "-", input="spam,one\nham,one\n").stdout
    assert [each["label"] for each in bare.lines("model", "export")] == ["ham"]


def test_one_bad_row_teaches_nothing_from_any_file(bare, table, tmp_path):
    (tmp_path / "bad.csv").write_text("ham,one\nunsure,two\n")
    said = bare.run("train", table(), tmp_path / "bad.csv", ok=False).stderr
    assert said.count("\n") == 1
    assert "bad.csv, line 2: 'unsure'" in said
    assert bare.run("model", "export").stdout == ""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check"], "give a TEXT"),
        (["check", "--lines", "missing"], "missing: No such file"),
        (["check", "--mail", __file__, __file__], "before each file"),
        (["train"], "no stored examples"),
        (["train", "-", "--ham", "-"], "only once"),
        (["forget"], "name a TABLE"),
        (["model", "export", "examples.xlsx"], ".jsonl, .csv or .tsv"),
    ],
)
def test_a_wrong_command_gets_one_line(bare, words, cause):
    [line] = bare.run(*words, ok=False).stderr.splitlines()
    assert cause in line


def test_check_answers_a_pipe_line_by_line(bare):
    command = bare.command("check", "--json", "--lines", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for text, reason in ((HAM, "model"), (GTUBE, "gtube")):
            process.stdin.write(f"{text}\n".encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["reason"] == reason


def test_check_reads_lines_in_any_encoding(bare, table, tmp_path):
    bare.run("train", table())
    options = []
    for encoding in ("utf-8-sig", "gbk", "utf-16"):
        (tmp_path / encoding).write_text(f"{SPAM}\n{HAM}\n", encoding)
        options += "--lines", tmp_path / encoding
    scores = [each["score"] for each in bare.lines("check", "--json", *options)]
    assert scores[0] > 0 > scores[1]
    assert scores == scores[:2] * 3


def test_check_prints_one_inert_line_for_each_mail(bare, tmp_path):
    (tmp_path / "box").write_text("".join(MAIL.format(at) for at in range(450)))
    lines = bare.run("check", "--mail", tmp_path / "box").stdout.splitlines()
    assert [line.split()[2:] for line in lines] == [
        [f"{tmp_path}/box#{at + 1}", f"=发票{at}"] for at in range(450)
    ]
    [line] = bare.run("check", "red\x1b[31m\nquarantine").stdout.splitlines()
    assert "\x1b" not in line


def test_check_in_an_ascii_locale(bare):
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(bare.command("check", HAM), env=plain, capture_output=True)
    assert done.stdout.startswith(b"pass"), done.stderr


def test_check_applies_rules_to_the_envelope(bare):
    bare.run("rules", "add", "block", "sender", "13800000000")
    [verdict] = bare.lines("check", "--json", "--sender", "13800000000", HAM)
    assert verdict["action"] == "quarantine"


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_an_export_trains_another_site_alike(site, bare, table, tmp_path, name):
    (tmp_path / "box").write_text(MAIL.format(1) + MAIL.format(2))
    bare.run("train", "--old", table())
    bare.run("train", "--spam", tmp_path / "box")
    assert "82 examples" in bare.run("model", "export", tmp_path / name).stdout
    assert (tmp_path / name).stat().st_mode & 0o077 == 0
    assert "--force" in bare.run("model", "export", tmp_path / name, ok=False).stderr

    other = site(classifier={"starter": False})
    other.run("train", tmp_path / name)
    examples = other.lines("model", "export")
    assert examples == bare.lines("model", "export")
    assert examples[0]["links"] == ["https://example.org/1"]
    assert {(each["channel"], each["taught"] > 0) for each in examples} == {
        ("mail", True),
        ("sms", False),
    }


def test_model_shows_terms_and_previews_a_selection(bare, table):
    bare.run("train", table())
    [shown] = bare.lines("model", "--json", "--channel", "sms", "--top", "3")
    assert (shown["examples"], shown["holds"]) == ({"ham": 40, "spam": 40}, True)
    assert [each["weight"] > 0 for each in shown["terms"]["spam"]] == [True] * 3
    said = bare.run("model", "--channel", "sms", "--selection", "ig", "--top-terms", "10").stdout
    assert "ig (a preview) keeps 10 of" in said
    assert bare.lines("model", "--json", "--channel", "sms", "--top", "3") == [shown]
