"""This module runs a short-lived program for its output, off the daemon's loop.

Output goes to files, not pipes. A child that the program leaves in the background inherits them: with a pipe we would
have to wait for that child, or else kill it at its next write.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import anyio.to_thread

from agyd.system import os_api

TIMED_OUT = 124  # The exit code of a program that has overrun, as `timeout` gives it.
_GRACE = 0.5  # For a program that has overrun to remove its lock files.
_SLOW = 2


def run_blocking(
    argv: Sequence[str],
    env: Mapping[str, str],
    timeout: float,
    cwd: str = "/",
    umask: int = -1,
    input: str = "",
    log: IO[bytes] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end. One that cannot start or that overruns is a failure, with the cause in stderr.

    With `log`, all that the program prints goes there instead.
    """
    with os_api.memory_file() as out, os_api.memory_file() as err:
        code, cause = run_into(log or out, log or err, argv, env, timeout, cwd, umask, os.fsencode(input))
        if cause:
            return subprocess.CompletedProcess(argv, code, "", cause)
        return subprocess.CompletedProcess(argv, code, written(out), written(err))


def run_into(
    out: IO[Any],
    err: IO[Any],
    argv: Sequence[str],
    env: Mapping[str, str],
    timeout: float,
    cwd: str,
    umask: int,
    input: bytes,
    while_slow: Callable[[], None] = lambda: None,
) -> tuple[int, str]:
    """Run a program with its output in these files. Return its exit code, and the cause if it never gave one.

    `while_slow` is called every few seconds. If it raises, the program is ended.
    """
    with os_api.memory_file() as given:
        given.buffer.write(input)
        given.seek(0)
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                umask=umask,
                stdin=given,
                stdout=_appending(out),
                stderr=_appending(err),
                start_new_session=True,
            )
        except OSError as error:
            return 127, f"{error.filename or argv[0]}: {error.strerror}"
        except ValueError as error:  # A NUL in an argument.
            return 127, f"{argv[0]}: {error}"
    deadline = time.monotonic() + timeout
    try:
        while (left := deadline - time.monotonic()) > 0:
            if os_api.wait_for_exit(child.pid, min(left, _SLOW)):
                return child.wait(), ""
            while_slow()
        return TIMED_OUT, f"no answer within {timeout:g} s"
    finally:
        if child.returncode is None:
            _end_group(child)


def _end_group(child: subprocess.Popen[bytes]) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, ending)
        os_api.wait_for_exit(child.pid, _GRACE)
    child.poll()


def _appending(file: IO[Any]) -> IO[Any]:
    """Put the file in append mode, so that processes which share it do not write over each other."""
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file


def written(file: IO[Any], last: int | None = None) -> str:
    """Return the text that is in the file now, or only its `last` bytes."""
    size = os.fstat(file.fileno()).st_size
    count = min(size, last or size)
    return os.pread(file.fileno(), count, size - count).decode(errors="backslashreplace")


async def run(
    argv: Sequence[str], env: Mapping[str, str], timeout: float, cwd: str = "/"
) -> subprocess.CompletedProcess[str]:
    """Call `run_blocking` in a thread."""
    return await anyio.to_thread.run_sync(run_blocking, argv, env, timeout, cwd, abandon_on_cancel=True)
