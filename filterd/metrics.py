"""What each process counts for Prometheus."""

from functools import cache

from prometheus_client import Counter, Histogram

_MESSAGES = Counter("filterd_messages", "Messages given a verdict.", ["gateway", "action"])
_SECONDS = Histogram(
    "filterd_screen_seconds",
    "Time from a whole message to its outcome, holding included.",
    ["gateway"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5),
)
_ERRORS = Counter("filterd_errors", "Failures, by what failed.", ["kind"])


@cache
def messages(gateway: str, action: str) -> Counter:
    return _MESSAGES.labels(gateway, action)


@cache
def seconds(gateway: str) -> Histogram:
    return _SECONDS.labels(gateway)


def count_error(kind: str) -> None:
    _ERRORS.labels(kind).inc()
