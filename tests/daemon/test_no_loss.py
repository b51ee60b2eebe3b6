"""Whatever fails, every acknowledged message was delivered or is held."""

import os
import random
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.daemon.load import GATEWAYS, Load
from tests.harness import listening, need_root, until
from tests.samples import table

KILLS = int(os.environ.get("FILTERD_KILLS", "6"))


def counts(load, blocked, acknowledged):
    return [load.answers[gateway, blocked, acknowledged] for gateway in GATEWAYS]


def every_gateway(load, *, blocked, acknowledged):
    """Wait for one more such answer from each."""
    before = counts(load, blocked, acknowledged)
    until(lambda: all(map(int.__gt__, counts(load, blocked, acknowledged), before)), 90)


def ends_well(load):
    """Every gateway holds again, and nothing that was acknowledged on the way is lost."""
    with load.running():
        every_gateway(load, blocked=True, acknowledged=True)
        until(lambda: len(load.acknowledged) > 20, 90)
    load.site.stop()
    assert load.lost() == set()
    load.site.run("doctor")


def wait_for_a_refit(one, earlier):
    """On a busy machine the trainer can come and go unseen, so its line in the log counts too."""

    def has_begun():
        with suppress(psutil.Error):
            children = psutil.Process(one.process.pid).children()
            return any("filterd.daemon.trainer" in child.cmdline() for child in children)

    until(lambda: has_begun() or len(one.events("refit")) > earlier, 90)


@pytest.mark.timeout(300 + 30 * KILLS)
def test_sigkill_at_random(site, engine):
    chance = random.Random(1)
    with Load(site, **engine) as load:
        one = load.site
        for kill in range(KILLS):
            one.configure(workers=chance.choice([1, 1, 2]))
            daemon = psutil.Process(one.start().process.pid)
            # The daemon refits in a lull, so some rounds teach only once.
            lull = kill % 5 == 1
            victims, refits = [daemon], len(one.events("refit"))
            if lull:
                one.http("/v1/learn", {"text": f"第{kill}轮", "label": "ham"})
            elif kill % 2:
                training = one.command("train", table(one.folder))
                victims.append(psutil.Popen(training, stdout=subprocess.DEVNULL))
            with load.running(teaching=not lull):
                if lull:
                    wait_for_a_refit(one, refits)
                time.sleep(chance.uniform(0.05, 1.2))
                for victim in victims + daemon.children() * chance.randrange(2):
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
            psutil.wait_procs(victims[1:], 60)
            one.process.wait()
            until(lambda: not listening(one.port("http")) and not listening(one.port("smtp")), 60)
        one.start()
        ends_well(load)
        print(f"{KILLS} kills, {len(load.acknowledged)} acknowledged, none lost")


def survives(load, fault):
    """Under the fault ham passes and holding is deferred. Afterwards holding works again."""
    load.site.start()
    with load.running():
        every_gateway(load, blocked=True, acknowledged=True)
        with fault():
            every_gateway(load, blocked=True, acknowledged=False)
            every_gateway(load, blocked=False, acknowledged=True)
            until(lambda: load.site.http("/healthz")[0] == 503)
        every_gateway(load, blocked=True, acknowledged=True)
    assert counts(load, False, False) == [0] * len(GATEWAYS)
    ends_well(load)


def test_a_locked_database(site):
    with Load(site) as load:

        def locked():
            other = sqlite3.connect(load.site.state / "filterd.db", timeout=60)
            other.execute("BEGIN IMMEDIATE")
            return closing(other)

        survives(load, locked)


@pytest.fixture
def small_disk(tmp_path):
    need_root("to mount a small file system and fill it")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk(small_disk, site):
    @contextmanager
    def full():
        with (small_disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(2**20))
        yield
        (small_disk / "filler").unlink()

    with Load(site, state=str(small_disk)) as load:
        survives(load, full)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_model_file_cut_short_under_load(site, workers):
    with Load(site, workers=workers) as load:
        one = load.site
        one.run("train", table(one.folder))
        file = one.start().state / "sms.model"
        size = file.stat().st_size
        with load.running(teaching=False):
            every_gateway(load, blocked=True, acknowledged=True)
            os.truncate(file, size // 2)
            until(lambda: file.stat().st_size == size or one.process.poll())
        assert one.process.poll() is None and one.events("worker_died") == []
        ends_well(load)
        assert file.stat().st_size > size // 2
