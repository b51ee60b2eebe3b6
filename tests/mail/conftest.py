import shutil

import pytest

from tests.harness import Site
from tests.mail.doors import Door
from tests.mail.samples import HAM, SPAM


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A state folder that knows the samples, so no test leans on the starter's opinion of them."""
    site = Site(tmp_path_factory.mktemp("taught"))
    for label, mail in (("ham", HAM), ("spam", SPAM)):
        (site.folder / f"{label}.eml").write_bytes(mail)
    site.run("train", "--ham", site.folder / "ham.eml", "--spam", site.folder / "spam.eml")
    return site.state


@pytest.fixture(scope="module")
def door(request, tmp_path_factory, taught):
    """Shared by a module's tests. They choose its kinds with `through`."""
    folder = tmp_path_factory.mktemp("door")
    shutil.copytree(taught, folder / "state")
    with Door(request.param, folder) as opened:
        yield opened


@pytest.fixture
def started(site, taught):
    """Starts a daemon of the test's own."""

    def start(**settings):
        one = site(**settings)
        shutil.copytree(taught, one.state)
        return one.start()

    return start
