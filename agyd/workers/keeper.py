"""The keeper is an agent's parent. It is a program of its own, so that a turn outlives the daemon.

It reads what to run from stdin and inherits a listening socket. Then it:
1. starts the agent, and writes all that follows to the journal;
2. obeys the daemon's lines, and sends it a byte when there is news;
3. gives the agent each `prompt KEY LINE` and `write KEY LINE` at most once, however often it is offered;
4. closes the agent's input on `close`, or if no daemon has connected for a while and no command is running;
5. ends the agent on `interrupt` (by SIGINT) or `end` (by closing its input), and with it all that it has started;
6. after any other exit, leaves running the commands that were meant to last;
7. starts a daemon when a confined agent's hook or command asks for one;
8. records any unread prompt and the exit status, and exits.
"""

import contextlib
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from typing import NotRequired, TypedDict

from agyd.system import PORTABLE, markers, os_api
from agyd.system.environment import RUN_MARKER
from agyd.workers import child_processes, journal
from agyd.workers.journal import Kind

MAX_LINE = 32 * 1024 * 1024
RETRY_WRITING_AFTER = 0.5
LOOK_AFTER = 0.5  # From the agent's news to a look for the commands that it has started.
STDERR_BYTES, STDERR_SECONDS = 64 * 1024, 10


class KeeperConfig(TypedDict):
    """Tells a keeper what to run. The daemon passes it as JSON on stdin."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    umask: int
    journal: str
    grace: float
    orphan_timeout: float
    start_pipe: str | None  # The FIFO by which a confined agent's clients ask for a daemon.
    listener: NotRequired[int]  # The descriptor of its socket, which is added as the keeper is spawned.


class StderrLimiter:
    """Holds back a flood on stderr, which would fill the disk, but keeps its end, which may explain a failure."""

    def __init__(self) -> None:
        self.room, self.refill_at = 0, -math.inf
        self.held = 0
        self.tail: deque[bytes] = deque(maxlen=10)

    def admits(self, line: bytes, now: float) -> bool:
        if now >= self.refill_at:
            self.room, self.refill_at = STDERR_BYTES, now + STDERR_SECONDS
        if self.room > 0:
            self.room -= len(line) + 20  # About what the journal adds.
            return True
        self.held += 1
        self.tail.append(line[:4000])
        return False

    def release(self) -> list[bytes]:
        lines, left_out = list(self.tail), self.held - len(self.tail)
        self.held = 0
        self.tail.clear()
        return [b"(agyd left out %d lines of a flood)" % left_out, *lines] if left_out else lines


class Keeper:
    """Runs one agent process in a `select` loop that links the agent's pipes, the journal and the daemon's socket."""

    def __init__(self, config: KeeperConfig) -> None:
        self.config = config
        self.journal = os.open(config["journal"], os.O_WRONLY | os.O_APPEND)
        self.unwritten = bytearray()  # Waits here while the disk is full.
        with socket.socket(fileno=config["listener"]) as inherited:
            self.listener = inherited.dup()  # A busy daemon's number may be too high for `select`.
        # It is opened for writing too, so that it does not read as ended whenever a client closes it.
        self.start_pipe: int | None = None
        if path := config["start_pipe"]:
            with contextlib.suppress(FileNotFoundError):  # A logout has just removed the runtime folder.
                self.start_pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.daemon: socket.socket | None = None
        self.commands = bytearray()
        self.prompts_taken: set[bytes] = set()
        self.writes_taken: set[bytes] = set()
        self.bytes_after_prompt = 0
        self.lasting: list[os_api.Process] = []  # The commands that earlier turns left running.
        self.ends_everything = False
        self.stdin: int | None = None
        self.for_agent = bytearray()
        self.outputs: dict[int, tuple[Kind, bytearray]] = {}
        self.stderr_limiter = StderrLimiter()
        self.close_at = time.monotonic() + config["orphan_timeout"]
        self.kill_at = math.inf
        self.look_at = math.inf  # Without a subreaper, only a process that was seen is known once it is orphaned.
        self.closing = False

    def run(self) -> None:
        try:
            self.agent = self.start()
        except OSError as error:
            self.record(Kind.ERR, os.fsencode(f"error: cannot start the agent: {error}".replace("\n", " ")))
            status = 127
        else:
            self.record(Kind.PID, b"%d" % self.agent.pid)
            self.look_for_children()
            status = self.serve()
            self.end_leftovers()
            self.reap()
            for descriptor in list(self.outputs):
                self.read_output(descriptor, last=True)
            self.close_stdin()
            if len(os.read(self.agents_stdin, MAX_LINE)) + len(self.for_agent) > len(b"\n") + self.bytes_after_prompt:
                self.record(Kind.UNREAD)
        self.record(Kind.EXIT, b"%d" % status)
        while not self.flush():
            time.sleep(RETRY_WRITING_AFTER)

    def end_leftovers(self) -> None:
        """End what the agent left running, except for the commands that were meant to last."""
        if self.ends_everything:
            self.lasting = []
        elif self.closing:
            self.lasting = child_processes.commands_below(os.getpid(), self.agent.pid)
        os_api.end_all(lambda: markers.find_descendants(os.getpid(), self.lasting))

    def start(self) -> subprocess.Popen[bytes]:
        os_api.adopt_orphans(RUN_MARKER, self.config["env"].get(RUN_MARKER, "none"))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
            signal.signal(number, signal.SIG_DFL)  # What the daemon's starter ignored, the agent is not to.
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        (self.agents_stdin, self.stdin), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        agent = subprocess.Popen(
            self.config["argv"],
            cwd=self.config["cwd"],
            env=self.config["env"],
            umask=self.config["umask"],
            stdin=self.agents_stdin,  # Stays open here too, to show afterwards what it left unread.
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        os.close(stdout)
        os.close(stderr)
        for ours in (self.stdin, out, err):
            os.set_blocking(ours, False)
        # stderr first, so that the reason for a failure is in the journal before its result.
        self.outputs = {err: (Kind.ERR, bytearray()), out: (Kind.OUT, bytearray())}
        return agent

    def serve(self) -> int:
        while self.agent.returncode is None:
            now = time.monotonic()
            if now >= self.close_at:
                self.close_at = now + self.config["orphan_timeout"]
                if not child_processes.commands_below(self.agent.pid, self.agent.pid):
                    self.close(grace=math.inf)  # The agent finishes its turn first.
            if now >= self.kill_at:
                self.kill_at = math.inf
                os.kill(self.agent.pid, signal.SIGKILL)
            if now >= self.look_at:
                self.look_for_children()
            next_at = min(self.close_at, self.kill_at, self.look_at)
            self.react(min(next_at - now, 3600 if self.flush() else RETRY_WRITING_AFTER))
        return self.agent.returncode

    def look_for_children(self) -> None:
        self.look_at = math.inf
        if PORTABLE:
            markers.find_descendants(os.getpid())

    def react(self, timeout: float) -> None:
        """Wait until a pipe, socket or signal needs attention or the timeout passes, and attend to it."""
        sources = [self.signals, self.listener.fileno(), *([self.daemon.fileno()] if self.daemon else [])]
        if self.start_pipe is not None:
            sources.append(self.start_pipe)
        if len(self.unwritten) < MAX_LINE:
            sources += self.outputs
        sinks = [self.stdin] if self.stdin is not None and self.for_agent else []
        readable, writable, _ = select.select(sources, sinks, [], timeout)
        for descriptor in [each for each in self.outputs if each in readable]:
            self.read_output(descriptor)
        for descriptor in writable:
            del self.for_agent[: os.write(descriptor, self.for_agent)]
        if self.signals in readable:
            if signal.SIGTERM in os.read(self.signals, 4096):
                self.interrupt()
            self.reap()
        if self.daemon and self.daemon.fileno() in readable and self.agent.returncode is None:
            self.read_commands(self.daemon)
        if self.listener.fileno() in readable:
            self.accept_daemon()
        if self.start_pipe in readable:
            self.start_daemon(self.start_pipe)

    def start_daemon(self, pipe: int) -> None:
        """Start a daemon for a confined client, with the environment of the daemon that started this keeper."""
        with contextlib.suppress(OSError):  # The client asks again, and reports it if no daemon comes.
            os.read(pipe, 65_536)
            if self.daemon is None:
                argv = [sys.executable, "-E", "-P", "-m", "agyd", "--background", "--unattended"]
                os.posix_spawn(sys.executable, argv, os.environ)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.agent.pid:
                    self.agent.returncode = os.waitstatus_to_exitcode(ended[1])

    def read_output(self, descriptor: int, last: bool = False) -> None:
        kind, unfinished = self.outputs[descriptor]
        if PORTABLE:
            self.look_at = min(self.look_at, time.monotonic() + LOOK_AFTER)
        try:
            data = os.read(descriptor, 1024 * 1024)
        except BlockingIOError:
            data = b""
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self.record(kind, bytes(unfinished + ending))
            unfinished.clear()
        unfinished += rest[: MAX_LINE - len(unfinished)]
        if last or not data:
            del self.outputs[descriptor]
            if unfinished:
                self.record(kind, bytes(unfinished))

    def accept_daemon(self) -> None:
        try:
            connection, _ = self.listener.accept()
        except ConnectionAbortedError:  # On macOS, if that daemon has gone already.
            return
        if os_api.peer_of(connection)[1] != os.getuid():
            connection.close()
            return
        if self.daemon:
            self.daemon.close()
        connection.setblocking(False)
        self.daemon, self.close_at = connection, math.inf
        self.commands.clear()
        with contextlib.suppress(OSError):
            connection.send(b"!")  # For what was written before, since an agent may say nothing until it is prompted.

    def read_commands(self, daemon: socket.socket) -> None:
        try:
            data = daemon.recv(1024 * 1024)
        except ConnectionError:
            data = b""
        if not data:
            daemon.close()
            self.daemon, self.close_at = None, time.monotonic() + self.config["orphan_timeout"]
        *commands, self.commands = (self.commands + data).split(b"\n")
        for command in commands:
            match bytes(command).split(b" ", 2):
                case [b"prompt", key, line] if key not in self.prompts_taken and not self.closing:
                    self.take_prompt(key, line)
                case [b"write", key, line] if key not in self.writes_taken and self.stdin is not None:
                    self.writes_taken.add(key)
                    self.bytes_after_prompt += len(line) + 1
                    self.for_agent += line + b"\n"
                    with contextlib.suppress(BlockingIOError):  # At once, since `end` may be the next command.
                        del self.for_agent[: os.write(self.stdin, self.for_agent)]
                case [b"close"]:
                    self.close(self.config["grace"])
                case [b"end"]:
                    self.ends_everything = True
                    self.close(self.config["grace"])
                case [b"interrupt"]:
                    self.interrupt()

    def take_prompt(self, key: bytes, line: bytes) -> None:
        if self.prompts_taken:
            self.lasting = child_processes.commands_below(os.getpid(), self.agent.pid)
        self.prompts_taken.add(key)
        self.record(Kind.PROMPT, key)
        self.for_agent += line + b"\n"
        self.bytes_after_prompt = 0

    def close(self, grace: float) -> None:
        self.note_closing(grace)
        self.close_stdin()

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def interrupt(self) -> None:
        self.ends_everything = True
        self.note_closing(self.config["grace"])
        os.kill(self.agent.pid, signal.SIGINT)

    def note_closing(self, grace: float) -> None:
        self.look_for_children()
        self.record(Kind.CLOSING)
        self.closing, self.close_at = True, math.inf
        self.kill_at = min(self.kill_at, time.monotonic() + grace)

    def record(self, kind: Kind, data: bytes = b"") -> None:
        if kind != Kind.ERR or self.stderr_limiter.admits(data, time.monotonic()):
            for held in self.stderr_limiter.release():
                self.unwritten += journal.line(Kind.ERR, held)
            self.unwritten += journal.line(kind, data)

    def flush(self) -> bool:
        """Write pending records to the journal, tell the daemon, and return whether all have been written."""
        if self.unwritten:
            with contextlib.suppress(OSError):
                del self.unwritten[: os.write(self.journal, self.unwritten)]
                if self.daemon:
                    self.daemon.send(b"!")
        return not self.unwritten


if __name__ == "__main__":
    Keeper(json.load(sys.stdin)).run()
    os._exit(0)  # Nothing is buffered, and taking the interpreter down costs a fifth of a short run.
