"""The real Claude Code and Codex as a person runs them, in a terminal, with the rig's scripted model."""

import contextlib
import json
import os
import pty
import re
import termios
import threading
import time

import tomlkit

from tests.harness import PATIENCE, until

_ENTER, _DOWN = "\r", "\x1b[B"
_POINTER = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?<>= ]*[A-Za-z]|\s")
_CONTROL = ".codex/app-server-control/app-server-control.sock"
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, world, *argv, **env):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 160))
        self._shown = bytearray()
        ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        env = {"TERM": "xterm-256color", **env}
        self.process = world.spawn(["python", "-ISc", _TAKE_TERMINAL, *argv], env, **ends)
        os.close(theirs)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 65536):
                self._shown += data
                if b"\x1b[6n" in data:  # Codex asks where the cursor is.
                    self.press("\x1b[1;1R")
        os.close(self._ours)

    def _text(self):
        return _NOT_TEXT.sub("", self._shown.decode(errors="replace"))

    def has_shown(self, text):
        """Spaces do not count, since they are often drawn by moving the cursor."""
        return _NOT_TEXT.sub("", text) in self._text()

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def choose(self, option, is_taken):
        """Claude Code's dialogs undo the keys that come just after they open, and do not show when they are ready."""
        next_key = time.monotonic() + 1

        def step():
            nonlocal next_key
            if (taken := is_taken()) or time.monotonic() < next_key:
                return taken
            if (before := self._text()).rpartition(_POINTER)[2].startswith(option):
                self.press(_ENTER)
            else:
                self.press(_DOWN)
                until(lambda: is_taken() or self._text().count(_POINTER) > before.count(_POINTER), "the pointer")
            next_key = time.monotonic() + 1
            return False

        until(step, f"{option} to be taken")
        self._shown.clear()

    def enter(self, line):
        self._shown.clear()
        self.press(f"\x1b[200~{line}\x1b[201~")
        until(lambda: self.has_shown(line), f"{line} to be echoed")
        self.press(_ENTER)

    def quit(self):
        self.enter("/exit")
        assert self.process.wait(PATIENCE) == 0


class Model:
    """What one program's model has been asked, less the side requests for a title."""

    def __init__(self, rig, agent):
        self._all, self._agent = rig.model.requests, agent

    def requests(self):
        def is_for_a_title(body):
            return "format" in body["text"] if self._agent == "codex" else not body.get("tools")

        return [each for each in self._all if each.agent == self._agent and not is_for_a_title(each.body)]

    def reads(self, text):
        """The first request that shows it this."""
        return until(lambda: [each for each in self.requests() if each.mentions(text)], f"the model to read {text}")[0]

    def results(self, prompt, count):
        """Of the tools that it called for this prompt."""

        def found():
            return [
                each.results for each in self.requests() if prompt in each.prompts[-1] and each.results[count - 1 :]
            ]

        return until(found, f"the results for {prompt}")[0]


def tool(name, **arguments):
    return f"!tool {name} {json.dumps(arguments)}"


def set_up_claude(rig, **state):
    """Before the daemon starts."""
    rig.use("claude")
    world = rig.world
    world.env["AGENT_PEER_SOCKET_DIR"] = f"{world.env['XDG_RUNTIME_DIR']}/cc-socks"
    trusted = {str(world.project): {"hasTrustDialogAccepted": True}}
    (world.home / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": trusted, **state}))
    return Model(rig, "claude")


def open_claude(world, *flags, mode="default", **settings):
    settings = {"skipDangerousModePermissionPrompt": True, "permissions": {"allow": ["Bash", "mcp__agyd"]}, **settings}
    flags = [*flags, "--permission-mode", mode, "--settings", json.dumps(settings)]
    terminal = Terminal(world, "claude", *flags, IS_SANDBOX="1")  # Or root may not bypass permissions.
    until(lambda: terminal.has_shown(_POINTER), "Claude Code's prompt")
    return terminal


def set_up_codex(rig, **settings):
    rig.use("codex")
    path = rig.world.home / ".codex/config.toml"
    ours = {
        "approval_policy": "never",
        "thread_unload_delay_secs": 0,  # A minute by default.
        "analytics": {"enabled": False},
        "projects": {str(rig.world.project): {"trust_level": "trusted"}},
    }
    path.write_text(tomlkit.dumps(tomlkit.parse(path.read_text()).unwrap() | ours | settings))
    return Model(rig, "codex")


@contextlib.contextmanager
def codex_server(world):
    """The one that its terminals share. Left to start it, Codex would copy itself and run an updater."""
    process, link = world.spawn(["codex", "app-server", "--listen", "unix://"]), world.home / _CONTROL
    until(link.exists, "Codex's server")
    socket = link.resolve()
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        for path in (socket, socket.with_suffix(".lock")):  # In /tmp, under a hash of this world's home.
            path.unlink(missing_ok=True)
