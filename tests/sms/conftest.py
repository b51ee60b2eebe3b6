from contextlib import ExitStack
from functools import partial

import pytest

from tests.harness import Site
from tests.peers.sms_wire import SMPP, WIRES
from tests.peers.smsc import Smsc
from tests.sms.rig import Rig


@pytest.fixture(scope="session")
def shared_rigs(tmp_path_factory):
    """One for each protocol, started when first needed."""
    rigs = {}

    def get(wire):
        if wire not in rigs:
            make_site = partial(Site, tmp_path_factory.mktemp(wire.name))
            rigs[wire] = Rig(make_site, stack.enter_context(Smsc(wire)))
            stack.callback(rigs[wire].site.stop)
        return rigs[wire]

    with ExitStack() as stack:
        yield get


def _lend(rig):
    rig.begin()
    bugs = rig.site.events("bug")
    yield rig
    rig.end()
    assert rig.site.events("bug") == bugs


@pytest.fixture(params=WIRES, ids=lambda wire: wire.name)
def rig(request, shared_rigs):
    yield from _lend(shared_rigs(request.param))


@pytest.fixture
def smpp(shared_rigs):
    yield from _lend(shared_rigs(SMPP))


@pytest.fixture
def own_rig(site):
    """For a test with settings of its own, or one that stops the daemon or harms its store."""
    with ExitStack() as stack:

        def make(wire=SMPP, smsc=None, **settings):
            made = Rig(site, smsc or stack.enter_context(Smsc(wire)), **settings)
            stack.callback(made.store.engine.close)
            stack.callback(made.end)
            return made

        yield make
