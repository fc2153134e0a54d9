"""Running a short-lived program for its output, off the daemon's loop."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

import anyio.to_thread


def run_blocking(
    argv: Sequence[str], env: Mapping[str, str], timeout: float, cwd: str = "/", umask: int = -1, input: str = ""
) -> subprocess.CompletedProcess[str]:
    """A program that cannot start, or that overruns, comes back as a failure with the cause in stderr."""
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            umask=umask,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
            start_new_session=True,
        )
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, "", f"{error.filename or argv[0]}: {error.strerror}")
    with child:
        try:
            out, err = child.communicate(input, timeout=timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            return subprocess.CompletedProcess(argv, 124, "", f"no answer within {timeout:g} s")
    return subprocess.CompletedProcess(argv, child.returncode, out, err)


async def run(
    argv: Sequence[str], env: Mapping[str, str], timeout: float, cwd: str = "/"
) -> subprocess.CompletedProcess[str]:
    return await anyio.to_thread.run_sync(run_blocking, argv, env, timeout, cwd, abandon_on_cancel=True)
