"""Teaching and forgetting. The stored examples are the truth; the rest derives.

Every call blocks. A call that is cut short leaves the store consistent, and can be repeated.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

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
    if superseded := dict.fromkeys(_without_files(each.document for each in usable)):
        list(_change(store, channel, superseded, None))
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
    wanted |= dict.fromkeys(_without_files(documents))
    return sum(map(len, _change(store, channel, wanted, progress)))


def learnable(document: Document) -> bool:
    shown = document.text.strip() or document.subject.strip()
    written = shown or document.asides or document.links or document.files
    return bool(written) and not document.is_gtube()


def _without_files(documents: Iterable[Document]) -> Iterator[bytes]:
    """The identities under which a store of format m005 has the mails that have named files."""
    with_files = (each for each in documents if each.files and each.attachments)
    return (replace(each, files=()).identity() for each in with_files)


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
