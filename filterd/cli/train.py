"""`filterd train`: teach examples, and return once the model is fitted."""

import os

import click
from msgspec.structs import astuple

from filterd.cli import Invocation
from filterd.cli.inputs import input_options, name_giveaways, read
from filterd.cli.reviewing import actor
from filterd.cli.terminal import progress
from filterd.errors import InputError
from filterd.learning import learn
from filterd.learning import refit as refitting
from filterd.learning.sources.inputs import Inputs
from filterd.message import CHANNELS, Channel, Example
from filterd.pipeline.live import LiveJudge
from filterd.store.audit import Event
from filterd.store.lessons import Standing


@click.command("train")
@input_options
@click.option("--old", is_flag=True, help='Count these examples as old, for selection = "stable".')
@click.option("--overrule", is_flag=True, help="Also change the labels that reviewers have given.")
@click.pass_obj
def command(invocation: Invocation, inputs: Inputs, old: bool, overrule: bool) -> None:
    """Teach labelled messages, and fit the model.

    A TABLE is CSV, TSV, JSON Lines or xlsx, with a label and a text column. A PATH is a .eml
    file, an mbox, a Maildir, a folder, or text with a message on each line. Any file may be
    compressed, and - is standard input. If one row is bad, nothing is taught. A run is one
    entry in the history, and `quarantine undo` takes it back.

    With no input, rebuild the model from the stored examples.
    """
    if not inputs.paths:
        _rebuild(invocation, inputs.channel)
        return
    found = read(inputs, invocation.settings, old=old)
    name_giveaways(found)
    event = Event.new(actor(), "train", ", ".join(inputs.paths))
    is_bulk = sum(map(len, found.values())) > 1 or any(map(os.path.isdir, inputs.paths))
    standing: Standing = "import" if is_bulk and not overrule else "feedback"
    for channel in list(found):
        # The fit reads the examples back from the store, so let go of this copy first.
        _teach(invocation, event, channel, found.pop(channel), standing)
        refit(invocation, channel)
    if invocation.store.audit.find(event.id):
        click.echo(f"To undo: quarantine undo {event.id}")


def _teach(
    invocation: Invocation,
    event: Event,
    channel: Channel,
    examples: list[Example],
    standing: Standing,
) -> None:
    with progress(f"Teaching {channel}") as advance:
        taught = learn.teach(invocation.store, event, channel, examples, standing, advance)
    spam = sum(example.label == "spam" for example in examples)
    outcomes = {
        "moved from the other label": taught.moved,
        "already known": taught.known,
        "skipped (no text, or GTUBE)": taught.skipped,
        "left as a reviewer labelled them (see --overrule)": len(examples) - sum(astuple(taught)),
    }
    rest = "".join(f", {count:,} {what}" for what, count in outcomes.items() if count)
    ham = len(examples) - spam
    click.echo(f"{channel}: read {ham:,} ham and {spam:,} spam: {taught.added:,} new{rest}")
    if taught.known and (disputed := _disputed(examples)):
        click.echo(f"{channel}: {disputed:,} came with both labels; the last one read counts")


def _disputed(examples: list[Example]) -> int:
    spam = {each.document.identity() for each in examples if each.label == "spam"}
    ham = (each.document.identity() for each in examples if each.label == "ham")
    return len(spam.intersection(ham))


def _rebuild(invocation: Invocation, only: Channel | None) -> None:
    counters = invocation.store.counters()
    channels = [each for each in CHANNELS if only in (None, each) and counters[f"{each}.position"]]
    if not channels:
        raise InputError("there are no stored examples; name a TABLE, --ham PATH or --spam PATH")
    for channel in channels:
        refit(invocation, channel, rebuild=True)


def refit(invocation: Invocation, channel: Channel, *, rebuild: bool = False) -> None:
    try:
        with progress(f"Fitting {channel}") as advance:
            refitting.refit(
                invocation.settings, invocation.store, channel, advance, rebuild=rebuild
            )
    except KeyboardInterrupt:
        click.echo("The examples are stored. The daemon, or `filterd train`, fits them.", err=True)
        raise
    judge = LiveJudge(invocation.settings, invocation.store, read_only=True).judge
    click.echo(f"{channel}: {judge.state(channel)}")
