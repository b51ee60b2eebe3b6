"""One `[[smpp]]` or `[[cmpp]]` table in a running daemon: its names, and its settings of now."""

from typing import cast

from filterd import metrics
from filterd.config.listeners import CarrierSettings
from filterd.log import log
from filterd.pipeline.services import Services


class Carrier:
    def __init__(self, listener: str, services: Services) -> None:
        self._listener, self._services = listener, services
        table = self.settings
        self.protocol = table.protocol
        self.name = services.settings.carrier_name(table)
        self.log = log.bind(gateway=self.protocol, carrier=self.name)
        self.metrics = metrics.carrier(listener)

    @property
    def settings(self) -> CarrierSettings:
        return cast(CarrierSettings, self._services.settings.listeners()[self._listener])

    def former_names(self) -> set[str]:
        """What it was called before it had a name, or before its store was shared."""
        tables = self._services.settings.carriers().values()
        is_only = sum(table.protocol == self.protocol for table in tables) == 1
        return {self.settings.upstream, *[self.protocol] * is_only} - {self.name}
