"""Running a plan's commands: with limits, a log, and nothing left behind."""

import contextlib
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from typing import IO

import anyio
import anyio.to_thread

from agyd.board.seams import CheckResult
from agyd.core.environments import ProcessEnvironment
from agyd.system import os_api, programs
from agyd.system.environment import OWNER_MARKER, RUN_MARKER, unpack
from agyd.text import duration

_TAIL_BYTES, _TAIL_LINES = 6000, 60
_MAX_LOG_MIB = 256
_LOOK_AT_LOG_EVERY = 0.5


class ShellChecks:
    """The board's `Checks`. `marker` is in the environment of all that a board starts, but for its workers."""

    def __init__(self, marker: str, inherited: Callable[[], ProcessEnvironment]) -> None:
        self._marker = marker
        self._inherited = inherited

    async def run(self, command: str, folder: str, log: str, timeout: float) -> CheckResult:
        marker, (env, umask), failure = f"{self._marker}-{secrets.token_hex(4)}", self._inherited(), ""
        with open(log, "a+b") as output:
            output.truncate(0)
            child = subprocess.Popen(
                ["/bin/sh", "-c", command],
                cwd=folder,
                env={**env, RUN_MARKER: marker, "PWD": folder},
                umask=umask,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                failure = await _failure_of(child, output, timeout)
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(_end, child, marker)
                if not failure:
                    os.unlink(log)
            return CheckResult(
                failure, "\n".join(programs.written(output, _TAIL_BYTES).splitlines()[-_TAIL_LINES:]), log
            )

    async def sweep(self) -> None:
        await anyio.to_thread.run_sync(_end_marked, self._marker)


async def _failure_of(child: subprocess.Popen[bytes], output: IO[bytes], timeout: float) -> str:
    deadline = time.monotonic() + timeout
    with os_api.exit_descriptor(child.pid) as ended:
        while (code := child.poll()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                return f"no end within {duration(timeout)}"
            if os.fstat(output.fileno()).st_size > _MAX_LOG_MIB << 20:
                return f"over {_MAX_LOG_MIB} MiB of output"
            with anyio.move_on_after(min(left, _LOOK_AT_LOG_EVERY)):
                await anyio.wait_readable(ended)
    return f"exit code {code}" if code > 0 else f"signal {-code}" if code else ""


def _end(child: subprocess.Popen[bytes], marker: str) -> None:
    """The marker finds those that left the process group, and the group those that cleared their environment."""
    _end_marked(marker)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _end_marked(prefix: str) -> None:
    """A check may have started an agyd daemon, which is not the check's."""

    def is_marked(process: os_api.Process) -> bool:
        packed = os_api.environment(process.pid)
        return f"\0{RUN_MARKER}={prefix}".encode() in b"\0" + packed and OWNER_MARKER not in unpack(packed)

    os_api.end_all(lambda: list(filter(is_marked, os_api.processes())))
