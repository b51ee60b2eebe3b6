"""A list of rule patterns, out of a text file, a table or a workbook as people save one.

If any entry is wrong, or the column is in doubt, `InputError` names the cause and the line.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from filterd.errors import InputError
from filterd.learning.sources import rows
from filterd.learning.sources.files import ZIP, Source
from filterd.learning.sources.names import heads_patterns
from filterd.learning.sources.rows import NumberedRow
from filterd.policy.kinds import KINDS
from filterd.policy.rules import checked_pattern

MAX_EXACT, MAX_SEARCHED = 5_000_000, 200_000
"""The most patterns in one file. A phrase takes thirty times the memory of a number."""

_TITLE_ROWS = 10
_HEADED_ROWS = 3
_SHOWN_FAULTS = 3
_SPREADSHEET_NUMBER = re.compile(r"""="(.*)"|'([+0-9].*)|([0-9]{5,})\.0+""")
"""A number that was marked as text, or was written out as a decimal."""


def read_patterns(source: Source, kind: str) -> set[str]:
    most = MAX_SEARCHED if KINDS[kind].finder else MAX_EXACT
    patterns: set[str] = set()
    faults: list[str] = []
    wrong = 0
    try:
        for line, cell in chain.from_iterable(
            _column(source, kind, t) for t in _tables(source, kind)
        ):
            try:
                number = kind != "template" and _SPREADSHEET_NUMBER.fullmatch(cell)
                patterns.add(checked_pattern(kind, number.expand(r"\1\2\3") if number else cell))
            except InputError as error:
                wrong += 1
                faults += [f"line {line}: {cell[:60]!r}: {error}"] * (wrong <= _SHOWN_FAULTS)
            if len(patterns) + wrong > most:
                raise source.error(f"has more than {most:,} entries; split it")
    except rows.RowError as error:
        raise source.error(str(error), error.line) from error
    if faults:
        more = f"; and {wrong - len(faults):,} more" if wrong > len(faults) else ""
        raise InputError(f"{source.name}, {'; '.join(faults)}{more}. Nothing was added.")
    return patterns


def write_patterns(patterns: Sequence[str], kind: str) -> str:
    """A text file that `read_patterns` reads back whole."""
    like_headings = any(heads_patterns(pattern, kind) for pattern in patterns[:_HEADED_ROWS])
    return "".join(f"{line}\n" for line in ("pattern",) * like_headings + tuple(patterns))


def _may_be_entries(kind: str, above: Sequence[NumberedRow]) -> bool:
    try:
        return bool([checked_pattern(kind, "".join(cells)) for _, cells in above])
    except InputError:
        return False


def _tables(source: Source, kind: str) -> list[Iterable[NumberedRow]]:
    if source.fill_head().startswith(ZIP):
        return [found for _, found in rows.sheets(source)]
    text = source.text()
    sample = text[: rows.SAMPLE_CHARACTERS]
    if source.suffix in (".csv", ".tsv"):
        return [rows.quoted(text, max(",\t;|", key=sample.count))]
    if kind == "template":
        return [((line, ["\t".join(cells)]) for line, cells in rows.bare(text, "\t"))]
    # A phrase or a header's text may hold any punctuation, so only a tab parts their columns.
    return [rows.bare(text, max("\t" if KINDS[kind].finder else "\t,;|，；", key=sample.count))]


def _column(source: Source, kind: str, table: Iterable[NumberedRow]) -> Iterator[tuple[int, str]]:
    """The cells under the kind's heading or, with no such heading, the one cell of each row."""
    # A phrase may begin with a hashtag, and a template with anything.
    comment = {"phrase": ("# ",), "template": ()}.get(kind, ("#",))
    filled = (
        (line, cells)
        for line, cells in table
        if (whole := "".join(cells).strip()) and not f"{whole} ".startswith(comment)
    )
    top = list(islice(filled, _TITLE_ROWS))
    for at, (line, headings) in enumerate(top):
        columns = [n for n, heading in enumerate(headings) if heads_patterns(heading, kind)]
        # In a bare list of phrases, a word such as 关键词 far down is one more phrase.
        if columns and (at < _HEADED_ROWS or len(headings) > 1):
            if columns[1:]:
                raise source.error("more than one column could be meant; keep one", line)
            if len(headings) == 1 and _may_be_entries(kind, top[:at]):
                cause = (
                    'may be a heading or an entry; make "pattern" the first line, or drop the title'
                )
                raise source.error(f"{headings[0]!r} {cause}", line)
            for line, cells in chain(top[at + 1 :], filled):
                if cell := "".join(cells[columns[0] : columns[0] + 1]).strip():
                    yield line, cell
            return
    for line, cells in chain(top, filled):
        first, *others = filter(None, map(str.strip, cells))
        if others:
            cause = 'has several columns; put one entry on each line, or head its column "pattern"'
            raise source.error(cause, line)
        yield line, first
