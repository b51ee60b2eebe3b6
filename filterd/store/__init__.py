"""Everything that filterd keeps. No SQL, connection or database type leaves this package.

Every call blocks, so the daemon makes them in threads. A failing store raises `UnavailableError`.
"""

from collections import Counter
from copy import copy
from importlib.util import find_spec
from pathlib import Path

from filterd.config import Settings
from filterd.errors import InputError
from filterd.store import consistency, counters, tally
from filterd.store.audit import Audit
from filterd.store.campaigns import Campaigns
from filterd.store.cancel import Cancels
from filterd.store.clock import Clock
from filterd.store.correspondents import Correspondents
from filterd.store.engine import Engine
from filterd.store.enquiries import Enquiries
from filterd.store.examples import Examples
from filterd.store.identity import Identity
from filterd.store.journal import Journal
from filterd.store.lessons import Lessons
from filterd.store.models import Models
from filterd.store.quarantine import Quarantine
from filterd.store.queue import Queue
from filterd.store.reach import EVERYTHING, Reach
from filterd.store.releases import Releases
from filterd.store.reports import Reports
from filterd.store.rules import Rules
from filterd.store.sms import Sms
from filterd.store.traffic import Traffic
from filterd.store.users import Users

FILE = "filterd.db"


def _engine(settings: Settings) -> Engine:
    # Imported here, because a process uses only one engine and psycopg may not be installed.
    if not settings.store:
        from filterd.store.sqlite import Sqlite

        return Sqlite(Path(settings.state, FILE))
    if not find_spec("psycopg"):
        raise InputError("store names PostgreSQL, so install filterd with its postgres extra")
    from filterd.store.postgres import Postgres

    return Postgres(settings.store, Identity(Path(settings.state)))


class Store:
    """Nothing is opened or created until the first query."""

    def __init__(self, settings: Settings) -> None:
        engine = _engine(settings)
        self.clock = Clock(engine)
        self.reach = EVERYTHING
        self._use(engine)

    def _use(self, engine: Engine) -> None:
        self.engine = engine
        self.audit = Audit(engine)
        self.campaigns = Campaigns(engine)
        self.cancels = Cancels(engine)
        self.correspondents = Correspondents(engine)
        self.enquiries = Enquiries(engine)
        self.examples = Examples(engine)
        self.journal = Journal(engine)
        self.lessons = Lessons(engine)
        self.models = Models(engine)
        self.quarantine = Quarantine(engine)
        self.queue = Queue(engine)
        self.releases = Releases(engine)
        self.reports = Reports(engine)
        self.rules = Rules(engine)
        self.sms = Sms(engine)
        self.traffic = Traffic(engine)
        self.users = Users(engine)

    def tallying(self, deleted: Counter[str]) -> "Store":
        """A view of the store that counts, in `deleted`, the rows it deletes from each table."""
        view = copy(self)
        view._use(tally.tallying(self.engine, deleted))
        return view

    def within(self, reach: Reach) -> "Store":
        """A view of the store for a limited user, with no message, rule or event beyond their
        reach.

        Decisions act only on the entries that `queue` returns, so they are limited too.
        """
        if not reach.is_limited:
            return self
        view, engine = copy(self), self.engine
        view.reach, view.audit, view.journal = reach, Audit(engine, reach), Journal(engine, reach)
        view.queue, view.rules = Queue(engine, reach), Rules(engine, reach)
        view.cancels = Cancels(engine, reach)
        return view

    @staticmethod
    def exists(settings: Settings) -> bool:
        """Whether the site has a store, or had one that is now lost."""
        folder = Path(settings.state)
        return bool(settings.store or Identity(folder).known()) or (folder / FILE).exists()

    @staticmethod
    def unmoved(settings: Settings) -> Path | None:
        """The SQLite file, if it is still there although the settings now name PostgreSQL."""
        file = Path(settings.state, FILE)
        return file if settings.store and file.exists() else None

    def counters(self) -> Counter[str]:
        with self.engine.read() as transaction:
            return counters.read(transaction)

    def probe(self) -> None:
        """Raise unless a commit reaches the disk."""
        with self.engine.write() as transaction:
            counters.add(transaction, "probes", 1)

    def is_full(self, limit: int) -> bool:
        """Whether the quarantine is so near `limit` bytes that messages will be refused."""
        return self.counters()["held.bytes"] > 0.99 * limit

    def faults(self) -> list[str]:
        return self.engine.faults() or [
            *consistency.faults(self.engine),
            *(f"the size of the {kept} messages is miscounted" for kept in self.queue.miscounted()),
        ]
