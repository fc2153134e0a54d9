"""The command line of `agyctl board import`, which runs in the user's own process."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from agyd.cli.invocation import Json, json_line

Format = Literal["markdown", "github", "spec-kit", "ralphex", "beads", "ralph", "task-master", "backlog"]
_NOTES_SHOWN = 30


def import_command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The task list; for Backlog.md, its folder.")],
    gate: Annotated[str | None, typer.Option(metavar="COMMAND", help="What every commit must pass.")] = None,
    tag: Annotated[str | None, typer.Option(help="Task Master's tag. Default: the current one.")] = None,
    format: Annotated[Format | None, typer.Option("--from", help="The format, if it is not recognised.")] = None,
    json: Json = False,
) -> None:
    """Print a plan made from a Markdown task list, GitHub issues, Beads, Ralph, Task Master or Backlog.md.

    agyctl board import tasks.md --gate 'pytest -q' > plan.md
    agyctl board import backlog/ > plan.md
    """
    from agyctl.importers import formats
    from agyd.plans import writer

    plan, summary, notes = writer.write(formats.read(file, format, tag), str(file), gate)
    result = json_line({"type": "imported", "plan": plan, "notes": notes}) + "\n" if json else plan
    typer.echo(result.encode(), nl=False)  # A plan is UTF-8, whatever the locale.
    if json:
        return
    if len(notes) > _NOTES_SHOWN:
        notes[_NOTES_SHOWN - 1 : -1] = [f"({len(notes) - _NOTES_SHOWN:,} more notes; --json has them all.)"]
    print(summary, *notes, sep="\n", file=sys.stderr)
