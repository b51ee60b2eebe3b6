"""Write docs/commands.md from the commands' own help. A test holds the two together."""

from collections.abc import Iterator
from pathlib import Path

import click

from filterd.cli import root

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"
_OPENING = """# Commands

This page is written by `scripts/write_commands.py`. A command that fails prints one line that names
the cause, and exits with a status other than 0.
"""


def _sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=96, help_option_names=[])
    yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            if child := command.get_command(context, word):
                yield from _sections(child, word, context)


def page() -> str:
    return "\n".join([_OPENING, *_sections(root, "filterd", None)])


if __name__ == "__main__":
    PAGE.write_text(page())
