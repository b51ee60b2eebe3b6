"""Counting in a window, in bounded memory and over all of a node's workers."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.pipeline import rates
from filterd.policy.limits import KEY_BYTES, Charge
from tests.harness import until


def charge(name, seconds=80):
    return Charge(blake2b(str(name).encode(), digest_size=KEY_BYTES).digest(), seconds)


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 2), st.integers(1, 5))))
def test_a_count_is_that_of_the_last_seven_to_eight_eighths_of_its_window(steps):
    table, now, sent = rates.Rates(), 1000.5, []
    with mock.patch.object(rates, "time") as clock:
        for wait, name, amount in steps:
            clock.monotonic.return_value = now = now + wait
            table.add(charge(name), amount)
            sent.append((now, name, amount))
            for key in range(3):
                least, most = (
                    sum(n for at, own, n in sent if own == key and now - at < span)
                    for span in (70, 80)
                )
                assert least <= table.counted(charge(key)) <= most


def test_a_crowded_table_forgets_the_quiet_and_keeps_the_flood(monkeypatch):
    monkeypatch.setattr(rates, "SLOTS", 64)
    table = rates.Rates()
    table.add(charge("flood", 1e6), 5)
    for number in range(5000):
        table.add(charge(number, 1e6), 1)
    assert table.counted(charge("flood", 1e6)) == 5
    assert Counter(table.counted(charge(n, 1e6)) for n in range(5000)) == {0: 5000 - 63, 1: 63}
    table.add(charge("flood", 1e6), -7)
    assert table.counted(charge("flood", 1e6)) == 0


def actions(site, *asked):
    return [site.http("/v1/check", {"text": "你好", **each})[1]["action"] for each in asked]


@pytest.mark.parametrize(
    ("per", "same", "other"),
    [
        ("recipient", [{"recipient": "a@b.c"}, {"recipient": "A+1@b.c"}], {"recipient": "b@b.c"}),
        ("account", [{"account": "li"}, {"account": "Li"}], {"account": "li", "direction": "in"}),
        ("sender", [{"sender": "13800138000"}, {"sender": "+8613800138000"}], {"sender": ""}),
        ("text", [{"text": "發票 1"}, {"text": "发*票1"}], {"text": "发票2"}),
    ],
)
def test_what_counts_as_the_same(site, per, same, other):
    one = site(http={}, limit=[{"per": per, "count": 1, "seconds": 3600}]).start()
    assert actions(one, same[0], other, same[1]) == ["pass", "pass", "quarantine"]


def test_workers_share_their_counts_and_a_reload_keeps_them(site):
    def reload(**settings):
        one.configure(**settings)
        one.process.send_signal(signal.SIGHUP)
        until(lambda: all(one.http("/v1/check", {"text": "a"})[1].get("policy") for _ in range(30)))

    def flood():
        with ThreadPoolExecutor(8) as clients:
            return Counter(clients.map(lambda _: actions(one, {"recipient": "1"})[0], range(200)))

    limit = {"per": "recipient", "count": 50, "seconds": 3600}
    one = site(http={}, workers=3, limit=[limit]).start()
    assert flood() == {"pass": 50, "quarantine": 150}
    reload(limit=[limit | {"count": 70}], policy=[{"name": "reloaded"}])
    assert flood() == {"pass": 20, "quarantine": 180}


def test_a_limit_opens_again_when_its_window_has_passed(site):
    one = site(http={}, limit=[{"per": "text", "count": 2, "seconds": 1}]).start()

    def last_of_three():
        return one.http("/v1/check", {"texts": ["你好"] * 3})[1]["verdicts"][-1]["action"]

    # On a busy machine the window can pass within one batch.
    until(lambda: last_of_three() == "quarantine")
    until(lambda: actions(one, {}) == ["pass"])
