import gc
import os
import subprocess

import pytest
from hypothesis import settings

from filterd import config
from filterd.daemon import doctor
from filterd.store import Store
from tests.harness import Site, program
from tests.peers.postgres import Postgres
from tests.peers.smtp import Sink

# The tests run the command thousands of times, and each run would compile its source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Only the longest tests have a time limit of their own. Begun late, one would end alone."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_collection_finish():
    # A full collection of all that is loaded by now would stall a test while a daemon's timer runs.
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request):
    """Runs a test once on each engine. It is the settings that choose one: `site(**engine)`."""
    if request.param == "sqlite":
        return {}
    return {"store": request.getfixturevalue("postgres").database()}


@pytest.fixture
def sink():
    with Sink() as running:
        yield running


@pytest.fixture
def certificate(tmp_path):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    files = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    words = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl", "openssl"), *words.split(), "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.fixture
def site(tmp_path):
    """Makes installations. Each must end with no bug logged and with a consistent store.

    A test that leaves its settings or its store broken on purpose sets `broken` on the site.
    """
    made = []

    def make(**settings):
        made.append(Site(tmp_path / f"site{len(made)}", **settings))
        return made[-1]

    yield make
    for one in made:
        one.stop()
    for one in made:
        assert one.events("bug") == []
        if not one.broken and ((one.state / "filterd.db").exists() or "store" in one.settings):
            assert _faults(config.load(one.config)) == []


def _faults(loaded):
    store = Store(loaded)
    try:
        findings = doctor.examine_store(loaded, store)
        # These two are about the settings, and say nothing against the store.
        return [
            one for one in findings if one.mend and one.subject not in ("quarantine", "carriers")
        ]
    finally:
        store.engine.close()
