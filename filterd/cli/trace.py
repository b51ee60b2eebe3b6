"""`filterd trace`: what became of messages."""

from typing import Any

import click

from filterd.cli import Invocation
from filterd.cli.reviewing import has_store, json_option, words
from filterd.cli.terminal import one_line, print_json, when
from filterd.review.trace import Query, trace

_TIME = "A day, a minute such as '2027-01-02 14:30', or a while ago such as 2h."


@click.command("trace")
@click.argument("search", type=words, nargs=-1, metavar="[WORD]...")
@click.option(
    "--recipient", type=words, default="", metavar="R", help="An address, or part of one."
)
@click.option("--sender", type=words, default="", metavar="S", help="In the envelope or in From.")
@click.option("--account", type=words, default="", metavar="A")
@click.option("--carrier", type=words, default="", metavar="NAME")
@click.option(
    "--id", type=words, default="", metavar="ID", help="A queue id, Message-ID or SMS id."
)
@click.option("--since", type=words, default="", metavar="T", help=_TIME)
@click.option("--until", type=words, default="", metavar="T", help="To the end of that.")
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=1000, show_default=True, metavar="N"
)
@json_option
@click.pass_obj
def command(
    invocation: Invocation, /, search: tuple[str, ...], as_json: bool, **fields: Any
) -> None:
    """Say what became of messages, the latest first.

    Each WORD is part of any address, account or id. The journal has no subject or text.
    """
    if not has_store(invocation):
        return
    query = Query(search=" ".join(search), **fields)
    entries: list[dict[str, Any]] = trace(invocation.store, query)
    if as_json:
        print_json(entries)
    else:
        for entry in entries:
            _print(entry)
    if not entries:
        click.echo("No messages match.", err=True)
    elif len(entries) == query.limit:
        click.echo(f"These are the latest {query.limit:,}; --limit gives more.", err=True)


def _print(entry: dict[str, Any]) -> None:
    ids = filter(None, map(entry.get, ("id", "gateway_id", "message_id", "account", "carrier")))
    parties = f"{entry['sender'] or '<>'} → {', '.join(entry['recipients'])}"
    line = f"{entry['action']} ({entry['reason']}, {entry['score']})  {parties}  {' '.join(ids)}"
    click.echo(f"{when(entry['time'])}  {entry['fate']:9}{one_line(line)}")
    if len(entry["grounds"]) > 1:
        for own in entry["grounds"]:
            line = f"{', '.join(own.recipients)}: {own.action} ({own.reason})"
            click.echo(f"{'':18}{one_line(line)}")
    for copy in entry["copies"]:
        by = f"by {copy.actor}, {when(copy.time)}" if copy.actor else ""
        why = f"({copy.reason})" if copy.reason else copy.error
        click.echo(f"{'':18}{one_line(f'{copy.recipient}: {copy.state} {by} {why}')}")
