"""What each process counts for Prometheus."""

from functools import cache
from typing import NamedTuple

from prometheus_client import Counter, Gauge, Histogram

from filterd.message import ACTIONS, Action

_MESSAGES = Counter("filterd_messages", "Messages given a verdict.", ["gateway", "action"])
_SECONDS = Histogram(
    "filterd_screen_seconds",
    "Time from a whole message to its outcome, holding included.",
    ["gateway"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5),
)
_ERRORS = Counter("filterd_errors", "Failures, by what failed.", ["kind"])

_CARRIER_UP = Gauge(
    "filterd_carrier_up",
    "0 if the last attempt to connect to the upstream failed.",
    ["carrier"],
    multiprocess_mode="max",
)
_BINDS = Gauge("filterd_carrier_binds", "Accepted binds.", ["carrier"], multiprocess_mode="max")
_CARRIED = Counter("filterd_carrier_messages", "Messages given a verdict.", ["carrier", "action"])
_RELEASED = Counter("filterd_carrier_released", "Messages released and accepted.", ["carrier"])
_THROTTLED = Counter("filterd_carrier_throttled", "Times that a release backed off.", ["carrier"])


class CarrierMetrics(NamedTuple):
    up: Gauge
    binds: Gauge
    messages: dict[Action, Counter]
    released: Counter
    throttled: Counter


def carrier(name: str) -> CarrierMetrics:
    _CARRIER_UP.labels(name).set(1)
    return CarrierMetrics(
        _CARRIER_UP.labels(name),
        _BINDS.labels(name),
        {action: _CARRIED.labels(name, action) for action in ACTIONS},
        _RELEASED.labels(name),
        _THROTTLED.labels(name),
    )


@cache
def messages(gateway: str, action: str) -> Counter:
    return _MESSAGES.labels(gateway, action)


@cache
def seconds(gateway: str) -> Histogram:
    return _SECONDS.labels(gateway)


def count_error(kind: str) -> None:
    _ERRORS.labels(kind).inc()
