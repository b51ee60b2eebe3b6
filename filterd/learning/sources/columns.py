"""A table's rows as records: where its header and its examples begin, and each row's fields.

Where that could be read in two ways, or a row does not fit, `RowError` says which and why.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from filterd.learning.sources.choice import (
    ASK_LABEL,
    NO_LABELS,
    Chosen,
    NoLabelsError,
    Table,
    filled_width,
    place_of,
)
from filterd.learning.sources.names import column_of, inverts, is_word, label_of
from filterd.learning.sources.rows import SAMPLE_ROWS, NumberedRow, RowError
from filterd.message import Label

Record = dict[str, str]

_MOST_TITLES = 5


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
    rows: Iterable[NumberedRow], delimiter: str, chosen: Chosen, label: Label | None
) -> tuple[Layout, Iterator[tuple[int, Record]]]:
    """Work out the table's layout, and return it with the numbered records.

    If the text is in the last column, it may hold `delimiter` unquoted. If `label` is given, every
    row is of that class and the table has no labels.
    """
    filled = (row for row in rows if _filled(row[1]))
    sample = list(filled if label else islice(filled, SAMPLE_ROWS))
    if not sample:
        raise NoLabelsError(0, "holds no examples")
    top = sample[:SAMPLE_ROWS]
    at = _chosen_header(top, chosen, label)
    if at is None:
        at = _unlabelled_header(top) if label else _header(top)
    if at is None:
        header, first = [], 0 if label else _first_example(top)
    else:
        header, first = sample[at][1], at + 1
    # A table may be sorted by its labels, so the last rows are looked at too where they are known.
    spread = top[first:] + sample[SAMPLE_ROWS:][-SAMPLE_ROWS:]
    if not (body := [cells for _, cells in spread if cells != header]):
        raise NoLabelsError(0, "holds a header but no examples")
    columns = Table(header, body, sample[first][0], chosen).columns(label)
    used = max(columns.values()) + 1
    width = max(used, filled_width(header) or min(map(filled_width, body)))
    layout = Layout(columns, width, [line for line, _ in sample[: first - bool(header)]], [])
    # Files that were joined end to end repeat their header.
    below = (row for row in chain(sample[first:], filled) if row[1] != header)
    return layout, ((row[0], _record(row, layout, delimiter)) for row in below)


def refuse_labels(rows: Iterable[NumberedRow], label: Label) -> None:
    """Refuse lines that are really a labelled table. As --spam, its ham would be taught as spam."""
    sample = [cells for _, cells in islice(rows, SAMPLE_ROWS) if _filled(cells)]
    labels = Counter(
        place
        for cells in sample
        for at, cell in enumerate(cell.strip(' "') for cell in cells[:SAMPLE_ROWS])
        # Yes and no do not count, since a message may well begin with either.
        if len(cells) > 1 and label_of(cell) and (is_word(cell) or cell[0].isdigit())
        for place in (at, at - len(cells))
    )
    if max(labels.values(), default=0) > max(1, len(sample) / 2):
        raise RowError(
            0,
            f"is a table with labels of its own; give it without --{label} or, if they are not "
            "labels, with --text-column",
        )


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _chosen_header(sample: list[NumberedRow], chosen: Chosen, label: Label | None) -> int | None:
    """The row that has the headings that the user names, or that is above the chosen labels."""
    choices = [chosen.text] if label else chosen
    headings = [each for each in choices if each and not each.isdecimal()]
    wide = [at for at, (_, cells) in enumerate(sample) if _filled(cells) > 1] or [0]
    if headings:
        found = (
            at
            for at in (range(len(sample)) if label else wide)
            if any(place_of(heading, sample[at][1]) is not None for heading in headings)
        )
        # With no such row, the first one is the likeliest header for the error to quote.
        return next(found, wide[0])
    if chosen.label and not label and _header(sample) is None:
        cell = "".join(sample[wide[0]][1][int(chosen.label) - 1 :][:1])
        return None if label_of(cell) else wide[0]
    return None


def _header(sample: list[NumberedRow]) -> int | None:
    for at, (_, cells) in enumerate(sample):
        if _is_header(cells):
            below = sample[at + 1][1] if at + 1 < len(sample) else []
            if not _is_header(below) or any(map(label_of, below)):
                return at
        elif _is_example(cells):
            break
    return None


def _unlabelled_header(sample: list[NumberedRow]) -> int | None:
    first, *below = (cells for _, cells in sample)
    for at, (_, cells) in enumerate(sample[:_MOST_TITLES]):
        if {"text", "subject"} & set(map(column_of, cells)) and (
            at == 0 or _filled(cells) > _filled(first)
        ):
            return at
    # Unknown headings can still be recognised, as words above a column of numbers or dates.
    numeric = (
        all(at < len(cells) and _is_figure(cells[at]) for cells in below)
        for at, heading in enumerate(first)
        if not any(map(str.isdigit, heading))
    )
    return 0 if below and _filled(first) > 1 and any(numeric) else None


def _is_figure(cell: str) -> bool:
    return sum(map(str.isdigit, cell)) * 2 > len(cell.strip())


def _first_example(sample: list[NumberedRow]) -> int:
    """The index of the first example in a table with no header."""
    first = next((at for at, (_, cells) in enumerate(sample) if _is_example(cells)), None)
    if first is None:
        raise NoLabelsError(0, NO_LABELS)
    for line, above in sample[:first]:
        if _filled(above) > 1:
            raise RowError(line, f"has no label; if it is a header, {ASK_LABEL}")
    return first


def _is_example(cells: list[str]) -> bool:
    return _filled(cells) > 1 and any(map(label_of, cells))


def _is_header(cells: list[str]) -> bool:
    # "spam" is a heading and a label, so on its own it makes no header.
    names = [column_of(cell) for cell in cells if not label_of(cell)]
    labels = [
        cell for cell in cells if label_of(cell) and not column_of(cell) and not inverts(cell)
    ]
    return _filled(cells) > 1 and any(names) and not labels


def _record(row: NumberedRow, layout: Layout, delimiter: str) -> Record:
    line, cells = row
    if len(cells) > layout.width and filled_width(cells) > layout.width:
        cells = _rejoined(line, cells, layout, delimiter)
    elif len(cells) < layout.width:
        cells = cells + [""] * (layout.width - len(cells))
    return {name: cells[at] for name, at in layout.columns.items()}


def _rejoined(line: int, cells: list[str], layout: Layout, delimiter: str) -> list[str]:
    if not delimiter:
        # A workbook has no delimiter to spill over, so this is a note beside the table.
        return cells
    cells = cells[: filled_width(cells)]
    text = layout.columns.get("text")
    if text == layout.width - 1:
        layout.rejoined.append(line)
        return [*cells[:text], delimiter.join(cells[text:])]
    raise RowError(
        line, f"has {len(cells)} cells, not {layout.width}; quote a text that holds {delimiter!r}"
    )
