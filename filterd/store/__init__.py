"""Everything that filterd keeps. No SQL, connection or database type leaves this package.

Every call blocks, so the daemon makes them in threads. A failing store raises `UnavailableError`.
"""

from collections import Counter
from pathlib import Path

from filterd.config import Settings
from filterd.store import counters
from filterd.store.engine import Engine
from filterd.store.examples import Examples
from filterd.store.models import Models
from filterd.store.quarantine import Quarantine
from filterd.store.releases import Releases
from filterd.store.rules import Rules
from filterd.store.traffic import Traffic

FILE = "filterd.db"


def _engine(settings: Settings) -> Engine:
    from filterd.store.sqlite import Sqlite

    return Sqlite(Path(settings.state, FILE))


class Store:
    """Nothing is opened or created until the first query."""

    def __init__(self, settings: Settings) -> None:
        self.engine = engine = _engine(settings)
        self.examples = Examples(engine)
        self.models = Models(engine)
        self.quarantine = Quarantine(engine)
        self.releases = Releases(engine)
        self.rules = Rules(engine)
        self.traffic = Traffic(engine)

    @staticmethod
    def exists(settings: Settings) -> bool:
        return bool(settings.store) or Path(settings.state, FILE).exists()

    def counters(self) -> Counter[str]:
        with self.engine.read() as transaction:
            return counters.read(transaction)
