"""Things expire by running time. Only this process's idea of the time is changed."""

import json
import time

import pytest

from filterd.config import DAY
from filterd.learning import learn
from filterd.message import Document
from filterd.review import upkeep
from filterd.store import Store, clock
from filterd.store.audit import Event
from filterd.store.journal import Entry
from tests.review.desk import Desk, mail
from tests.samples import TESTER


class Machine:
    """A desk on a machine whose clock and timer the test moves."""

    def __init__(self, desk, monkeypatch):
        self.desk, self.wrong, self.passed = desk, 0, 0
        now, timer = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: now() + self.passed + self.wrong)
        monkeypatch.setattr(time, "monotonic", lambda: timer() + self.passed)

    def run(self, days=0):
        self.passed += days * DAY
        upkeep.expire(self.desk.settings, self.desk.store)

    def restart(self):
        self.desk.store.engine.close()
        self.desk.store = Store(self.desk.settings)
        self.run()

    def hold(self, content=None, **more):
        self.desk._last = 0
        return self.desk.hold(content or mail("你好"), **more)

    def holds(self, id):
        return list(self.desk.states(id).values()) == ["held"]


@pytest.fixture
def machine(site, engine, monkeypatch):
    return Machine(Desk(site(**engine), None), monkeypatch)


@pytest.fixture
def logged(monkeypatch):
    lines = []

    class Log:
        def info(self, event, **fields):
            lines.append(json.loads(json.dumps({"event": event, **fields})))

    monkeypatch.setattr(upkeep, "log", Log())
    return lines


def fill(machine):
    """Store one of each thing that expires."""
    desk, now = machine.desk, time.time()
    held = machine.hold()
    machine.hold(kept="tagged")
    machine.hold("你好", valid_until=now + 2 * DAY)
    desk.decide("delete", machine.hold())
    learn.report(desk.store, Event.new(TESTER, "teach"), "mail", Document("发票"), "ann", "spam")
    desk.store.traffic.add({(int(now // 3600), "sms", "pass"): 1})
    desk.store.correspondents.add({int(now // DAY) + 30: b"12345678"})
    facts = "sms", "smpp", "in", "", (), "", "", "", "", "", "", 0, "pass", "", "model", 0, ""
    desk.store.journal.add([Entry(now, *facts)])
    return held


def rows(store):
    tables = "parts", "journal", "reports", "events", "traffic", "correspondents"
    with store.engine.read() as transaction:
        found = {table: transaction.rows(f"SELECT count(*) FROM {table}")[0][0] for table in tables}
        return found, sorted(transaction.rows("SELECT id, state FROM recipients"))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_far_ahead_destroys_nothing_and_things_still_go_on_time(machine, logged, restarts):
    held = fill(machine)
    machine.run()
    before = rows(machine.desk.store)
    machine.wrong = 500 * DAY
    machine.restart() if restarts else machine.run()
    assert rows(machine.desk.store) == before
    [line] = logged
    assert line["event"] == "time_skipped" and line["seconds"] == pytest.approx(500 * DAY, abs=99)
    later = machine.hold()
    machine.run(days=29.9)
    assert machine.holds(held) and machine.holds(later)
    machine.run(days=0.2)
    assert not machine.holds(held) and not machine.holds(later)


def test_nor_does_it_at_the_first_start_after_an_upgrade(site, monkeypatch):
    machine = Machine(Desk(site(), None), monkeypatch)
    held = machine.hold()
    with machine.desk.store.engine.write() as transaction:
        transaction.run("DROP TABLE clock")
        transaction.run("DROP INDEX messages_retry")
        transaction.run("ALTER TABLE messages DROP COLUMN retry_key")
        transaction.run("DELETE FROM _sqlite_migrations WHERE name = 'm009_upkeep'")
    machine.wrong = 31 * DAY
    machine.restart()
    assert machine.holds(held)


@pytest.mark.parametrize("is_read", [False, True])
def test_what_is_held_while_the_clock_is_behind_gets_its_whole_time(machine, is_read):
    machine.run()
    machine.wrong = -31 * DAY
    held = machine.hold()
    if is_read:
        machine.run()
    machine.wrong = 0
    machine.run()
    machine.run(days=29.9)
    assert machine.holds(held)
    machine.run(days=0.2)
    assert not machine.holds(held)


def test_two_nodes_count_each_day_once(machine):
    other, held = Store(machine.desk.settings), machine.hold()
    for days in (0, 15, 14.9):
        machine.run(days)
        upkeep.expire(machine.desk.settings, other)
    assert machine.holds(held)
    other.engine.close()


def test_the_record_of_many_jumps_stays_short_and_safe(machine, monkeypatch):
    monkeypatch.setattr(clock, "MOST_STRETCHES", 4)
    held = machine.hold()
    for number in range(12):
        machine.wrong += (40 if number % 3 else -35) * DAY
        machine.run(days=1)
    assert machine.holds(held) and len(machine.desk.store.clock.read().stretches) == 4


def test_every_expiry_is_logged(machine, logged):
    held = fill(machine)
    for days in (0, 401, 401):
        machine.run(days)
    expired = {line.pop("id"): line for line in logged if line["event"] == "expired"}
    assert sorted(line["kept"] for line in expired.values()) == ["held", "held", "tagged"]
    assert expired[held] == {
        "event": "expired",
        "channel": "mail",
        "kept": "held",
        "sender": "wang@shop.example",
        "recipients": 1,
    }
    trimmed = {table for line in logged for table in line.get("rows", ())}
    assert trimmed >= rows(machine.desk.store)[0].keys()
