"""What both engines promise."""

import asyncio
import fcntl
import re
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest

from filterd import config, state
from filterd.errors import InputError, UnavailableError
from filterd.pipeline.live import LiveJudge
from filterd.pipeline.rates import Rates
from filterd.pipeline.services import Services
from filterd.store import Store, counters
from tests.harness import free_port, need_root
from tests.samples import TESTER


@pytest.fixture
def one(site, engine):
    return site(**engine)


def opened(one):
    return Store(config.load(one.config))


def test_a_failed_transaction_leaves_nothing(one):
    store = opened(one)
    with pytest.raises(UnavailableError), store.engine.write() as transaction:
        counters.add(transaction, "half", 1)
        transaction.run("DELETE FROM nowhere")
    assert store.counters()["half"] == 0


def test_writers_that_start_together_on_a_new_store_lose_no_update(one):
    def add(_):
        store = opened(one)
        for _ in range(10):
            with store.engine.write() as transaction:
                counters.put(transaction, "sum", counters.add(transaction, "sum", 0) + 1)
        store.engine.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(4)))
    assert opened(one).counters()["sum"] == 40


def test_a_reader_has_one_view_and_does_not_wait_for_a_writer(one):
    reader, writer = opened(one), opened(one)
    reader.probe()
    with reader.engine.read() as view:
        with writer.engine.write() as transaction:
            counters.add(transaction, "late", 1)
            assert counters.read(view)["late"] == 0
        assert counters.read(view)["late"] == 0
    assert reader.counters()["late"] == 1


def test_a_lock_admits_one_at_a_time(one):
    entered = threading.Event()

    def enter():
        with opened(one).engine.lock("job"):
            entered.set()

    with opened(one).engine.lock("job"):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.5)
    assert entered.wait(30)


def test_a_store_from_a_newer_version_is_refused(one):
    one.broken = True
    one.configure(http={})
    with opened(one).engine.write() as transaction:
        if "store" in one.settings:
            transaction.run("INSERT INTO migrations VALUES ('m999_future')")
        else:
            transaction.run(
                "INSERT INTO _sqlite_migrations (migration_set, name, applied_at)"
                " VALUES ('filterd', 'm999_future', '')"
            )
    with pytest.raises(InputError, match="newer filterd"):
        opened(one).counters()
    for command in (["serve"], ["check", "你好"], ["quarantine", "list"]):
        [line] = one.run(*command, ok=False).stderr.splitlines()
        assert "newer filterd" in line


def test_a_wrong_url_does_not_show_its_password(site):
    one = site(store="postgresql://filterd:hunter2@[oops/db")
    one.broken = True
    error = one.run("quarantine", "list", ok=False).stderr
    assert "postgresql://" in error
    assert "hunter2" not in error


def test_too_old_a_sqlite_is_refused_before_anything_is_made(site, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    one = site()
    with pytest.raises(InputError, match=r"needs 3\.35 or later"):
        LiveJudge(config.load(one.config), opened(one))
    assert not one.state.exists()


def test_it_names_its_version(one):
    assert re.fullmatch(r"(SQLite|PostgreSQL) \d+\.[\d.]+", opened(one).engine.version())


def test_no_sqlite_connection_can_write_while_another_commits_and_checkpoints(site):
    """So the race that loses a commit as the WAL restarts has no two parties."""
    one, was_free = site(), []
    store = opened(one)
    store.probe()

    def try_lock(statement):
        with suppress(BlockingIOError), state.lock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
            was_free.append(statement)

    lock = one.state / "write.lock"
    store.engine._connection().set_trace_callback(try_lock)
    store.probe()
    assert was_free == []
    store.counters()
    assert was_free[-1] == "COMMIT"
    with ThreadPoolExecutor(1) as thread, state.lock(lock):
        writing = thread.submit(opened(one).probe)
        assert not wait([writing], 0.3).done
    writing.result()


@pytest.mark.parametrize("is_open", [False, True])
def test_check_works_on_a_read_only_state_folder(site, is_open):
    need_root("to mount a folder read-only")
    one, reader = site(), site()
    one.run("rules", "add", "block", "sender", "1069")
    if is_open:
        (store := opened(one)).probe()
    reader.state.mkdir()
    reader.broken = True
    subprocess.run(["mount", "--bind", "-o", "ro", one.state, reader.state], check=True)
    try:
        checked = reader.run("check", "--sender", "1069", "你好")
    finally:
        subprocess.run(["umount", "--lazy", reader.state], check=True)
    assert "rule 1" in checked.stdout and not checked.stderr
    if is_open:
        store.engine.close()


def test_check_gives_no_verdict_with_neither_the_store_nor_a_copy(site):
    one = site(store=f"postgresql://filterd@127.0.0.1:{free_port()}/down")
    one.broken = True
    assert "PostgreSQL" in one.run("check", "你好", ok=False).stderr


def test_a_stored_lesson_is_answered_as_stored_though_it_cannot_be_read_back(site, monkeypatch):
    def fail():
        raise UnavailableError("down")

    async def teach():
        services = Services(config.load(site().config), Rates(None))
        monkeypatch.setattr(services.store, "counters", fail)
        return services.teach(TESTER, "sms", "代开发票", "spam")

    assert asyncio.run(teach()).added == 1
