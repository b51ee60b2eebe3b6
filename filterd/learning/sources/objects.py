"""Records out of JSON Lines or a JSON array of objects (RFC 8259).

The first item that is not an object with a text raises `RowError`.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from filterd.learning.sources import names
from filterd.learning.sources.choice import Chosen, place_of, surely_labels
from filterd.learning.sources.files import split_lines
from filterd.learning.sources.names import column_of, inverts, is_word, label_of
from filterd.learning.sources.rows import RowError


def records(text: str, chosen: Chosen, *, labelled: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object's line and fields. An object needs a label only if the file is `labelled`."""
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    choices = [(name, choice) for name, choice in chosen._asdict().items() if choice]
    for line, item in _items(text):
        try:
            fields = decode(item)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise RowError(line, f"is not one JSON object: {error}") from error
        keys = dict(_keys(tuple(fields)))
        for name, choice in choices:
            required = name == "text" or labelled
            if choice.isdecimal() and not required:
                continue
            at = place_of(choice, list(fields))
            if at is not None and 0 <= at < len(fields):
                key = list(fields)[at]
                keys = {other: each for other, each in keys.items() if each != key} | {name: key}
            elif required:
                raise RowError(line, f"has no key {choice!r} for --{name}-column")
        if not keys.keys() & {"text", "subject"}:
            raise RowError(line, 'has no "text"; name its key with --text-column')
        if "label" not in keys:
            keys |= _guessed_label(line, fields, keys, labelled)
        if inverts(key := keys.get("label", "")) and not is_word(str(fields[key])):
            raise RowError(line, names.unclear(key))
        record = {name: fields[key] for name, key in keys.items() if fields[key] is not None}
        # Android gives every SMS an empty subject, which does not make it a mail.
        if record.get("subject") in ("", "null") and names.is_phone_export(list(fields)):
            del record["subject"]
        yield line, record


def _guessed_label(
    line: int, fields: dict[str, Any], taken: dict[str, str], labelled: bool
) -> dict[str, str]:
    sure = [
        key
        for key, value in fields.items()
        if key not in taken.values()
        and label_of(str(value))
        and surely_labels(key, [str(value)], list(fields))
    ]
    sure = [key for key in sure if is_word(str(fields[key]))] or sure
    if len({label_of(str(fields[key])) for key in sure}) > 1:
        raise RowError(line, "the label could be under more than one key; give --label-column")
    if not sure and labelled:
        raise RowError(
            line, "has no label; name its key with --label-column, or give --ham or --spam"
        )
    return {"label": sure[0]} if sure else {}


def _items(text: str) -> Iterator[tuple[int, str]]:
    if not text.lstrip().startswith("["):
        yield from (each for each in enumerate(split_lines(text), 1) if each[1].strip())
        return
    try:
        items = msgspec.json.decode(text, type=list[msgspec.Raw])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise RowError(0, f"is not a JSON array: {error}") from error
    line, position = 1, 0
    for item in (bytes(raw).decode() for raw in items):
        start = text.index(item, position)
        line += text.count("\n", position, start)
        yield line, item
        line, position = line + item.count("\n"), start + len(item)


@lru_cache(maxsize=64)
def _keys(keys: tuple[str, ...]) -> dict[str, str]:
    """The key that holds each field. The field's own name wins, and then the earliest synonym."""
    ranked = sorted(keys, key=lambda key: key != column_of(key))[::-1]
    found = {name: key for key in ranked if (name := column_of(key))}
    return {name: key for name, key in found.items() if name not in names.NOT_FIELDS}
