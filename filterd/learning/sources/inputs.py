"""Everything that one command names, read and checked whole before any of it is used."""

import time
from collections.abc import Callable, Iterator, Sequence
from os.path import realpath
from pathlib import Path

from msgspec import Struct

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources import folders
from filterd.learning.sources.choice import Chosen
from filterd.learning.sources.files import STANDARD_INPUT, opened
from filterd.learning.sources.oneclass import OneClass
from filterd.learning.sources.tables import TableReader
from filterd.message import CHANNELS, Channel, Example, Label, Progress


class Inputs(Struct, frozen=True):
    tables: Sequence[str] = ()
    ham: Sequence[str] = ()
    spam: Sequence[str] = ()
    channel: Channel | None = None
    """Without it, mail goes to the mail channel and the rest to sms."""
    encoding: str = ""
    """The encoding of text files. A mail names its own."""
    label_column: str = ""
    text_column: str = ""
    """Each is a heading or a number from 1, for every table and JSON file."""

    @property
    def paths(self) -> list[str]:
        return [*self.tables, *self.ham, *self.spam]


def gather(
    inputs: Inputs,
    mail: MailSettings,
    *,
    old: bool = False,
    dated: bool = False,
    note: Callable[[str], None] = lambda _: None,
    progress: Progress = lambda _: None,
) -> dict[Channel, list[Example]]:
    """Each channel's examples, in order. `note` is called with a line about whatever is left out.

    With `dated`, a mail counts as taught at the time when it arrived.
    """
    if inputs.paths.count(STANDARD_INPUT) > 1:
        raise InputError("standard input (-) can be read only once")
    chosen = Chosen(inputs.label_column, inputs.text_column)
    reader = TableReader(inputs.channel, old, time.time(), mail.subject_tag, note, chosen)
    named = {Path(realpath(path)) for path in inputs.paths}
    labels: list[Label | None] = [None] * len(inputs.tables)
    labels += ["ham"] * len(inputs.ham)
    labels += ["spam"] * len(inputs.spam)
    examples: dict[Channel, list[Example]] = {channel: [] for channel in CHANNELS}
    for done, (path, label) in enumerate(zip(inputs.paths, labels, strict=True), 1):
        found = (
            OneClass(label, reader, mail, inputs.encoding, dated).read(path, named)
            if label
            else _table(path, inputs.encoding, reader)
        )
        for channel, example in found:
            examples[channel].append(example)
        progress(done / len(labels))
    return {channel: found for channel, found in examples.items() if found}


def _table(path: str, encoding: str, reader: TableReader) -> Iterator[tuple[Channel, Example]]:
    for file in folders.files(path):
        with opened(file, encoding) as source:
            yield from reader.read(source)
