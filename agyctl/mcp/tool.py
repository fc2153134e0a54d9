"""A tool is a Struct: its fields are the arguments, and its docstring is what the model is told."""

import contextlib
import inspect
import os
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from msgspec import Meta

from agyctl.client import AsyncClient
from agyctl.mcp.pages import Pages
from agyd.agents.agy.mcp import LONGEST_WAIT, Conversations
from agyd.cli.invocation import Shown
from agyd.protocol.errors import BadInput
from agyd.protocol.mesh import Peer

Seconds = Annotated[float, Meta(ge=0, description=f"Seconds to wait, at most {LONGEST_WAIT}.")]
Count = Annotated[int, Meta(ge=0)]

_AT_ONCE = 0.001  # To the daemon, 0 means for ever.
_COMMANDS_AS_CALLS = {
    r"`agyctl list`": "list_peers",
    r"`agyctl status(?: [\w.@-]+)?`": "list_workers()",
    r"`agyctl turns ([\w.@-]+)`": r'list_turns(name="\1")',
    r"`agyctl read-turn ([\w.@-]+) --turn (\d+)`": r'read_turn(name="\1", turn=\2)',
    r"`agyctl wait-for-turn ([\w.@-]+) --turn (\d+)`": r'wait_for_turn(name="\1", turn=\2)',
    r"`agyctl interrupt ([\w.@-]+) --turn (\d+)`": r'interrupt_turn(name="\1", turn=\2)',
    r"`agyctl interrupt ([\w.@-]+)`": r'interrupt_turn(name="\1")',
    r"`agyctl cancel ([\w.@-]+) --all`": r'cancel_turns(name="\1", all=true)',
    r"`agyctl resume (\w[\w.@-]*)`": r'resume_worker(name="\1")',
    r"`agyctl roll-over ([\w.@-]+)`": r'roll_over_worker(name="\1")',
    r"`agyctl read-turn ([\w.@-]+)`": r'read_turn(name="\1")',
    r"`agyctl board status`": "read_board()",
    r"`agyctl board run [^`]+`": "run_board",
    r"`agyctl board answer ([\w./-]+) TEXT`": r'answer_task(task="\1", text="...")',
    r"`agyctl board (retry|drop) ([\w./-]+)`": r'\1_task(task="\2")',
    r"`agyctl stop (\w[\w.@-]*)`": r'stop_worker(name="\1")',
}


class Effect(NamedTuple):
    """Says what a tool may change, for the hints that MCP gives to its client."""

    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = False


READS = Effect(read_only=True, idempotent=True)
MARKS_READ = Effect()
# Whoever can message a worker can have it run any command, and `[stop]` ends a turn.
STEERS = Effect(destructive=True, open_world=True)
REPLACES = Effect(destructive=True, idempotent=True)


class Session(NamedTuple):
    """Says which conversation made a call, and holds the pages of its long results."""

    conversations: Conversations
    pages: Pages
    codex_thread: str | None = None

    def is_me(self, peer: Peer) -> bool:
        root = self.conversations.root or self.codex_thread
        return root is not None and root.lower() == (peer.conversation_id or "").lower()

    @contextlib.asynccontextmanager
    async def agyd(self, cwd: str | None = None) -> AsyncIterator[AsyncClient]:
        """Yield a client that speaks for this conversation, or for its parent if it is a subagent.

        By default it works in the peer's own folder, since agy starts the server in the plugin's.
        """
        if cwd is None and self.conversations.root:
            async with AsyncClient() as anyone:
                cwd = next((peer.cwd for peer in (await anyone.list_peers(cwd="")).peers if self.is_me(peer)), None)
        env = {**os.environ, "CODEX_THREAD_ID": self.codex_thread} if self.codex_thread else None
        async with AsyncClient(env, cwd, conversation=self.conversations.root, for_agent=True) as client:
            yield client


class Tool(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Every tool derives from this class. A subclass in one of the modules that `catalogue.py` names is served."""

    effect: ClassVar[Effect]

    async def run(self, session: Session) -> str:
        raise NotImplementedError


def name_of(tool: type[Tool]) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", tool.__name__).lower()


def description_of(tool: type[Tool]) -> str:
    return " ".join((inspect.getdoc(tool) or "").split())


def schema_of(tool: type[Tool]) -> dict[str, Any]:
    """Return the tool's JSON schema, flat and typed throughout, as models' function schemas have to be."""
    schema = msgspec.json.schema_components([tool])[1][tool.__name__]
    properties = {name: _flat(field) for name, field in schema["properties"].items()}
    return {"type": "object", "properties": properties, "required": schema["required"], "additionalProperties": False}


def _flat(field: dict[str, Any]) -> dict[str, Any]:
    field = {**field.get("anyOf", [{}])[0], **field}
    return {"type": "string"} | {key: value for key, value in field.items() if key != "anyOf" and value is not None}


def bounded(seconds: float) -> float:
    """Return a timeout for the daemon that runs out before agy gives up on the call."""
    return min(max(seconds, _AT_ONCE), LONGEST_WAIT)


def absolute(path: str, argument: str) -> str:
    if not os.path.isabs(path):
        raise BadInput(f"{argument} is relative, and this server does not run in your folder. Give an absolute path.")
    return path


def said(shown: Shown) -> str:
    """Return what agyctl would print, with its advice reworded as tool calls."""
    return f"{as_calls(shown.err)}\n{shown.out}".strip()


def as_calls(advice: str) -> str:
    """Reword the agyctl commands in agyd's advice as tool calls, for an agent that cannot run agyctl."""
    for command, call in _COMMANDS_AS_CALLS.items():
        advice = re.sub(command, call, advice)
    return advice
