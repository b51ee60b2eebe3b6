"""`filterd restore`."""

from pathlib import Path

import click

from filterd import state
from filterd.cli import Invocation
from filterd.cli.terminal import progress
from filterd.errors import InputError
from filterd.store import FILE, restoring


@click.command("restore")
@click.argument("file", type=Path)
@click.pass_obj
def command(invocation: Invocation, file: Path) -> None:
    """Put a backup in the store's place, keeping what was held since.

    It refuses while a daemon or a command has the store open. The old store is kept as a file.
    """
    own = Path(invocation.settings.state, FILE)
    if not file.is_file():
        raise InputError(f"{file} is not a file")
    if file.resolve() == own.resolve():
        raise InputError(f"{file} is the store itself")
    with state.without_daemon(own.parent), progress("Restoring") as advance:
        restored = restoring.restore(file, invocation.store.engine, own, advance)
    click.echo(f"Restored {file}. Waiting messages carried over to it: {restored.carried:,}.")
    if not restored.is_complete:
        click.echo("The old store could not all be read, so later messages may be missing.")
    if restored.set_aside:
        click.echo(f"The old store is now {restored.set_aside}.")
