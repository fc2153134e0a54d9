"""These are the tools for workers."""

from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import asdict, replace

from agyctl.mcp.tool import READS, REPLACES, STEERS, Count, Seconds, Session, Tool, absolute, as_calls, bounded, said
from agyd.agents.agy.mcp import LONGEST_WAIT
from agyd.cli import show_history, show_turns, show_workers, turn_report
from agyd.cli.invocation import Screen
from agyd.protocol import workers as wire
from agyd.protocol.errors import AgydError, BadInput
from agyd.protocol.spending import Dollars
from agyd.protocol.workers import Turn
from agyd.text import one_line, printable

TurnId = Annotated[int, Meta(ge=0, description="Default: the latest that was prompted.")]


class LaunchWorker(Tool):
    """Create a worker. Unless askPermissions is set, it runs commands with no prompts, confined to its folder."""

    effect = STEERS
    name: str
    cwd: Annotated[str, Meta(description="The absolute path of the folder that it works in.")]
    model: str | None = None
    worktree: Annotated[bool, Meta(description="Give it a git worktree and branch of its own.")] = False
    budget: (
        Annotated[Annotated[int, Meta(ge=1)] | Dollars, Meta(description='Halt it at this many tokens, or at "$5".')]
        | None
    ) = None
    ask_permissions: Annotated[bool, Meta(description="Let its agent deny whatever it would ask about.")] = False
    with_: Annotated[str, Meta(description="agy, claude, codex, gemini or opencode; a,b moves to b on no quota.")] = (
        field(default="agy", name="with")
    )
    brief: Annotated[str, Meta(description="Standing instructions, sent at the start of each conversation.")] = ""
    base: Annotated[str, Meta(description="The git ref that its worktree starts from.")] | None = None
    setup: Annotated[str, Meta(description="A shell command to run in the new worktree.")] | None = None
    on_failure: Annotated[
        Literal["continue", "hold"], Meta(description="`hold` pauses the queue after a failure, until resume_worker.")
    ] = "continue"
    roll_over: (
        Annotated[int, Meta(ge=0, description="Begin a new conversation at this many tokens of context.")] | None
    ) = None

    async def run(self, session: Session) -> str:
        absolute(self.cwd, "cwd")
        async with session.agyd() as agyd:
            worker = await agyd.call(wire.Launch(**asdict(self)))
        permissions = " It skips permission prompts." if worker.skips_permissions else ""
        permissions += "" if worker.confined else " It is unconfined."
        return f"{show_workers.launched(worker, Screen()).out}.{permissions} Prompt it with converse."


class Converse(Tool):
    """Prompt a worker and wait for its answer. If the wait runs out, the turn goes on."""

    effect = STEERS
    name: str
    text: str
    timeout: Seconds = LONGEST_WAIT

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return _outcome(await agyd.converse(self.name, self.text, bounded(self.timeout)))


class WaitForTurn(Tool):
    """Wait for a worker's turn to end, and show its answer."""

    effect = READS
    name: str
    turn: TurnId | None = None
    timeout: Seconds = LONGEST_WAIT

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            [turn] = (await agyd.wait_for_turn([self.name], bounded(self.timeout), self.turn)).turns
        return _outcome(turn)


class ReadTurn(Tool):
    """What a worker did in a turn: prompt, tool calls, answer, and the files that really changed."""

    effect = READS
    name: str
    turn: TurnId | None = None
    full: Annotated[bool, Meta(description="Cut no text.")] = False
    after: Annotated[int, Meta(ge=0, description="For a long turn: the steps after this event.")] = 0

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            turn = await agyd.call(wire.ReadTurn(self.name, self.turn, self.after))
        call = f"read_turn({_naming(turn)}"
        view = turn_report.View(
            self.full,
            self.after,
            for_all=f"{call}{f', after={self.after}' * bool(self.after)}, full=true)",
            for_later=f"{call}, after={{after}}{', full=true' * self.full})",
        )
        return turn_report.markdown(replace(turn, next_step=as_calls(turn.next_step)), view)


class ListWorkers(Tool):
    """Every worker, with what it is doing or why it is not moving."""

    effect = READS

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            reply = await agyd.call(wire.ListWorkers())
        return as_calls(show_workers.listing(reply, Screen()).out) or "No workers. Start one with launch_worker."


class ListTurns(Tool):
    """A line for each turn, queued ones and those of stopped workers too, with totals."""

    effect = READS
    name: Annotated[str, Meta(description="Only this worker's.")] | None = None
    since: Annotated[float, Meta(ge=0, description="Only the open, and those of the last so many seconds.")] | None = (
        None
    )
    failed: bool = False
    last: Count = 20

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            history = await agyd.call(wire.ListTurns(**asdict(self)))
        return said(show_history.listing(history, Screen(), "`last`"))


class InterruptTurn(Tool):
    """End a worker's running turn and its commands. With `turn`, end that one alone, running or queued."""

    effect = REPLACES
    name: str
    turn: Count | None = None

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_workers.interrupted(await agyd.call(wire.Interrupt(self.name, self.turn)), Screen()))


class CancelTurns(Tool):
    """Remove one of a worker's queued turns, or all of them. A running turn goes on."""

    effect = REPLACES
    name: str
    turn: Count | None = None
    all: bool = False

    async def run(self, session: Session) -> str:
        if (self.turn is not None) == self.all:
            raise BadInput("give either turn or all=true. list_turns() shows what is queued.")
        async with session.agyd() as agyd:
            return said(show_workers.cancelled(await agyd.call(wire.Cancel(**asdict(self))), Screen()))


class ResumeWorker(Tool):
    """Let a worker's queue go on, which a failure or a reboot has paused."""

    effect = STEERS
    name: str

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_workers.resumed(await agyd.call(wire.Resume(self.name)), Screen()))


class RollOverWorker(Tool):
    """Have a worker write a hand-over note, and go on from it in a new conversation with a small context."""

    effect = STEERS
    name: str
    timeout: Seconds = LONGEST_WAIT

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return _outcome(await agyd.call(wire.RollOver(self.name, bounded(self.timeout))))


class StopWorker(Tool):
    """End a worker, with its running and queued turns."""

    effect = REPLACES
    name: str
    discard: Annotated[bool, Meta(description="Delete its worktree and branch, even with unmerged work.")] = False

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return said(show_workers.stopped(await agyd.call(wire.Stop(self.name, self.discard)), Screen()))


def _naming(turn: Turn) -> str:
    return f'name="{turn.worker}", turn={turn.id}'


def _outcome(turn: Turn) -> str:
    """Return a turn's answer, or raise if it failed. The verdict comes first, since an answer can take pages."""
    if not turn.ended:
        why = f" ({one_line(turn.detail)})" if turn.detail else ""
        return (
            f"{turn.worker} turn {turn.id} is still {turn.state}{why}. Do not prompt it again. "
            f"To go on waiting: wait_for_turn({_naming(turn)})"
        )

    if not turn.ok:
        raise AgydError(f"{show_turns.outcome(turn).err}\nFor what it did and said: read_turn({_naming(turn)})")
    return f"{show_turns.summary(turn)}. For what it changed: read_turn({_naming(turn)})\n\n{printable(turn.reply)}"
