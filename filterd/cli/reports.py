"""`filterd reports`: what mailbox users have called spam or ham."""

from collections import Counter

import click

from filterd.cli import Invocation
from filterd.cli.reviewing import actor, json_option, words
from filterd.cli.terminal import cell, print_json, when
from filterd.message import LABELS, Label
from filterd.review import lessons, view


@click.group("reports")
def command() -> None:
    """List users' reports, and teach or dismiss them."""


@command.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """List the reported messages that wait, those with the most reports first."""
    reports: list[view.ReportView] = []
    while page := view.reports(
        invocation.store, view.Paging(limit=view.MAX_PAGE, skip=len(reports))
    ):
        reports += page
    if as_json:
        print_json(reports)
        return
    for one in reports:
        said = ", ".join(f"{n} {label}" for label, n in Counter(one.reporters.values()).items())
        text, users = one.document.subject or one.document.text, ", ".join(one.reporters)
        click.echo(
            f"{one.id}  {when(one.time)}  {said}  {cell(users, 30)} {cell(text, 50)}".rstrip()
        )


@command.command()
@click.argument("label", type=click.Choice(LABELS))
@click.argument("id", type=words)
@click.pass_obj
def teach(invocation: Invocation, label: Label, id: str) -> None:
    """Teach a reported message to the model that everybody shares."""
    event = lessons.settle_reports(invocation.store, actor(), id, label)
    click.echo(f"Taught as {label}. To undo: quarantine undo {event.id}")


@command.command()
@click.argument("id", type=words)
@click.pass_obj
def dismiss(invocation: Invocation, id: str) -> None:
    """Teach nothing. Each report still acts for its own user."""
    event = lessons.settle_reports(invocation.store, actor(), id, None)
    click.echo(f"Dismissed. To undo: quarantine undo {event.id}")
