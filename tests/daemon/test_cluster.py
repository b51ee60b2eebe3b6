"""Three nodes on one PostgreSQL."""

import smtplib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from tests.harness import until
from tests.peers.postgres import Postgres
from tests.samples import HAM, SPAM, held_mail, mail, table

ODD = "紫色的长颈鹿在图书馆里慢慢地吃西瓜"


@pytest.fixture
def own_server():
    with Postgres() as server:
        yield server


def nodes(site, sink, url, count=3, **settings):
    made = [
        site(store=url, smtp={}, http={}, mail={"relay": sink.address}, **settings)
        for _ in range(count)
    ]
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda node: node.start(), made))


def send(node, raw, sender="a@example.com"):
    """Return the first digit of the reply."""
    try:
        node.send(raw, sender)
    except smtplib.SMTPDataError as refusal:
        return refusal.smtp_code // 100
    return 2


def verdict(node, text, **more):
    return node.http("/v1/check", {"text": text, **more})[1]


def test_what_one_node_learns_applies_on_all_and_only_one_refits(site, sink, postgres):
    cluster = nodes(site, sink, postgres.database())
    assert [verdict(node, ODD)["action"] for node in cluster] == ["pass"] * 3
    cluster[0].http("/v1/learn", {"text": ODD, "label": "spam"})
    until(lambda: all(verdict(node, ODD)["action"] == "tag" for node in cluster))
    cluster[1].run("rules", "add", "block", "sender", "1069")
    until(lambda: all("rule" in verdict(node, HAM[0], sender="1069")["reason"] for node in cluster))
    files = [node.state / "sms.model" for node in cluster]
    until(lambda: all(file.exists() for file in files), 120)
    first = files[0].read_bytes()
    until(lambda: not any(psutil.Process(node.process.pid).children() for node in cluster), 120)
    assert all(file.read_bytes() == first for file in files)


def test_a_message_released_on_two_nodes_at_once_is_delivered_once(site, sink, postgres):
    cluster = nodes(site, sink, postgres.database())
    for number in range(20):
        assert send(cluster[0], held_mail(f"Number {number}")) == 2
    ids = [entry["id"] for entry in cluster[2].held()]
    commands = [node.command("quarantine", "release", *ids) for node in cluster[1:]]
    for process in [subprocess.Popen(command) for command in commands]:
        process.wait(120)
    until(lambda: not cluster[0].held())
    for node in cluster:
        node.stop()
    assert len(sink.mails) == len({one.raw for one in sink.mails}) == 20


def test_without_postgres_ham_flows_holding_defers_and_nodes_recover(own_server, site, sink):
    first, second = nodes(site, sink, own_server.database(), 2, classifier={"starter": False})
    first.run("train", table(first.folder))
    first.run("rules", "add", "block", "sender", "pest@example.com")
    until(lambda: "rule" in verdict(second, "你好", sender="pest@example.com")["reason"])
    before = verdict(second, SPAM[0])
    assert before["action"] == "tag"
    own_server.stop()
    checked = second.run("check", "--json", "--sender", "pest@example.com", HAM[0])
    assert "rule 1" in checked.stdout and "this node's copy" in checked.stderr
    second.stop()
    second.start()
    for node in (first, second):
        assert verdict(node, SPAM[0]) == before
        assert send(node, mail(HAM[0])) == 2
        assert send(node, held_mail()) == send(node, mail(HAM[0]), "pest@example.com") == 4
        assert node.http("/healthz")[0] == 503
    own_server.start()
    for node in (first, second):
        assert send(node, held_mail()) == 2
        until(lambda node=node: node.http("/healthz")[0] == 200)
    assert (len(sink.mails), len(first.held())) == (2, 2)
    first.http("/v1/learn", {"text": ODD, "label": "spam"})
    until(lambda: verdict(second, ODD)["action"] == "tag")


def test_another_node_finishes_the_release_of_one_that_is_killed(site, sink, postgres):
    url = postgres.database()
    [first] = nodes(site, sink, url, 1)
    send(first, held_mail())
    sink.stall.add("DATA")
    releasing = subprocess.Popen(first.command("quarantine", "release", first.held()[0]["id"]))
    until(lambda: sink.stalled)
    for process in (releasing, first.process):
        process.kill()
        process.wait()
    sink.stall.clear()
    nodes(site, sink, url, 1)
    until(lambda: sink.mails, 90)
    assert sink.mails[0].raw.endswith(held_mail())


def test_another_node_refits_when_the_refitting_one_is_killed(site, sink, postgres):
    url = postgres.database()
    [first] = nodes(site, sink, url, 1)
    with psycopg.connect(url) as other:
        # This stops the trainer at the moment of publishing, with the refit lock in its hands.
        other.execute("LOCK TABLE models IN EXCLUSIVE MODE")
        first.http("/v1/learn", {"text": ODD, "label": "spam"})
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'models'::regclass"
        until(lambda: other.execute(waiting).fetchall(), 120)
        first.process.kill()
        first.process.wait()
    [second] = nodes(site, sink, url, 1)
    until(lambda: (second.state / "sms.model").exists(), 120)
    assert verdict(second, ODD)["action"] == "tag"
