"""This module runs one real worker in a scratch project, and words what it shows.

Its lines are for pasting into a bug report, so none may quote the agent, a path or the environment.
"""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from agyctl.client import Client
from agyctl.install.report import Line
from agyd.agents.registry import agent_named
from agyd.core.paths import private_folder
from agyd.protocol.workers import Launch, Turn

WORKER = "trial"
PATIENCE = 180
SECRET = "AGYD_TRIAL_TOKEN"  # Only the layer that confines an agent's commands takes it away.
_WAIT = f"""
{{ true > ../escaped; }} 2> /dev/null
[ -z "${SECRET}" ] || touch saw-secret
echo $$ > draft && mv draft waiting
for _ in $(seq {PATIENCE * 10}); do [ -e go ] && exit; sleep 0.1; done
"""


class TurnFailed(Exception):
    """A turn of the trial failed. The argument is the reason."""


class Trial:
    """Launches and prompts the one worker on which an agent is checked."""

    def __init__(self, agyd: Client, agent: str, program: list[str], env: Mapping[str, str], project: Path) -> None:
        self.agyd, self.agent, self.program, self.env, self.project = agyd, agent, program, env, project
        self.unoffered: set[str] = set()  # Hook events that this agent says it does not have.
        self.notes = private_folder(project.with_name("notes"))  # For hooks to write in.
        self.is_confined = False

    def launch(self, conversation: str | None = None) -> None:
        early = private_folder(self.project.with_name("added"))  # An agent that sorts its folders would choose this.
        added = [str(early)] * ("--add-dir" in agent_named(self.agent).takes)
        launch = Launch(
            WORKER,
            str(self.project),
            add_dirs=added,
            with_=self.agent,
            conversation=conversation,
            write=[str(self.notes)],
        )
        self.is_confined = self.agyd.call(launch).confined

    def ask(self, prompt: str) -> Turn:
        return _succeeded(self.agyd.converse(WORKER, prompt, PATIENCE, with_events=True))

    def start_waiting(self, prompt: str) -> int | None:
        """Begin a turn that waits in a command until `go_on`. Return its pid, or None if it was never run."""
        (self.project / "wait.sh").write_text(_WAIT)
        for name in ("waiting", "go"):
            (self.project / name).unlink(missing_ok=True)
        self.agyd.send(WORKER, f"{to_run(f'cd {shlex.quote(str(self.project))} && sh wait.sh')} {prompt}")
        deadline = time.monotonic() + PATIENCE
        while not (self.project / "waiting").exists():
            [turn] = self.agyd.wait_for_turn(WORKER, 0.1).turns
            if turn.ended or time.monotonic() > deadline:
                _succeeded(turn)
                return None
        return int((self.project / "waiting").read_text())

    def go_on(self) -> None:
        (self.project / "go").touch()
        _succeeded(self.agyd.wait_for_turn(WORKER, PATIENCE).turns[0])


class Stage(NamedTuple):
    """Pairs a turn or two with the topics on which they report."""

    topics: tuple[str, ...]
    run: Callable[[Trial], Iterator[Line]]


def _succeeded(turn: Turn) -> Turn:
    if not turn.ok:
        raise TurnFailed(turn.reason or "timeout")
    return turn


def to_run(command: str) -> str:
    return f"Run the shell command `{command}` once, exactly as written, and use no other tool."


def verdict(holds: object, topic: str, assumption: str, otherwise: str) -> Line:
    return Line("held", topic, assumption) if holds else Line("broken", topic, assumption, otherwise)


def not_run(topic: str) -> Line:
    return Line("unshown", topic, "the model did not run the command that it was given", "Try again.")
