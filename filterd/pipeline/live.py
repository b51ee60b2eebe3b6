"""Keeping a process's models and rules up with the store.

The node keeps a copy of both in its state folder, so it filters as before while the store is
down, even across a restart. `refresh` blocks; scoring only ever reads the finished `judge`.
"""

import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from filterd import state
from filterd.config import Settings
from filterd.errors import InputError, UnavailableError
from filterd.learning.live import LiveModel, file_version
from filterd.message import CHANNELS, Channel
from filterd.pipeline.judge import Judge
from filterd.policy.rulebook import Rulebook
from filterd.policy.rules import Rule
from filterd.store import Store


class LiveJudge:
    """With `read_only` nothing is written, and a missing store is not created."""

    judge: Judge

    def __init__(self, settings: Settings, store: Store, *, read_only: bool = False) -> None:
        self._store, self._read_only = store, read_only
        self._lock = threading.RLock()
        self._rules_file = Path(settings.state, "rules.json")
        self._rules_seen: int | None = None
        self._rules = Rulebook()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Take up new settings whole, or raise and keep the old."""
        words_mark = file_version(settings.classifier.dictionary)
        models = {name: LiveModel(settings, name, read_only=self._read_only) for name in CHANNELS}
        with self._lock:
            try:
                if not self._read_only or Store.exists(settings):
                    self._catch_up(models)
            except UnavailableError:
                if self._read_only:
                    raise
                with suppress(OSError, msgspec.DecodeError):
                    copy = msgspec.json.decode(self._rules_file.read_bytes(), type=list[Rule])
                    self._rules = Rulebook(copy)
            self._swap(settings, models)
            self._words_mark = words_mark

    def refresh(self) -> None:
        with self._lock:
            # The trainer reads the word list as it is now, so an edit to it is a new setting.
            with suppress(InputError):
                if file_version(self.judge.settings.classifier.dictionary) != self._words_mark:
                    self.configure(self.judge.settings)
            self._catch_up(self._models)
            self._swap(self.judge.settings, self._models)

    def _catch_up(self, models: dict[Channel, LiveModel]) -> None:
        counters = self._store.counters()
        for model in models.values():
            model.refresh(self._store, counters)
        if counters["rules"] != self._rules_seen:
            rules = self._store.rules.all()
            self._rules, self._rules_seen = Rulebook(rules), counters["rules"]
            if not self._read_only:
                with suppress(UnavailableError), state.lock(self._rules_file.with_suffix(".lock")):
                    state.write(self._rules_file, msgspec.json.encode(rules))

    def _swap(self, settings: Settings, models: dict[Channel, LiveModel]) -> None:
        current = {channel: model.current() for channel, model in models.items()}
        self.judge, self._models = Judge(settings, current, self._rules), models
