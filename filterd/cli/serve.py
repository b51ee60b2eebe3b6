"""`filterd serve`."""

import os
import tempfile
from contextlib import ExitStack

import click

from filterd.cli import Invocation


@click.command("serve")
@click.pass_obj
def command(invocation: Invocation) -> None:
    """Run the daemon. SIGHUP reloads the settings; SIGTERM finishes the messages in flight."""
    with ExitStack() as stack:
        if invocation.settings.workers > 1:
            # prometheus_client reads this as it is imported, and then sums over the processes.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="filterd-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        from filterd.daemon.main import serve

        serve(invocation.settings, invocation.load)
