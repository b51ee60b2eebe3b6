"""`filterd users`: the people who sign in to the pages and the API."""

import secrets
import sys
from collections.abc import Sequence
from typing import get_args

import click

from filterd.cli import Invocation
from filterd.cli.reviewing import actor, json_option, words
from filterd.cli.terminal import inert, print_json
from filterd.review import users
from filterd.store.users import Role


@click.group("users")
def command() -> None:
    """Add, list and remove admins, reviewers and viewers.

    A password is asked for at a terminal, and otherwise read from standard input. If none is given,
    one is made up and printed.
    """


def _password() -> tuple[str, str]:
    """The password, and what to print of it."""
    if sys.stdin.isatty():
        given: str = click.prompt(
            "Password", "", hide_input=True, confirmation_prompt=True, show_default=False
        )
    else:
        given = sys.stdin.readline(users.MAX_PASSWORD + 3).rstrip("\r\n")
    made = "" if given else secrets.token_urlsafe(12)
    return given or made, made and f" The password is {made}"


@command.command()
@click.argument("name", type=words)
@click.option("--role", type=click.Choice(get_args(Role)), required=True)
@click.option(
    "--domain", "domains", multiple=True, metavar="D", help="Limit to this. May be repeated."
)
@click.option("--account", "accounts", multiple=True, metavar="A", help="Or to this.")
@click.pass_obj
def add(
    invocation: Invocation, name: str, role: Role, domains: Sequence[str], accounts: Sequence[str]
) -> None:
    """Add a user. A viewer looks, a reviewer also decides, and an admin also manages users."""
    user = users.checked_user(name, role, domains, accounts)
    password, said = _password()
    users.add(invocation.store, actor(), user, password)
    click.echo(f"Added {user.name}.{said}")


@command.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """List the users, with their roles and limits."""
    found = invocation.store.users.every()
    if as_json:
        print_json(found)
        return
    for user in found:
        limits = ", ".join((*user.domains, *user.accounts)) or "everything"
        click.echo(inert(f"{user.name:24}{user.role:10}{limits}"))


@command.command()
@click.argument("name", type=words)
@click.pass_obj
def remove(invocation: Invocation, name: str) -> None:
    """Remove a user, and end their sessions."""
    users.remove(invocation.store, actor(), name)
    click.echo("Removed.")


@command.command("password")
@click.argument("name", type=words)
@click.pass_obj
def password_(invocation: Invocation, name: str) -> None:
    """Set a user's password, and end their sessions."""
    password, said = _password()
    users.set_password(invocation.store, actor(), name, password)
    click.echo(f"Changed.{said}")
