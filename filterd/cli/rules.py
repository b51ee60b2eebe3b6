"""`filterd rules`: allow and block rules. A running daemon follows within two seconds."""

from collections.abc import Sequence
from typing import get_args

import click

from filterd.cli import Invocation
from filterd.cli.reviewing import actor
from filterd.cli.terminal import one_line, print_json
from filterd.errors import InputError
from filterd.policy.rulebook import make_rule
from filterd.policy.rules import Effect, Rule, RuleKind
from filterd.review.rules import add_rule, describe, remove_rule


@click.group("rules")
def command() -> None:
    """Allow or block a sender, a domain, a number prefix or a phrase."""


def _show(rule: Rule) -> None:
    click.echo(f"{rule.id:>5}  {one_line(describe(rule))}")


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print an object a line.")
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """List the rules, each with its number."""
    rules = invocation.store.rules.all()
    if as_json:
        print_json(rules)
        return
    for rule in rules:
        _show(rule)
    if not rules:
        click.echo("No rules.", err=True)


@command.command()
@click.argument("effect", type=click.Choice(get_args(Effect)))
@click.argument("kind", type=click.Choice(get_args(RuleKind)))
@click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)
@click.option("--recipient", default="", metavar="ADDRESS", help="For this one, not for everyone.")
@click.pass_obj
def add(
    invocation: Invocation, effect: Effect, kind: RuleKind, patterns: Sequence[str], recipient: str
) -> None:
    """Add a rule for each pattern, as in: rules add block domain spam.example

    Quote a phrase that has spaces. A mail's sender is that of its envelope, which can be forged.
    """
    rules = []
    for pattern in patterns:
        try:
            rules.append(make_rule(effect, kind, pattern, recipient))
        except InputError as error:
            raise InputError(f"{pattern[:80]!r}: {error}") from error
    for rule in rules:
        _show(add_rule(invocation.store, actor(), rule))


@command.command()
@click.argument("numbers", metavar="NUMBER...", type=int, nargs=-1, required=True)
@click.pass_obj
def remove(invocation: Invocation, numbers: Sequence[int]) -> None:
    """Remove rules, by the numbers that `rules list` shows."""
    for number in numbers:
        try:
            rule = remove_rule(invocation.store, actor(), number)
        except InputError as error:
            raise InputError(f"{number}: {error}") from error
        click.echo(f"Removed: {one_line(describe(rule))}")
