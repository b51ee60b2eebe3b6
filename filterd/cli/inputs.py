"""How commands come by examples, from files or the store, and write files that hold them."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from filterd.cli import Invocation
from filterd.cli.terminal import inert, one_line, progress
from filterd.config import Settings
from filterd.errors import InputError
from filterd.learning import giveaways
from filterd.learning.sources.inputs import Inputs, gather
from filterd.message import CHANNELS, Channel, Example
from filterd.store import Store

Command = Callable[..., None]

encoding_option = click.option(
    "--encoding",
    default="",
    metavar="NAME",
    help="Of text files, such as gb18030. By default detected.",
)


def _column(context: click.Context, option: click.Parameter, value: str) -> str:
    if value.isdecimal() and (len(value) > 5 or not int(value)):
        raise click.BadParameter("columns are numbered from 1")
    return value


def _column_option(field: str) -> Callable[[Command], Command]:
    return click.option(
        f"--{field}-column",
        default="",
        callback=_column,
        metavar="NAME",
        help=f"Where tables and JSON have the {field}: a heading, or a number from 1.",
    )


def input_options(command: Command) -> Command:
    """Add the options that name examples. The command gets them as one argument, `inputs`."""

    @click.argument("tables", nargs=-1, metavar="[TABLE]...")
    @click.option("--ham", multiple=True, metavar="PATH", help="Wanted messages. May be repeated.")
    @click.option("--spam", multiple=True, metavar="PATH", help="Spam. May be repeated.")
    @click.option(
        "--channel",
        type=click.Choice(CHANNELS),
        help="By default mail goes to the mail channel and the rest to sms.",
    )
    @encoding_option
    @_column_option("label")
    @_column_option("text")
    @functools.wraps(command)
    def bundled(*arguments: Any, **options: Any) -> None:
        inputs = Inputs(*(options.pop(name) for name in Inputs.__struct_fields__))
        command(*arguments, inputs=inputs, **options)

    return bundled


def read(
    inputs: Inputs, settings: Settings, *, old: bool = False, dated: bool = False
) -> dict[Channel, list[Example]]:
    notes: list[str] = []
    with progress("Reading") as advance:
        examples = gather(
            inputs, settings.mail, old=old, dated=dated, note=notes.append, progress=advance
        )
    for note in notes:
        click.echo(inert(note), err=True)
    if not examples:
        raise InputError(f"no messages in {', '.join(inputs.paths)}")
    return examples


def name_giveaways(examples: dict[Channel, list[Example]]) -> None:
    for channel, own in examples.items():
        found = giveaways.find(own)
        for giveaway in found:
            click.echo(one_line(f"{channel}: {giveaway}"), err=True)
        if found:
            click.echo(
                f"{channel}: if live traffic is not like that, the model will do worse than it "
                "seems to; remove the term, or take both classes from the same source",
                err=True,
            )


def stored(invocation: Invocation, channel: Channel) -> list[Example]:
    """A channel's stored examples. It does not create a store where there is none."""
    if not Store.exists(invocation.settings):
        return []
    return invocation.store.examples.history(channel).examples


def write_private(file: Path, pieces: Iterable[bytes], *, replace: bool) -> None:
    """The file holds people's messages, so a new one is as private as the store."""
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    try:
        descriptor = os.open(file, flags, 0o600)
    except FileExistsError as error:
        raise InputError(f"{file}: exists; give --force to replace it") from error
    with os.fdopen(descriptor, "wb") as written:
        written.writelines(pieces)
