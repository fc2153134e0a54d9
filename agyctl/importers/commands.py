"""This is the command line of `agyctl board import`, which runs in the user's own process."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from agyd.cli.invocation import Json, json_line
from agyd.protocol.errors import BadUsage

Format = Literal["markdown", "github", "spec-kit", "ralphex", "beads", "ralph", "task-master", "backlog"]
Issues = Annotated[
    list[int] | None, typer.Option("--issue", metavar="N", min=1, help="Take this issue from the forge. Repeatable.")
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME", help="Take the open issues with this label. Repeatable.")
]
_NOTES_SHOWN = 30


def import_command(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="The task list; for Backlog.md, its folder.")
    ] = None,
    issue: Issues = None,
    label: Labels = None,
    gate: Annotated[str | None, typer.Option(metavar="COMMAND", help="What every commit must pass.")] = None,
    tag: Annotated[str | None, typer.Option(help="Task Master's tag. Default: the current one.")] = None,
    format: Annotated[Format | None, typer.Option("--from", help="The format, if it is not recognised.")] = None,
    json: Json = False,
) -> None:
    """Print a plan made from a Markdown task list, a forge's issues, Beads, Ralph, Task Master or Backlog.md.

    agyctl board import tasks.md --gate 'pytest -q' > plan.md
    agyctl board import backlog/ > plan.md
    agyctl board import --label ready --issue 12 --gate 'pytest -q' > plan.md
    """
    from agyctl.importers import formats
    from agyd.plans import writer

    if bool(file) == bool(issue or label) or (not file and (tag or format)):
        raise BadUsage("give either a task list's file, or --issue or --label. --from and --tag are for a file.")
    if file:
        plan, summary, notes = writer.write(formats.read(file, format, tag), str(file), gate)
    else:
        from agyctl.importers import forge_issues

        fetched = forge_issues.fetch(issue or [], label or [])
        plan, summary, notes = writer.write(fetched.tasks, fetched.source, gate)
    result = json_line({"type": "imported", "plan": plan, "notes": notes}) + "\n" if json else plan
    typer.echo(result.encode(), nl=False)  # A plan is UTF-8, whatever the locale.
    if json:
        return
    if len(notes) > _NOTES_SHOWN:
        notes[_NOTES_SHOWN - 1 : -1] = [f"({len(notes) - _NOTES_SHOWN:,} more notes; --json has them all.)"]
    print(summary, *notes, sep="\n", file=sys.stderr)
