"""`agyctl board plan` runs in the user's own process so that it can ask questions and save the plan."""

import difflib
import os
import stat
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from agyctl.importers.commands import Issues, Labels
from agyd.cli import show_plan
from agyd.cli.invocation import File, Json, Screen, json_line, text_source
from agyd.cli.quantities import budget_option
from agyd.protocol.base import MAX_MESSAGE_BYTES, Note, Reply, decode_text
from agyd.protocol.errors import BadInput, BadUsage, Conflict
from agyd.protocol.planning import AnswerPlanner, DraftPlan, PlannerQuestions, Proposal
from agyd.system.files import write_atomically
from agyd.text import numbered, printable

_DEFAULT_FILE = "plan.md"

Goal = Annotated[
    str | None, typer.Argument(metavar="GOAL", help="What you want, or - for stdin. With --revise, the plan's file.")
]


def plan_command(
    goal: Goal = None,
    file: File = None,
    issue: Issues = None,
    label: Labels = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="PLAN", help=f"Where to write it. Default: {_DEFAULT_FILE}")
    ] = None,
    revise: Annotated[str | None, typer.Option(metavar="TEXT", help="Change a plan that exists in this way.")] = None,
    with_: Annotated[str | None, typer.Option("--with", metavar="AGENT", help="The agent. Default: agy")] = None,
    model: Annotated[str | None, typer.Option(help="The planner's model.")] = None,
    budget: Annotated[Any, budget_option("For planning, in tokens or as '$5'. Default: 3M")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Let it do all that you can.")] = False,
    json: Json = False,
) -> int:
    """Have an agent write a plan for a goal, and try that plan's commands. It starts no board.

    The exit code is 3 if the plan still has faults. They are named in it.

    agyctl board plan 'Let users export their notes as CSV'
    agyctl board plan --file goal.md --with claude -o export.md
    agyctl board plan --issue 12 --label ready
    agyctl board plan export.md --revise 'Leave the web page out'
    """
    closes: list[int] = []
    if revise is None:
        text = _goal(goal, file) if goal or file or not (issue or label) else ""
        if issue or label:
            from agyctl.importers import forge_issues

            issues, closes = forge_issues.goal_from(issue or [], label or [])
            text = f"{text}\n\n{issues}".lstrip()
        current, target, may_replace = None, output or Path(_DEFAULT_FILE), force
    elif issue or label:
        raise BadUsage("--issue and --label are for a new plan. Leave --revise out.")
    elif file:
        raise BadUsage("--revise takes the change itself, or `-` for stdin. Leave --file out.")
    else:
        source = Path(goal or output or _DEFAULT_FILE)
        text, current, target = _goal(revise, None), _read(str(source)), output or source
        may_replace = force or target == source
    before = _contents_to_replace(target, may_replace=may_replace)

    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not json
    proposal = _draft(DraftPlan(text, str(target), current, with_, model, budget, may_ask, unconfined, closes))
    # A revision with faults never takes the place of the plan that the user had.
    saved = _save(proposal.text, target, before if force or not proposal.faults else None)

    shown = show_plan.proposal(proposal, str(saved), Screen.of(sys.stdout.isatty() << 1, os.environ))
    if json:
        print(json_line({**msgspec.to_builtins(proposal), "path": str(saved.absolute())}))
    else:
        print("\n\n".join(filter(None, [_changes(current, proposal.text), shown.out])))
    if shown.err:
        print(shown.err, file=sys.stderr)
    return shown.code


def _goal(text: str | None, file: str | None) -> str:
    """Return the goal, from wherever the command line says that it is."""
    given, source = text_source(text, file)
    if source == "":
        return decode_text(sys.stdin.buffer.read(2 * MAX_MESSAGE_BYTES + 1), None)
    return given if source is None else _read(source)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return decode_text(file.read(2 * MAX_MESSAGE_BYTES + 1), path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _contents_to_replace(target: Path, *, may_replace: bool) -> bytes | None:
    """See that the plan can be saved, before anything is spent. Return what the file holds now, if it exists."""
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise BadInput(f"cannot write in {target.parent}. Choose another file with -o.")
    if not os.path.lexists(target):
        return None
    if not may_replace:
        raise Conflict(f"{target} exists. Choose another file with -o, change it with --revise, or add --force.")
    if not (target.is_file() and os.access(target, os.R_OK | os.W_OK)):
        raise BadInput(f"{target} is not a file that you can write. Choose another with -o.")
    return target.read_bytes()


def _draft(request: DraftPlan) -> Proposal:
    from agyctl.client import Client

    def on_progress(news: Reply) -> None:
        if isinstance(news, PlannerQuestions):
            agyd.call(AnswerPlanner(news.key, _answers_to(news.questions)))
        elif isinstance(news, Note) and sys.stderr.isatty():
            print(printable(news.text), file=sys.stderr)

    with Client() as agyd:
        return list(agyd.stream(request, on_progress))[-1]


def _answers_to(questions: list[str]) -> list[str]:
    print("\nThe planner has questions. An empty answer leaves the choice to it.", file=sys.stderr)
    answers = []
    for question in questions:
        print(f"\n{printable(question)}\n> ", end="", file=sys.stderr, flush=True)
        answers.append(sys.stdin.buffer.readline().decode(errors="replace").strip())
    return answers


def _save(text: str, target: Path, replaces: bytes | None) -> Path:
    """Write the plan, and return where. If the file is not as it was expected to be, the plan goes beside it."""
    try:
        if replaces is not None and target.is_file() and target.read_bytes() == replaces:
            write_atomically(target.resolve(), text.encode(), stat.S_IMODE(target.stat().st_mode))
            return target
        paths = map(target.with_stem, numbered(target.stem))
        path = next(path for path in paths if not os.path.lexists(path))
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        print(text)
        raise BadInput(
            f"cannot write {target}: {error.strerror}. The plan is printed above, to save by hand."
        ) from None
    return path


def _changes(old: str | None, new: str) -> str:
    """Return a revision as a patch, which also keeps on the screen whatever it has taken out."""
    patch = difflib.unified_diff(old.splitlines(), new.splitlines(), "before", "after", n=1, lineterm="") if old else []
    return printable("\n".join(patch))
