"""Fitting the stored examples, and publishing the model. Every call blocks."""

import time
import zlib
from collections import Counter
from collections.abc import Sequence

from filterd import state
from filterd.classifier import modelfile
from filterd.classifier.counts import Counts
from filterd.classifier.model import fingerprint
from filterd.classifier.recipe import Recipe
from filterd.classifier.spellings import Spellings
from filterd.classifier.train import fit
from filterd.config import Settings
from filterd.errors import InputError
from filterd.message import Channel, Example, Progress
from filterd.store import Store
from filterd.store.examples import History


def current_counts(
    settings: Settings, channel: Channel, history: History, spellings: Spellings | None = None
) -> Counts:
    """The stored counts, brought up to the end of the example log. `InputError` if damaged."""
    if history.counts is None:
        return recount(settings, channel, history.examples, spellings)
    counts = Counts.from_bytes(history.counts, channel, settings.classifier)
    counts.add(history.added, spellings)
    counts.remove(history.removed)
    return counts


def recount(
    settings: Settings,
    channel: Channel,
    examples: Sequence[Example],
    spellings: Spellings | None = None,
) -> Counts:
    counts = Counts(channel, settings.classifier)
    counts.add(examples, spellings)
    return counts


def fitted(
    settings: Settings,
    store: Store,
    channel: Channel,
    progress: Progress | None = None,
    *,
    rebuild: bool = False,
) -> tuple[modelfile.Stamp, bytes, Counts]:
    """Fit the stored examples, and change nothing. With `rebuild`, count them all again too."""
    made_under = fingerprint(channel, settings.classifier)
    history = store.examples.history(channel, "" if rebuild else made_under)
    spellings = Spellings(Recipe.of(channel, settings.classifier))
    try:
        counts = current_counts(settings, channel, history, spellings)
    except InputError:
        counts = recount(settings, channel, history.examples, spellings)
    now = time.time()
    model = fit(
        channel,
        settings.classifier,
        history.examples,
        counts,
        now=now,
        progress=progress,
        spellings=spellings,
    )
    labels = Counter(example.label for example in history.examples)
    stamp = modelfile.Stamp(made_under, int(now * 1e6), history.position, dict(labels))
    return stamp, modelfile.pack(stamp, model.to_bytes()), counts


def refit(
    settings: Settings,
    store: Store,
    channel: Channel,
    progress: Progress | None = None,
    *,
    rebuild: bool = False,
    replacing: int | None = None,
) -> None:
    """Fit and publish, one process at a time across all nodes.

    With `replacing`, do nothing if another process has replaced that edition meanwhile.
    """
    with store.engine.lock(f"refit-{channel}"):
        if replacing not in (None, store.counters()[f"{channel}.edition"]):
            return
        stamp, packed, counts = fitted(settings, store, channel, progress, rebuild=rebuild)
        # Publish under the file's lock, so that no process on this node fetches the model from the
        # store just before it is written here.
        file = modelfile.path(settings, channel)
        stored_counts, stored_model = counts.to_bytes(), zlib.compress(packed, 1)
        with state.lock(file.with_suffix(".lock")):
            store.models.publish(
                channel,
                fingerprint=stamp.fingerprint,
                position=stamp.position,
                edition=stamp.edition,
                counts=stored_counts,
                model=stored_model,
            )
            state.write(file, packed)
