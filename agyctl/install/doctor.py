"""This module is `agyctl doctor`. It runs what is installed, as agy would, and leaves no trace in the ledger."""

import contextlib
import os
import platform
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import anyio
import mcp
from mcp import StdioServerParameters, stdio_client, types

from agyctl import daemon
from agyctl.client import Client
from agyctl.install import system_calls
from agyctl.install.checks import REINSTALL, installation
from agyctl.install.record import record_file
from agyctl.install.report import Line
from agyd.agents.agy import command, plugin
from agyd.agents.base import find_program
from agyd.agents.registry import BUILT_IN
from agyd.core import sandbox
from agyd.core.paths import Paths, home_of
from agyd.core.sandbox import trial, wrapping
from agyd.core.settings import Settings, WorkerSettings, load_settings
from agyd.git.runner import require_recent_git
from agyd.protocol.errors import AgydError
from agyd.system.environment import Env
from agyd.system.programs import run_blocking
from agyd.testing.scratch import scratch
from agyd.text import one_line, plural

_PATIENCE = 30


def examine(env: Env) -> list[Line]:
    about_daemon, settings = list(_daemon(Paths.of(env))), _settings(env)
    commands = {name: table.command for name, table in settings.agents.items()}
    agy_command = commands.pop("agy", [])
    others = list(_other_agents(commands, env))
    uses_agy = bool(agy_command) or _has_signs_of_agy(env) or not any(line.level == "ok" for line in others)
    agy = _agy(agy_command, env) if uses_agy else Line("note", "agy", "it is not installed, so `launch` needs --with")
    was_installed = plugin.plugin_folder(home_of(env)).exists() or record_file(Paths.of(env)).exists()
    lines = [*system_calls.examine(), *installation(env, for_agy=uses_agy, with_files=was_installed), agy, *others]
    confined = list(_confinement(settings.workers, env))
    lines += [*_git(env), *confined, _whole_turn(confined[0].level == "ok"), *about_daemon]
    if not (uses_agy and was_installed):
        return lines
    if any(line.level == "ok" for line in about_daemon):
        return [*lines, _hooks(env, home_of(env)), _server(env, home_of(env))]
    return [*lines, Line("note", "hooks", "the hooks and the MCP server were not tried, since they need the daemon")]


def _settings(env: Env) -> Settings:
    try:
        return load_settings(Paths.of(env).config)
    except AgydError:  # The daemon's line names the fault.
        return Settings()


def _other_agents(commands: Mapping[str, Sequence[str]], env: Env) -> Iterator[Line]:
    """Say where each agent other than agy is installed. Only `--live` runs them."""
    for name, configured in ({name: () for name in BUILT_IN if name != "agy"} | dict(commands)).items():
        try:
            yield Line("ok", name, f"at {find_program(name, configured, env, os.getcwd())[0]}")
        except AgydError as error:
            if configured:
                yield Line("problem", name, str(error))


def _has_signs_of_agy(env: Env) -> bool:
    with contextlib.suppress(AgydError):
        return bool(env.get("AGY_BIN") or plugin.plugin_folder(home_of(env)).exists() or command.find(env, os.getcwd()))
    return False


def _agy(configured: Sequence[str], env: Env) -> Line:
    try:
        program = command.find(env, os.getcwd(), *configured[:1])
        return Line("ok", "agy", f"{command.checked_version(program, env, configured[1:])} at {program}")
    except AgydError as error:
        return Line("problem", "agy", str(error))


def _git(env: Env) -> Iterator[Line]:
    try:
        require_recent_git(env)
    except AgydError as error:
        yield Line("note", "git", f"boards and `launch --worktree` cannot be used: {error}")


def _confinement(settings: WorkerSettings, env: Env) -> Iterator[Line]:
    """Try confinement, and name what stays open. The first line is `ok` only if new workers will be confined."""
    if not sandbox.is_wanted(settings, env, unconfined=False):
        cause = "AGYD_UNCONFINED is set" if sandbox.is_switched_off(env) else "workers.confine is false"
        yield Line("note", "confined", f"{cause}, so workers and gates can do all that you can")
    elif why := _why_not_confined(env):
        fix = "To let them do all that you can, add --unconfined, or set `workers.confine = false`."
        yield Line("problem", "confined", f"workers cannot be confined here: {why}", fix)
    else:
        yield Line("ok", "confined", "workers and gates can write only their own folders")
        for gap in wrapping.mechanism.what_stays_open():
            yield Line("note", "confined", f"on this system a confined worker can still {gap}")
        if Paths.of(env).runtime_is_in_tmp:
            text = "agyd's sockets are in /tmp, where a confined worker can remove them"
            yield Line("note", "confined", text, "Set XDG_RUNTIME_DIR to a private folder.")


def _why_not_confined(env: Env) -> str:
    with tempfile.TemporaryDirectory() as state, tempfile.TemporaryDirectory() as folder:
        paths = Paths.of({**env, "XDG_STATE_HOME": state})
        try:
            return trial.why_not(sandbox.confine(folder, env, paths), env)
        finally:
            sandbox.remove_all(paths)


def _whole_turn(is_confined: bool) -> Line:
    """Run a whole turn with the stand-in.

    Only that shows that this Python and this system have all that a worker needs.
    """
    try:
        with scratch(clear_up_on_signals=True) as place, Client(place.env, place.project) as agyd:
            agyd.launch("trial", unconfined=not is_confined)
            turn = agyd.converse("trial", "!run true", _PATIENCE)
    except (AgydError, OSError) as error:
        cause = str(error)
    else:
        if turn.ok:
            return Line("ok", "workers", f"a turn runs on Python {platform.python_version()}, with a stand-in for agy")
        cause = turn.detail or f"it had not ended after {_PATIENCE} s"
    fix = f"If the fault is in {sys.executable}, install agyd with another Python."
    return Line("problem", "workers", f"a turn with a stand-in for agy failed: {one_line(cause, 400)}", fix)


def _daemon(paths: Paths) -> Iterator[Line]:
    if paths.stop_marker.exists():
        yield Line("problem", "daemon", "it was stopped, so the hooks do nothing", "Run `agyctl daemon start`.")
        return
    try:
        load_settings(paths.config)
        info = daemon.describe()
    except AgydError as error:
        yield Line("problem", "daemon", str(error))
        return
    yield Line("ok", "daemon", f"agyd {info.version}, pid {info.pid}, at {info.socket}")
    for problem in daemon.standing_problems(info):
        yield Line("problem", "daemon", problem)


def _hooks(env: Env, home: Path) -> Line:
    """Run each installed hook. A hook is silent about its faults, so only the daemon's answer shows that it works."""
    try:
        commands = plugin.installed_hooks(home)
    except (OSError, ValueError, LookupError) as error:
        return Line("problem", "hooks", f"cannot read the plugin's hooks: {one_line(str(error))}", REINSTALL)
    for event, hook in commands.items():
        script = f"printf %s {shlex.quote(plugin.PROBE_PAYLOAD)} | sh -c {shlex.quote(hook)}"
        done = run_blocking(["sh", "-c", script], env, _PATIENCE, str(plugin.plugin_folder(home)))
        if (done.returncode, done.stdout) != (0, plugin.PROBE):
            return Line("problem", "hooks", f"{event} does not reach the daemon: {hook}", REINSTALL)
    return Line("ok", "hooks", f"{', '.join(commands)} reach the daemon")


def _server(env: Env, home: Path) -> Line:
    try:
        program, *arguments = plugin.installed_server(home)
    except (OSError, ValueError, LookupError) as error:
        return Line("problem", "mcp", f"cannot read the plugin's server: {one_line(str(error))}", REINSTALL)
    server = StdioServerParameters(command=program, args=arguments, env=dict(env), cwd=plugin.plugin_folder(home))
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        try:
            return anyio.run(_try_server, server, stderr)
        except Exception as error:  # Whatever a broken server makes the SDK raise.
            stderr.seek(0)
            cause = one_line(stderr.read().strip().rpartition("\n")[2] or str(error) or "no answer")
            return Line("problem", "mcp", f"{shlex.join([program, *arguments])} does not serve: {cause}", REINSTALL)


async def _try_server(server: StdioServerParameters, stderr: TextIO) -> Line:
    with anyio.fail_after(_PATIENCE):
        async with mcp.Client(stdio_client(server, stderr)) as client:
            tools, result = (await client.list_tools()).tools, await client.call_tool("list_peers")
    if result.is_error:
        said = " ".join(part.text for part in result.content if isinstance(part, types.TextContent))
        return Line("problem", "mcp", f"the server does not reach the daemon: {one_line(said, 400)}")
    return Line("ok", "mcp", f"{plugin.SERVER_IN_AGY} serves {plural(len(tools), 'tool')} and reaches the daemon")
