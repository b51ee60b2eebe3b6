"""`filterd rules`: allow and block rules. A running daemon follows within two seconds."""

import re
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import click
from msgspec import structs

from filterd.cli import Invocation
from filterd.cli.inputs import encoding_option, write_private
from filterd.cli.reviewing import actor, words
from filterd.cli.terminal import one_line, print_json, progress
from filterd.errors import InputError
from filterd.learning.sources.files import opened
from filterd.learning.sources.patterns import read_patterns
from filterd.message import DIRECTIONS, Direction
from filterd.pipeline.live_rules import LiveRules
from filterd.policy.kinds import KINDS
from filterd.policy.rules import Effect, Rule, checked_form
from filterd.review import rules

_AT_ONCE = 10_000


@click.group("rules")
def command() -> None:
    """Allow or block senders, recipients, accounts, phrases and more."""


def _line(rule: Rule) -> str:
    return f"{rule.id:>5}  {one_line(rule.describe())}"


@command.command("list")
@click.option("--search", type=words, default="", metavar="TEXT", help="Also within lists.")
@click.option("--json", "as_json", is_flag=True, help="Print an object a line, for lists too.")
@click.pass_obj
def list_(invocation: Invocation, search: str, as_json: bool) -> None:
    """List the rules, each with its number, and the named lists."""
    store = invocation.store
    if as_json and not search:
        with store.rules.every() as (_, every):
            while some := list(islice(every, _AT_ONCE)):
                print_json(some)
        return
    found = rules.find_rules(store, search, 2**31)[0][::-1]
    if as_json:
        print_json(found)
        return
    lines = list(map(_line, found))
    for each in [] if search else store.rules.lists():
        lines.append(f" list  {one_line(each.form.describe(f'({each.count:,})'))}")
    click.echo("\n".join(lines) or "No rules.", err=not lines)


def _repeatable(name: str, metavar: str, whom: str) -> Callable[[Any], Any]:
    meaning = f"Only for {whom}. May be repeated."
    return click.option(f"--{name}", f"{name}s", multiple=True, metavar=metavar, help=meaning)


@command.command(epilog=f"KIND is one of: {', '.join(KINDS)}.")
@click.argument("effect", type=click.Choice(get_args(Effect)))
@click.argument("kind", type=click.Choice(list(KINDS)), metavar="KIND")
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1)
@click.option("--file", "files", multiple=True, metavar="FILE", help="Text, CSV or xlsx to import.")
@encoding_option
@click.option("--list", "name", default="", metavar="NAME", help="Add to the list of this name.")
@click.option("--replace", is_flag=True, help="Replace all that the list held.")
@click.option("--always", is_flag=True, help="Block whatever an allow rule says.")
@click.option(
    "--transactional", is_flag=True, help="The template's texts go even to those who opted out."
)
@_repeatable("recipient", "ADDRESS", "this recipient")
@_repeatable("account", "LOGIN", "this account")
@_repeatable("domain", "DOMAIN", "this domain of yours")
@click.option("--direction", type=click.Choice(DIRECTIONS), help="Only for this direction.")
@click.pass_obj
def add(
    invocation: Invocation,
    effect: Effect,
    kind: str,
    patterns: Sequence[str],
    files: Sequence[str],
    encoding: str,
    name: str,
    replace: bool,
    always: bool,
    transactional: bool,
    recipients: Sequence[str],
    accounts: Sequence[str],
    domains: Sequence[str],
    direction: Direction | None,
) -> None:
    """Add a rule for each pattern, as in: rules add block domain spam.example

    Quote a phrase that has spaces. Any sender can be forged, so tie an allow rule for an SMS
    sender to its --account.
    """
    if not patterns and not files:
        raise click.UsageError("give a PATTERN or --file")
    common = Rule(
        effect,
        kind,
        direction=direction or "",
        always=always,
        list=name,
        transactional=transactional,
    )
    forms = dict.fromkeys(
        checked_form(structs.replace(common, recipient=to, account=account, domain=domain))
        for to in recipients or [""]
        for account in accounts or [""]
        for domain in domains or [""]
    )
    if name and len(forms) > 1:
        raise click.UsageError("a list is for one recipient, account and domain")
    typed = rules.checked_patterns(kind, patterns)
    if not (files or replace):
        for form in forms:
            for rule in rules.add_rules(invocation.store, actor(), form, typed).rules:
                click.echo(_line(rule))
        return
    with progress("Importing"):
        found = set(typed)
        for file in files:
            with opened(file, encoding) as source:
                found |= read_patterns(source, kind)
        done = [
            rules.import_rules(invocation.store, actor(), form, found, replace=replace)[1]
            for form in forms
        ]
        _index(invocation)
    for each in done:
        counts = f"{each.added:,} added, {each.known:,} already there"
        if replace:
            counts += f", {each.removed:,} removed"
        elif each.added:
            counts += f". To take them out again: rules remove {each.first}-{each.last}"
        click.echo(f"Read {len(found):,} pattern{'s' * (len(found) != 1)}: {counts}")


def _index(invocation: Invocation) -> None:
    """Build the node's index here, so that neither the daemon nor `check` has to."""
    store = invocation.store
    live = LiveRules(Path(invocation.settings.state), read_only=False)
    live.refresh(store, store.counters()["rules"])


def _numbers(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"#?([0-9]{1,30})(?:-([0-9]{1,30}))?", text)):
        raise click.BadParameter(f"{text!r} is not a number, or a range such as 10-20")
    return int(found[1]), int(found[2] or found[1])


@command.command()
@click.argument("numbers", metavar="[NUMBER]...", type=_numbers, nargs=-1)
@click.option("--list", "names", type=words, multiple=True, metavar="NAME", help="A whole list.")
@click.pass_obj
def remove(
    invocation: Invocation, numbers: Sequence[tuple[int, int]], names: Sequence[str]
) -> None:
    """Remove rules, by the numbers that `rules list` shows or a range such as 10-20."""
    if not numbers and not names:
        raise click.UsageError("give a NUMBER or --list")
    for first, last in numbers:
        try:
            _, [rule], count = rules.remove_rules(invocation.store, actor(), first, last)
        except InputError as error:
            raise InputError(f"{first}: {error}") from error
        click.echo(
            f"Removed: {one_line(rule.describe())}"
            if count == 1
            else f"Removed: {count:,} rules, from {first} to {last}"
        )
    for name in names:
        count = rules.remove_list(invocation.store, actor(), name).size
        click.echo(f"Removed: the list {one_line(name)}, of {count:,} rules")
    _index(invocation)


@command.command()
@click.argument("name", type=words)
@click.argument("file", default="-", type=Path)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.pass_obj
def export(invocation: Invocation, name: str, file: Path, force: bool) -> None:
    """Write out a named list, a pattern on each line, as --file reads it back."""
    lines = rules.export_list(invocation.store, name)
    if str(file) == "-":
        sys.stdout.buffer.write(lines)
    else:
        write_private(file, [lines], replace=force)
