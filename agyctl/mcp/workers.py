"""The tools for workers."""

import os
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from agyctl.mcp.tool import READS, REPLACES, STEERS, Seconds, Session, Tool, as_calls, bounded
from agyd.agents.agy.mcp import LONGEST_WAIT
from agyd.cli import show_turns, show_workers
from agyd.cli.plan import Screen
from agyd.protocol.errors import AgydError, BadInput
from agyd.protocol.workers import Turn
from agyd.text import one_line, printable

TurnId = Annotated[int, Meta(ge=0, description="Default: the latest that was prompted.")]


class LaunchWorker(Tool):
    """Create an agy worker. Unless askPermissions is set, it runs any command as the user, with no prompts."""

    effect = STEERS
    name: str
    cwd: Annotated[str, Meta(description="The absolute path of the folder that it works in.")]
    model: str | None = None
    worktree: Annotated[bool, Meta(description="Give it a git worktree and branch of its own.")] = False
    budget: Annotated[int, Meta(ge=1, description="Halt it at this many tokens.")] | None = None
    ask_permissions: Annotated[bool, Meta(description="Let agy deny whatever it would ask about.")] = False

    async def run(self, session: Session) -> str:
        if not os.path.isabs(self.cwd):
            raise BadInput("cwd is relative, and this server does not run in your folder. Give an absolute path.")
        async with session.agyd() as agyd:
            worker = await agyd.launch(**{name: getattr(self, name) for name in self.__struct_fields__})
        permissions = " It skips permission prompts." if worker.skips_permissions else ""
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
    full: Annotated[bool, Meta(description="Do not cut tool calls and their results.")] = False

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            turn = await agyd.read_turn(self.name, self.turn)
        rest = None if self.full else f"read_turn({_naming(turn)}, full=true)"
        return show_turns.markdown(replace(turn, next_step=as_calls(turn.next_step)), rest)


class StopWorker(Tool):
    """End a worker, with its running and queued turns."""

    effect = REPLACES
    name: str

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            shown = show_workers.stopped(await agyd.stop(self.name), Screen())
        return f"{shown.err}\n{shown.out}".strip()


def _naming(turn: Turn) -> str:
    return f'name="{turn.worker}", turn={turn.id}'


def _outcome(turn: Turn) -> str:
    """The verdict comes first, since a long answer runs over several pages."""
    if not turn.ended:
        why = f" ({one_line(turn.detail)})" if turn.detail else ""
        return (
            f"{turn.worker} turn {turn.id} is still {turn.state}{why}. Do not prompt it again. "
            f"To go on waiting: wait_for_turn({_naming(turn)})"
        )

    if not turn.ok:
        raise AgydError(f"{show_turns.outcome(turn).err}\nFor what it did and said: read_turn({_naming(turn)})")
    return f"{show_turns.summary(turn)}. For what it changed: read_turn({_naming(turn)})\n\n{printable(turn.reply)}"
