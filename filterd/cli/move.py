"""`filterd move`."""

import click

from filterd import state
from filterd.cli import Invocation
from filterd.cli.terminal import progress
from filterd.errors import InputError
from filterd.store import Store, copying


@click.command("move")
@click.pass_obj
def command(invocation: Invocation) -> None:
    """Move the SQLite store into the PostgreSQL that `store` names."""
    settings = invocation.load()
    if not settings.store:
        raise InputError('set store = "postgresql://..." in the settings first')
    if not (file := Store.unmoved(settings)):
        raise InputError(f"{settings.state} has no SQLite store, so there is nothing to move")
    with state.without_daemon(file.parent), progress("Moving") as advance:
        copied = copying.move(file, Store(settings).engine, advance)
    for table, rows in copied.items():
        click.echo(f"{rows:>10,} {table}")
    click.echo(f"Every row reads back the same. The old store is now {file}.moved.")
