"""`filterd restore`, and copies of a store that take long."""

import gc
import os
import pwd
import sqlite3
from contextlib import closing

import psycopg
import pytest

from filterd import state
from filterd.errors import InputError, UnavailableError
from filterd.message import Document, Example
from filterd.store import Store, copying, restoring
from tests.harness import need_root
from tests.review.desk import Desk, mail
from tests.samples import teach


def backed_up(site, **settings):
    """A site with a held mail and an example in its backup."""
    desk = Desk(site(**settings), None)
    desk.site.state.mkdir(mode=0o700)
    desk.file, desk.backup = desk.site.state / "filterd.db", desk.site.folder / "backup.db"
    desk.first = desk.hold(mail("一"))
    teach(desk.store, "sms", [Example(Document("你好"), "ham")])
    copying.backup(desk.store.engine, desk.backup, lambda _: None)
    return desk


def restore(desk, file=None):
    desk.store.engine.close()
    desk.store = Store(desk.settings)
    return restoring.restore(file or desk.backup, desk.store.engine, desk.file, lambda _: None)


def test_it_takes_back_lessons_and_deletions_and_keeps_what_was_held_since(site, engine):
    desk = backed_up(site, **engine)
    desk.decide("delete", desk.first)
    later = desk.hold(mail("二"))
    teach(desk.store, "sms", [Example(Document("发票"), "spam")])
    desk.store.engine.close()
    gc.collect()  # It closes the connections of threads that have ended.
    said = desk.site.run("restore", desk.backup).stdout
    assert "carried over to it: 1." in said and "missing" not in said
    assert desk.examples("sms") == (1, 0)
    assert [*desk.states(desk.first).values(), *desk.states(later).values()] == ["held", "held"]
    assert desk.store.queue.content(later).original == mail("二")
    restore(desk, next(desk.site.state.glob("filterd.db.before-*")))
    assert desk.examples("sms") == (1, 1)


def test_it_is_refused_while_anything_has_the_store_open(site, engine):
    desk = backed_up(site, **engine)
    teach(desk.store, "sms", [Example(Document("发票"), "spam")])
    (other := Store(desk.settings)).probe()
    with pytest.raises(InputError, match="has the store open"):
        restore(desk)
    other.engine.close()
    with state.as_daemon(desk.site.state):
        assert "filterd*.socket" in desk.site.run("restore", desk.backup, ok=False).stderr
    assert desk.examples("sms") == (1, 1)


def test_it_is_refused_while_another_program_has_the_file_open(site):
    desk = backed_up(site)
    with closing(sqlite3.connect(desk.file)) as shell:
        shell.execute("SELECT * FROM counters").fetchall()
        with pytest.raises(InputError, match="has the store open"):
            restore(desk)


def test_nothing_can_open_the_store_meanwhile(site, engine):
    desk = backed_up(site, **engine)
    desk.store.engine.close()
    with Store(desk.settings).engine.alone(), pytest.raises(UnavailableError, match="restored"):
        desk.hold(mail("二"))
    desk.hold(mail("二"))


@pytest.mark.parametrize("keep", [0, 100, 20_000])
def test_a_damaged_backup_changes_nothing(site, keep):
    desk = backed_up(site)
    os.truncate(desk.backup, keep)
    with pytest.raises(InputError, match=r"backup\.db"):
        restore(desk)
    assert desk.examples("sms") == (1, 0) and not list(desk.site.state.glob("*restore*"))


@pytest.mark.parametrize("keep", [0, 20_000])
def test_a_damaged_store_is_set_aside(site, keep):
    desk = backed_up(site)
    desk.store.engine.close()
    os.truncate(desk.file, keep)
    restored = restore(desk)
    assert not restored.is_complete and restored.set_aside.stat().st_size == keep
    assert desk.examples("sms") == (1, 0)


def test_so_is_the_store_of_a_newer_version(site):
    desk = backed_up(site)
    with desk.store.engine.write() as transaction:
        transaction.run(
            "INSERT INTO _sqlite_migrations (migration_set, name, applied_at)"
            " VALUES ('filterd', 'm999_future', '')"
        )
    assert restore(desk).set_aside and desk.examples("sms") == (1, 0)


def test_a_new_machine_takes_a_backup(site, engine):
    file, desk = backed_up(site).backup, Desk(site(**engine), None)
    desk.site.run("restore", file)
    assert desk.examples("sms") == (1, 0)


def test_the_other_nodes_take_up_a_database_that_was_lost_and_restored(site, postgres):
    desk = backed_up(site, store=postgres.database())
    other = Desk(site(store=desk.settings.store), None)
    other.site.state.mkdir()
    other.store.probe()
    other.store.engine.close()
    with psycopg.connect(desk.settings.store) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    restore(desk)
    assert other.examples("sms") == desk.examples("sms") == (1, 0)


def test_another_sites_database_is_not_replaced(site, postgres):
    desk, other = (backed_up(site, store=postgres.database()) for _ in range(2))
    other.store.engine.close()
    desk.settings = type(desk.settings)(state=desk.settings.state, store=other.settings.store)
    with pytest.raises(InputError, match="another site's"):
        restore(desk)


def test_what_root_restores_belongs_to_the_owner_of_the_state_folder(site):
    need_root("to write as one user for another")
    desk, nobody = backed_up(site), pwd.getpwnam("nobody")
    for path in (desk.site.state, *desk.site.state.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    restore(desk)
    found = {
        (file.stat().st_uid, file.stat().st_mode & 0o777) for file in desk.site.state.iterdir()
    }
    assert found == {(nobody.pw_uid, 0o600)}


def test_a_backup_from_postgres_may_outlast_the_limit_on_idling(site, postgres):
    desk, during = backed_up(site, store=postgres.database()), set()

    def limit():
        connection = desk.store.engine._thread.connection
        return connection.execute("SHOW idle_in_transaction_session_timeout").fetchone()[0]

    copying.backup(desk.store.engine, desk.backup, lambda _: during.add(limit()))
    assert (during, limit()) == ({"0"}, "1min")
