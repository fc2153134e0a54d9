"""Starting the daemon in the background, and stopping it. Safe however many clients do so at once."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from agyd.core.places import Places, private_folder
from agyd.protocol.errors import DaemonUnreachable
from agyd.system import PORTABLE, kernel
from agyd.system.environment import OWNER_MARKER, without_session
from agyd.system.sockets import answers

REBIND_SIGNAL = signal.SIGUSR1
SANDBOX_ADVICE = "Inside an agent's sandbox, use agyd's MCP tools (`agyctl mcp`) instead."
LOG_BYTES = 1024 * 1024
_OTHER_AGENTS = ("CLAUDECODE", "CODEX_THREAD_ID", "CODEX_SANDBOX")  # How their variables begin.
_PATIENCE = 30
_GRACE = 15


def running(places: Places) -> int | None:
    """The daemon's pid, or 0 if it is in another pid namespace. It does not connect, which could start one."""
    if (pid := kernel.lock_holder(places.lock)) is not None:
        return pid
    # Its lock may have been deleted under it.
    ours = (each.pid for each in kernel.processes() if "agyd" in map(os.path.basename, kernel.arguments(each.pid)))
    return next(
        (pid for pid in ours if kernel.has_deleted_file_open(pid, places.lock) or _was_started(pid, places)), None
    )


def _was_started(pid: int, places: Places) -> bool:
    """Only Linux shows a process's deleted files. Elsewhere a daemon is known by what a starter gave it."""
    return (
        PORTABLE and "--detached" in kernel.arguments(pid) and kernel.has_variable(pid, OWNER_MARKER, str(places.state))
    )


def start(env: Mapping[str, str], *, unattended: bool = False) -> str:
    """Returns once a daemon answers, with whatever it had to say on the way.

    Nobody waits for an `unattended` start, such as a hook's, so it gives way to any other.
    """
    places, deadline = Places.of(env), time.monotonic() + _PATIENCE
    if kernel.has_private_network() and _is_agents_command(env):
        raise DaemonUnreachable(f"agyd cannot be reached or started from a sandbox. {SANDBOX_ADVICE}")
    try:
        (path := private_folder(places.state) / "start.lock").touch(0o600)
    except OSError as error:
        advice = SANDBOX_ADVICE if _is_agents_command(env) else "Check XDG_STATE_HOME."
        raise DaemonUnreachable(f"cannot start agyd: {error}. {advice}") from None
    with path.open() as turnstile:
        while not answers(places.socket):
            if time.monotonic() > deadline:
                raise DaemonUnreachable(f"agyd does not answer at {places.socket}. Run `agyctl daemon restart`.")
            if not _passes(turnstile):
                if unattended:
                    break
                time.sleep(0.02)
            elif (pid := running(places)) is not None:
                _prod(pid, places)
            elif not answers(places.socket) and (said := _spawn(places, env, deadline)) is not None:
                return said
    return ""


def _is_agents_command(env: Mapping[str, str]) -> bool:
    from agyd.agents.agy.agentapi import is_agents_command  # Seldom needed, and a third of the starter's imports.

    return is_agents_command(env) or any(name.startswith(_OTHER_AGENTS) for name in env)


def _passes(turnstile: TextIO) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(turnstile, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _prod(pid: int, places: Places) -> None:
    """The daemon is starting, is stopping, has had its socket deleted, or listens in another runtime folder."""
    listening_at = places.socket
    with contextlib.suppress(FileNotFoundError):
        listening_at = Path(os.fsdecode(places.lock.read_bytes()) or listening_at)
    elsewhere = listening_at != places.socket and answers(listening_at)
    if pid == 0 or (elsewhere and places.named_socket):
        raise DaemonUnreachable(
            f"agyd is running for {places.state}, but cannot be reached at {places.socket}. "
            f"Its socket is {listening_at}; name that in AGYD_SOCKET."
        )
    if elsewhere:
        private_folder(places.runtime)
        places.socket.unlink(missing_ok=True)
        places.socket.symlink_to(listening_at)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, REBIND_SIGNAL)
    kernel.wait_for_exit(pid, 0.05)


def _spawn(places: Places, env: Mapping[str, str], deadline: float) -> str | None:
    """The daemon closes its stderr once it is listening. None if it was ended from outside, or another came first."""
    daemon = subprocess.Popen(
        [sys.executable, "-E", "-P", "-m", "agyd", "--detached"],
        env={**without_session(env), OWNER_MARKER: str(places.state)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert daemon.stderr
    heard = b""
    with daemon.stderr:
        stderr = daemon.stderr.fileno()
        while (ready := kernel.readable_within(stderr, deadline - time.monotonic())) and (
            more := os.read(stderr, 4096)
        ):
            heard += more
    said = heard.decode(errors="replace")
    if not ready or answers(places.socket):
        daemon.returncode = 0  # It outlives this process, which is not to wait for it.
        return said if ready else None
    if -daemon.wait() in (signal.SIGKILL, signal.SIGTERM) or kernel.lock_holder(places.lock):
        return None
    ending = signal.strsignal(-daemon.returncode) if daemon.returncode < 0 else f"exit status {daemon.returncode}"
    message = f"agyd did not start: {said.strip().removeprefix('agyd: ') or ending}"
    _log(places, message)
    raise DaemonUnreachable(message)


def _log(places: Places, message: str) -> None:
    """For when nobody hears the starter. Every hook may try again, so the log is kept to its size."""
    with contextlib.suppress(OSError):
        places.log.touch(0o600)
        if places.log.stat().st_size > LOG_BYTES:
            places.log.replace(f"{places.log}.1")
            places.log.touch(0o600)
        with places.log.open("a", encoding="utf-8") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), "ERROR", message, file=log)


def stop(places: Places, *, for_good: bool) -> int | None:
    """Returns the pid that it ended, if any. Running turns go on under their keepers."""
    if for_good:
        if not places.socket.parent.exists():
            private_folder(places.socket.parent)
        places.stop_marker.touch(0o600)
    if not (pid := running(places)):
        return None
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, ending)
            os.kill(pid, signal.SIGCONT)  # A stopped process hears nothing else.
        if kernel.wait_for_exit(pid, _GRACE):
            return pid
    raise DaemonUnreachable(f"agyd (pid {pid}) does not end even when killed. Check the disk of {places.state}.")
