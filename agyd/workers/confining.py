"""This module decides whether a new worker is confined and to what, and confines its agent at each start."""

import os
from pathlib import Path

from msgspec.structs import replace

from agyd.agents.registry import agent_named
from agyd.core import sandbox
from agyd.core.calls import Caller
from agyd.core.sandbox import AgentAccess
from agyd.core.threads import in_thread
from agyd.git import records
from agyd.git.runner import root_of
from agyd.git.worktrees import Worktree
from agyd.protocol.confinement import Confinement, Widening
from agyd.protocol.workers import Launch
from agyd.system.environment import Env
from agyd.text import one_line
from agyd.workers.context import WorkerContext
from agyd.workers.records import WorkerRow


class Confiner:
    """Decides the confinement of one launch. It reads the ledger only when made, so `decide` can run in a thread."""

    def __init__(self, context: WorkerContext, request: Launch, caller: Caller, given: Confinement | None) -> None:
        """Read the ledger, or raise if the request widens wrongly. `given` is a board's choice for the folder."""
        self._paths, self._given, self._others = context.paths, given, context.store.workers()
        lead = context.store.require(caller.confined_as).setup.confinement if caller.confined_as else None
        asked = Widening(request.read, request.write, request.sockets, request.env)
        self._lead = lead
        self._is_on = bool(lead or given) or sandbox.is_wanted(context.settings, caller.env, request.unconfined)
        # An agent that asks for permission relies on a sandbox of its own, which cannot start inside another.
        self.confines_agent = self._is_on and (lead is not None or not request.ask_permissions)
        if inherited := lead or given:
            self._allowed = inherited.allowed
        else:
            self._allowed = sandbox.widening(context.settings, asked, caller.cwd, caller.env)

    def decide(
        self, cwd: str, add_dirs: list[str], own: Path, worktree: Worktree | None, env: Env
    ) -> Confinement | None:
        """Return the confinement for the worker's folder, once a trial has proven it. `own` holds its other files."""
        if not self._is_on or not (self.confines_agent or worktree):
            return None
        if self._given:
            return self._given
        root = worktree.repository if worktree else root_of(cwd) or cwd
        project, git_folders = self._project_of(root)
        confinement = sandbox.confine(
            worktree.path if worktree else cwd,
            env,
            self._paths,
            project=project,
            git_folders=[*git_folders, *([worktree.git_dir] if worktree and worktree.git_dir else [])],
            allowed=self._allowed,
            add_dirs=add_dirs,
            owner=str(own),
            neighbours=[worker.setup.cwd for worker in self._others],
        )
        # A worktree is yet to be made, so the folder beside it is tried.
        sandbox.try_out(replace(confinement, folder=os.path.realpath(own)) if worktree else confinement, env)
        return confinement

    def owner_of(self, folder: str | None) -> Confinement | None:
        """Return the confinement of the lead that is launching, or else of the worker whose own folder this is."""
        known = (worker.setup.confinement for worker in self._others)
        return self._lead or next((each for each in known if each and each.folder == folder), None)

    def lead_can_write(self, worktree: Worktree) -> bool:
        """Return whether a confined lead is launching from a checkout of the user's that it can write."""
        is_the_users = not records.is_clone(Path(worktree.repository))
        return self._lead is not None and is_the_users and sandbox.may_write(self._lead, worktree.repository)

    def _project_of(self, root: str) -> tuple[str, list[str]]:
        """Return the user's checkout and repository. No file says where they are, since a worker could change it."""
        if host := self.owner_of(root):
            return host.project, host.git_folders
        return root, []


def cautions(context: WorkerContext, worker: WorkerRow) -> list[str]:
    """List what whoever has launched a confined worker should know."""
    if (confinement := worker.setup.confinement) is None:
        return []
    found, root = [], root_of(confinement.folder)
    if root == confinement.project and not worker.setup.worktree:
        if root == confinement.folder and os.path.isdir(f"{root}/.git"):
            found.append(f"{worker.name} works in your own checkout, so it can change its files, branches and hooks.")
        else:
            found.append(f"{worker.name} cannot commit, since the repository is outside its folder.")
        found[-1] += " --worktree gives it a copy of its own."
    if secrets := sandbox.secrets_in(context.env_of(worker.folder), confinement.allowed):
        found.append(f"Its commands do not get {one_line(', '.join(secrets), 400)}. --env NAME passes one on.")
    return found


def access_of(context: WorkerContext, worker: WorkerRow, confinement: Confinement, env: Env) -> AgentAccess:
    """Return what the worker's agent needs. Its commands may also search what its other agents have recorded."""

    def needs(name: str) -> AgentAccess:
        return agent_named(name).access(confinement, env, Path(worker.folder))

    own, others = needs(worker.agent), [needs(name) for name in worker.setup.agents if name != worker.agent]
    if configured := context.agents.get(worker.agent):
        added = sandbox.resolve(Widening(configured.read, configured.write), confinement.user_home, env)
        own = own._replace(read=[*own.read, *added.read], write=[*own.write, *added.write])
        own = own._replace(links={**own.links, **sandbox.names_in_home(confinement, [*added.read, *added.write])})
    return own._replace(
        shown=[path for each in (own, *others) for path in each.shown],
        links={name: target for each in (*others, own) for name, target in each.links.items()},
    )


async def wrap_agent(
    context: WorkerContext, worker: WorkerRow, argv: list[str], env: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return the command line and environment with which the worker's agent starts."""
    if worker.setup.confinement is None:
        return argv, env
    others = [each.setup.cwd for each in context.store.workers() if each.id != worker.id]
    confinement = sandbox.away_from(worker.setup.confinement, others)
    agent, socket = access_of(context, worker, confinement, env), str(context.paths.worker_socket(worker.folder))
    return await in_thread(sandbox.wrap_agent, confinement, argv, env, agent, socket)
