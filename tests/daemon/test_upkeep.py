"""`doctor`, `backup` and `move`. tests/store/test_restore.py has `restore`."""

import os
import pwd
import shutil
import sqlite3
from contextlib import closing

from filterd import config
from filterd.message import Document, Example
from filterd.store import Store
from tests.harness import free_port, need_root, until
from tests.samples import HAM, SPAM, held_mail, table, teach


def filled(site, sink, **settings):
    """A running site with examples, a rule and a held mail."""
    one = site(smtp={}, mail={"relay": sink.address}, **settings)
    one.run("train", table(one.folder))
    one.run("rules", "add", "block", "sender", "pest@example.com")
    one.start().send(held_mail())
    return one


def contents(one):
    return (
        one.held(),
        one.lines("rules", "list", "--json"),
        one.lines("check", "--json", "--lines", "-", input="\n".join(HAM + SPAM)),
    )


def faults(one):
    lines = one.run("doctor", ok=False).stdout.splitlines()
    return [f"{line} {lines[at + 1]}" for at, line in enumerate(lines) if line.startswith("FAULT")]


def test_doctor_passes_a_sound_site_and_tells_each_channels_state(site, sink, engine):
    report = filled(site, sink, **engine).run("doctor").stdout
    assert "sms counts: equal the 8 stored examples" in report
    assert "sms channel: only tags until it has learned 200 of each; 4 ham and 4 spam" in report


def test_doctor_creates_nothing(site):
    one = site(http={})
    one.run("doctor")
    assert not one.state.exists()


def test_doctor_names_each_fault_with_its_remedy(site):
    nowhere = f"127.0.0.1:{free_port()}"
    one = site(
        smtp={"tls_cert": "missing.pem"}, smpp={"upstream": nowhere}, mail={"relay": nowhere}
    )
    one.state.mkdir()
    one.state.chmod(0o755)
    found = faults(one)
    assert [line.split()[1] for line in found] == [
        "smtp:",
        "state:",
        "mail.relay:",
        "smpp.upstream:",
    ]
    assert f"chmod 700 {one.state}" in found[1]


def test_doctor_finds_counts_that_differ_and_its_remedy_mends_them(site):
    one = site(http={})
    one.run("train", table(one.folder))
    with closing(sqlite3.connect(one.state / "filterd.db")) as database, database:
        database.execute(
            "UPDATE examples SET document = (SELECT document FROM examples WHERE position = 8)"
            " WHERE position = 1"
        )
    [fault] = faults(one)
    one.run(*fault.split("`")[1].split()[1:])
    one.run("doctor")


def test_doctor_finds_a_damaged_database(site):
    one = site(http={})
    one.broken = True
    one.run("train", table(one.folder))
    with (one.state / "filterd.db").open("r+b") as file:
        file.write(b"garbage" * 100)
    assert "restore" in faults(one)[0]


def test_a_damaged_model_and_damaged_counts_are_rebuilt_from_the_examples(site):
    one = site(http={}, classifier={"starter": False})
    one.run("train", table(one.folder))
    [before] = one.lines("check", "--json", SPAM[0])
    (one.state / "sms.model").write_bytes(b"garbage")
    with closing(sqlite3.connect(one.state / "filterd.db")) as database, database:
        database.execute("UPDATE models SET model = x'00', counts = x'00'")
    assert one.lines("check", "--json", SPAM[0]) == [before]
    one.start()
    until(lambda: one.http("/v1/check", {"text": SPAM[0]})[1] == before, 120)


def test_what_root_writes_belongs_to_the_owner_of_the_state_folder(site):
    need_root("to write as one user for another")
    one, nobody = site(http={}), pwd.getpwnam("nobody")
    one.state.mkdir(mode=0o700)
    os.chown(one.state, nobody.pw_uid, nobody.pw_gid)
    one.run("train", table(one.folder))
    one.start().http("/healthz")
    owners = {file.name: file.stat().st_uid for file in one.state.iterdir()}
    assert "filterd.db-wal" in owners
    assert set(owners.values()) == {nobody.pw_uid}


def test_a_folder_that_is_in_other_use_keeps_its_mode(site):
    one = site()
    one.state.mkdir()
    one.state.chmod(0o1777)
    one.run("train", table(one.state))
    assert one.state.stat().st_mode & 0o7777 == 0o1777
    assert (one.state / "filterd.db").stat().st_mode & 0o777 == 0o600


def test_a_backup_of_a_running_site_restores_whole(site, sink, engine, tmp_path):
    one, file = filled(site, sink, **engine), tmp_path / "backup.db"
    one.run("backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert "exists" in one.run("backup", file, ok=False).stderr
    restored = site(mail={"relay": sink.address})
    restored.state.mkdir()
    shutil.copy(file, restored.state / "filterd.db")
    assert contents(restored) == contents(one)
    restored.run("quarantine", "release", restored.held()[0]["id"])
    assert sink.wait()[0].raw.endswith(held_mail())


def test_a_store_moves_into_postgres_whole(site, sink, postgres):
    one = filled(site, sink)
    before = contents(one)
    one.configure(store=postgres.database())
    assert "stop it first" in one.run("move", ok=False).stderr
    one.stop()
    assert "filterd move" in faults(one)[0]
    assert "filterd move" in one.run("serve", ok=False).stderr
    assert "8 examples" in one.run("move").stdout
    (one.state / "sms.model").unlink()
    assert not (one.state / "filterd.db").exists()
    assert contents(one) == before
    one.run("quarantine", "release", one.held()[0]["id"])
    assert sink.wait()[0].raw.endswith(held_mail())
    one.run("doctor")


def test_a_move_into_a_database_in_use_is_refused_and_changes_neither(site, postgres):
    one = site()
    one.run("train", table(one.folder))
    one.configure(store=postgres.database())
    one.broken = True
    store = Store(config.load(site(store=one.settings["store"]).config))
    teach(store, "sms", [Example(Document("你好"), "ham")])
    assert "has the store open" in one.run("move", ok=False).stderr
    store.engine.close()
    assert "already has examples" in one.run("move", ok=False).stderr
    assert len(store.examples.history("sms").examples) == 1
    assert (one.state / "filterd.db").exists()
