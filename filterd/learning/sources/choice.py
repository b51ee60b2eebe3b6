"""Which column holds the label and which the text: the one that the user names, or a sure guess.

A guess that could teach the wrong label is not made. `RowError` then says which option settles it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from filterd.learning.sources import names
from filterd.learning.sources.names import column_of, inverts, is_word, label_of
from filterd.learning.sources.rows import RowError
from filterd.message import Label

ASK_LABEL = "give --label-column with its heading or its number"
ASK_TEXT = "give --text-column with its heading or its number"
NO_LABELS = (
    "has no column of labels (spam/ham, 1/0, 垃圾/正常) beside a column of text; "
    "give mail, or text with no labels, as --ham or --spam"
)

_MOST_COLUMNS = 100
"""How many columns are searched in a table with no header."""
_PHONE_NUMBER = re.compile(r"\+?\d{3,15}")


class NoLabelsError(RowError):
    """The rows may be something other than a table of examples."""


class Chosen(NamedTuple):
    """The user's choice of columns. Each is a heading, a number from 1, or empty for a guess."""

    label: str = ""
    text: str = ""


def place_of(chosen: str, headings: Sequence[str]) -> int | None:
    """The index of a chosen column. A number always means a position, and never a heading."""
    if chosen.isdecimal():
        return int(chosen) - 1
    if chosen in headings:
        return headings.index(chosen)
    alike = (at for at, heading in enumerate(headings) if names.same(heading, chosen))
    return next(alike, None) if chosen else None


def filled_width(cells: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def surely_labels(heading: str, cells: Sequence[str], headings: Sequence[str]) -> bool:
    """Whether cells that look like labels surely are. A 1 or a 0 could answer any question."""
    meaning = column_of(heading)
    if meaning == "label" or inverts(heading):
        return True
    if words := list(filter(is_word, cells)):
        # A status or a priority is "normal" too.
        return meaning != "detail" or any(label_of(word) == "spam" for word in words)
    return meaning == "kind" and not names.is_phone_export(headings)


class Table:
    """A table's header, which may be empty, and some of its rows from `line` on."""

    def __init__(self, header: list[str], body: list[list[str]], line: int, chosen: Chosen) -> None:
        self._header, self._body, self._line, self._chosen = header, body, line, chosen
        width = max(len(header), min(max(map(len, body), default=0), _MOST_COLUMNS))
        self._headings = header + [""] * (width - len(header))
        self._values = [
            [cells[at] for cells in body if at < len(cells) and cells[at].strip()]
            for at in range(width)
        ]

    def columns(self, label: Label | None) -> dict[str, int]:
        """The index of each field's column. If `label` is given, the table must have no labels."""
        named: dict[str, list[int]] = {}
        for at, heading in enumerate(self._header):
            if (name := column_of(heading)) and name not in names.NOT_FIELDS:
                named.setdefault(name, []).append(at)
        columns = {"text": self._place("text", self._chosen.text)} if self._chosen.text else {}
        if label:
            self._refuse_labels(label, columns.get("text"))
        else:
            columns["label"] = self._label(named.get("label", []), columns.get("text"))
        taken = set(columns.values())
        for name, found in named.items():
            if name not in ("label", "text") and found[0] not in taken:
                columns[name] = found[0]
        # Android gives every SMS an empty subject, which does not make it a mail.
        if names.is_phone_export(self._header) and "subject" in columns:
            subjects = set(self._values[columns["subject"]])
            taken.add(columns["subject"] if subjects - {"null", "NULL"} else columns.pop("subject"))
        if "text" not in columns:
            texts = [at for at in named.get("text", []) if at not in taken]
            columns |= self._text(texts or self._worded({*taken, *columns.values()}), columns)
        return columns

    def _place(self, option: str, chosen: str) -> int:
        at = place_of(chosen, self._header)
        if at is None or not 0 <= at < len(self._values):
            has = ", ".join(heading[:30] for heading in self._header[:20]) or len(self._values)
            cause = f"has no column {chosen!r} for --{option}-column; its columns: {has}"
            raise NoLabelsError(0, cause)
        return at

    def _labels(self, at: int) -> list[str]:
        return list(filter(label_of, self._values[at]))

    def _labelled(self, text: int | None) -> list[int]:
        """The columns in which most cells read as labels."""
        places = range(len(self._values))
        return [at for at in places if at != text and len(self._labels(at)) * 2 > len(self._body)]

    def _sure(self, at: int) -> bool:
        if self._header:
            return surely_labels(self._headings[at], self._labels(at), self._header)
        return any(map(is_word, self._labels(at))) or not any(map(_are_phones, self._values))

    def _name(self, at: int) -> str:
        return repr(self._headings[at][:30]) if self._headings[at] else str(at + 1)

    def _label(self, named: list[int], text: int | None) -> int:
        if self._chosen.label:
            label = self._place("label", self._chosen.label)
            if label == text:
                raise RowError(0, "--label-column and --text-column name the same column")
        else:
            label = self._likeliest_label([at for at in named if at != text], text)
        if inverts(self._headings[label]) and not any(map(is_word, self._labels(label))):
            raise RowError(self._line, names.unclear(self._headings[label]))
        return label

    def _likeliest_label(self, named: list[int], text: int | None) -> int:
        def merit(at: int) -> tuple[bool, int]:
            return any(map(is_word, self._labels(at))), len(self._labels(at))

        labelled = self._labelled(text)
        sure = list(filter(self._sure, labelled))
        # If no column is mostly labels, take one that has any. The error is then about the first
        # row with no label, which tells the user more.
        fallback = [] if labelled else [at for at in range(len(self._values)) if self._labels(at)]
        candidates = [at for at in named if at in labelled] or named or sure
        candidates = candidates or list(filter(self._sure, fallback))
        if not candidates and (doubtful := labelled or fallback):
            raise RowError(
                self._line,
                f"column {self._name(doubtful[0])} may not be a label; if 1 or yes there means "
                f"spam, {ASK_LABEL}, and if all are of one class, give the file as --ham or --spam",
            )
        if not candidates:
            raise NoLabelsError(0, NO_LABELS)
        best = max(candidates, key=merit)
        if sum(merit(at)[0] == merit(best)[0] for at in candidates if at in labelled) > 1:
            raise RowError(self._line, f"the label could be in more than one column; {ASK_LABEL}")
        return best

    def _refuse_labels(self, label: Label, text: int | None) -> None:
        """Refuse a table that has labels. Given as --spam, it would teach its ham as spam."""
        for at in self._labelled(text):
            heading, labels = self._headings[at], self._labels(at)
            if column_of(heading) == "text" or len(self._values) == 1:
                continue
            if surely_labels(heading, labels, self._header) or (
                heading and names.same(heading, self._chosen.label)
            ):
                raise RowError(0, f"is a table with labels of its own; give it without --{label}")
            if text is None and self._may_be_labels(at):
                raise RowError(
                    0,
                    f"column {self._name(at)} may hold labels; if so, give the file without "
                    f"--{label} and with --label-column, and if not, {ASK_TEXT}",
                )

    def _may_be_labels(self, at: int) -> bool:
        labels = self._labels(at)
        if not self._header:
            # Only digits count here, since a message may well begin with yes or no.
            return len(labels) > 1 and any(cell.strip()[0].isdigit() for cell in labels)
        return (
            column_of(self._headings[at]) in (None, "type", "other")
            and not names.is_phone_export(self._header)
            and len(labels) == len(self._values[at])
            and len(set(map(label_of, labels))) > 1
        )

    def _text(self, texts: list[int], columns: dict[str, int]) -> dict[str, int]:
        texts = [at for at in texts if self._headings[at] == "text"] or texts
        if len(texts) > 1:
            raise RowError(self._line, f"the text could be in more than one column; {ASK_TEXT}")
        if not texts and "subject" not in columns:
            raise RowError(self._line, f"has no column of text; {ASK_TEXT}")
        return {"text": texts[0]} if texts else {}

    def _worded(self, taken: set[int]) -> list[int]:
        """The columns that could be the text: not numbers, dates, or the spill of bare commas."""
        least = 1 + bool(taken)
        narrowest = filled_width(self._header) or max(least, min(map(filled_width, self._body)))
        free = [
            at
            for at, heading in enumerate(self._headings[:narrowest])
            if at not in taken and self._values[at] and column_of(heading) in (None, "other")
        ]
        letters = {at: max(sum(map(str.isalpha, c)) for c in self._values[at]) for at in free}
        worded = [at for at in free if letters[at] > 2] or [at for at in free if letters[at]]
        return worded or ([] if self._header else free)


def _are_phones(cells: list[str]) -> bool:
    """Unlike ids, phone numbers recur, or have a country code or a mobile's eleven digits."""
    numbers = [cell for cell in map(str.strip, cells) if _PHONE_NUMBER.fullmatch(cell)]
    return len(numbers) * 2 > len(cells) and (
        len(set(numbers)) < len(numbers) or any(n[0] == "+" or len(n) == 11 for n in numbers)
    )
