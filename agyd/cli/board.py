"""This module declares the commands for boards."""

from typing import Annotated

import typer

from agyd.cli import show_board as show
from agyd.cli import show_delivery, show_plan
from agyd.cli.invocation import File, Invocation, Json, text_source
from agyd.cli.quantities import duration_option
from agyd.cli.show_task import detail
from agyd.protocol import board as wire
from agyd.protocol import pulls
from agyd.protocol.errors import BadUsage

app = typer.Typer(help="Turn a plan into tested commits on a branch of their own.", no_args_is_help=True)

PlanFile = Annotated[str, typer.Argument(metavar="PLAN", help="A Markdown file, whose stem names the board.")]
Board = Annotated[str | None, typer.Argument(metavar="BOARD", help="Default: the one run last in this repository.")]
AnyBoard = Annotated[
    str | None, typer.Argument(metavar="BOARD", help="Default: the one run last in this repository, or else anywhere.")
]
Task = Annotated[str, typer.Argument(metavar="TASK", help="Its id, or BOARD/ID.")]
Timeout = Annotated[float, duration_option(help="Stop waiting after this long, with exit code 124.")]


def _source(plan: str) -> str:
    if not plan:
        raise BadUsage("name the plan's file.")
    return "" if plan == "-" else plan


@app.command()
def check(
    plan: PlanFile,
    trial: Annotated[bool, typer.Option("--try", help="Run its set-up, gate and checks on the base too.")] = False,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Let those do all that you can.")] = False,
    json: Json = False,
) -> Invocation:
    """Name a plan's mistakes, or show the order of its tasks. It spends no tokens.

    With --try, the exit code is 3 if the set-up or the gate fails, or a check needs a program that is not installed.

    agyctl board check plan.md
    agyctl board check plan.md --try
    """
    request = wire.CheckPlan(plan, trial=trial, unconfined=unconfined)
    return Invocation(request, show_plan.outline, json, show_plan.progress, text_from=_source(plan))


@app.command()
def run(
    plan: PlanFile,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once.")] = False,
    timeout: Timeout = 0,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop the board by then: a time such as 07:00, or 8h.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget what a board of this name has landed.")] = False,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Let it do all that you can.")] = False,
    json: Json = False,
) -> Invocation:
    """Start a plan from HEAD or its `base`, or go on with it, and wait until nothing can move.

    The exit code is 0 if every task has landed and every criterion is met, and otherwise 3. Ctrl-C leaves the board
    running.

    agyctl board run plan.md
    agyctl board run plan.md --detach --deadline 07:00
    """
    request = wire.RunBoard(plan, detach=detach, timeout=timeout, fresh=fresh, unconfined=unconfined, deadline=deadline)
    return Invocation(request, show.started if detach else show.outcome, json, show.progress, text_from=_source(plan))


@app.command()
def status(
    board: AnyBoard = None,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until nothing can move. Exit as `run`.")] = False,
    timeout: Timeout = 0,
    json: Json = False,
) -> Invocation:
    """Show what needs you, then what has landed.

    agyctl board status
    agyctl board status plan --wait --timeout 2h
    """
    waits = wait or timeout > 0
    return Invocation(
        wire.ReadBoard(board, waits, timeout), show.outcome if waits else show.report, json, show.progress
    )


@app.command("list")
def list_boards(json: Json = False) -> Invocation:
    """List every board, in any repository.

    agyctl board list
    """
    return Invocation(wire.ListBoards(), show.boards, json)


@app.command()
def answer(
    task: Task,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="The answer, or - for stdin.")] = None,
    file: File = None,
    json: Json = False,
) -> Invocation:
    """Answer or advise a parked task's author, or say that a manual task is done.

    agyctl board answer parser 'Use the second form'
    """
    given, source = text_source(text, file)
    return Invocation(wire.AnswerTask(task, given), show.steered, json, text_from=source)


@app.command("show")
def show_task(task: Task, json: Json = False) -> Invocation:
    """Show a task's report, files, evidence, reviews and history.

    agyctl board show parser
    """
    return Invocation(wire.ShowTask(task), detail, json)


@app.command()
def revise(
    task: Task,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="What to change, or - for stdin.")] = None,
    file: File = None,
    json: Json = False,
) -> Invocation:
    """Send a landed or parked task back to its author. The change is proven, and lands as a further commit.

    agyctl board revise parser 'Reject empty keys too'
    """
    given, source = text_source(text, file)
    return Invocation(wire.ReviseTask(task, given), show.steered, json, text_from=source)


@app.command()
def retry(task: Task, json: Json = False) -> Invocation:
    """Give a parked or dropped task a new set of attempts.

    agyctl board retry parser
    """
    return Invocation(wire.RetryTask(task), show.steered, json)


@app.command()
def approve(task: Task, json: Json = False) -> Invocation:
    """Queue a parked task's worktree as it stands, despite `protect`, `hold` and `review`. It must still pass.

    agyctl board approve parser
    """
    return Invocation(wire.ApproveTask(task), show.steered, json)


@app.command()
def drop(task: Task, json: Json = False) -> Invocation:
    """Give up a task that has not landed. Its work is kept, and its dependents wait.

    agyctl board drop plan/parser
    """
    return Invocation(wire.DropTask(task), show.steered, json)


@app.command()
def revert(task: Task, json: Json = False) -> Invocation:
    """Undo all that a task has landed, with a commit that must pass the gate. The exit code is 3 if it does not.

    agyctl board revert parser
    """
    return Invocation(wire.RevertTask(task), show.reverted, json)


@app.command()
def sync(board: Board = None, timeout: Timeout = 0, json: Json = False) -> Invocation:
    """Bring the base's new commits into the board's branch, through the gate. The exit code is 3 if that fails.

    agyctl board sync
    """
    return Invocation(wire.SyncBoard(board, timeout), show_delivery.synced, json)


@app.command()
def merge(board: Board = None, timeout: Timeout = 0, json: Json = False) -> Invocation:
    """Sync, then fast-forward your branch to the commit that passed. Your uncommitted work is kept.

    agyctl board merge
    """
    return Invocation(wire.MergeBoard(board, timeout), show_delivery.merged, json)


@app.command()
def pr(
    board: Board = None,
    follow: Annotated[bool, typer.Option("--follow", help="Send reviews and failed checks to the authors.")] = False,
    rounds: Annotated[int, typer.Option(metavar="N", min=0, max=100, help="The most times to do so.")] = pulls.ROUNDS,
    every: Annotated[float, duration_option(help="How often to look at the forge. Default: 30s.")] = pulls.EVERY,
    timeout: Timeout = 0,
    base: Annotated[str | None, typer.Option(metavar="BRANCH", help="What to merge into. Default: the base.")] = None,
    with_my_commits: Annotated[bool, typer.Option("--with-my-commits", help="Also push your own commits.")] = False,
    json: Json = False,
) -> Invocation:
    """Push a board's branch, and open or update its pull request on GitHub, Gitea or Forgejo.

    With --follow, the exit code is 0 once it is merged, and 3 if the following ends before that.

    agyctl board pr
    agyctl board pr --follow
    """
    if not follow and (rounds, every, timeout) != (pulls.ROUNDS, pulls.EVERY, 0):
        raise BadUsage("--rounds, --every and --timeout are for --follow. Add that, or leave them out.")
    if not 0.1 <= every <= 86_400:
        raise BadUsage("--every must be from 0.1s to a day.")
    request = pulls.PublishBoard(board, base, with_my_commits, follow, rounds, every, timeout)
    return Invocation(request, show_delivery.followed, json, show_delivery.news)


@app.command()
def stop(board: Board = None, json: Json = False) -> Invocation:
    """End a board's turns and checks, and keep its work. Running its plan again goes on.

    agyctl board stop
    """
    return Invocation(wire.StopBoard(board), show.stopped, json)
