"""`filterd forget`: remove examples, and return once the model is fitted without them."""

import click

from filterd.cli import Invocation
from filterd.cli.inputs import input_options, read
from filterd.cli.reviewing import actor
from filterd.cli.terminal import progress
from filterd.cli.train import refit
from filterd.learning import learn
from filterd.learning.sources.inputs import Inputs
from filterd.store.audit import Event


@click.command("forget")
@input_options
@click.pass_obj
def command(invocation: Invocation, inputs: Inputs) -> None:
    """Remove taught messages, and fit the model again.

    It takes the same inputs as train. A message is forgotten whichever label it was taught with.
    """
    if not inputs.paths:
        raise click.UsageError("name a TABLE, --ham PATH or --spam PATH")
    event = Event.new(actor(), "forget", ", ".join(inputs.paths))
    for channel, examples in read(inputs, invocation.settings).items():
        documents = [example.document for example in examples]
        with progress(f"Forgetting {channel}") as advance:
            forgotten = learn.forget(invocation.store, event, channel, documents, advance)
        click.echo(f"{channel}: read {len(documents):,} messages: {forgotten:,} forgotten")
        if forgotten:
            refit(invocation, channel)
