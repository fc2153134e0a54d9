"""Decides what a confined worker may ask of the daemon, so that the daemon is no way out of its confinement.

The daemon is not confined. So it takes a worker's name from the socket that was called, and its environment from what
was stored at its launch, and believes neither from the caller.
"""

import dataclasses
import os
from collections.abc import Mapping

from msgspec.structs import asdict, replace

from agyd.agents.agy.agentapi import CONVERSATION_VARIABLE
from agyd.coordination.confined_reads import ConfinedReads, has_launched
from agyd.core import message_text, sandbox
from agyd.core.calls import Call, Caller, Handler, Routes
from agyd.core.environments import Environments
from agyd.git.runner import root_of
from agyd.mesh.history import History
from agyd.protocol.base import USER, Address, Reply, Request
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput, Conflict, NotFound
from agyd.protocol.mesh import Post, Send
from agyd.protocol.workers import Launch, Reclaim, StopMany
from agyd.system import environment, os_api
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

ASK_THE_USER = "If the task needs it, ask: `agyctl send user '...'`."

# The fields of `Launch` that cannot give a child more than its lead has. A new field is refused until it is listed.
LEAD_MAY_SET = {
    "name",
    "cwd",
    "add_dirs",
    "with_",
    "model",
    "effort",
    "agent",
    "ask_permissions",
    "brief",
    "worktree",
    "base",
    "setup",
    "budget",
    "turn_timeout",
    "on_failure",
    "roll_over",
}
_OPTION_FOR = {"agy_args": "arguments after `--`"}
# The variables that say where the daemon finds programs, the code that those load, and the scripts that confine them.
_PROGRAM_PATHS = ("PATH", "AGY_BIN", "AGY_WORKER_DIR", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")


def unless_confined(caller: Caller) -> Caller:
    """Return a client of the main socket, or raise if it is confined, since there it could pass for the user."""
    if os_api.is_confined(caller.pid):
        raise Conflict(
            "this process is confined, and cannot use agyd's main socket. "
            "A worker has its own in AGYD_SOCKET; a gate, a check and a set-up have none."
        )
    return caller


class ConfinedCallers:
    """Says who is calling on a confined worker's socket, and refuses what that worker may not ask for."""

    def __init__(self, workers: Workers, history: History, environments: Environments) -> None:
        self._workers = workers
        self._history = history
        self._environments = environments

    def caller_for(self, name: str, claimed: Caller) -> Caller:
        """Return who the daemon takes a client of this worker's socket to be, whatever the client claims."""
        worker, confinement = self._confined(name)
        stored = self._environments.of(worker.folder)
        env = _without_writable_paths(stored.env, confinement) if stored else {}
        if run := claimed.env.get(environment.RUN_MARKER):  # It only tells which of the worker's runs is calling.
            env[environment.RUN_MARKER] = run
        return dataclasses.replace(
            claimed,
            packed_env=environment.pack(env),
            umask=stored.umask if stored else claimed.umask,
            conversation=claimed.conversation or claimed.env.get(CONVERSATION_VARIABLE),
            is_agent=True,
            confined_as=worker.name,
        )

    def guard(self, routes: Routes) -> Routes:
        """Put the checks in front of every handler."""
        return {kind: self._guarded(handler) for kind, handler in routes.items()}

    def _guarded(self, handler: Handler) -> Handler:
        async def handle(request: Request[Reply], call: Call) -> Reply | None:
            if not call.caller.confined_as:
                return await handler(request, call)
            request, reads = self._checked(request, call), ConfinedReads(self._workers, call)
            reads.check(request)
            if isinstance(request, Launch):
                await self._check_name(request.name, call)
            if isinstance(request, Launch | Reclaim):  # These look for programs, which a setting may name as ./x.
                call = dataclasses.replace(call, caller=dataclasses.replace(call.caller, cwd="/"))
            return reads.shown(await handler(request, call))

        return handle

    def _confined(self, name: str) -> tuple[WorkerRow, Confinement]:
        worker = self._workers.records.named(name)
        if worker is None or worker.setup.confinement is None:
            raise NotFound(f"this socket was {name}'s, and that worker has been stopped.")
        return worker, worker.setup.confinement

    def _checked(self, request: Request[Reply], call: Call) -> Request[Reply]:
        """Return the request as it may be carried out, or raise `Conflict`."""
        lead, confinement = self._confined(call.caller.confined_as)
        if request.access.confined == "no":
            raise Conflict(f"{lead.name} is confined, and only the user can do this. {ASK_THE_USER}")
        match request:
            case Launch():
                return _launch_within(request, call.caller, lead, confinement)
            case StopMany(all=True, names=[]):
                if not (children := self._children_of(lead)):
                    raise NotFound(f"{lead.name} has launched no workers, and can stop no others.")
                return replace(request, all=False, names=children)
            case Send(to=recipient) if message_text.is_stop(request.text) and recipient.lower() != USER:
                if not self._is_child(lead, self._workers.sets.name_meant(recipient, call)):
                    raise _not_its_own(lead, "Send the text without [stop].")
            case Post() if message_text.is_stop(request.text):
                raise _not_its_own(lead, "Post the text without [stop], or use `agyctl interrupt NAME`.")
        if request.access.confined == "own_workers":
            self._check_own(lead, getattr(request, request.access.host_field), call)
        return request

    async def _check_name(self, name: str, call: Call) -> None:
        """Raise if a child with this name could read the mail of someone else who had it."""
        lead, earlier = call.caller.confined_as, self._workers.records.last_named(name)
        was_its_child = earlier and earlier.setup.confinement and earlier.launcher.lower() == lead.lower()
        if not was_its_child and await self._history.has_mail(name):
            raise Conflict(f"{lead} is confined, and the name {name} has someone else's mail. Choose another name.")

    def _children_of(self, lead: WorkerRow) -> list[str]:
        return [each.name for each in self._workers.records.workers() if has_launched(lead, each)]

    def _is_child(self, lead: WorkerRow, name: str) -> bool:
        return name.lower() in (child.lower() for child in self._children_of(lead))

    def _check_own(self, lead: WorkerRow, named: str | list[str] | None, call: Call) -> None:
        """Raise unless each name is a child's. One that no worker has is left for the handler to report."""
        if named is None:
            raise _not_its_own(lead, "Name one of those.")
        for given in [named] if isinstance(named, str) else named:
            name = self._workers.sets.name_meant(given.strip(), call)
            if not self._is_child(lead, name) and (Address.of(name).host or self._workers.has_name(name)):
                raise _not_its_own(lead, "You can write to any other with `agyctl send`.")


def _not_its_own(lead: WorkerRow, advice: str) -> Conflict:
    return Conflict(f"{lead.name} is confined, and can steer only the workers that it launched. {advice}")


def _launch_within(request: Launch, caller: Caller, lead: WorkerRow, confinement: Confinement) -> Launch:
    """Return the launch with its folders resolved, or raise if the child would get more than its lead has."""
    refusal = f"{lead.name} is confined, and can give a worker no more than it has"
    if Address.of(request.name).host:
        raise Conflict(f"{refusal}, so it cannot launch on another host. {ASK_THE_USER}")
    inherited = {"profile": lead.setup.profile, "allow_benchmark_edits": lead.setup.allow_benchmark_edits}
    defaults = asdict(Launch(request.name))
    for field, value in asdict(request).items():
        if field not in LEAD_MAY_SET and value not in (defaults[field], inherited.get(field, defaults[field])):
            option = _OPTION_FOR.get(field, "--" + field.replace("_", "-"))
            raise Conflict(f"{refusal}. Leave out {option}. {ASK_THE_USER}")
    if any("\0" in given for given in (request.cwd, *request.add_dirs)):
        raise BadInput("a folder's name contains a NUL character. Remove it.")
    cwd, *add_dirs = folders = [str(caller.path(given)) for given in (request.cwd, *request.add_dirs)]
    for folder in folders:
        if not sandbox.may_write(confinement, folder):
            raise Conflict(f"{refusal}: it cannot write {folder}. Choose a folder in {confinement.folder}.")
    # The daemon makes a branch there, so it must not be a repository that the lead has made up or pointed elsewhere.
    if request.worktree and root_of(cwd) not in (None, confinement.folder, confinement.project):
        raise Conflict(f"{refusal}, so --worktree must start from its own repository, and not from {root_of(cwd)}.")
    return replace(request, cwd=cwd, add_dirs=add_dirs, profile=lead.setup.profile)


def _without_writable_paths(env: Mapping[str, str], confinement: Confinement) -> dict[str, str]:
    """Drop each place where the daemon would look for a program, and the worker could have put one."""

    def is_safe(name: str, entry: str) -> bool:
        if os.path.isabs(entry):
            return not any(sandbox.may_write(confinement, path) for path in (entry, os.path.realpath(entry)))
        return name == "AGY_BIN" and os.sep not in entry  # A bare name, which is looked for on PATH.

    safe = dict(env)
    for name in _PROGRAM_PATHS:
        if name in env:
            safe[name] = os.pathsep.join(entry for entry in env[name].split(os.pathsep) if is_safe(name, entry))
            if not safe[name]:  # Most programs would take an empty one for the current folder.
                del safe[name]
    return safe
