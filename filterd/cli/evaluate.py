"""`filterd evaluate`: how well the present settings do on labelled messages. Nothing is taught."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from filterd.cli import Invocation
from filterd.cli.inputs import input_options, name_giveaways, read, stored, write_private
from filterd.cli.terminal import print_json, progress
from filterd.errors import InputError
from filterd.learning.evaluate import summary, trials
from filterd.learning.evaluate.summary import Summary
from filterd.learning.sources.inputs import Inputs
from filterd.message import CHANNELS, Channel, Example

MAX_FOLDS = 100


def _percentage(text: str) -> float:
    number = float(text.removesuffix("%"))
    if not 0.0001 <= number < 100:
        raise ValueError(f"{text} is not between 0.0001% and 100%")
    # 0.01 could be a fraction or a percentage, and the two are a hundredfold apart.
    if not text.endswith("%"):
        raise ValueError(f"write it with a percent sign, such as 0.1%, not as {text}")
    return round(number / 100, 12)


@click.command("evaluate")
@input_options
@click.option(
    "--folds", type=click.IntRange(2, MAX_FOLDS), help="For cross-validation; 5 if unset."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed gives other folds.")
@click.option(
    "--test", multiple=True, metavar="TABLE", help="Train on the inputs, and test on this."
)
@click.option("--test-ham", multiple=True, metavar="PATH", help="The same, as for --ham.")
@click.option("--test-spam", multiple=True, metavar="PATH", help="The same, as for --spam.")
@click.option("--replay", is_flag=True, help="Judge each message in arrival order, then teach it.")
@click.option(
    "--feedback",
    type=click.Choice(["all", "mistakes"]),
    help="Which messages a replay teaches; all if unset.",
)
@click.option("--starter/--no-starter", default=None, help="Override classifier.starter.")
@click.option(
    "--tag-budget",
    type=_percentage,
    default="1%",
    metavar="N%",
    help="Suggest a tag_cost that flags no more ham than this; 1% if unset.",
)
@click.option(
    "--hold-budget",
    type=_percentage,
    metavar="N%",
    help="The same for quarantine_cost; a tenth of the tag budget if unset.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each channel.")
@click.option("--report", type=Path, metavar="FILE", help="Write plots and mistakes as HTML.")
@click.pass_obj
def command(
    invocation: Invocation,
    inputs: Inputs,
    folds: int | None,
    seed: int,
    test: Sequence[str],
    test_ham: Sequence[str],
    test_spam: Sequence[str],
    replay: bool,
    feedback: trials.Feedback | None,
    starter: bool | None,
    tag_budget: float,
    hold_budget: float | None,
    as_json: bool,
    report: Path | None,
) -> None:
    """Measure accuracy, by cross-validation unless told otherwise.

    It takes the same inputs as train or, with none, the stored examples. Nothing is taught.
    """
    tests = replace(inputs, tables=test, ham=test_ham, spam=test_spam)
    hold_budget = hold_budget or round(tag_budget / 10, 12)
    if bool(folds) + bool(tests.paths) + (replay or bool(feedback)) > 1:
        raise click.UsageError("choose one of --folds, --test and --replay")
    if hold_budget > tag_budget:
        raise click.UsageError("--hold-budget must not be above --tag-budget")
    if report and report.suffix.lower() not in (".html", ".htm") and report.is_file():
        # `--report a.tsv b.tsv`, with the report's name forgotten, must not cost anyone a.tsv.
        raise click.UsageError(f"--report would replace {report}, which is not an .html file")
    replay = replay or bool(feedback)
    settings = invocation.settings
    if starter is not None:
        settings = replace(settings, classifier=replace(settings.classifier, starter=starter))

    given = _examples(invocation, inputs, dated=replay)
    tested = read(tests, settings) if tests.paths else given
    if not tested:
        raise InputError("there are no stored examples; name a TABLE, --ham PATH or --spam PATH")
    if inputs.paths and (untaught := tested.keys() - given.keys()):
        raise InputError(f"only the test messages are {min(untaught)}; give --channel")

    name_giveaways(given)

    results, refusals = [], []
    for channel, examples in tested.items():
        with progress(f"Evaluating {channel}") as advance:
            try:
                if tests.paths:
                    training = given.get(channel, [])
                    trial = trials.train_and_test(settings, channel, training, examples, advance)
                elif replay:
                    trial = trials.replay(settings, channel, examples, feedback or "all", advance)
                else:
                    trial = trials.cross_validate(
                        settings, channel, examples, folds or 5, seed, advance
                    )
            except trials.TooFewError as refusal:
                # A few stray examples in one channel are no reason to say nothing of the other.
                refusals.append(str(refusal))
                continue
        results.append((trial, summary.summarise(trial, settings, tag_budget, hold_budget)))
    if not results:
        raise InputError("; ".join(refusals))
    for cause in refusals:
        click.echo(cause, err=True)

    if as_json:
        print_json([figures for _, figures in results])
    else:
        click.echo("\n\n".join("\n".join(_described(figures)) for _, figures in results))
    if report:
        from filterd.learning.evaluate.report import page

        write_private(report, [page(results, settings).encode()], replace=True)


def _examples(
    invocation: Invocation, inputs: Inputs, *, dated: bool
) -> dict[Channel, list[Example]]:
    if inputs.paths:
        return read(inputs, invocation.settings, dated=dated)
    channels = [inputs.channel] if inputs.channel else CHANNELS
    return {channel: found for channel in channels if (found := stored(invocation, channel))}


def _described(figures: Summary) -> Iterator[str]:
    yield f"{figures.channel}: {summary.heading(figures)}"
    yield from figures.notes
    for table in summary.tables(figures):
        yield ""
        rows = [table.headings, *table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            yield "  " + "   ".join(map(str.ljust, row, widths)).rstrip()
