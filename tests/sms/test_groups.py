"""The stages of a group of parts, under any order of parts, waits and verdicts, with no daemon."""

import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from filterd.gateways.sms.parts import Parts, Stage
from filterd.text import sms
from tests.peers.sms_wire import SMPP
from tests.sms.test_limits import Wire

BAD = "ab"
MOVES = {
    Stage.OPEN: set(Stage) - {Stage.GATHERING},
    Stage.PASSED: {Stage.PASSED, Stage.STOPPED},
    Stage.STOPPED: {Stage.STOPPED},
}


def passes(_, parts):
    return BAD not in sms.join(parts)


def shown(requests, total, *, keeps_first):
    """The texts that a handset puts together from these parts."""
    kept = {}
    for request in requests:
        number = request.part.place[2]
        if not (keeps_first and number in kept):
            kept[number] = request.part.content.decode()
        if len(kept) == total:
            yield "".join(kept[number] for number in sorted(kept))
            kept = {}


@given(
    st.integers(2, 4),
    st.lists(st.tuples(st.integers(0, 11), st.sampled_from("abc"), st.booleans()), max_size=14),
)
def test_each_part_is_judged_once_and_no_handset_can_put_a_bad_text_together(total, steps):
    came, forwarded, held = [], [], []

    def judge(group, requests):
        before = group.stage
        stopped = group.outcome or not passes(None, group.to_judge(requests, passes))
        fate = "held" if stopped else "deliver"
        outcome = SimpleNamespace(fate=fate, is_refused=False, is_delivered_to_all=not stopped)
        (held if stopped else forwarded).extend(requests)
        group.decided(requests, outcome)
        assert group.stage in MOVES[before]
        assert (group.stage is Stage.STOPPED) == bool(group.outcome)
        assert group.whole or group.stage is not Stage.PASSED

    async def run():
        wire, parts = Wire(), Parts(judge, passes)
        for number, letter, waits in steps:
            data = bytes([5, 0, 3, 0, total, number % total + 1]) + letter.encode()
            came.append(wire.request(SMPP.message(data, udhi=True, coding=1)))
            parts.add(came[-1], 1)
            if waits:
                parts.hurry(wire.client)
        parts.hurry(wire.client)

    asyncio.run(run())
    assert sorted(map(id, forwarded + held)) == sorted(map(id, came))
    for keeps_first in (True, False):
        assert not any(BAD in text for text in shown(forwarded, total, keeps_first=keeps_first))
    assert not held or set(BAD) <= {letter for _, letter, _ in steps}
