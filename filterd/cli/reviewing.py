"""What the reviewing commands share: who is at the terminal, their words, and one-line output."""

import getpass
import os
import unicodedata
from datetime import datetime

import click
import msgspec

from filterd.cli.terminal import inert
from filterd.store.queue import MAX_QUERY, Words


def actor() -> str:
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {os.getuid()}"
    return f"{inert(name)} (command line)"


def words(text: str) -> str:
    """A click type for what is looked up in the store."""
    try:
        return str(msgspec.convert(text, Words))
    except msgspec.ValidationError:
        raise click.BadParameter(f"give at most {MAX_QUERY} characters, in UTF-8") from None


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
