"""`filterd model`: what each channel has learned, and the examples that it learned it from."""

import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import click
import msgspec

from filterd.classifier.report import TermReport, report
from filterd.cli import Invocation
from filterd.cli.inputs import stored, write_private
from filterd.cli.terminal import inert, print_json, progress, when
from filterd.errors import InputError
from filterd.learning.sources import export
from filterd.message import CHANNELS, Channel, Label
from filterd.pipeline.live import LiveJudge

_channel_option = click.option("--channel", type=click.Choice(CHANNELS), help="By default, both.")


class _Shown(msgspec.Struct):
    channel: Channel
    preset: str
    starter: bool
    examples: Mapping[Label, int]
    holds: bool
    state: str
    fitted: float
    unfitted: int
    preview: bool
    terms: TermReport


@click.group("model", invoke_without_command=True)
@_channel_option
@click.option("--top", default=20, type=click.IntRange(0, 10_000), help="Terms to list per class.")
@click.option(
    "--selection",
    type=click.Choice(["df", "ig", "stable"]),
    help="Preview this selection. Nothing is changed.",
)
@click.option("--top-terms", type=click.IntRange(1), metavar="K", help="Preview this top_terms.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each channel.")
@click.pass_context
def command(
    context: click.Context,
    channel: Channel | None,
    top: int,
    selection: Literal["df", "ig", "stable"] | None,
    top_terms: int | None,
    as_json: bool,
) -> None:
    """Show each channel's state, what its selection keeps, and its strongest terms."""
    if context.invoked_subcommand:
        return
    invocation: Invocation = context.obj
    live = invocation.settings.classifier
    wanted = msgspec.structs.replace(
        live, selection=selection or live.selection, top_terms=top_terms or live.top_terms
    )
    judge = LiveJudge(invocation.settings, invocation.store, read_only=True).judge
    for name in [channel] if channel else CHANNELS:
        state, examples, now = judge.channels[name], stored(invocation, name), time.time()
        model = state.model
        with progress(f"Reading the {name} model") as advance:
            if wanted != live:
                from filterd.classifier.train import fit

                model = fit(name, wanted, examples, now=now, progress=advance)
            terms = report(name, wanted, examples, model, now=now, limit=top)
        shown = _Shown(
            name,
            live.preset,
            model.recipe.starter,
            state.examples,
            state.holds,
            judge.state(name),
            state.fitted,
            state.unfitted,
            wanted != live,
            terms,
        )
        if as_json:
            print_json([shown])
        else:
            click.echo("\n".join(_described(shown)))


def _described(shown: _Shown) -> Iterator[str]:
    terms = shown.terms
    yield f"{shown.channel}: {shown.state}"
    yield f"  preset     {shown.preset}, starter {'on' if shown.starter else 'off'}"
    since = f", {shown.unfitted:,} changes since" if shown.unfitted else ""
    yield f"  fitted     {when(shown.fitted) if shown.fitted else 'never'}{since}"
    if terms.seen:
        yield (
            f"  selection  {terms.selection}{' (a preview)' if shown.preview else ''} keeps"
            f" {terms.kept:,} of {terms.seen:,} terms; {terms.gated:,} of those miss phi"
        )
    for label, strongest in (("spam", terms.spam), ("ham", terms.ham)):
        if strongest:
            yield f"  strongest {label} terms"
        yield from (f"{each.weight:>+11.2f}  {inert(each.term)}" for each in strongest)


@command.command("export")
@click.argument("file", default="-", type=Path)
@_channel_option
@click.option(
    "--format",
    "form",
    type=click.Choice(export.FORMATS),
    help="By default as the name of FILE ends, and jsonl on standard output.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.pass_context
def export_command(
    context: click.Context, file: Path, channel: Channel | None, form: str | None, force: bool
) -> None:
    """Write out the stored examples, in a form that train reads back."""
    to_output = str(file) == "-"
    form = form or ("jsonl" if to_output else file.suffix.lower().removeprefix("."))
    if form not in export.FORMATS:
        raise InputError(f"{file}: end the name in .jsonl, .csv or .tsv, or give --format")
    assert context.parent
    channel = channel or context.parent.params["channel"]
    found = {name: stored(context.obj, name) for name in ([channel] if channel else CHANNELS)}
    lines = export.encoded(((name, each) for name in found for each in found[name]), form)
    if to_output:
        sys.stdout.buffer.writelines(lines)
        return
    write_private(file, lines, replace=force)
    click.echo(f"Wrote {sum(map(len, found.values())):,} examples to {inert(str(file))}")
