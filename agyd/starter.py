"""This module starts the daemon in the background, and stops it. Any number of clients may do so at once."""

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

from agyd.core.paths import START_PIPE, Paths, private_folder
from agyd.protocol.errors import Conflict, DaemonUnreachable
from agyd.system import PORTABLE, os_api
from agyd.system.environment import CONFINED_MARKER, OWNER_MARKER, without_forge_tokens, without_session
from agyd.system.sockets import answers

REBIND_SIGNAL = signal.SIGUSR1
READY = b"\0"  # What a detached daemon writes last to its starter, once it listens.
SANDBOX_ADVICE = "Inside an agent's sandbox, use agyd's MCP tools (`agyctl mcp`) instead."
LOG_BYTES = 1024 * 1024
_OTHER_AGENTS = ("CLAUDECODE", "CODEX_THREAD_ID", "CODEX_SANDBOX")  # How their variables begin.
_START_TIMEOUT = 30
_KEEPER_TIMEOUT = 15
_GRACE = 15


def running(paths: Paths) -> int | None:
    """Return any daemon's pid, or 0 if it is in another pid namespace. It does not connect, which could start one."""
    if (pid := os_api.lock_holder(paths.lock)) is not None:
        return pid
    # Its lock may have been deleted under it.
    ours = (each.pid for each in os_api.processes() if "agyd" in map(os.path.basename, os_api.arguments(each.pid)))
    return next(
        (pid for pid in ours if os_api.has_deleted_file_open(pid, paths.lock) or _is_detached_daemon(pid, paths)), None
    )


def _is_detached_daemon(pid: int, paths: Paths) -> bool:
    """Return whether `start` began this process, for a system that does not show a process's deleted files."""
    return (
        PORTABLE and "--detached" in os_api.arguments(pid) and os_api.has_variable(pid, OWNER_MARKER, str(paths.state))
    )


def start(env: Mapping[str, str], *, unattended: bool = False) -> str:
    """Start a daemon unless one answers already, and return whatever it printed as it started.

    Nobody waits for an `unattended` start, such as a hook's, so it gives way to any other.
    """
    paths, deadline = Paths.of(env), time.monotonic() + _START_TIMEOUT
    if paths.has_worker_socket:
        _start_through_keeper(paths, time.monotonic() + (0 if unattended else _KEEPER_TIMEOUT))
        return ""
    if CONFINED_MARKER in env:
        raise DaemonUnreachable("a confined gate, check or set-up cannot start agyd or reach it.")
    if unattended and paths.stop_marker.exists():
        return ""
    if os_api.has_private_network() and _is_agents_command(env):
        raise DaemonUnreachable(f"agyd cannot be reached or started from a sandbox. {SANDBOX_ADVICE}")
    try:
        (path := private_folder(paths.state) / "start.lock").touch(0o600)
    except OSError as error:
        advice = SANDBOX_ADVICE if _is_agents_command(env) else "Check XDG_STATE_HOME."
        raise DaemonUnreachable(f"cannot start agyd: {error}. {advice}") from None
    said = ""
    with path.open() as start_lock:
        while not answers(paths.socket):
            if time.monotonic() > deadline:
                raise DaemonUnreachable(f"agyd does not answer at {paths.socket}. Run `agyctl daemon restart`.")
            if not _try_to_lock(start_lock):
                if unattended:
                    break
                time.sleep(0.02)
            elif (pid := running(paths)) is not None:
                _ask_to_listen(pid, paths)
            elif not answers(paths.socket):
                said = _spawn(paths, env, deadline)
    return said


def _start_through_keeper(paths: Paths, deadline: float) -> None:
    """Have the worker's keeper start the daemon, since one that a confined process started would be confined too."""
    advice = "Nothing that it accepted is lost. Only the user can start it, with `agyctl daemon start`."
    ask_at = 0.0
    while not answers(paths.socket):
        if paths.stop_marker.exists():
            raise DaemonUnreachable(f"agyd has been stopped. {advice}")
        if time.monotonic() >= ask_at:
            ask_at = time.monotonic() + 1  # The last daemon may still have been answering the keeper.
            try:
                pipe = os.open(paths.socket.with_name(START_PIPE), os.O_WRONLY | os.O_NONBLOCK)
                with open(pipe, "wb", buffering=0) as keeper:
                    keeper.write(b"!")
            except OSError:
                raise DaemonUnreachable(f"agyd is not running, or has stopped this worker. {advice}") from None
        if time.monotonic() > deadline:
            raise DaemonUnreachable(f"agyd does not answer. {advice}")
        time.sleep(0.02)


def _is_agents_command(env: Mapping[str, str]) -> bool:
    from agyd.agents.agy.agentapi import is_agents_command  # Seldom needed, and a third of the starter's imports.

    return is_agents_command(env) or any(name.startswith(_OTHER_AGENTS) for name in env)


def _try_to_lock(start_lock: TextIO) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(start_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _ask_to_listen(pid: int, paths: Paths) -> None:
    """Ask a daemon that runs but does not answer to listen at the socket, and give it a moment.

    It may be starting or stopping, have had its socket deleted, or listen in another runtime folder.
    """
    listening_at = paths.socket
    with contextlib.suppress(FileNotFoundError):
        listening_at = Path(os.fsdecode(paths.lock.read_bytes()) or listening_at)
    elsewhere = listening_at != paths.socket and answers(listening_at)
    if pid == 0 or (elsewhere and paths.named_socket):
        raise DaemonUnreachable(
            f"agyd is running for {paths.state}, but cannot be reached at {paths.socket}. "
            f"Its socket is {listening_at}; name that in AGYD_SOCKET."
        )
    if elsewhere:
        private_folder(paths.runtime)
        paths.socket.unlink(missing_ok=True)
        paths.socket.symlink_to(listening_at)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, REBIND_SIGNAL)
    os_api.wait_for_exit(pid, 0.05)


def _spawn(paths: Paths, env: Mapping[str, str], deadline: float) -> str:
    """Start a daemon, and return what it printed. Return "" if it was ended from outside, or another came first."""
    daemon = subprocess.Popen(
        [sys.executable, "-E", "-P", "-m", "agyd", "--detached"],
        env={**without_forge_tokens(without_session(env)), OWNER_MARKER: str(paths.state)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert daemon.stderr
    heard = b""
    with daemon.stderr:
        stderr = daemon.stderr.fileno()
        while (in_time := os_api.readable_within(stderr, deadline - time.monotonic())) and (
            more := os.read(stderr, 4096)
        ):
            heard += more
    said = heard.replace(READY, b"").decode(errors="replace")
    if READY in heard or not in_time:
        daemon.returncode = 0  # It outlives this process, which is not to wait for it.
        return said
    if -daemon.wait() in (signal.SIGKILL, signal.SIGTERM) or os_api.lock_holder(paths.lock):
        return ""
    ending = signal.strsignal(-daemon.returncode) if daemon.returncode < 0 else f"exit status {daemon.returncode}"
    message = f"agyd did not start: {said.strip().removeprefix('agyd: ') or ending}"
    _log_failure(paths, message)
    raise DaemonUnreachable(message)


def _log_failure(paths: Paths, message: str) -> None:
    """Write to the daemon's log, in case nobody sees the error. Every hook may try again, so its size is limited."""
    with contextlib.suppress(OSError):
        paths.log.touch(0o600)
        if paths.log.stat().st_size > LOG_BYTES:
            paths.log.replace(f"{paths.log}.1")
            paths.log.touch(0o600)
        with paths.log.open("a", encoding="utf-8") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), "ERROR", message, file=log)


def stop(paths: Paths, *, for_good: bool) -> int | None:
    """End the daemon, and return its pid if there was one. Running turns go on under their keepers."""
    if paths.has_worker_socket:
        raise Conflict("a confined worker cannot stop or restart agyd. Ask the user to.")
    if for_good:
        if not paths.socket.parent.exists():
            private_folder(paths.socket.parent)
        paths.stop_marker.touch(0o600)
    if not (pid := running(paths)):
        return None
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, ending)
            os.kill(pid, signal.SIGCONT)  # A stopped process hears nothing else.
        if os_api.wait_for_exit(pid, _GRACE):
            return pid
    raise DaemonUnreachable(f"agyd (pid {pid}) does not end even when killed. Check the disk of {paths.state}.")
