"""Examples as JSON Lines, CSV or TSV, in a form that `train` reads back exactly.

A table is written for a spreadsheet: UTF-8 with a byte order mark, every cell quoted, and an
apostrophe before any text that would be taken for a formula or a number.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import msgspec

from filterd.message import Channel, Document, Example

DELIMITERS = {"csv": ",", "tsv": "\t"}
FORMATS = ("jsonl", *DELIMITERS)

_Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
_WRITTEN = ("text", "subject", "sender", "asides")
_LISTS = ("headers", "links", "attachments", "files", "captions")
_FLAGS = ("overgrown", "has_images")
_COLUMNS = (
    "label",
    "text",
    "subject",
    "sender",
    "channel",
    "taught",
    *_LISTS[:3],
    "overgrown",
    "asides",
    *_LISTS[3:],
    "has_images",
)
# Excel skips white space before a formula, and its East Asian editions take full-width signs too.
_LIVE = re.compile(r"""['"\s=+\-@＝＋－＠]|[\d\s.,:/%Ee+-]+\Z""")


def encoded(examples: Iterable[tuple[Channel, Example]], form: str) -> Iterator[bytes]:
    records = (
        {"label": example.label, "channel": channel, "taught": example.taught}
        | msgspec.to_builtins(example.document)
        for channel, example in examples
    )
    if form == "jsonl":
        yield from (msgspec.json.encode(record) + b"\n" for record in records)
        return
    line = io.StringIO()
    writer = csv.writer(line, delimiter=DELIMITERS[form], quoting=csv.QUOTE_ALL)

    def row(cells: Iterable[object], encoding: str = "utf-8") -> bytes:
        line.seek(0)
        line.truncate()
        writer.writerow(cells)
        return line.getvalue().encode(encoding)

    yield row(_COLUMNS, "utf-8-sig")
    yield from (row(_cell(name, record.get(name, "")) for name in _COLUMNS) for record in records)


def _cell(name: str, value: Any) -> object:
    if name in _WRITTEN and _LIVE.match(value):
        return f"'{value}"
    return msgspec.json.encode(value).decode() if value and name in _LISTS else value


def unguarded(record: Mapping[str, str]) -> dict[str, str]:
    """An exported table's row, without the apostrophes that `encoded` added."""
    return {
        name: cell[1:] if cell.startswith("'") and _LIVE.match(cell, 1) else cell
        for name, cell in record.items()
    }


def restored(record: Mapping[str, Any], now: float) -> tuple[Document, float]:
    """An exported document, and when it was taught. A row added by hand may leave that out."""
    fields = {name: record.get(name, "") for name in _WRITTEN}
    for name in _LISTS:
        if value := record.get(name):
            fields[name] = msgspec.json.decode(value) if isinstance(value, str) else value
    fields |= {name: record.get(name) or False for name in _FLAGS}
    taught = now if record["taught"] == "" else str(record["taught"]).replace(",", ".")
    return msgspec.convert((fields, taught), tuple[Document, _Time], strict=False)
