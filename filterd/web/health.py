"""What a monitor is told: whether messages can be held, and the figures for Prometheus."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from filterd.errors import UnavailableError
from filterd.message import LABELS, carrier_of
from filterd.pipeline.services import Services

PROBE_SECONDS = 1
"""/healthz needs no token, so however often it is asked the store is probed once in this time."""

ANSWER_SECONDS = 6
_HUNG = "the store does not answer"


class Health(Collector):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._probe: asyncio.Task[str | None] | None = None
        self._probed, self._answers = 0.0, True
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._counted: Collector = REGISTRY
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            self._counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        self._registry.register(self._counted)
        self._carriers: asyncio.Task[dict[str, dict[str, object]]] | None = None
        self._carriers_until = 0.0

    async def trouble(self) -> str | None:
        """Why a message could not be held now, in words that give nothing away."""
        if not self._probe or (
            self._probe.done() and time.monotonic() > self._probed + PROBE_SECONDS
        ):
            self._probed = time.monotonic()
            self._probe = asyncio.create_task(asyncio.to_thread(self._trouble))
        await asyncio.wait([self._probe], timeout=self._probed + ANSWER_SECONDS - time.monotonic())
        return self._probe.result() if self._probe.done() else _HUNG

    def _trouble(self) -> str | None:
        services = self._services
        try:
            if services.store.is_full(services.settings.quarantine.max_bytes):
                return "the quarantine is full"
            services.store.probe()
        except UnavailableError:
            return "the store cannot be written"
        # A nearly full disk or quarantine can take the probe and still refuse a message.
        return "holding is failing" if services.screen.commits.failing() else None

    async def carriers(self) -> dict[str, dict[str, object]]:
        """Each carrier's state. It is read from the metrics, as another process may serve SMS."""
        if self._services.settings.carriers() and time.monotonic() > self._carriers_until:
            self._carriers_until = time.monotonic() + PROBE_SECONDS
            self._carriers = asyncio.create_task(asyncio.to_thread(self._read_carriers))
        return await asyncio.shield(self._carriers) if self._carriers else {}

    def _read_carriers(self) -> dict[str, dict[str, object]]:
        values = {
            (sample.name, sample.labels.get("carrier")): sample.value
            for family in self._counted.collect()
            for sample in family.samples
        }
        return {
            name: {
                "up": bool(values.get(("filterd_carrier_up", name), 1)),
                "binds": int(values.get(("filterd_carrier_binds", name), 0)),
            }
            for name in self._services.settings.carriers()
        }

    async def metrics(self) -> bytes:
        # While the store hangs, each scrape would leave another thread stuck in it.
        self._answers = await self.trouble() != _HUNG
        return await asyncio.to_thread(generate_latest, self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"filterd_{name}", meaning, labels=labels)

        age = gauge("model_age_seconds", "Time since the last fit.", "channel")
        unfitted = gauge("model_unfitted", "Changes to the examples since the fit.", "channel")
        holds = gauge("model_holds", "1 if the model may hold, 0 if it only tags.", "channel")
        examples = gauge("examples", "Stored examples.", "channel", "label")
        for channel, live in self._services.live.judge.channels.items():
            if live.fitted:
                age.add_metric([channel], time.time() - live.fitted)
            unfitted.add_metric([channel], live.unfitted)
            holds.add_metric([channel], live.holds)
            for label in LABELS:
                examples.add_metric([channel, label], live.examples[label])
        yield from (age, unfitted, holds, examples)

        size = gauge("quarantine_bytes", "Size of the kept messages.", "kept")
        limit = gauge("quarantine_limit_bytes", "Size at which holding is refused.")
        backlog = gauge("release_backlog", "Recipients whose release is not yet sent.")
        waiting = gauge("carrier_release_backlog", "The same for each carrier.", "carrier")
        settings = self._services.settings
        limit.add_metric([], settings.quarantine.max_bytes)
        with suppress(UnavailableError):
            if self._answers:
                counters = self._services.store.counters()
                for kept in ("held", "tagged"):
                    size.add_metric([kept], counters[f"{kept}.bytes"])
                routes = self._services.store.releases.backlog()
                backlog.add_metric([], sum(routes.values()))
                for name, table in settings.carriers().items():
                    own = settings.carrier_name(table)
                    counts = (n for route, n in routes.items() if carrier_of(route) == own)
                    waiting.add_metric([name], sum(counts))
        yield from (size, limit, backlog, waiting)
