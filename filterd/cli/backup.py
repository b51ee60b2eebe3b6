"""`filterd backup`."""

from pathlib import Path

import click

from filterd.cli import Invocation
from filterd.cli.terminal import progress
from filterd.errors import InputError
from filterd.store import FILE, Store, copying


@click.command("backup")
@click.argument("file", type=Path)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.pass_obj
def command(invocation: Invocation, file: Path, force: bool) -> None:
    """Copy the whole store to FILE, while the daemon runs."""
    settings = invocation.settings
    if not Store.exists(settings):
        raise InputError(f"there is no store in {settings.state}; give --config or --state")
    if file.is_dir() or not file.parent.is_dir():
        raise InputError(f"{file}: give the name of a file in a folder that exists")
    if file.resolve() == Path(settings.state, FILE).resolve():
        raise InputError(f"{file} is the store itself")
    if file.exists() and not force:
        raise InputError(f"{file} exists; give --force to replace it")
    with progress("Copying") as advance:
        copying.backup(invocation.store.engine, file, advance)
    click.echo(f"Wrote {file} ({file.stat().st_size / 2**20:.1f} MB).")
