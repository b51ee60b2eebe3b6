"""`filterd move`."""

from pathlib import Path

import click

from filterd import state
from filterd.cli import Invocation
from filterd.cli.terminal import progress
from filterd.errors import InputError
from filterd.store import FILE, copying


@click.command("move")
@click.pass_obj
def command(invocation: Invocation) -> None:
    """Move the state folder's SQLite store into the PostgreSQL database that `store` names."""
    settings = invocation.settings
    file = Path(settings.state, FILE)
    if not settings.store:
        raise InputError('set store = "postgresql://..." in the settings first')
    if not file.exists():
        raise InputError(f"{file} does not exist, so there is nothing to move")
    with state.without_daemon(file.parent), progress("Moving") as advance:
        copied = copying.move(file, invocation.store.engine, advance)
    for table, rows in copied.items():
        click.echo(f"{rows:>10,} {table}")
    click.echo(f"Every row reads back the same. The old store is now {file}.moved.")
