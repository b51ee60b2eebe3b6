"""What the reviewing commands share: who is at the terminal, and their words."""

import getpass
import os

import click
import msgspec

from filterd.cli.terminal import inert
from filterd.store.audit import Actor
from filterd.store.filters import MAX_QUERY, Words


def actor() -> Actor:
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {os.getuid()}"
    return Actor(f"{inert(name)} (command line)")


def words(text: str) -> str:
    """A click type for what is looked up in the store."""
    try:
        return str(msgspec.convert(text, Words))
    except msgspec.ValidationError:
        raise click.BadParameter(f"give at most {MAX_QUERY} characters, in UTF-8") from None
