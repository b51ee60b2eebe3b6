"""A store that is emptied, removed or swapped is never taken for a sound one, or for a new site."""

import os
import shutil
import smtplib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from filterd.errors import UnavailableError
from filterd.pipeline.live import LiveJudge
from filterd.store import Store, copying
from tests.harness import until
from tests.review.desk import Desk, mail
from tests.samples import held_mail


@pytest.fixture
def desk(site):
    """With the store open, and a mail in its file."""
    desk = Desk(site(), None)
    desk.site.broken = True
    desk.file, desk.first = desk.site.state / "filterd.db", desk.hold(mail("你好"))
    desk.store.engine.close()
    desk.store.probe()
    return desk


def anothers(desk):
    other = Desk(type(desk.site)(desk.site.folder / "other"), None)
    other.store.probe()
    other.store.engine.close()
    return other.site.state / "filterd.db"


def backup(desk):
    copying.backup(desk.store.engine, file := desk.site.folder / "backup.db", lambda _: None)
    return file


def blank(desk):
    with closing(sqlite3.connect(file := desk.site.folder / "blank.db")) as database:
        database.execute("VACUUM")
    return file


def overwrite(desk, source):
    # Not by opening it here, which would drop this process's locks on it.
    assert os.spawnlp(os.P_WAIT, "cp", "cp", source, desk.file) == 0


MISHAPS = {
    "removed": lambda desk: desk.file.unlink(),
    "emptied": lambda desk: os.truncate(desk.file, 0),
    "replaced by another site's": lambda desk: anothers(desk).rename(desk.file),
    "overwritten by another site's": lambda desk: overwrite(desk, anothers(desk)),
    "replaced by a blank database": lambda desk: blank(desk).rename(desk.file),
}
MISHAPS_IN_USE = MISHAPS | {
    "cut short": lambda desk: os.truncate(desk.file, 8192),
    "replaced by a backup": lambda desk: backup(desk).rename(desk.file),
    "overwritten by a backup": lambda desk: overwrite(desk, backup(desk)),
    "without its WAL": lambda desk: os.unlink(f"{desk.file}-wal"),  # noqa: PTH108
    "without its WAL's index": lambda desk: os.unlink(f"{desk.file}-shm"),  # noqa: PTH108
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_store_lost_while_closed_is_refused(desk, mishap):
    desk.store.engine.close()
    MISHAPS[mishap](desk)
    assert Store.exists(desk.settings)
    with pytest.raises(UnavailableError, match="filterd restore"):
        Store(desk.settings).probe()


@pytest.mark.parametrize("mishap", MISHAPS_IN_USE)
def test_a_store_lost_while_open_takes_no_more_mail_even_after_a_restart(desk, mishap):
    MISHAPS_IN_USE[mishap](desk)
    with ThreadPoolExecutor(1) as new_thread:
        assert "filterd restore" in str(new_thread.submit(desk.hold, mail("再见")).exception())
    for _ in range(2):
        with pytest.raises(UnavailableError, match="while in use"):
            desk.hold(mail("再见"))
    desk.store.engine.close()
    with pytest.raises(UnavailableError, match="filterd restore"):
        Store(desk.settings).probe()


def test_a_rescued_copy_restores_whole_and_is_not_offered_for_a_later_loss(desk):
    desk.file.unlink()
    with pytest.raises(UnavailableError, match="a copy was saved as"):
        desk.hold(mail("再见"))
    desk.store.engine.close()
    [rescued] = desk.site.state.glob("filterd.db.rescued-*")
    assert "may be missing" not in desk.site.run("restore", rescued).stdout
    assert desk.first in [entry["id"] for entry in desk.site.held()]
    desk.file.unlink()
    report = desk.site.run("doctor", ok=False).stdout
    assert "is missing" in report and "do as the error says" in report
    assert "a copy was saved" not in report


def test_a_whole_folder_that_is_removed_is_not_made_again(desk):
    shutil.rmtree(desk.site.state)
    with pytest.raises(UnavailableError, match="while in use"):
        desk.hold(mail("再见"))
    assert not desk.site.state.exists()


def test_an_empty_file_is_refused_on_a_site_that_has_no_note_of_its_store(desk):
    desk.store.engine.close()
    os.truncate(desk.file, 0)
    (desk.site.state / "store.id").unlink()
    with pytest.raises(UnavailableError, match="is empty"):
        Store(desk.settings).probe()


def test_removing_what_the_error_names_starts_afresh(desk):
    desk.store.engine.close()
    os.truncate(desk.file, 0)
    with pytest.raises(UnavailableError) as refusal:
        Store(desk.settings).probe()
    for file in str(refusal.value).rpartition("remove ")[2].split(" and "):
        os.unlink(file)  # noqa: PTH108
    Store(desk.settings).probe()


def test_a_backup_put_in_by_hand_and_a_vacuum_are_no_loss(desk):
    file = backup(desk)
    desk.store.engine.close()
    file.rename(desk.file)
    id = desk.hold(mail("你好" * 100_000))
    with closing(sqlite3.connect(desk.file, isolation_level=None)) as shell:
        shell.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        desk.store.probe()
        size = desk.file.stat().st_size
        shell.executescript(f"DELETE FROM parts WHERE id = '{id}'; VACUUM; PRAGMA wal_checkpoint")
    assert desk.file.stat().st_size < size
    desk.store.probe()
    assert desk.states(desk.first)


@pytest.mark.parametrize(
    "mishap",
    [
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        "TRUNCATE counters, rules, messages",
        "UPDATE counters SET value = value + 1 WHERE name = 'identity'",
    ],
)
def test_postgres_emptied_or_swapped_is_refused_and_the_nodes_copy_stays(site, postgres, mishap):
    desk = Desk(site(store=postgres.database()), None)
    desk.site.broken = True
    desk.site.state.mkdir()
    desk.store.probe()
    with psycopg.connect(desk.settings.store) as other:
        other.execute(mishap)
    for store in (desk.store, Store(desk.settings), desk.store):
        with pytest.raises(UnavailableError, match="filterd restore"):
            store.probe()
        store.engine.close()
    assert LiveJudge(desk.settings, Store(desk.settings)).outage
    assert not (desk.site.state / "rules.index").exists()


def test_a_daemon_defers_keeps_its_rules_and_loses_nothing_that_it_acknowledged(site, sink):
    one = site(smtp={}, http={}, mail={"relay": sink.address})
    one.run("rules", "add", "block", "sender", "pest@example.com")

    def defers():
        with pytest.raises(smtplib.SMTPDataError, match="451"):
            one.send(mail("你好"), "pest@example.com")
        assert one.send(mail("你好")) == {}
        until(lambda: one.http("/healthz")[0] == 503)

    one.start().send(held_mail())
    [acknowledged] = until(lambda: one.events("message"))
    (one.state / "filterd.db").unlink()
    defers()
    one.stop()
    one.start()
    defers()
    one.stop()
    error = [line["error"] for line in one.events("message") if "error" in line][-1]
    one.run("restore", error.split("saved as ")[1].partition(". ")[0])
    assert Desk(one, sink).states(acknowledged["id"]) == {"b@example.org": "held"}
