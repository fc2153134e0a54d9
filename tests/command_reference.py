"""Writes docs/reference/commands.md from agyctl's own help: `python -m tests.command_reference`."""

import os
from pathlib import Path
from unittest import mock

import typer

from agyctl.__main__ import app
from agyctl.help import with_our_help

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
OPENING = """\
# Commands

<!-- Generated from the help. To update it, run `python -m tests.command_reference`. -->

This is what `agyctl help COMMAND` prints. A time is written `90s`, `5m` or `2h`, and a count `500k` or `2M`.
"""


def sections(command, parent=None, name="agyctl"):
    """Yields the first page of help, and then that of each command. A group's page would only repeat those."""
    context = command.context_class(command, parent, info_name=name, help_option_names=[])
    if parent is None or not hasattr(command, "commands"):
        yield f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
    for word, each in sorted(getattr(command, "commands", {}).items()):
        if not each.hidden:
            yield from sections(each, context, word)


def written():
    with mock.patch.dict(os.environ, COLUMNS="110"):
        return "\n".join([OPENING, *sections(with_our_help(typer.main.get_command(app)))])


if __name__ == "__main__":
    PAGE.write_text(written())
