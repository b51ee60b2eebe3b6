"""Keeping a process's models and rules up with the store.

The node keeps a copy of both in its state folder, so it filters as before while the store is
down, even across a restart. `refresh` blocks; scoring only ever reads the finished `judge`.
"""

import threading
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from filterd import learn, modelfile, state
from filterd.bayes.model import Model, fingerprint, initial_model, load_model
from filterd.config import Settings
from filterd.errors import InputError, UnavailableError
from filterd.judge import ChannelModel, Judge
from filterd.message import CHANNELS, LABELS, Channel, Example
from filterd.modelfile import Stamp
from filterd.rules import Rulebook
from filterd.store import Store
from filterd.store.rules import Rule

MOST_FEEDBACK = 1000
"""Feedback beyond this, since the last fit, waits for the next."""


def _mark(file: Path | str | None) -> tuple[int, int] | None:
    """Changes when the file does."""
    if file:
        with suppress(OSError):
            status = Path(file).stat()
            return status.st_ino, status.st_mtime_ns
    return None


class _Track:
    """One channel: its last fitted model, corrected by the feedback that has come since."""

    def __init__(self, settings: Settings, channel: Channel, *, read_only: bool) -> None:
        self._settings, self._channel, self._read_only = settings, channel, read_only
        self._file = modelfile.path(settings, channel)
        self._fingerprint = fingerprint(channel, settings.classifier)
        self._seen: tuple[int, int] | None = None
        self._mark: tuple[int, int] | None = None
        self._feedback: dict[int, Example] = {}
        self._stamp = Stamp(self._fingerprint)
        self._fitted: Model | None = None
        self._live: ChannelModel | None = None

    def current(self) -> ChannelModel:
        if self._live is None:
            # The store has not answered yet, so go by this node's copy.
            if not self._adopt(self._read()):
                self._adopt_initial()
            self._publish(Counter(self._stamp.examples), self._stamp.position)
        assert self._live
        return self._live

    def refresh(self, store: Store, counters: Counter[str]) -> None:
        channel = self._channel
        seen = edition, position = counters[f"{channel}.edition"], counters[f"{channel}.position"]
        if self._seen is None or edition != self._seen[0] or self._file_changed():
            self._load(store, edition)
        elif seen == self._seen:
            return
        feedback = store.examples.feedback(
            channel, self._stamp.position, MOST_FEEDBACK, self._feedback
        )
        unusable = self._stamp.edition != edition or (not edition and position > len(feedback))
        if self._read_only and unusable:
            # No trainer will come for a command that changes nothing, so it fits for itself.
            self._adopt(modelfile.unpack(learn.fitted(self._settings, store, channel)[1]))
            feedback = {}
        self._correct(feedback)
        self._publish(
            Counter({label: counters[f"{channel}.{label}"] for label in LABELS}), position
        )
        self._seen = seen

    def _read(self) -> tuple[Stamp, memoryview] | None:
        # A lone daemon has nobody to share with, and its own copy is safe from a damaged file.
        return modelfile.read(self._file, mapped=self._read_only or self._settings.workers > 1)

    def _load(self, store: Store, edition: int) -> None:
        if self._read_only:
            self._load_edition(store, edition)
            return
        # Workers take turns, so that one writes the file and all map the same one.
        with state.lock(self._file.with_suffix(".lock")):
            self._load_edition(store, edition)
            self._mark = _mark(self._file)

    def _file_changed(self) -> bool:
        """So that a damaged file is noticed while it is in use."""
        return not self._read_only and _mark(self._file) != self._mark

    def _load_edition(self, store: Store, edition: int) -> None:
        copy = self._read()
        if copy and copy[0].edition == edition and self._adopt(copy):
            return
        if stored := store.models.fetch(self._channel, self._fingerprint):
            with suppress(zlib.error):
                if self._install(zlib.decompress(stored)):
                    return
        # What is published is missing, damaged or made under other settings: a refit is due.
        # Until then the model in use will do, unless its file is the damaged one.
        if (self._fitted is None or copy is None) and not (edition and self._adopt(copy)):
            self._adopt_initial()
            if not self._read_only and self._settings.workers > 1:
                self._install(modelfile.pack(self._stamp, self._model.to_bytes()))

    def _install(self, packed: bytes) -> bool:
        unpacked = modelfile.unpack(packed)
        if unpacked and not self._read_only:
            # On a full disk the model still serves, from memory.
            with suppress(UnavailableError):
                state.write(self._file, packed)
                unpacked = self._read()
        return self._adopt(unpacked)

    def _adopt(self, unpacked: tuple[Stamp, memoryview] | None) -> bool:
        if not unpacked or unpacked[0].fingerprint != self._fingerprint:
            return False
        model = load_model(unpacked[1], self._channel, self._settings.classifier)
        self._stamp, self._fitted, self._model, self._feedback = unpacked[0], model, model, {}
        return True

    def _adopt_initial(self) -> None:
        self._fitted = self._model = initial_model(self._channel, self._settings.classifier)
        self._stamp, self._feedback = Stamp(self._fingerprint), {}

    def _correct(self, feedback: dict[int, Example]) -> None:
        assert self._fitted
        applied = len(self._feedback)
        if list(feedback)[:applied] != list(self._feedback):
            # A correction cannot be taken back, so after a forgetting start again from the fit.
            self._model, applied = self._fitted, 0
        if fresh := list(feedback.values())[applied:]:
            self._model = self._model.corrected(fresh, self._settings.channel(self._channel))
        self._feedback = feedback

    def _publish(self, stored: Counter[str], position: int) -> None:
        learned = Counter(self._stamp.examples)
        learned.update(example.label for example in self._feedback.values())
        # An example earns trust only once the model has had it, and only while it is stored.
        fewest = min(min(learned[label], stored[label]) for label in LABELS)
        self._live = ChannelModel(
            self._model,
            holds=fewest >= self._settings.classifier.min_examples,
            examples={label: stored[label] for label in LABELS},
            fitted=self._stamp.edition / 1e6,
            unfitted=max(0, position - self._stamp.position),
        )


class Follower:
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
        words_mark = _mark(settings.classifier.dictionary)
        tracks = {name: _Track(settings, name, read_only=self._read_only) for name in CHANNELS}
        with self._lock:
            try:
                if not self._read_only or Store.exists(settings):
                    self._catch_up(tracks)
            except UnavailableError:
                if self._read_only:
                    raise
                with suppress(OSError, msgspec.DecodeError):
                    copy = msgspec.json.decode(self._rules_file.read_bytes(), type=list[Rule])
                    self._rules = Rulebook(copy)
            self._swap(settings, tracks)
            self._words_mark = words_mark

    def refresh(self) -> None:
        with self._lock:
            # The trainer reads the word list as it is now, so an edit to it is a new setting.
            with suppress(InputError):
                if _mark(self.judge.settings.classifier.dictionary) != self._words_mark:
                    self.configure(self.judge.settings)
            self._catch_up(self._tracks)
            self._swap(self.judge.settings, self._tracks)

    def _catch_up(self, tracks: dict[Channel, _Track]) -> None:
        counters = self._store.counters()
        for track in tracks.values():
            track.refresh(self._store, counters)
        if counters["rules"] != self._rules_seen:
            rules = self._store.rules.all()
            self._rules, self._rules_seen = Rulebook(rules), counters["rules"]
            if not self._read_only:
                with suppress(UnavailableError), state.lock(self._rules_file.with_suffix(".lock")):
                    state.write(self._rules_file, msgspec.json.encode(rules))

    def _swap(self, settings: Settings, tracks: dict[Channel, _Track]) -> None:
        models = {channel: track.current() for channel, track in tracks.items()}
        self.judge, self._tracks = Judge(settings, models, self._rules), tracks
