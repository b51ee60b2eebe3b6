"""Keeping a process's models, rules and correspondents up with the store.

The node keeps a copy of the first two in its state folder, so it filters while the store is
down, even across a restart. `refresh` blocks; scoring only ever reads the finished `judge`.
"""

import threading
from contextlib import suppress
from pathlib import Path

from filterd.config import Settings
from filterd.errors import InputError, UnavailableError
from filterd.learning.live import LiveModel, file_version
from filterd.message import CHANNELS, Channel
from filterd.pipeline.judge import Judge
from filterd.pipeline.live_correspondents import LiveCorrespondents
from filterd.pipeline.live_reports import LiveReports
from filterd.pipeline.live_rules import LiveRules
from filterd.policy.limits import Limits
from filterd.policy.policies import Policies
from filterd.store import Store, correspondents, reports
from filterd.text.domains import suffixes


class LiveJudge:
    """With `read_only` nothing is written, and a missing store is not created.

    A failing store then raises, unless `or_copy` is given and the node has its copy.
    """

    judge: Judge

    def __init__(
        self, settings: Settings, store: Store, *, read_only: bool = False, or_copy: bool = False
    ) -> None:
        self._store, self._read_only, self._or_copy = store, read_only, or_copy
        self.outage: UnavailableError | None = None
        """The store's failure, if that made it start from the node's copy."""
        self._lock = threading.RLock()
        self._rules = LiveRules(Path(settings.state), read_only=read_only)
        self.correspondents = LiveCorrespondents()
        self._reports = LiveReports()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Take up new settings whole, or raise and keep the old."""
        words_mark = file_version(settings.classifier.dictionary)
        models = {name: LiveModel(settings, name, read_only=self._read_only) for name in CHANNELS}
        with self._lock:
            try:
                if not self._read_only or Store.exists(settings):
                    self._catch_up(models)
            except UnavailableError as error:
                self.outage, book = error, self._rules.book
                self._rules.load_copy()
                if self._read_only and (not self._or_copy or self._rules.book is book):
                    raise
            self._swap(settings, Policies(settings), Limits(settings.limit), models)
            self._words_mark = words_mark

    def refresh(self) -> None:
        with self._lock:
            # The trainer always reads the current word list, so scoring must follow an edit too.
            with suppress(InputError):
                if file_version(self.judge.settings.classifier.dictionary) != self._words_mark:
                    self.configure(self.judge.settings)
            self._catch_up(self._models)
            judge = self.judge
            self._swap(judge.settings, judge.policies, judge.limits, self._models)

    def _catch_up(self, models: dict[Channel, LiveModel]) -> None:
        counters = self._store.counters()
        for model in models.values():
            model.refresh(self._store, counters)
        self._rules.refresh(self._store, counters["rules"])
        self.correspondents.refresh(self._store, counters[correspondents.COUNTER])
        self._reports.refresh(self._store, counters[reports.COUNTER])

    def _swap(
        self,
        settings: Settings,
        policies: Policies,
        limits: Limits,
        models: dict[Channel, LiveModel],
    ) -> None:
        current = {channel: model.current() for channel, model in models.items()}
        for live in () if self._read_only else current.values():
            # Built here, since on first use it would stall the loop.
            _ = live.model.recipe.words.trie, suffixes()
        self.judge = Judge(
            settings,
            policies,
            limits,
            current,
            self._rules.book,
            self.correspondents.known,
            self._reports.labels,
        )
        self._models = models
