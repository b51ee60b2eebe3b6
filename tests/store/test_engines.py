"""What both engines promise."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from filterd import config
from filterd.errors import InputError, UnavailableError
from filterd.store import Store, counters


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
