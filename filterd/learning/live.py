"""A channel's live model: the last fit, corrected by the feedback that has come since.

The node keeps a copy of the fit in its state folder, and scores by it while the store is down.
"""

import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from filterd import state
from filterd.classifier import modelfile
from filterd.classifier.model import Model, fingerprint, initial_model, load_model
from filterd.classifier.modelfile import Stamp
from filterd.config import Settings
from filterd.errors import UnavailableError
from filterd.learning.refit import fitted
from filterd.message import LABELS, Channel, Example, Label
from filterd.store import Store

MOST_FEEDBACK = 1000
"""Feedback beyond this, since the last fit, waits for the next."""


class ChannelModel(Struct, frozen=True):
    """A channel's model, and the state that it is in."""

    model: Model
    holds: bool
    """False while the site has taught too little for the model to do more than tag."""
    examples: Mapping[Label, int]
    fitted: float
    """When, in Unix time. Zero if the model has had no fit."""
    unfitted: int
    """Changes to the examples since that fit."""


def file_version(file: Path | str | None) -> tuple[int, int] | None:
    """A value that changes whenever the file does, or `None` if there is no such file."""
    if file:
        with suppress(OSError):
            status = Path(file).stat()
            return status.st_ino, status.st_mtime_ns
    return None


class LiveModel:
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
            if not self._adopt(modelfile.read(self._file)):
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
            # The published model does not suit, and a read-only command has no trainer to wait for.
            # So it fits one in memory.
            self._adopt(modelfile.unpack(fitted(self._settings, store, channel)[1]))
            feedback = {}
        self._correct(feedback)
        self._publish(
            Counter({label: counters[f"{channel}.{label}"] for label in LABELS}), position
        )
        self._seen = seen

    def _load(self, store: Store, edition: int) -> None:
        if self._read_only:
            self._load_edition(store, edition)
            return
        # Workers take turns, so that one writes the file.
        with state.lock(self._file.with_suffix(".lock")):
            self._load_edition(store, edition)
            self._mark = file_version(self._file)

    def _file_changed(self) -> bool:
        """Whether something else has touched the model file, and so may have damaged it."""
        return not self._read_only and file_version(self._file) != self._mark

    def _load_edition(self, store: Store, edition: int) -> None:
        copy = modelfile.read(self._file)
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

    def _install(self, packed: bytes) -> bool:
        unpacked = modelfile.unpack(packed)
        if unpacked and not self._read_only:
            # On a full disk the model still serves, from memory.
            with suppress(UnavailableError):
                state.write(self._file, packed)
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
            self._model = self._model.corrected(fresh)
        self._feedback = feedback

    def _publish(self, stored: Counter[str], position: int) -> None:
        learned = Counter(self._stamp.examples)
        learned.update(example.label for example in self._feedback.values())
        # An example counts towards `min_examples` only if it is both learned and still stored.
        fewest = min(min(learned[label], stored[label]) for label in LABELS)
        self._live = ChannelModel(
            self._model,
            holds=fewest >= self._settings.classifier.min_examples,
            examples={label: stored[label] for label in LABELS},
            fitted=self._stamp.edition / 1e6,
            unfitted=max(0, position - self._stamp.position),
        )
