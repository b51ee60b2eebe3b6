"""`filterd quarantine`: all that the review pages do, with or without the daemon."""

import math
import shutil
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from typing import Any

import click
from msgspec import structs

from filterd.cli import Invocation, deciding
from filterd.cli.findings import links_and_files, signal_line
from filterd.cli.reviewing import actor, has_store, json_option, scope_options, words
from filterd.cli.terminal import cell, inert, one_line, print_json, progress, when
from filterd.cli.train import refit
from filterd.message import CHANNELS
from filterd.pipeline.judge import Judge
from filterd.pipeline.live import LiveJudge
from filterd.review import campaigns, carriers, history, overview, view
from filterd.store import Store
from filterd.store.filters import Filter
from filterd.store.ids import first_id
from filterd.store.queue import Entry
from filterd.store.states import Shelf
from filterd.store.traffic import HANDLINGS

_ALL = 2**31
_DAY = click.DateTime(["%Y-%m-%d"])
_POLL_SECONDS = 0.5


@click.group("quarantine")
def command() -> None:
    """List, show, release and delete held messages."""


@command.command("list")
@json_option
@click.option("--tagged", is_flag=True, help="List tagged messages, which are already delivered.")
@click.option(
    "--sampled", is_flag=True, help="List the passed messages that were kept to be labelled."
)
@click.option(
    "--observed",
    is_flag=True,
    help="List what would have been held, had the site not only observed.",
)
@click.option("--rejected", is_flag=True, help="List the rejected messages that were kept.")
@click.option("--queued", is_flag=True, help="List only the releases that are not yet sent.")
@click.option("--grouped", is_flag=True, help="List one message for each campaign, with a count.")
@click.option("--channel", type=click.Choice(CHANNELS))
@click.option("--sender", type=words, default="", metavar="TEXT", help="Any part of the sender.")
@click.option("--recipient", type=words, default="", metavar="TEXT", help="Or of a recipient.")
@scope_options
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
    rejected: bool,
    queued: bool,
    grouped: bool,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    **fields: Any,
) -> None:
    """List what waits for a decision, and releases that are not yet sent."""
    if not has_store(invocation):
        return
    asked: dict[Shelf, bool] = {
        "rejected": rejected,
        "releasing": queued,
        "sampled": sampled,
        "tagged": tagged or observed,
    }
    filter = Filter(
        shelf=next((shelf for shelf in asked if asked[shelf]), "held"),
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
    if grouped:
        campaigns.gather(store, filter.shelf, math.inf)
        return [(group.latest, group.count) for group in store.queue.groups(filter, limit)]
    ids = store.queue.ids(filter, limit)
    if filter.shelf == "held":
        ids += store.queue.ids(structs.replace(filter, shelf="releasing"), limit - len(ids))
    return ((entry, 1) for entry in store.queue.entries(ids, filter.recipient))


def _line(entry: Entry, count: int) -> str:
    notes = [f"[x{count}]"] if count > 1 else []
    if entry.account or entry.carrier:
        notes.append(f"[{' via '.join(name for name in (entry.account, entry.carrier) if name)}]")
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
@json_option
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
        ("Carrier", entry.carrier),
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


for each in deciding.COMMANDS:
    command.add_command(each)


@command.command("progress")
@click.argument("event", type=words, required=False)
@click.option("--wait", is_flag=True, help="Go on until nothing is left to send.")
@json_option
@click.pass_obj
def progress_(invocation: Invocation, event: str | None, wait: bool, as_json: bool) -> None:
    """Show how far a release has come, or each one that has something left to send."""
    store = invocation.store
    records = [history.find(store, event)] if event else history.releases(store, _ALL)
    if wait:
        with progress("Sending") as advance:
            while left := sum(record.waiting for record in records):
                advance(1 - left / sum(record.queued for record in records))
                time.sleep(_POLL_SECONDS)
                records = [history.find(store, record.id) for record in records]
    if as_json:
        print_json(records)
        return
    for one in records:
        counts = (
            f"{one.sent:,} sent, {one.failed:,} failed, {one.cancelled:,} cancelled,"
            f" {one.waiting:,} waiting, of {one.queued:,}"
        )
        click.echo(f"{one.id}  {when(one.time)}  {counts}  {cell(one.excerpt, 40)}".rstrip())
    if not records:
        click.echo("No release is waiting to be sent.", err=True)


@command.command()
@click.argument("old", type=words)
@click.argument("new", type=words)
@click.pass_obj
def reroute(invocation: Invocation, old: str, new: str) -> None:
    """Give the carrier OLD's waiting SMS and receipts to the carrier NEW."""
    count = carriers.reroute(invocation.settings, invocation.store, actor(), old, new)
    click.echo(one_line(f"Messages moved from {old} to {new}: {count:,}."))


@command.command()
@click.argument("event", type=words)
@click.pass_obj
def undo(invocation: Invocation, event: str) -> None:
    """Take back a lesson, a change of rules, a release or a recent deletion."""
    before = invocation.store.counters()
    undone = history.undo(invocation.store, actor(), event)
    click.echo(f"Teachings taken back: {undone.examples}. Messages restored: {undone.restored}.")
    if undone.gone:
        click.echo(f"Too late to restore: {undone.gone}.")
    if undone.rules:
        click.echo(f"Rules changed back: {undone.rules}.")
    after = invocation.store.counters()
    for channel in CHANNELS:
        # A lesson from before the last fit stays in the model until it is fitted again.
        position, edition = f"{channel}.position", after[f"{channel}.edition"] / 1e6
        if after[position] != before[position] and event < first_id(edition):
            refit(invocation, channel)


@command.command("history")
@click.option("--limit", type=click.IntRange(1, _ALL), default=50, metavar="N", show_default=True)
@json_option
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
            record.deed == "release" and record.cancelled and f"({record.cancelled} cancelled)",
            record.reason and f"(reason: {record.reason})",
            record.waiting and f"({record.waiting} yet to be sent)",
            record.tagged and f"({record.tagged} delivered already)",
            record.label and record.taught and f"(taught {record.taught} as {record.label})",
            record.undone and (f"(undone, but {record.gone} gone)" if record.gone else "(undone)"),
        ]
        what = " ".join(str(note) for note in chain([record.deed], notes) if note)
        click.echo(f"{record.id}  {when(record.time)}  {cell(record.actor, 26)} {one_line(what)}")


@command.command("overview")
@json_option
@click.pass_obj
def overview_(invocation: Invocation, as_json: bool) -> None:
    """Show the channels, what waits by account and carrier, and the traffic."""
    judge = _judge(invocation)
    state = overview.overview(judge.settings, judge.channels, invocation.store)
    if as_json:
        print_json([state])
        return
    click.echo(", ".join(f"{count} {shelf}" for shelf, count in state.waiting.items()), nl=False)
    click.echo(f"; the quarantine is {state.held_bytes / max(1, state.max_bytes):.1%} full")
    for name, channel in state.channels.items():
        ham, spam = channel.examples["ham"], channel.examples["spam"]
        click.echo(f"{name}: {channel.state}, taught {ham} ham, {spam} spam")
    for key in ("carrier", "account"):
        if shares := state.by(key):
            click.echo(f"\n{key:24}{'held':>12}{'to be sent':>12}")
        for share in shares:
            click.echo(f"{cell(getattr(share, key), 24)}{share.held:12,}{share.releasing:12,}")
    heads = (*HANDLINGS, "taught ham", "taught spam")
    click.echo(f"\n{'day':10}" + "".join(f"{head:>13}" for head in heads))
    for day in state.days:
        counts = chain(day.traffic.values(), day.corrections.values())
        click.echo(f"{day.date}" + "".join(f"{count:13,}" for count in counts))
