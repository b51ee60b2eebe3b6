"""What the reviewing commands share: common options, and who is at the terminal."""

import getpass
import os
from collections.abc import Callable

import click
import msgspec

from filterd.cli import Invocation
from filterd.cli.terminal import inert
from filterd.store import Store
from filterd.store.audit import Actor
from filterd.store.filters import MAX_QUERY, Words

json_option = click.option("--json", "as_json", is_flag=True, help="Print an object a line.")


def scope_options(function: Callable[..., None]) -> Callable[..., None]:
    for name in ("carrier", "account"):
        meaning = f"Only those of this {name}."
        option = click.option(f"--{name}", type=words, default="", metavar="NAME", help=meaning)
        function = option(function)
    return function


def has_store(invocation: Invocation) -> bool:
    """Tell the user if there is none. A command that only reads should not create one."""
    if not (exists := Store.exists(invocation.settings)):
        click.echo(inert(f"There is no store in {invocation.settings.state}."), err=True)
    return exists


def actor() -> Actor:
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {os.getuid()}"
    return Actor(f"{inert(name)} (command line)")


def words(text: str) -> str:
    """A click type for text that is looked up in the store."""
    try:
        return str(msgspec.convert(text, Words))
    except msgspec.ValidationError:
        raise click.BadParameter(f"give at most {MAX_QUERY} characters, in UTF-8") from None
