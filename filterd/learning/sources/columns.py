"""Which column of a table holds what, going by its header or else by its cells.

Where that could be read in two ways, or a row does not fit, `RowError` says which and why.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from filterd.learning.sources.names import column_of, inverts, is_word, label_of
from filterd.learning.sources.rows import SAMPLE_ROWS, NumberedRow, RowError
from filterd.message import Label

Record = dict[str, str]

_MOST_COLUMNS = 100
"""How many are searched, where no header names them."""
_MOST_TITLES = 5
_ASK = 'add a header row that names the columns "label" and "text"'


class NoLabelsError(RowError):
    """The rows may be something other than a table of examples."""


class Layout(NamedTuple):
    columns: dict[str, int]
    width: int
    titles: list[int]
    """Lines above the first example that are neither blank nor the header."""
    rejoined: list[int]
    """Lines with more cells than the table has columns, so far."""

    def remarks(self) -> Iterator[str]:
        if self.titles:
            yield f"{_lines(self.titles)}: taken for a title, and left out"
        if self.rejoined:
            yield f"{_lines(self.rejoined)}: the extra cells were taken as part of the text"


def _lines(lines: list[int]) -> str:
    return f"line {lines[0]}" + (f" and {len(lines) - 1:,} more" if lines[1:] else "")


def records(
    rows: Iterable[NumberedRow], delimiter: str = ""
) -> tuple[Layout, Iterator[tuple[int, Record]]]:
    """With `delimiter`, a text in the last column may hold it unquoted."""
    filled = (row for row in rows if any(map(str.strip, row[1])))
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        raise NoLabelsError(0, "holds no examples")
    header, titles, first = _top(sample)
    body = [cells for _, cells in sample[first:] if cells != header]
    columns = _columns(header, body, sample[first][0])
    used = max(columns.values()) + 1
    width = max(used, _filled_width(header) or min(map(_filled_width, body)))
    layout = Layout(columns, width, titles, [])
    # Files that were joined end to end repeat their header.
    below = (row for row in chain(sample[first:], filled) if row[1] != header)
    return layout, ((row[0], _record(row, layout, delimiter)) for row in below)


def refuse_labels(rows: Iterable[NumberedRow], label: Label) -> None:
    """A table given as --spam would teach its ham as spam."""
    sample = [cells for _, cells in islice(rows, SAMPLE_ROWS) if _filled(cells)]
    labels = Counter(
        place
        for cells in sample
        for at, cell in enumerate(cell.strip(' "') for cell in cells[:_MOST_COLUMNS])
        # Not yes and no, with which a message may well begin.
        if len(cells) > 1 and label_of(cell) and (is_word(cell) or cell[0].isdigit())
        for place in (at, at - len(cells))
    )
    if max(labels.values(), default=0) > max(1, len(sample) / 2):
        raise RowError(0, f"is a table with labels of its own; give it without --{label}")


def with_label(rows: Iterable[NumberedRow], label: Label) -> Iterator[NumberedRow]:
    """A table of one class, with the label column that it lacks."""
    filled = [row for row in rows if _filled(row[1])]
    refuse_labels(filled, label)
    headers = (
        at
        for at, (_, cells) in enumerate(filled[:_MOST_TITLES])
        if {"text", "subject"} & set(map(column_of, cells))
        and (at == 0 or _filled(cells) > _filled(filled[0][1]))
    )
    header = next(headers, -1)
    for at, (line, cells) in enumerate(filled):
        yield line, cells if at < header else ["label" if at == header else label, *cells]


def _filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _top(sample: list[NumberedRow]) -> tuple[list[str], list[int], int]:
    """Return the header, the lines of any titles, and where the examples begin."""
    for at, (_, cells) in enumerate(sample):
        if _is_header(cells):
            if at + 1 == len(sample):
                raise NoLabelsError(0, "holds a header but no examples")
            if _is_header(sample[at + 1][1]) and not any(map(label_of, sample[at + 1][1])):
                continue
            return cells, [line for line, _ in sample[:at]], at + 1
        if _filled(cells) > 1 and any(map(label_of, cells)):
            for line, above in sample[:at]:
                if _filled(above) > 1:
                    raise RowError(line, f"has no label; if it is a header or a title, {_ASK}")
            return [], [line for line, _ in sample[:at]], at
    raise NoLabelsError(
        0,
        "has no column of labels (spam/ham, 1/0, 垃圾/正常) beside a column of text; "
        "give mail, or text with no labels, as --ham or --spam",
    )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_header(cells: list[str]) -> bool:
    # "spam" is a heading and a label, so on its own it makes no header.
    names = [column_of(cell) for cell in cells if not label_of(cell)]
    labels = [
        cell for cell in cells if label_of(cell) and not column_of(cell) and not inverts(cell)
    ]
    return _filled(cells) > 1 and any(names) and not labels


def _columns(header: list[str], body: list[list[str]], line: int) -> dict[str, int]:
    named: dict[str, list[int]] = {}
    for at, heading in enumerate(header):
        if name := column_of(heading):
            named.setdefault(name, []).append(at)
    values = [
        [cells[at] for cells in body if at < len(cells) and cells[at].strip()]
        for at in range(max(len(header), min(max(map(len, body), default=0), _MOST_COLUMNS)))
    ]

    def labelled(at: int) -> tuple[bool, bool, int]:
        labels = [cell for cell in values[at] if label_of(cell)]
        return len(labels) * 2 > len(body), any(map(is_word, labels)), len(labels)

    named.pop("other", None)
    kinds = [at for at in named.pop("kind", []) if labelled(at)[0]]
    candidates = named.pop("label", None) or kinds or range(len(values))
    label = max(candidates, key=labelled)
    if sum(labelled(at) == labelled(label) for at in candidates) > 1:
        raise RowError(line, f"the label could be in more than one column; {_ASK}")
    if label < len(header) and inverts(header[label]) and not labelled(label)[1]:
        raise RowError(line, f"under {header[label]!r} it is unclear which label is spam; {_ASK}")

    columns = {name: found[0] for name, found in named.items() if found[0] != label}
    texts = named.get("text") or _worded(values, header, body, {label, *columns.values()})
    texts = [at for at in texts if header[at : at + 1] == ["text"]] or texts
    if len(texts) > 1:
        raise RowError(line, f"the text could be in more than one column; {_ASK}")
    if not texts and "subject" not in columns:
        raise RowError(line, f"has no column of text; {_ASK}")
    return {**columns, "label": label} | ({"text": texts[0]} if texts else {})


def _worded(
    values: list[list[str]], header: list[str], body: list[list[str]], taken: set[int]
) -> list[int]:
    """The columns that could be the text: not numbers, dates, or the spill of unquoted commas."""
    narrowest = _filled_width(header) or max(2, min(map(_filled_width, body)))
    free = [at for at in range(min(narrowest, len(values))) if at not in taken and values[at]]
    worded = [at for at in free if any(sum(map(str.isalpha, cell)) > 2 for cell in values[at])]
    return worded or free


def _record(row: NumberedRow, layout: Layout, delimiter: str) -> Record:
    line, cells = row
    if len(cells) > layout.width and _filled_width(cells) > layout.width:
        cells = _rejoined(line, cells, layout, delimiter)
    elif len(cells) < layout.width:
        cells = cells + [""] * (layout.width - len(cells))
    return {name: cells[at] for name, at in layout.columns.items()}


def _rejoined(line: int, cells: list[str], layout: Layout, delimiter: str) -> list[str]:
    if not delimiter:
        # A workbook has no delimiter to spill over, so this is a note beside the table.
        return cells
    cells = cells[: _filled_width(cells)]
    text = layout.columns.get("text")
    if text == layout.width - 1:
        layout.rejoined.append(line)
        return [*cells[:text], delimiter.join(cells[text:])]
    raise RowError(
        line, f"has {len(cells)} cells, not {layout.width}; quote a text that holds {delimiter!r}"
    )
