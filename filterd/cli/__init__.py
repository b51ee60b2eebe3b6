"""The `filterd` command: a thin layer on the package.

A failure that is not a bug is one line on standard error, and a non-zero exit. Each command's
module is imported only when it runs, so that `check` starts quickly.
"""

import importlib
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import click

# A pool of BLAS threads would only cost start-up time and CPU. numpy reads this when it is first
# imported, which the imports below do.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from filterd import config
from filterd.cli.terminal import one_line
from filterd.errors import FilterdError, InputError
from filterd.store import Store

COMMANDS = (
    "demo",
    "serve",
    "check",
    "train",
    "forget",
    "evaluate",
    "model",
    "quarantine",
    "trace",
    "reports",
    "rules",
    "users",
    "digest",
    "doctor",
    "backup",
    "restore",
    "move",
)
_BEFORE_COMMAND = ("--config", "--state")


@dataclass
class Invocation:
    """The options that come before the command, and what they lead to."""

    file: Path | None
    state: Path | None

    def load(self) -> config.Settings:
        return config.load(self.file, self.state)

    @cached_property
    def settings(self) -> config.Settings:
        settings = self.load()
        # Used before the move, the new store would hide the old one's held mail and block it.
        if file := Store.unmoved(settings):
            raise InputError(f"store is set, but {file} is not moved; run `filterd move` first")
        return settings

    @cached_property
    def store(self) -> Store:
        return Store(self.settings)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, importlib.import_module(f"{__name__}.{cmd_name}").command)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    "file",
    type=Path,
    metavar="FILE",
    help=f"Settings. With neither option, {config.SYSTEM_FILE} is read if it exists.",
)
@click.option("--state", type=Path, metavar="DIR", help="The folder for the store and the models.")
@click.version_option(package_name="filterd")
@click.pass_context
def root(context: click.Context, file: Path | None, state: Path | None) -> None:
    """Pass, tag or quarantine mail and SMS."""
    context.obj = Invocation(file, state)


def main() -> None:
    try:
        sys.exit(root.main(prog_name="filterd", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        early = isinstance(error, click.NoSuchOption) and error.option_name in _BEFORE_COMMAND
        hint = " It goes before the command." if early else ""
        _fail(error.format_message() + hint, error.exit_code)
    except FilterdError as error:
        _fail(str(error), 1)
    except OSError as error:
        cause = error.strerror or str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause, 1)
    except click.Abort:
        sys.exit(130)


def _fail(cause: str, status: int) -> None:
    click.echo(f"filterd: {one_line(cause)}", err=True)
    sys.exit(status)
