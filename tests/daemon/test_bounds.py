"""The limits that take too long, or too much, to reach at their real values."""

import asyncio
import os
import smtplib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from filterd import keeper
from tests.harness import until
from tests.peers.smtp import Sink
from tests.samples import HAM, mail


def with_constant(tmp_path, module, name, value):
    """An environment in which the daemon has another value for a constant."""
    (tmp_path / "sitecustomize.py").write_text(f"import {module} as m\nm.{name} = {value}\n")
    return {**os.environ, "PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize(("name", "value"), [("MAX_WAITING_COPIES", 3), ("MAX_WAITING_BYTES", 30)])
def test_holds_behind_a_stalled_store_are_bounded(monkeypatch, name, value):
    monkeypatch.setattr(keeper, name, value)
    moving, ends = threading.Event(), []
    store = SimpleNamespace(quarantine=SimpleNamespace(keep=lambda *_: moving.wait() and set()))

    async def hold_six():
        group = keeper.Keeper(store, lambda: 1000)
        for number in range(6):
            group.keep(SimpleNamespace(id=number, kept="held", size=10), ends.append)
            await asyncio.sleep(0)
        moving.set()
        await group.finish()

    asyncio.run(hold_six())
    assert [str(end) for end in ends] == ["the store is not keeping up"] * 2 + ["None"] * 4


def test_a_silent_worker_is_replaced(site, tmp_path):
    one = site(http={}, workers=2)
    one.start(env=with_constant(tmp_path, "filterd.daemon.workers", "SILENT_SECONDS", 8))
    hung = psutil.Process(one.process.pid).children()[0]
    hung.suspend()
    assert until(lambda: one.events("worker_died"))[0]["status"] == "-9"
    assert not hung.is_running()
    until(lambda: len(psutil.Process(one.process.pid).children()) == 2)


def test_a_mail_that_cannot_be_finished_at_sigterm_is_not_acknowledged(site, tmp_path):
    with Sink() as sink, ThreadPoolExecutor() as threads:
        one = site(smtp={}, mail={"relay": sink.address})
        one.start(env=with_constant(tmp_path, "filterd.daemon.process", "FINISH_SECONDS", 1))
        sink.stall.add(".")
        client = smtplib.SMTP("127.0.0.1", one.port("smtp"), "client", timeout=60)
        sending = threads.submit(client.sendmail, "a@example.com", ["b@example.org"], mail(HAM[0]))
        until(lambda: sink.stalled)
        one.stop()
        assert isinstance(sending.exception(), smtplib.SMTPException)
        assert getattr(sending.exception(), "smtp_code", 400) // 100 == 4
        assert (one.process.returncode, len(one.events("unfinished"))) == (0, 1)
