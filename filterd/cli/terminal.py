"""Writing to a terminal or a pipe. Whatever a message says, it stays text."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

import click
import msgspec

# C0 and C1 controls steer a terminal; the others reorder or break the lines around them.
_BEYOND_C0 = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_STEERING = re.compile(f"[\0-\x08\x0b-\x1f{_BEYOND_C0}\ud800-\udfff]")
_STEERING_IN_JSON = re.compile(f"[{_BEYOND_C0}]")
_STEPS = 100


def inert(text: str) -> str:
    """Show control characters as escapes. Line feeds and tabs stay."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def cell(text: str, width: int) -> str:
    """Cut or padded to `width` columns, of which a Chinese character takes two."""
    shown, used = "", 0
    for character in one_line(text[: width * 4]):
        columns = 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used + columns >= width:
            return f"{shown}…{' ' * (width - used - 1)}"
        shown, used = shown + character, used + columns
    return shown + " " * (width - used)


def when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def print_json(objects: Iterable[object]) -> None:
    """One object a line, in UTF-8."""
    lines = msgspec.json.Encoder().encode_lines(objects)
    if not lines.isascii():
        escaped = _STEERING_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", lines.decode())
        lines = escaped.encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Give a callback that takes the fraction done. Only a terminal is shown a bar."""
    with click.progressbar(
        length=_STEPS, label=inert(description), file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        yield lambda fraction: bar.update(round(fraction * _STEPS) - bar.pos)
        bar.update(_STEPS - bar.pos)
