"""Checking a launch and carrying it out, so that a refusal leaves nothing behind."""

import os
import re
import secrets
from pathlib import Path

import anyio.to_thread

from agyd.agents.agy import command
from agyd.core import git
from agyd.core.calls import Call, Caller
from agyd.core.places import private_folder
from agyd.ledger import as_json
from agyd.protocol.base import check_name, check_safe
from agyd.protocol.errors import BadInput, Conflict
from agyd.protocol.workers import Launch
from agyd.system.environment import without_session
from agyd.workers.driver import remove_folder
from agyd.workers.records import Setup
from agyd.workers.shop import Shop


async def usable_agy(caller: Caller) -> str:
    program = _storable(command.find(caller.env, caller.cwd))
    await anyio.to_thread.run_sync(command.checked_version, program, without_session(caller.env))
    return program


async def launch(shop: Shop, request: Launch, call: Call) -> int:
    """Returns the new worker's id. agy itself starts with the first turn."""
    caller = call.caller
    cwd, *add_dirs = (_existing_folder(caller, given) for given in (request.cwd, *request.add_dirs))
    _check_options(request)
    depth = _check_free(shop, request, call.session)
    program = await usable_agy(caller)
    key = secrets.token_hex(6)
    files = caller.path(caller.env.get("AGY_WORKER_DIR") or str(shop.places.state / "workers"))
    folder = Path(_storable(str(files)), request.name, key)
    worktree = None
    try:
        private_folder(folder)
        if request.worktree:
            place, branch = folder.with_name(f"worktree-{key}"), f"agyd/{request.name}"
            worktree = await anyio.to_thread.run_sync(git.add_worktree, cwd, place, branch, caller.env, caller.umask)
            cwd = str(place / Path(cwd).relative_to(worktree.repository))
            os.makedirs(cwd, exist_ok=True)
        setup = Setup(
            program=program,
            cwd=cwd,
            turn_timeout=shop.settings.turn_timeout if request.turn_timeout is None else request.turn_timeout,
            skips_permissions=not request.ask_permissions,
            add_dirs=add_dirs,
            model=request.model,
            effort=request.effort,
            agent=request.agent,
            agy_args=request.agy_args,
            profile=request.profile,
            allow_benchmark_edits=request.allow_benchmark_edits,
            worktree=worktree,
        )
        shop.environments.keep(str(folder), caller)

        def record() -> int:
            _check_free(shop, request, call.session)  # Again, since others ran while agy and git did.
            id = shop.ledger.insert(
                "workers",
                name=request.name,
                launcher=call.session,
                depth=depth,
                folder=str(folder),
                setup=as_json(setup),
                conversation=request.conversation,
                agy_total=None if request.conversation else 0,
                budget=request.budget or None,
            )
            shop.observer.worker_changed(shop.store.worker(id), None, False)
            return id

        return shop.ledger.once(call.id, int, record)
    except Exception:
        if worktree:
            await anyio.to_thread.run_sync(git.discard_new_worktree, worktree, caller.env)
        shop.environments.forget(str(folder))
        remove_folder(folder)
        raise


def _existing_folder(caller: Caller, given: str) -> str:
    if "\0" in given or not os.path.isdir(path := _storable(str(caller.path(given)))):
        raise BadInput(f"{given!r} is not a folder. Create it, or check the path.")
    return path


def _storable(path: str) -> str:
    """The ledger and agy's stream hold only text."""
    if re.search("[\ufffd\udc80-\udcff]", path):
        raise BadInput(f"the path {path!r} is not UTF-8 text. Rename it, or choose another.")
    return path


def _check_options(request: Launch) -> None:
    check_name(request.name)
    if request.conversation is not None:
        check_safe(request.conversation, "conversation id")
    if any("\0" in (each or "") for each in (request.model, request.effort, request.agent, *request.agy_args)):
        raise BadInput("an option for agy holds a NUL character, which no program can be given. Remove it.")
    command.check_extra_arguments(request.agy_args)


def _check_free(shop: Shop, request: Launch, launcher: str) -> int:
    """Returns how deep in a chain of launches the new worker would be."""
    if taken := shop.store.named(request.name):
        raise Conflict(f"the name {taken.name} is taken by a worker. Choose another, or `agyctl stop {taken.name}`.")
    if request.conversation and (holder := shop.store.holding(request.conversation)):
        raise Conflict(f"{holder.name} already holds that conversation. Prompt it, or `agyctl stop {holder.name}`.")
    shop.observer.check_free(request.name, request.conversation)
    parent = shop.store.named(launcher)
    depth = parent.depth + 1 if parent else 1
    if depth > shop.settings.max_depth:
        raise Conflict(
            f"{launcher} may not launch workers: the depth limit is {shop.settings.max_depth}. "
            "Ask its launcher to, or raise workers.max_depth in config.toml."
        )
    return depth
