"""This module runs a user's shell command, such as a gate: with limits, a log, and nothing left behind."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple

import anyio

from agyd.core import credentials, project, sandbox
from agyd.core.environments import ProcessEnvironment
from agyd.core.sandbox import refusals
from agyd.core.shell.strict import make_strict
from agyd.core.threads import in_thread
from agyd.protocol.confinement import Confinement, Refusal
from agyd.protocol.errors import Conflict
from agyd.system import markers, os_api, programs
from agyd.system.environment import OWNER_MARKER, RUN_MARKER, without_forge_tokens
from agyd.text import duration

TIMED_OUT = "no end within"  # How the failure of a command that ran out of time begins.
_TAIL_BYTES, _TAIL_LINES = 6000, 60
_SEARCHED_BYTES = 256 * 1024  # Of the log's end, for refusals.
_MAX_LOG_MIB = 256
_LOOK_AT_LOG_EVERY = 0.5
_PARSE_TIMEOUT = 10
# With these options bash reads no start-up file, not even $BASH_ENV, and inherits no options or functions.
_BASH = [shutil.which("bash") or "/bin/bash", "--norc", "-p"]


class CommandResult(NamedTuple):
    """Says how a command ended."""

    failure: str  # Why it failed, such as "exit code 1". It is empty if the command passed.
    tail: str  # The last lines that it printed, with keys and tokens hidden.
    log: str  # The path of the file that has all that it printed.
    refused: Sequence[Refusal] = ()  # What a command that failed says that confinement kept it from.


class _Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    umask: int
    confinement: Confinement | None


class CommandRunner:
    """Runs commands with bash, so that each fails when any part of it fails, and ends what they leave running.

    Every process that a command starts carries `marker` in its environment, so `sweep` finds it even after a crash.
    With `checkout`, each command's folder is a clone of that checkout, and its environment is redirected to the clone.
    No command gets a forge's token, unless `passes_forge_tokens` leaves that to its confinement.
    """

    def __init__(
        self,
        marker: str,
        environment: Callable[[], ProcessEnvironment],
        checkout: str | None = None,
        confinement_of: Callable[[str], Confinement | None] = lambda folder: None,
        *,
        passes_forge_tokens: bool = False,
    ) -> None:
        self._passes_forge_tokens = passes_forge_tokens
        self._confinement_of = confinement_of
        self._marker = marker
        self._environment = environment
        self._checkout = checkout

    async def run(
        self,
        command: str,
        folder: str,
        log: str,
        timeout: float,
        *,
        keep_servers: bool = False,
        added_options: Mapping[str, str] | None = None,
    ) -> CommandResult:
        """Run the command in `folder` for at most `timeout` seconds, and write its output to the file `log`.

        With `keep_servers`, what a command that passes has started in the background goes on running.
        `added_options` maps variables such as NODE_OPTIONS to words that are put after any that they have.
        """
        marker = f"{self._marker}-{secrets.token_hex(4)}"
        with open(log, "a+b") as output:
            output.truncate(0)
            try:
                script = make_strict(command)
                launch = await in_thread(self._prepare, script, folder, command, marker, added_options or {})
            except (ValueError, Conflict) as error:
                output.write(os.fsencode(f"{error}\n"))
                return CommandResult("it could not be run", str(error), log)
            child = _start(launch, folder, output)
            failure = "cancelled"
            try:
                failure = await _wait_for_failure(child, output, timeout)
            finally:
                if failure or not keep_servers:
                    with anyio.CancelScope(shield=True):
                        await in_thread(_end, child, marker)
            printed = credentials.hidden(programs.written(output, _TAIL_BYTES + credentials.LONGEST))
            lines = printed[-_TAIL_BYTES:].splitlines()
            refused = await in_thread(self._refused, launch, output) if failure else []
        return CommandResult(failure, "\n".join(lines[-_TAIL_LINES:]), log, refused)

    async def sweep(self) -> None:
        """End every process that carries this runner's marker, such as those that a killed daemon left."""
        await in_thread(markers.end_marked, RUN_MARKER, self._marker)

    def _prepare(
        self, script: str, folder: str, command: str, marker: str, added_options: Mapping[str, str]
    ) -> _Launch:
        """Redirect the environment to the folder, and then confine the command to it. It blocks."""
        env, umask = self._environment()
        if not self._passes_forge_tokens:
            env = without_forge_tokens(env)
        if self._checkout:
            env = project.isolate(env, self._checkout, folder, command)
        env = {**env, RUN_MARKER: marker, "PWD": folder}
        env |= {name: f"{env.get(name, '')} {words}".lstrip() for name, words in added_options.items()}
        env.pop(OWNER_MARKER, None)  # It would hide the command from a sweep.
        confinement = self._confinement_of(folder)
        try:
            argv, env = sandbox.wrap(confinement, [*_BASH, "-c", script], env)
        except OSError as error:
            raise Conflict(f"agyd cannot confine it: {error}. --unconfined lets it do all that you can.") from None
        return _Launch(argv, env, umask, confinement)

    def _refused(self, launch: _Launch, output: IO[bytes]) -> list[Refusal]:
        if launch.confinement is None:
            return []
        printed = programs.written(output, _SEARCHED_BYTES)
        return refusals.found_in(printed, launch.confinement, self._environment().env)


def _start(launch: _Launch, folder: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start the command's process. No other code starts a user's command."""
    return subprocess.Popen(
        launch.argv,
        cwd=folder,
        env=launch.env,
        umask=launch.umask,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def syntax_error(command: str) -> str | None:
    """Return the shell's complaint if it cannot parse the command, and None if it can. Nothing is run."""
    if "\0" in command:
        return "it contains a NUL character"
    patterns = ["-O", "extglob"] if "extglob" in command else []  # The command turns them on only when it runs.
    parsed = programs.run_blocking([*_BASH, *patterns, "-n"], {}, _PARSE_TIMEOUT, input=command)
    # bash reports some errors, such as those inside `[[ ]]`, and still exits with 0.
    if complaints := [line for line in parsed.stderr.splitlines() if "warning: " not in line]:
        return complaints[0].removeprefix(f"{_BASH[0]}: ")
    try:
        make_strict(command)
    except ValueError as error:
        return str(error)
    return None


async def _wait_for_failure(child: subprocess.Popen[bytes], output: IO[bytes], timeout: float) -> str:
    """Wait until the command ends or passes a limit. Return why it failed, or nothing if it passed."""
    deadline = time.monotonic() + timeout
    with os_api.exit_descriptor(child.pid) as ended:
        while (code := child.poll()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                return f"{TIMED_OUT} {duration(timeout)}"
            if os.fstat(output.fileno()).st_size > _MAX_LOG_MIB << 20:
                return f"over {_MAX_LOG_MIB} MiB of output"
            with anyio.move_on_after(min(left, _LOOK_AT_LOG_EVERY)):
                await anyio.wait_readable(ended)
    if code < 0:
        return f"signal {-code}"
    return f"exit code {code}" if code else ""


def _end(child: subprocess.Popen[bytes], marker: str) -> None:
    """End all that the command started."""
    # The marker finds those that left the process group, and the group finds those that cleared their environment.
    markers.end_marked(RUN_MARKER, marker)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
