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

from agyd.agents.agy.agentapi import is_agents_command
from agyd.core.places import Places, private_folder
from agyd.protocol.errors import DaemonUnreachable
from agyd.system import linux
from agyd.system.environment import OWNER_MARKER, without_session
from agyd.system.sockets import answers

REBIND_SIGNAL = signal.SIGUSR1
SANDBOX_ADVICE = "Inside agy's sandbox, use agyd's MCP tools instead."
_PATIENCE = 30


def start(env: Mapping[str, str]) -> str:
    """Returns once a daemon answers, with whatever it had to say on the way."""
    places = Places.of(env)
    if is_agents_command(env) and linux.has_private_network():
        raise DaemonUnreachable(f"agyd cannot be reached or started from a sandbox. {SANDBOX_ADVICE}")
    try:
        (path := private_folder(places.state) / "start.lock").touch(0o600)
    except OSError as error:
        advice = SANDBOX_ADVICE if is_agents_command(env) else "Check XDG_STATE_HOME."
        raise DaemonUnreachable(f"cannot start agyd: {error}. {advice}") from None
    with path.open() as turnstile:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        deadline = time.monotonic() + _PATIENCE
        while not answers(places.socket):
            if time.monotonic() > deadline:
                raise DaemonUnreachable(f"agyd does not answer at {places.socket}. Run `agyctl daemon restart`.")
            if (pid := linux.lock_holder(places.lock)) is not None:
                _prod(pid, places)
            elif (said := _spawn(places, env)) is not None:
                return said
    return ""


def _prod(pid: int, places: Places) -> None:
    """The holder of the lock is starting, is stopping, or has had its socket deleted."""
    listening_at = places.lock.read_text(errors="replace") or str(places.socket)
    if pid == 0 or (listening_at != str(places.socket) and answers(Path(listening_at))):
        raise DaemonUnreachable(
            f"agyd is running for {places.state}, but cannot be reached at {places.socket}. "
            f"Its socket is {listening_at}; name that in AGYD_SOCKET."
        )
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, REBIND_SIGNAL)
    linux.wait_for_exit(pid, 0.05)


def _spawn(places: Places, env: Mapping[str, str]) -> str | None:
    """The daemon closes its stderr once it is listening. None if it was killed before it could say why."""
    daemon = subprocess.Popen(
        [sys.executable, "-E", "-P", "-m", "agyd", "--detached"],
        env={**without_session(env), OWNER_MARKER: str(places.state)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert daemon.stderr
    with daemon.stderr:
        said: str = daemon.stderr.read()
    if answers(places.socket):
        daemon.returncode = 0  # It outlives this process, which is not to wait for it.
        return said
    if daemon.wait() < 0 or linux.lock_holder(places.lock):
        return None
    raise DaemonUnreachable(f"agyd did not start: {said.strip().removeprefix('agyd: ')}")


def stop(places: Places, *, for_good: bool) -> int | None:
    """Returns the pid that it ended, if any. Running turns go on under their keepers."""
    if for_good:
        if not places.socket.parent.exists():
            private_folder(places.socket.parent)
        places.stop_marker.touch(0o600)
    if not (pid := linux.lock_holder(places.lock)):
        return None
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, ending)
        if linux.wait_for_exit(pid, 15):
            break
    return pid
