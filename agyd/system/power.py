"""This module keeps the machine from idle sleep, and finds out whether a logout would end this process. It blocks."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from agyd.system import os_api, programs

_WHY = ("--who=agyd", "--why=Agents are working", "--mode=block")
# A desktop's own idle timer heeds only `sleep`, which a remote login is not allowed to block.
_INHIBITORS = (
    ("systemd-inhibit", "--what=idle:sleep", *_WHY),
    ("systemd-inhibit", "--what=idle", *_WHY),
    ("caffeinate", "-i"),
)
_TIMEOUT = 3


class SleepLock:
    """Keeps the machine awake between `take` and `release`.

    The lock lasts as long as a `cat` that reads a pipe from this process, so it ends even if this process is killed.
    """

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def is_taken(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def take(self) -> str:
        """Take the lock, or say why that cannot be done."""
        why_not = "neither systemd-inhibit nor caffeinate is installed"
        for command in _INHIBITORS:
            if not self.is_taken and shutil.which(command[0]):
                why_not = f"{command[0]} failed: {self._start(command)}"
        return "" if self.is_taken else why_not

    def _start(self, command: tuple[str, ...]) -> str:
        """Start an inhibitor, and return what it printed if it has refused. `cat` echoes only once it has the lock."""
        self.release()
        pipe = subprocess.PIPE
        try:
            self._child = child = subprocess.Popen(
                [*command, "cat"], 0, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd="/", start_new_session=True
            )
        except OSError as error:
            return str(error)
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(b"\0")
        said = b""
        while not said.endswith(b"\0") and os_api.readable_within(child.stdout.fileno(), _TIMEOUT):
            if not (more := child.stdout.read(1000)):
                self.release()
                break
            said = said[-1000:] + more
        return said.decode(errors="replace").strip() or "it printed nothing"

    def release(self) -> None:
        if child := self._child:
            self._child = None
            with child:
                assert child.stdin
                child.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_TIMEOUT)
                child.kill()


def own_cgroup() -> str:
    """Return the text that names this process's cgroup, or nothing on a system that has none."""
    try:
        return Path("/proc/self/cgroup").read_text()
    except OSError:
        return ""


def how_to_outlive_logout(cgroup: str) -> str:
    """Return the command that keeps a logout from ending a daemon in this cgroup, or nothing if none is needed."""

    def logind_says(*question: str) -> str:
        return programs.run_blocking(["loginctl", *question], os.environ, _TIMEOUT).stdout.strip()

    if re.search(r"/session-[^/]+\.scope", cgroup):
        is_killed = logind_says("show-session", "--property=KillUserProcesses") == "KillUserProcesses=yes"
        return "loginctl enable-linger && agyctl daemon stop && agyctl install" if is_killed else ""
    if "/system.slice/" in cgroup or logind_says("show-user", str(os.getuid()), "--property=Linger") != "Linger=no":
        return ""
    return "loginctl enable-linger"
