"""Teaching, forgetting and refitting. The stored examples are the truth; the rest derives.

Every call blocks. A call that is cut short leaves the store consistent, and can be repeated.
"""

import time
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from filterd import modelfile, state
from filterd.bayes.counts import Counts
from filterd.bayes.model import fingerprint
from filterd.config import Settings
from filterd.errors import InputError
from filterd.message import GTUBE, Channel, Document, Example, Label, Progress
from filterd.store import Store
from filterd.store.examples import History

MOST_SINGLE = 200
"""More examples than this in one call are a bulk load, which takes effect with the next fit."""

_PER_COMMIT = 20_000
"""Few enough that a daemon's holds get their turn at the store during a bulk load."""


class Taught(Struct):
    added: int = 0
    moved: int = 0
    """Examples that had the other label."""
    known: int = 0
    skipped: int = 0
    """Messages with no text, and GTUBE tests."""


def is_gtube(document: Document) -> bool:
    return GTUBE in document.text or GTUBE in document.subject


def teach(
    store: Store, channel: Channel, examples: Sequence[Example], progress: Progress | None = None
) -> Taught:
    """Of two examples with one identity, the later counts."""
    usable = [example for example in examples if learnable(example.document)]
    wanted = {example.document.identity(): example for example in usable}
    taught = Taught(skipped=len(examples) - len(usable))
    changed = len(wanted)
    for before in _change(store, channel, wanted, progress):
        moved = sum(wanted[identity].label != label for identity, label in before.items())
        taught.moved += moved
        changed -= len(before) - moved
    taught.added = changed - taught.moved
    taught.known = len(usable) - changed
    return taught


def forget(
    store: Store, channel: Channel, documents: Sequence[Document], progress: Progress | None = None
) -> int:
    """Return how many were examples."""
    wanted = dict.fromkeys(document.identity() for document in documents)
    return sum(map(len, _change(store, channel, wanted, progress)))


def learnable(document: Document) -> bool:
    written = document.text.strip() or document.subject.strip() or document.links
    return bool(written) and not is_gtube(document)


def _change(
    store: Store,
    channel: Channel,
    wanted: Mapping[bytes, Example | None],
    progress: Progress | None,
) -> Iterator[dict[bytes, Label]]:
    items, done = iter(wanted.items()), 0
    while batch := dict(islice(items, _PER_COMMIT)):
        yield store.examples.change(channel, batch, single=len(wanted) <= MOST_SINGLE)
        done += len(batch)
        if progress:
            progress(done / len(wanted))


def current_counts(settings: Settings, channel: Channel, history: History) -> Counts:
    """The stored counts, brought up to the end of the example log. `InputError` if damaged."""
    if history.counts is None:
        return recount(settings, channel, history.examples)
    counts = Counts.from_bytes(history.counts, channel, settings.classifier)
    counts.add(history.added)
    counts.remove(history.removed)
    return counts


def recount(settings: Settings, channel: Channel, examples: Sequence[Example]) -> Counts:
    counts = Counts(channel, settings.classifier)
    counts.add(examples)
    return counts


def fitted(
    settings: Settings,
    store: Store,
    channel: Channel,
    progress: Progress | None = None,
    *,
    rebuild: bool = False,
) -> tuple[modelfile.Stamp, bytes, Counts]:
    """Fit the stored examples, and change nothing. `rebuild` distrusts the stored counts."""
    # Only a process that fits pays for importing scipy.
    from filterd.bayes.fit import fit

    made_under = fingerprint(channel, settings.classifier)
    history = store.examples.history(channel, "" if rebuild else made_under)
    try:
        counts = current_counts(settings, channel, history)
    except InputError:
        counts = recount(settings, channel, history.examples)
    now = time.time()
    model = fit(
        channel,
        settings.classifier,
        history.examples,
        counts,
        now=now,
        progress=progress,
        costs=settings.channel(channel),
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
        # Under the file's lock, so that no follower fetches what is about to be written here.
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
