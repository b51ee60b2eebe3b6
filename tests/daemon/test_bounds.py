"""The limits that take too long, or too much, to reach at their real values."""

import asyncio
import random
import signal
import smtplib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from filterd.pipeline import group_commit
from tests.daemon.patching import patched
from tests.harness import listening, until
from tests.mail.clients import Milter, Smtp
from tests.peers.postgres import Postgres
from tests.peers.smtp import Sink
from tests.samples import HAM, held_mail, mail


@pytest.mark.parametrize(("name", "value"), [("MAX_WAITING_COPIES", 3), ("MAX_WAITING_BYTES", 30)])
def test_holds_behind_a_stalled_store_are_bounded(monkeypatch, name, value):
    monkeypatch.setattr(group_commit, name, value)
    moving, ends = threading.Event(), []
    store = SimpleNamespace(quarantine=SimpleNamespace(keep=lambda *_: moving.wait() and set()))

    async def hold_six():
        group = group_commit.GroupCommit(store, lambda: 1000)
        sms = SimpleNamespace(channel="sms")
        for number in range(6):
            group.keep(SimpleNamespace(id=number, kept="held", size=10, message=sms), ends.append)
            await asyncio.sleep(0.01)
        moving.set()
        await group.finish()

    asyncio.run(hold_six())
    assert [str(end) for end in ends] == ["the store is not keeping up"] * 2 + ["None"] * 4


@pytest.mark.parametrize(("gateway", "client"), [("smtp", Smtp), ("milter", Milter)])
def test_an_address_too_long_to_store_is_refused_alone(site, engine, gateway, client):
    with Sink() as sink:
        one = site(**engine, **{gateway: {}}, mail={"relay": sink.address}).start()
        longest = random.Random(0).randbytes(995).hex() + "@mx.test.x"
        with client(one.settings[gateway]["listen"]) as peer:
            assert "553 5.1.3" in str(peer.send(held_mail(), [f"x{longest}"]))
            peer.send(held_mail(), [longest])
    assert [entry["recipients"] for entry in one.held()] == [[longest]]


def test_a_store_that_hangs_defers_holds_and_cannot_keep_the_daemon(site, tmp_path):
    env = patched(
        tmp_path,
        "import filterd.pipeline.group_commit as k, filterd.daemon.process as p\n"
        "k.COMMIT_SECONDS, p.FINISH_SECONDS, p.STUCK_SECONDS = 4, 2, 2\n",
    )
    with Postgres() as server, Sink() as sink:
        one = site(store=server.database(), smtp={}, http={}, mail={"relay": sink.address})
        one.broken = True
        one.start(env=env)
        with Smtp(one.settings["smtp"]["listen"]) as peer:
            # On a busy machine even a sound store may miss the shortened limit.
            until(lambda: peer.send(held_mail()).startswith("250"))
            with server.frozen():
                replies = [peer.send(raw)[:3] for raw in (held_mail(), held_mail(), mail(HAM[0]))]
                assert replies == ["451", "451", "250"]
                assert (one.http("/healthz")[0], one.http("/metrics")[0]) == (503, 200)
                one.process.terminate()
                assert one.process.wait(60) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reload_that_hangs_does_not_put_off_sigterm(site, tmp_path, workers):
    stuck = tmp_path / "stuck"
    env = patched(
        tmp_path,
        "import sys, threading, filterd.pipeline.services as s\n"
        f"if ('filterd.daemon.worker' in sys.orig_argv) == {workers > 1}:\n"
        f"    s.Services.configure = lambda *_: (open('{stuck}', 'w'), threading.Event().wait())\n",
    )
    one = site(milter={}, workers=workers).start(env=env)
    everyone = [psutil.Process(one.process.pid), *psutil.Process(one.process.pid).children()]
    try:
        one.process.send_signal(signal.SIGHUP)
        until(stuck.exists)
        one.process.terminate()
        until(lambda: not listening(one.port("milter")))
    finally:
        for process in everyone:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_silent_worker_is_replaced(site, tmp_path):
    # The limit is shortened only once the workers serve, since a start can be slow.
    env = patched(
        tmp_path,
        "import filterd.daemon.workers as w\n"
        "async def start(self, usual=w.Workers.start):\n"
        "    await usual(self)\n"
        "    w.SILENT_SECONDS = 5\n"
        "w.Workers.start = start\n",
    )
    one = site(http={}, workers=2).start(env=env)
    hung = psutil.Process(one.process.pid).children()[0]
    hung.suspend()
    assert until(lambda: one.events("worker_died"))[0]["status"] == "-9"
    until(lambda: not hung.is_running())
    until(lambda: len(psutil.Process(one.process.pid).children()) == 2)


def test_a_mail_that_cannot_be_finished_at_sigterm_is_not_acknowledged(site, tmp_path):
    with Sink() as sink, ThreadPoolExecutor() as threads:
        one = site(smtp={}, mail={"relay": sink.address})
        one.start(env=patched(tmp_path, "import filterd.daemon.process as p\np.FINISH_SECONDS = 1"))
        sink.stall.add(".")
        client = smtplib.SMTP("127.0.0.1", one.port("smtp"), "client", timeout=60)
        sending = threads.submit(client.sendmail, "a@example.com", ["b@example.org"], mail(HAM[0]))
        until(lambda: sink.stalled)
        one.stop()
        assert isinstance(sending.exception(), smtplib.SMTPException)
        assert getattr(sending.exception(), "smtp_code", 400) // 100 == 4
        assert (one.process.returncode, len(one.events("unfinished"))) == (0, 1)
