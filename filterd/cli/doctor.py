"""`filterd doctor`."""

import click

from filterd.cli import Invocation
from filterd.cli.terminal import inert
from filterd.daemon import doctor
from filterd.store import Store


@click.command("doctor")
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Check the set-up and the store, and say how to mend what is wrong."""
    settings, faults = invocation.load(), 0
    for finding in doctor.examine(settings, Store(settings)):
        mark = click.style("FAULT", fg="red") if finding.mend else click.style("ok   ", fg="green")
        click.echo(f"{mark} {finding.subject}: {inert(finding.found)}")
        if finding.mend:
            faults += 1
            click.echo(f"      To mend it: {finding.mend}")
    return min(faults, 1)
