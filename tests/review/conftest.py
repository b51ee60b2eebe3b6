import pytest

from tests.peers.smtp import Sink
from tests.review.browser import chromium
from tests.review.desk import Desk


@pytest.fixture
def desks(site):
    made = []
    with Sink() as sink:

        def make(**settings):
            settings["mail"] = {"relay": sink.address, **settings.get("mail", {})}
            made.append(Desk(site(**settings), sink))
            return made[-1]

        yield make
    for desk in made:
        assert not desk.store.queue.miscounted()
        desk.store.engine.close()


@pytest.fixture
def desk(desks, engine):
    """On each engine."""
    return desks(**engine)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
