"""`filterd quarantine`: all that the review pages do, with or without the daemon."""

import asyncio
import math
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Literal

import click
from msgspec import structs

from filterd.cli import Invocation
from filterd.cli.findings import links_and_files, signal_line
from filterd.cli.reviewing import actor, words
from filterd.cli.terminal import cell, inert, one_line, print_json, progress, when
from filterd.cli.train import refit
from filterd.errors import FilterdError
from filterd.message import CHANNELS
from filterd.pipeline.judge import Judge
from filterd.pipeline.live import LiveJudge
from filterd.review import campaigns, history, lessons, overview, view
from filterd.review.choices import Choice, carry_out
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.ids import first_id
from filterd.store.queue import Entry
from filterd.store.traffic import HANDLINGS

_ALL = 2**31
_DAY = click.DateTime(["%Y-%m-%d"])
_json = click.option("--json", "as_json", is_flag=True, help="Print an object a line.")


@click.group("quarantine")
def command() -> None:
    """List, show, release and delete held messages."""


@command.command("list")
@_json
@click.option("--tagged", is_flag=True, help="List tagged messages, which are already delivered.")
@click.option(
    "--sampled", is_flag=True, help="List the passed messages that were kept to be labelled."
)
@click.option(
    "--observed",
    is_flag=True,
    help="List what would have been held, had the site not only observed.",
)
@click.option("--grouped", is_flag=True, help="List one message for each campaign, with a count.")
@click.option("--channel", type=click.Choice(CHANNELS))
@click.option("--sender", type=words, default="", metavar="TEXT", help="Any part of the sender.")
@click.option("--recipient", type=words, default="", metavar="TEXT", help="Or of a recipient.")
@click.option("--search", type=words, default="", metavar="WORDS", help="Words, addresses or ids.")
@click.option("--since", type=_DAY, help="From this day.")
@click.option("--until", type=_DAY, help="To the end of this day.")
@click.option(
    "--order",
    type=click.Choice(["newest", "doubt"]),
    default="newest",
    help="Newest or least certain first.",
)
@click.option("--limit", type=click.IntRange(1, _ALL), default=_ALL, metavar="N")
@click.pass_obj
def list_(
    invocation: Invocation,
    /,
    as_json: bool,
    tagged: bool,
    sampled: bool,
    observed: bool,
    grouped: bool,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    **fields: Any,
) -> None:
    """List what waits for a decision, and releases that are not yet sent."""
    if not Store.exists(invocation.settings):
        click.echo(inert(f"There is no store in {invocation.settings.state}."), err=True)
        return
    filter = Filter(
        shelf="sampled" if sampled else "tagged" if tagged or observed else "held",
        action="quarantine" if observed else None,
        since=since.date() if since else None,
        until=until.date() if until else None,
        **fields,
    )
    empty = True
    for entry, count in _listed(invocation.store, filter, grouped, limit):
        empty = False
        if as_json:
            print_json([{**structs.asdict(entry), "count": count} if grouped else entry])
        else:
            click.echo(_line(entry, count))
    if empty and not as_json:
        click.echo(f"No {filter.shelf} messages.", err=True)


def _listed(store: Store, filter: Filter, grouped: bool, limit: int) -> Iterable[tuple[Entry, int]]:
    if grouped and filter.shelf != "releasing":
        campaigns.gather(store, filter.shelf, math.inf)
        return [(group.latest, group.count) for group in store.queue.groups(filter, limit)]
    ids = store.queue.ids(filter, limit)
    if filter.shelf == "held":
        ids += store.queue.ids(structs.replace(filter, shelf="releasing"), limit - len(ids))
    return ((entry, 1) for entry in store.queue.entries(ids, filter.recipient))


def _line(entry: Entry, count: int) -> str:
    notes = [f"[x{count}]"] if count > 1 else []
    if entry.shelf == "releasing":
        notes.append("[queued]")
    if any(copy.error for copy in entry.copies):
        notes.append("[release failed]")
    text = " ".join([*notes, entry.subject or entry.text])
    return (
        f"{entry.id}  {when(entry.received)}  {entry.channel:4}  {entry.probability:6.1%}"
        f"  {cell(entry.sender, 24)} {cell(', '.join(entry.recipients), 24)}"
        f" {cell(text, max(40, shutil.get_terminal_size().columns - 105))}"
    ).rstrip()


def _judge(invocation: Invocation) -> Judge:
    return LiveJudge(invocation.settings, invocation.store, read_only=True).judge


@command.command()
@click.argument("id", type=words)
@click.option("--raw", is_flag=True, help="Write the original mail, or the text of an SMS.")
@_json
@click.pass_obj
def show(invocation: Invocation, id: str, raw: bool, as_json: bool) -> None:
    """Show a message, its envelope and the evidence."""
    if raw:
        original = view.original(invocation.store, id)[1]
        if sys.stdout.isatty():
            click.echo(inert(original.decode(errors="backslashreplace").replace("\r\n", "\n")))
        else:
            sys.stdout.buffer.write(original)
        return
    judge = _judge(invocation)
    reading = view.read(judge.settings, judge.channels, invocation.store, id)
    if as_json:
        print_json([reading])
        return
    entry, document = reading.message, reading.document
    fields = [
        ("Id", entry.id),
        ("Received", f"{when(entry.received)}, {entry.channel} by {entry.gateway}"),
        ("Sender", entry.sender or "<>"),
        *(("Recipient", f"{to.address} ({to.state}) {to.error}") for to in entry.copies),
        ("Reason", entry.reason),
        ("Policy", entry.policy),
        ("Direction", entry.direction),
        ("Account", entry.account),
        ("Client", entry.client),
        ("Gateway id", entry.gateway_id),
        ("Message-ID", entry.message_id),
        (
            "Spam",
            f"{entry.probability:.2%}; tagged above {reading.tag_above:.2%},"
            f" held above {reading.quarantine_above:.2%}",
        ),
        *(("Signal", f"{one.weight:+.1f} {signal_line(one)}") for one in entry.signals),
        ("Evidence", ", ".join(f"{one.term} {one.weight:+.2f}" for one in reading.terms)),
        ("Taught", reading.taught and f"{reading.taught} {reading.taught_by}"),
        ("From", document.sender),
        ("Subject", document.subject),
        *links_and_files(document),
    ]
    for name, value in fields:
        if value:
            click.echo(f"{name + ':':12}{one_line(value)}")
    click.echo(f"\n{inert(document.text)}")
    if document.asides:
        click.echo(f"\nText that seems hidden:\n{inert(document.asides)}")


def _deciding(function: Callable[..., None]) -> click.Command:
    for decorate in (
        click.pass_obj,
        _json,
        click.option("--campaign", is_flag=True, help="Each ID stands for its whole campaign."),
        click.option("--recipient", type=words, metavar="ADDRESS", help="For this one alone."),
        click.argument("ids", metavar="ID...", type=words, nargs=-1, required=True),
    ):
        function = decorate(function)
    return command.command()(function)


@_deciding
@click.option("--no-teach", is_flag=True, help="Do not teach the messages as ham.")
def release(invocation: Invocation, no_teach: bool, **options: Any) -> None:
    """Send held messages on, and teach them as ham. A tagged one is only taught."""
    _decide(invocation, "release", teach=not no_teach, **options)


@_deciding
def spam(invocation: Invocation, **options: Any) -> None:
    """Delete messages, and teach them as spam."""
    _decide(invocation, "spam", **options)


@_deciding
def delete(invocation: Invocation, **options: Any) -> None:
    """Delete messages, and teach nothing."""
    _decide(invocation, "delete", **options)


_FATES = {
    "released": "released",
    "queued": "queued; the daemon sends it as soon as it can",
    "deleted": "deleted",
    "dismissed": "reviewed; it was delivered already",
}


def _decide(
    invocation: Invocation,
    action: Literal["release", "spam", "delete"],
    ids: Sequence[str],
    recipient: str | None,
    campaign: bool,
    as_json: bool,
    teach: bool = True,
) -> None:
    decision = Choice(action, ids, recipient=recipient, teach=teach)
    if campaign and (entries := list(invocation.store.queue.entries(ids))):
        keys = list({entry.campaign for entry in entries})
        decision = structs.replace(decision, campaigns=keys, filter=Filter(shelf=entries[0].shelf))
    with progress("Releasing" if action == "release" else "Deleting") as advance:
        report = asyncio.run(
            carry_out(invocation.settings, invocation.store, actor(), decision, progress=advance)
        )
    if as_json:
        print_json([report])
    problems = []
    for result in report.results:
        if result.fate == "absent":
            whom = f" for {recipient}" if recipient else ""
            problems.append(f"{result.id}: {view.AbsentError()}{whom}")
        elif result.fate == "failed":
            reasons = "; ".join(f"{to}: {reason}" for to, reason in result.errors.items())
            sent = f"released to {', '.join(result.released)}, but " if result.released else ""
            problems.append(f"{result.id}: {sent}still held for {reasons}")
        elif not as_json:
            click.echo(f"{result.id} {_FATES[result.fate]}")
    if report.taught and not as_json:
        label = "spam" if action == "spam" else "ham"
        click.echo(f"Taught {report.taught} as {label}. To undo: quarantine undo {report.event}")
    for problem in problems[:-1]:
        click.echo(f"filterd: {one_line(problem)}", err=True)
    if problems:
        raise FilterdError(problems[-1])


@command.command()
@click.argument("event", type=words)
@click.pass_obj
def undo(invocation: Invocation, event: str) -> None:
    """Take back a lesson, a training or a change of rules, and restore what was just deleted."""
    before = invocation.store.counters()
    undone = lessons.undo(invocation.store, actor(), event)
    click.echo(f"Teachings taken back: {undone.examples}. Messages restored: {undone.restored}.")
    if undone.gone:
        click.echo(f"Too late to restore: {undone.gone}.")
    if undone.rules:
        click.echo(f"Rules changed back: {undone.rules}.")
    after = invocation.store.counters()
    for channel in CHANNELS:
        # What the fit has taken in stays until the next one.
        position, edition = f"{channel}.position", after[f"{channel}.edition"] / 1e6
        if after[position] != before[position] and event < first_id(edition):
            refit(invocation, channel)


@command.command("history")
@click.option("--limit", type=click.IntRange(1, _ALL), default=50, metavar="N", show_default=True)
@_json
@click.pass_obj
def history_(invocation: Invocation, limit: int, as_json: bool) -> None:
    """Show who did what and when, newest first."""
    records = history.history(invocation.store, limit)
    if as_json:
        print_json(records)
        return
    for record in records:
        notes = [
            record.messages > 1 and f"x{record.messages}",
            record.detail,
            record.recipient and f"to {record.recipient}",
            record.message,
            record.sent and f"({record.sent} sent)",
            record.failed and f"({record.failed} not sent)",
            record.waiting and f"({record.waiting} yet to be sent)",
            record.tagged and f"({record.tagged} delivered already)",
            record.label and record.taught and f"(taught {record.taught} as {record.label})",
            record.undone and (f"(undone, but {record.gone} gone)" if record.gone else "(undone)"),
        ]
        what = " ".join(str(note) for note in chain([record.deed], notes) if note)
        click.echo(f"{record.id}  {when(record.time)}  {cell(record.actor, 26)} {one_line(what)}")


@command.command("overview")
@_json
@click.pass_obj
def overview_(invocation: Invocation, as_json: bool) -> None:
    """Show each channel's state, and traffic and corrections by the day."""
    judge = _judge(invocation)
    state = overview.overview(judge.settings, judge.channels, invocation.store)
    if as_json:
        print_json([state])
        return
    click.echo(", ".join(f"{count} {shelf}" for shelf, count in state.waiting.items()), nl=False)
    click.echo(f"; the quarantine is {state.held_bytes / max(1, state.max_bytes):.1%} full")
    for name, channel in state.channels.items():
        examples = Counter(channel.examples)
        click.echo(
            f"{name}: {channel.state}, taught {examples['ham']} ham, {examples['spam']} spam"
        )
    heads = (*HANDLINGS, "taught ham", "taught spam")
    click.echo(f"\n{'day':10}" + "".join(f"{head:>13}" for head in heads))
    for day in state.days:
        counts = chain(day.traffic.values(), day.corrections.values())
        click.echo(f"{day.date}" + "".join(f"{count:13,}" for count in counts))
