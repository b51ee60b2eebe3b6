"""Teaching and forgetting. The stored examples are the truth; the rest derives.

Every call blocks. A call that is cut short leaves the store consistent, and can be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from filterd.message import Channel, Document, Example, Label, Progress
from filterd.store import Store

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
    written = document.text.strip() or document.subject.strip() or document.asides or document.links
    return bool(written) and not document.is_gtube()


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
