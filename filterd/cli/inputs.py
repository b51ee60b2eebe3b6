"""The options by which `train`, `forget` and `evaluate` name their messages."""

import functools
from collections.abc import Callable
from typing import Any

import click

from filterd.cli.terminal import inert, progress
from filterd.config import Settings
from filterd.errors import InputError
from filterd.message import CHANNELS, Channel, Example
from filterd.sources.inputs import Inputs, gather

Command = Callable[..., None]


def input_options(command: Command) -> Command:
    """Hands the command one keyword argument, `inputs`."""

    @click.argument("tables", nargs=-1, metavar="[TABLE]...")
    @click.option("--ham", multiple=True, metavar="PATH", help="Wanted messages. May be repeated.")
    @click.option("--spam", multiple=True, metavar="PATH", help="Spam. May be repeated.")
    @click.option(
        "--channel",
        type=click.Choice(CHANNELS),
        help="By default mail goes to the mail channel and the rest to sms.",
    )
    @functools.wraps(command)
    def bundled(*arguments: Any, **options: Any) -> None:
        inputs = Inputs(*(options.pop(name) for name in Inputs.__struct_fields__))
        command(*arguments, inputs=inputs, **options)

    return bundled


def read(inputs: Inputs, settings: Settings, *, old: bool = False) -> dict[Channel, list[Example]]:
    notes: list[str] = []
    with progress("Reading") as advance:
        examples = gather(inputs, settings.mail, old=old, note=notes.append, progress=advance)
    for note in notes:
        click.echo(inert(note), err=True)
    if not examples:
        raise InputError(f"no messages in {', '.join(inputs.paths)}")
    return examples
