"""`filterd digest`: tell local recipients of their newly held mail."""

import click

from filterd.cli import Invocation
from filterd.cli.terminal import one_line
from filterd.errors import UnavailableError
from filterd.review.digest import send_digests


@click.command("digest")
@click.pass_obj
def command(invocation: Invocation) -> None:
    """Mail each local recipient a list of their newly held mail."""
    sent = failed = 0
    for digest in send_digests(invocation.settings, invocation.store):
        if digest.error:
            failed += 1
            click.echo(f"filterd: {one_line(f'{digest.recipient}: {digest.error}')}", err=True)
        else:
            sent += 1
    click.echo(f"Digests sent: {sent}.")
    if failed:
        raise UnavailableError(f"digests not sent: {failed}; the next run tries them again")
