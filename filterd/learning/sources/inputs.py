"""Everything that one command names, read and checked whole before any of it is used."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources import mailstore
from filterd.learning.sources.files import STANDARD_INPUT, Source, opened
from filterd.learning.sources.tables import Found, TableReader
from filterd.message import CHANNELS, Channel, Example, Label, Progress
from filterd.text.mail.document import read_mail


class Inputs(Struct, frozen=True):
    tables: Sequence[str] = ()
    ham: Sequence[str] = ()
    spam: Sequence[str] = ()
    channel: Channel | None = None
    """Without it, mail goes to the mail channel and the rest to sms."""
    encoding: str = ""
    """Of text files. A mail names its own."""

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
    """The examples of each channel that has any, in order. `note` hears of what is left out.

    With `dated`, a mail counts as taught when it arrived.
    """
    if inputs.paths.count(STANDARD_INPUT) > 1:
        raise InputError("standard input (-) can be read only once")
    reader = TableReader(inputs.channel, old, time.time(), mail.subject_tag, note)
    labels: list[Label | None] = [None] * len(inputs.tables)
    labels += ["ham"] * len(inputs.ham)
    labels += ["spam"] * len(inputs.spam)
    examples: dict[Channel, list[Example]] = {channel: [] for channel in CHANNELS}
    for done, (path, label) in enumerate(zip(inputs.paths, labels, strict=True), 1):
        found = (
            _labelled(path, inputs.encoding, label, reader, mail, dated)
            if label
            else _table(path, inputs.encoding, reader)
        )
        for channel, example in found:
            examples[channel].append(example)
        progress(done / len(labels))
    return {channel: found for channel, found in examples.items() if found}


def _table(path: str, encoding: str, reader: TableReader) -> Iterator[tuple[Channel, Example]]:
    for file in mailstore.files(path):
        with opened(file, encoding) as source:
            yield from reader.read(source)


def _labelled(
    path: str, encoding: str, label: Label, reader: TableReader, mail: MailSettings, dated: bool
) -> Found:
    reader, taught = replace(reader, label=label), reader.default_taught
    found: Found = []
    others = []

    def take_mail(source: Source) -> None:
        nonlocal taught
        for _, raw in mailstore.split(source, mail.max_bytes):
            # A mail with no date is taken to have come with the one before it.
            taught = (mailstore.arrival(raw) if dated else None) or taught
            example = Example(read_mail(raw, mail.subject_tag), label, taught)
            found.append((reader.channel or "mail", example))

    for file in mailstore.files(path):
        with opened(file, encoding) as source:
            if mailstore.is_mail(source) or mailstore.in_maildir(file):
                take_mail(source)
            elif file == path:
                found += reader.read(source)
            else:
                others.append(file)
    if found and others:
        # A mail program keeps its indexes in the same folder, and they are not messages.
        more = f" and {len(others) - 1:,} more" if others[1:] else ""
        reader.note(f"{others[0]}{more}: left out, as not mail like the rest of the folder")
        return found
    for file in others:
        with opened(file, encoding) as source:
            if reader.channel == "mail" and source.suffix in ("", ".txt"):
                take_mail(source)
            else:
                found += reader.read(source)
    if not found:
        reader.note(f"{path}: holds no messages")
    elif others and not reader.channel and len(found) > len(others):
        reader.note(f"{path}: each line is a message; if each file is a mail, give --channel mail")
    return found
