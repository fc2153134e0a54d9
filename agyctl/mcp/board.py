"""These are the tools for boards. `approve` and `revert` are left to the user, whose safeguards they set aside."""

import os
from typing import Annotated

from msgspec import Meta

from agyctl.mcp.tool import READS, REPLACES, STEERS, Seconds, Session, Tool, absolute, as_calls, bounded, said
from agyd.cli import show_board, show_plan, show_task
from agyd.cli.invocation import Screen
from agyd.protocol import board as wire

PlanPath = Annotated[str, Meta(description="The absolute path of the plan's Markdown file.")]
BoardName = Annotated[str, Meta(description="Its plan's file name, without .md. Default: the one run last.")]
TaskId = Annotated[str, Meta(description="BOARD/ID, or the id alone.")]


class CheckPlan(Tool):
    """Name a plan's mistakes, or show the order of its tasks. A plan is Markdown: TOML such as gate = "pytest -q"
    between two +++ lines, a brief, then `## id: title` for each task, with optional `after: id, id` and
    `check: COMMAND` lines right under it."""

    effect = READS
    plan: PlanPath

    async def run(self, session: Session) -> str:
        async with session.agyd(os.path.dirname(absolute(self.plan, "plan"))) as agyd:
            return said(show_plan.outline(await agyd.check_plan(self.plan), Screen()))


class RunBoard(Tool):
    """Start a plan from HEAD, or go on with it. Workers do its tasks, and those that pass land on a branch of their
    own. Its commands and workers run as the user. You get mail when a task parks and when the board ends."""

    effect = STEERS
    plan: PlanPath
    cwd: Annotated[str, Meta(description="The absolute path of the repository.")]
    timeout: Seconds = 0

    async def run(self, session: Session) -> str:
        request = wire.RunBoard(absolute(self.plan, "plan"), detach=not self.timeout, timeout=bounded(self.timeout))
        async with session.agyd(absolute(self.cwd, "cwd")) as agyd:
            return _report(await agyd.call(request))


class ReadBoard(Tool):
    """A board's report: what needs someone, then what has landed. With timeout, first wait until nothing can move."""

    effect = READS
    board: BoardName | None = None
    timeout: Seconds = 0

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return _report(await agyd.read_board(self.board, self.timeout > 0, bounded(self.timeout)))


class AnswerTask(Tool):
    """Answer or advise the author of a parked task. For a manual task, say that it is done."""

    effect = STEERS
    task: TaskId
    text: str

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_board.steered(await agyd.answer_task(self.task, self.text), Screen()))


class ShowTask(Tool):
    """A task's report, the files that it changed, the evidence for it, its reviews and its history."""

    effect = READS
    task: TaskId

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_task.detail(await agyd.show_task(self.task), Screen()))


class ReviseTask(Tool):
    """Send a landed or parked task back to its author. The change is proven, and lands as a further commit."""

    effect = STEERS
    task: TaskId
    text: str

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_board.steered(await agyd.revise_task(self.task, self.text), Screen()))


class RetryTask(Tool):
    """Give a parked or dropped task a new set of attempts."""

    effect = STEERS
    task: TaskId

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_board.steered(await agyd.retry_task(self.task), Screen()))


class DropTask(Tool):
    """Give up a task that has not landed. Its work is kept, and its dependents wait."""

    effect = REPLACES
    task: TaskId

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_board.steered(await agyd.drop_task(self.task), Screen()))


class StopBoard(Tool):
    """End a board's turns and checks, and keep its work. run_board goes on from there."""

    effect = REPLACES
    board: BoardName | None = None

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_board.stopped(await agyd.stop_board(self.board), Screen()))


def _report(board: wire.Board) -> str:
    """Return a board's report. What to do next comes first, since a long report runs over several pages."""
    waiting = f'The board goes on. To wait for it: read_board(board="{board.name}", timeout=150)\n\n' * board.moving
    return waiting + as_calls(show_board.report(board, Screen()).out)
