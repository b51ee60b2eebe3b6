"""Examples out of CSV, TSV, JSON Lines, a JSON array, xlsx, or text with a message on each line.

The first bad row raises `InputError`, naming its line.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from filterd.learning.sources import columns, export, formats, objects, rows
from filterd.learning.sources.choice import Chosen, NoLabelsError
from filterd.learning.sources.files import ZIP, Source, split_lines
from filterd.learning.sources.mailstore import is_mail
from filterd.learning.sources.names import is_yes, label_of
from filterd.learning.sources.rows import NumberedRow, RowError
from filterd.message import CHANNELS, Channel, Document, Example, Label
from filterd.text.mail.document import read_mail
from filterd.text.visible import one_line

Found = list[tuple[Channel, Example]]
_JSON = re.compile(r"\s*(\[\s*)?\{")
_SURELY_JSON = re.compile(r'\s*(?:[\[{]\s*)+"')
_CHANNELS: dict[str, Channel] = {channel: channel for channel in CHANNELS}


class TableReader(msgspec.Struct):
    channel: Channel | None
    """Overrides what a row says or suggests."""
    old: bool
    """Overrides the time in an exported row."""
    now: float
    subject_tag: str
    note: Callable[[str], None]
    chosen: Chosen
    label: Label | None = None
    """The class of every message, in a file that has no labels."""

    def read(self, source: Source) -> Found:
        if is_mail(source):
            raise source.error(
                "is mail, which has no labels; give it, or its folder, as --ham or --spam"
            )
        try:
            if source.head.startswith(ZIP):
                return self._workbook(source)
            if cause := formats.foreign(source) or (self.label and formats.markup(source)):
                raise source.error(cause)
            text = source.text()
            if self._is_json(text, source.suffix):
                records = objects.records(text, self.chosen, labelled=not self.label)
                return [self._example(*record) for record in records]
            if not self.label:
                found, remarks = self._delimited(text, rows.delimiter_of(text, self.chosen))
            else:
                found, remarks = self._unlabelled(text, source.suffix, self.label)
        except RowError as error:
            raise source.error(str(error), error.line) from error
        for remark in remarks:
            self.note(f"{source.name}, {remark}")
        return found

    def _is_json(self, text: str, suffix: str) -> bool:
        if not self.label:
            return bool(_JSON.match(text))
        return suffix in (".json", ".jsonl") or bool(_SURELY_JSON.match(text))

    def _unlabelled(self, text: str, suffix: str, label: Label) -> tuple[Found, list[str]]:
        """Read a file of one class. It is a table only if it has a header, or a table's suffix."""
        if delimiter := rows.parting(text, self.chosen.text):
            return self._delimited(text, delimiter)
        sample = text[: rows.SAMPLE_CHARACTERS]
        columns.refuse_labels(rows.bare(sample, rows.delimiter_of(text)), label)
        if suffix in (".csv", ".tsv") and text.strip():
            return self._delimited(text, export.DELIMITERS[suffix[1:]])
        texts = filter(None, map(str.strip, split_lines(text)))
        channel, taught = self.channel or "sms", self.default_taught
        return [(channel, Example(Document(each), label, taught)) for each in texts], []

    @property
    def default_taught(self) -> float:
        return 0 if self.old else self.now

    def _workbook(self, source: Source) -> Found:
        found: Found = []
        unlabelled = []
        for name, sheet in rows.sheets(source):
            try:
                found += self._table(sheet)[0]
            except NoLabelsError as error:
                if any(any(cells) for _, cells in sheet):
                    unlabelled.append(f"sheet {name!r} {error}")
            except RowError as error:
                raise source.error(f"sheet {name!r}, row {error.line}: {error}") from error
        if not found:
            raise source.error(unlabelled[0] if unlabelled else "holds no examples")
        for cause in unlabelled:
            self.note(f"{source.name}: left out, as {cause.partition(';')[0]}")
        return found

    def _delimited(self, text: str, delimiter: str) -> tuple[Found, list[str]]:
        """Read delimited text, whether or not its cells are quoted.

        Spreadsheets quote cells. Scripts often do not, and a text of theirs may begin with a
        quotation mark. Read as quoted, such a file breaks or, worse, loses whole rows inside one
        cell. So both readings are tried. The one that fits every row wins or, if both do, the one
        with more examples.
        """
        if (
            not any(mark in text for mark in (f'{delimiter}"', f'{delimiter} "', '\n"', '\r"'))
            and text[:1] != '"'
        ):
            return self._table(rows.bare(text, delimiter), delimiter)
        readings, errors = [], []
        for reading in (rows.quoted, rows.bare):
            try:
                readings.append(self._table(reading(text, delimiter), delimiter))
            except RowError as error:
                errors.append(error)
            # With no labels to check it by, the bare reading fits anything, so it comes last.
            if readings and (self.label or not _spans_lines(readings[0][0])):
                break
        if not readings:
            # The reading that got further is the one that the file was written for.
            raise max(errors, key=lambda error: error.line)
        return max(readings, key=lambda reading: len(reading[0]))

    def _table(self, table: Iterable[NumberedRow], delimiter: str = "") -> tuple[Found, list[str]]:
        layout, records = columns.records(table, delimiter, self.chosen, self.label)
        cleaned = export.unguarded if "taught" in layout.columns else _trimmed
        found = [self._example(line, cleaned(record)) for line, record in records]
        return found, list(layout.remarks())

    def _example(self, line: int, record: Mapping[str, Any]) -> tuple[Channel, Example]:
        written = str(record.get("label", self.label or ""))
        if not (label := label_of(written)):
            # Quote only the start, since a misaligned row has its whole message in this cell.
            what = f"{written[:20]!r} is not a label" if written.strip() else "has no label"
            raise RowError(line, f"{what}; use spam or ham, 1 or 0, 垃圾 or 正常")
        if self.label not in (None, label):
            raise RowError(line, f"is labelled {label}; give the file without --{self.label}")
        # Other people's tables have a "channel" too, which names a carrier or a campaign.
        channel = self.channel or _CHANNELS.get(str(record.get("channel")).lower())
        channel = channel or ("mail" if "subject" in record else "sms")
        try:
            if "taught" in record:
                document, taught = export.restored(record, self.now)
            else:
                document, taught = self._document(record, channel), self.now
        except msgspec.MsgspecError as error:
            raise RowError(line, str(error)) from error
        return channel, Example(document, label, 0 if self.old else taught)

    def _document(self, record: Mapping[str, Any], channel: Channel) -> Document:
        if channel == "sms" and "subject" not in record:
            return Document(_string(record, "text"))
        # Read as the mail that it stands for, so that it gets that mail's identity.
        kind = "html" if is_yes(str(record.get("html"))) else "plain"
        raw = (
            f"From: {one_line(_string(record, 'sender'))}\n"
            f"Subject: {one_line(_string(record, 'subject'))}\n"
            f"Content-Type: text/{kind}; charset=utf-8\n\n{_string(record, 'text')}"
        )
        return msgspec.structs.replace(read_mail(raw.encode(), self.subject_tag), headers=())


def _spans_lines(found: Found) -> bool:
    return any("\n" in example.document.text for _, example in found)


def _string(record: Mapping[str, Any], name: str) -> str:
    value = record.get(name, "")
    if isinstance(value, list | dict):
        raise msgspec.ValidationError(f"the {name} is not a string")
    return str(value)


def _trimmed(record: columns.Record) -> columns.Record:
    return {name: cell.strip().replace("\r\n", "\n") for name, cell in record.items()}
