"""This module checks a launch and carries it out, so that neither a refusal nor a crash leaves anything behind."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio
from msgspec.structs import replace

from agyd.agents import registry
from agyd.agents.base import Option, Start, is_conversation_id
from agyd.agents.registry import agent_named
from agyd.core import sandbox
from agyd.core.calls import Caller, Origin
from agyd.core.paths import private_folder
from agyd.core.threads import in_thread
from agyd.git import worktrees
from agyd.git.runner import root_of
from agyd.git.worktrees import Worktree
from agyd.protocol.base import DAEMON, check_name, check_safe
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput, BadUsage, Conflict, StorageError
from agyd.protocol.workers import Launch
from agyd.system.environment import Env, without_session
from agyd.text import numbered
from agyd.workers.cleanup import clear_folder
from agyd.workers.confining import Confiner
from agyd.workers.context import WorkerContext
from agyd.workers.handover import MAX_BRIEF_BYTES
from agyd.workers.records import Setup
from agyd.workers.sets import set_of


class Launcher:
    """Creates workers: it checks the request, finds the agents' programs, makes the folders and records the worker."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._under_way: dict[str, Path] = {}  # The set of each name, in lower case, that is being launched.
        self._recovered = anyio.Event()

    async def undo_unfinished(self) -> None:
        """Undo the launches in the middle of which an earlier daemon died."""
        try:
            for each in self._context.store.loose_worktrees(kept=False):
                await self._undo(Path(each.folder), each.worktree, [])
        finally:
            self._recovered.set()

    async def find_programs(
        self, agents: Sequence[str], caller: Caller, before: Setup | None = None
    ) -> dict[str, list[str]]:
        """Map each agent to the command that starts it, as found from the caller's environment."""
        found, env = {}, without_session(caller.env)
        for name in agents:
            # An agent that the settings no longer add can only be where it was.
            unlisted = before.program_of(name) if before and name not in registry.BUILT_IN else []
            configured = self._context.agents[name].command if name in self._context.agents else unlisted
            found[name] = await in_thread(agent_named(name).find, configured, env, caller.cwd)
            _storable(found[name][0])
        return found

    async def validate(self, request: Launch, caller: Caller | None) -> None:
        """Raise if a launch that is yet to come would be refused. Without a caller, programs are not looked for."""
        agents = await self._checked_agents(request)
        if caller:
            await self.find_programs(agents, caller)

    async def _checked_agents(self, request: Launch) -> list[str]:
        """Return the agents that the request names, or raise if one could not honour its options."""
        _check_options(request, agents := registry.names_in(request.with_, self._context.agents))
        for name in agents:
            await self._context.check_budget(request.budget, name, request.model if name == agents[0] else None)
        return agents

    def is_launching(self, name: str) -> bool:
        return name.lower() in self._under_way

    async def launch(self, request: Launch, call: Origin, given: Confinement | None = None) -> int:
        """Create a worker and return its id, or undo every step if one fails. `given` is a board's confinement."""
        context, caller = self._context, call.caller
        cwd, *add_dirs = (_existing_folder(caller, given) for given in (request.cwd, *request.add_dirs))
        agents = await self._checked_agents(request)
        await self._recovered.wait()
        asked_name, files = request.name, context.sets.folder_of(caller)
        if call.session != DAEMON:  # A board chooses free names itself.
            request = replace(request, name=self._name_unique_across_sets(asked_name, files))
        depth = _check_free(context, request, call)
        check_closed(agents[0], request.conversation, caller.env)
        confiner = Confiner(context, request, caller, given)
        key, worktree = secrets.token_hex(6), None
        folder = Path(_storable(str(files)), asked_name, key)
        with self._reserving(request.name, files):
            programs = await self.find_programs(agents, caller)
            try:
                private_folder(folder)
                context.environments.keep(str(folder), caller)
                env = context.env_of(str(folder))
                if request.worktree:
                    place, branch = folder.with_name(f"worktree-{key}"), f"agyd/{asked_name}"
                    worktree = await in_thread(
                        worktrees.plan, cwd, place, branch, request.base, env, confiner.owner_of(root_of(cwd))
                    )
                confinement = await in_thread(confiner.decide, cwd, add_dirs, folder, worktree, env)
                if worktree:
                    worktree = replace(
                        worktree, confinement=confinement, confines_source=confiner.lead_can_write(worktree)
                    )
                    context.store.note_worktree(str(folder), request.name, worktree, kept=False)
                    await context.ledger.synced()
                    await in_thread(worktrees.create, worktree, request.setup, env, caller.umask)
                    cwd = str(Path(worktree.path) / Path(cwd).relative_to(worktree.repository))
                    os.makedirs(cwd, exist_ok=True)
                setup = _setup(context, request, programs, cwd, add_dirs, worktree)
                setup = replace(setup, confinement=confinement if confiner.confines_agent else None)
                await in_thread(_check_commands, setup, env, folder)
                return context.ledger.once(call.id, int, lambda: _record(context, request, call, depth, folder, setup))
            except Exception:
                await self._undo(folder, worktree, agents)
                raise

    def _name_unique_across_sets(self, asked: str, own_set: Path) -> str:
        """Return the name that was asked for, with a number added if a worker of another set has it."""
        earlier = self._context.store.launched_as(asked, own_set)
        if earlier and self._set_with(earlier) == own_set:
            return earlier  # It is taken in this very set, and so will be refused.
        return check_name(next(name for name in numbered(asked) if self._set_with(name) in (None, own_set)))

    def _set_with(self, name: str) -> Path | None:
        """Return the set in which a worker has this name, or is about to."""
        worker = self._context.store.named(name)
        return set_of(worker) if worker else self._under_way.get(name.lower())

    @contextlib.contextmanager
    def _reserving(self, name: str, own_set: Path) -> Iterator[None]:
        if self.is_launching(name):
            raise Conflict(f"the name {name} is taken by a worker that is being launched. Choose another.")
        self._under_way[name.lower()] = own_set
        try:
            yield
        finally:
            del self._under_way[name.lower()]

    async def _undo(self, folder: Path, worktree: Worktree | None, agents: Sequence[str]) -> None:
        env = self._context.env_of(str(folder))
        if worktree:
            await in_thread(worktrees.undo, worktree, env)
            with contextlib.suppress(StorageError):  # It is undone again at the next start, which does no harm.
                self._context.store.forget_worktree(str(folder))
        self._context.environments.forget(str(folder))
        clear_folder(folder, agents, env)
        await in_thread(sandbox.sweep, self._context.paths)


def _setup(
    context: WorkerContext,
    request: Launch,
    programs: dict[str, list[str]],
    cwd: str,
    add_dirs: list[str],
    worktree: Worktree | None,
) -> Setup:
    return Setup(
        program=next(iter(programs.values()))[0],
        programs=programs,
        cwd=cwd,
        turn_timeout=context.settings.turn_timeout if request.turn_timeout is None else request.turn_timeout,
        skips_permissions=not request.ask_permissions,
        add_dirs=add_dirs,
        model=request.model,
        effort=request.effort,
        agent=request.agent,
        agy_args=request.agy_args,
        profile=request.profile,
        allow_benchmark_edits=request.allow_benchmark_edits,
        worktree=worktree,
        brief=request.brief.strip(),
        holds_on_failure=request.on_failure == "hold",
        roll_over=request.roll_over or None,
        reserve=request.reserve,
        allows_overage=request.overage,
    )


def _check_commands(setup: Setup, env: Env, folder: Path) -> None:
    """Raise now for any option that an agent would refuse at the first turn or at a later fall-back."""
    for name in setup.agents:
        agent = agent_named(name)
        agent.command(Start(setup.program_of(name), setup.options_of(name), None, env, folder))
        agent.clear_up(folder, env)


def _record(context: WorkerContext, request: Launch, call: Origin, depth: int, folder: Path, setup: Setup) -> int:
    _check_free(context, request, call)  # Again, since others ran while the agent and git did.
    id = context.store.add_worker(
        request.name, call.session, depth, str(folder), setup, request.conversation, request.budget or None
    )
    context.observer.worker_changed(context.store.worker(id), None, False)
    return id


def check_closed(agent: str, conversation: str | None, env: Env) -> None:
    """Raise `Conflict` if a person has this conversation open in the agent."""
    if conversation and agent_named(agent).is_open(conversation, env):
        raise Conflict(f"that conversation is open in {agent}. Exit that {agent} first.")


def _existing_folder(caller: Caller, given: str) -> str:
    if "\0" in given or not os.path.isdir(path := _storable(str(caller.path(given)))):
        raise BadInput(f"{given!r} is not a folder. Create it, or check the path.")
    return path


def _storable(path: str) -> str:
    """Return the path if it is valid UTF-8, since the ledger and the agents' streams hold only text."""
    if re.search("[\ufffd\udc80-\udcff]", path):
        raise BadInput(f"the path {path!r} is not UTF-8 text. Rename it, or choose another.")
    return path


def _check_options(request: Launch, agents: Sequence[str]) -> None:
    check_name(request.name)
    if request.conversation is not None and not is_conversation_id(request.conversation):
        check_safe(request.conversation, "conversation id")
    words = (request.model, request.effort, request.agent, request.base, request.setup, *request.agy_args)
    if any("\0" in (each or "") for each in words):
        raise BadInput("an option contains a NUL character, which no program can be given. Remove it.")
    if not request.worktree and (request.base is not None or request.setup is not None):
        raise BadUsage("--base and --setup are for a new worktree. Add --worktree, or leave them out.")
    if len(request.brief.encode()) > MAX_BRIEF_BYTES:
        raise BadInput(f"the brief is over the limit of {MAX_BRIEF_BYTES:,} bytes. Have it name a file to read.")
    for_all: dict[Option, object] = {
        "--add-dir": request.add_dirs,
        "--ask-permissions": request.ask_permissions,
        "--budget": request.budget,
    }
    for_first: dict[Option, object] = {
        "--model": request.model,
        "--effort": request.effort,
        "--agent": request.agent,
        "--conversation": request.conversation,
        "--profile": request.profile,
        "--": request.agy_args,
    }
    for name in agents:
        for option, value in (for_all | for_first if name == agents[0] else for_all).items():
            if value and option not in agent_named(name).takes:
                raise BadInput(f"{name} cannot take {option}. Leave it out, or choose another agent with --with.")


def _check_free(context: WorkerContext, request: Launch, call: Origin) -> int:
    """Raise if the name or conversation is taken, and return how deep in a chain of launches the worker would be."""
    if taken := context.store.named(request.name):
        raise Conflict(f"the name {taken.name} is taken by a worker. Choose another, or `agyctl stop {taken.name}`.")
    if request.conversation and (holder := context.store.in_conversation(request.conversation)):
        raise Conflict(f"{holder.name} already has that conversation. Prompt it, or `agyctl stop {holder.name}`.")
    context.observer.check_free(request.name, request.conversation)
    parent = context.store.named(launcher := call.session)
    depth = (parent.depth if parent else call.caller.depth) + 1
    if depth > context.settings.max_depth:
        raise Conflict(
            f"{launcher} may not launch workers: the depth limit is {context.settings.max_depth}. "
            "Ask its launcher to, or raise workers.max_depth in config.toml."
        )
    return depth
