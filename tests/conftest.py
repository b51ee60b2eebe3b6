import pytest
from hypothesis import settings

from tests.harness import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    """Makes installations. Each must end with no bug logged and with a consistent store."""
    made = []

    def make(**settings):
        made.append(Site(tmp_path / f"site{len(made)}", **settings))
        return made[-1]

    yield make
    for one in made:
        one.stop()
    for one in made:
        assert one.events("bug") == []
