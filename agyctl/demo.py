"""This module is `agyctl demo`, a tour with a real daemon in folders that are thrown away afterwards."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import typer

from agyctl import demo_project, rehearsal
from agyctl.client import Client
from agyd.agents.agy import command
from agyd.protocol.errors import AgydError
from agyd.protocol.mesh import Logs
from agyd.testing.scratch import Scratch, scratch

_ASK = "Use `agyctl send` to ask the worker named reviewer to check slug.py and answer you. Then end your turn."
_PATIENCE = 300
_NOT_ALL_LANDED = 3


class _Shell:
    """Runs commands in the project, as the person would."""

    def __init__(self, place: Scratch, env: dict[str, str]) -> None:
        self.place = place
        self._env = env

    def run(self, *argv: str, quiet: bool = False, allow: int = 0) -> None:
        if not quiet:
            typer.secho(f"$ {shlex.join(argv)}", bold=True)
        sys.stdout.flush()
        output = subprocess.DEVNULL if quiet else None
        code = subprocess.run(argv, env=self._env, cwd=self.place.project, stdout=output).returncode
        if code not in (0, allow):
            raise AgydError(f"the demo stops here, since `{shlex.join(argv[:3])}` exited with {code}.")


def tour(*, real: bool) -> None:
    _require_programs()
    with scratch(clear_up_on_signals=True) as place:
        shell, ours = _Shell(place, _launcher(place, real=real)), _Shell(place, place.env)
        place.price_the_stand_in()
        _make_project(ours)
        ours.run("agyctl", "daemon", "start", quiet=True)
        _run_a_board(shell, real=real)
        _talk(shell)
        _say("The governor saw every tool call. It keeps short commands in the foreground, which spares requests.")
        shell.run("agyctl", "governor", "report")
    _say("That was agy itself." if real else "No quota was used. `agyctl demo --real` does the same with your agy.")


def open_shell() -> int:
    """Open the user's shell in the demo's project, where the stand-in plays the same parts. Return its exit code."""
    _require_programs()
    with scratch(clear_up_on_signals=True) as place:
        place.price_the_stand_in()
        _make_project(_Shell(place, place.env))
        _say("This shell is in a throwaway project, with a scripted stand-in for agy. `exit` ends it.")
        sys.stdout.flush()
        env = rehearsal.environment(place, os.environ) | rehearsal.mark_prompt(place) | _script_for(place)
        return subprocess.run([os.environ.get("SHELL") or "sh"], env=env, cwd=place.project).returncode


def _require_programs() -> None:
    if missing := [name for name in ("git", "python3") if not shutil.which(name)]:
        raise AgydError(f"the demo needs {' and '.join(missing)} on PATH.")


def _script_for(place: Scratch) -> dict[str, str]:
    """Write the stand-in's script, and return the variable that names it."""
    (script := place.root / "script.toml").write_text(demo_project.SCRIPT)
    return {"AGYD_STAND_IN_SCRIPT": str(script)}


def _launcher(place: Scratch, *, real: bool) -> dict[str, str]:
    """Return the environment that the workers get, and tell the person whose model they will use."""
    env = place.env | {"GIT_PAGER": "cat"}
    if real:
        signed_in = {name: os.environ[name] for name in ("HOME", "DBUS_SESSION_BUS_ADDRESS") if name in os.environ}
        env |= {**signed_in, "AGY_BIN": command.find(os.environ, os.getcwd())}
        _say("This uses your agy and a little of your quota, in a throwaway folder. Workers skip permission prompts.")
        return env
    _say("agy's words, tokens and costs come from a scripted stand-in. All else is real, in a throwaway folder.")
    return env | _script_for(place)


def _make_project(shell: _Shell) -> None:
    for name, text in demo_project.FILES.items():
        (path := shell.place.project / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    identity = ("config user.name demo", "config user.email demo@example.com", "config commit.gpgsign false")
    for line in ("init -b main", *identity, "add .", "commit -m 'Start a blog'"):
        shell.run("git", *shlex.split(line), quiet=True)


def _run_a_board(shell: _Shell, *, real: bool) -> None:
    _say("Begin with a goal. A planner reads the project, and agyd tries its plan before any author starts.")
    shell.run("agyctl", "board", "plan", demo_project.GOAL)
    _say("A plan is a Markdown file. A task lands only when the gate and its own check pass.")
    shell.run("cat", "plan.md")
    _say("Hand it over." + " The author of slug will claim success too soon, and be sent back." * (not real))
    shell.run("agyctl", "board", "run", "plan.md", allow=_NOT_ALL_LANDED)
    with Client(shell.place.env, shell.place.project) as agyd:
        asking = [task.id for task in agyd.read_board().tasks if task.cause == "question"]
    if "licence" in asking:
        _say("A question stops only its own task. Answer it, and the board goes on.")
        shell.run("agyctl", "board", "answer", "licence", "MIT")
        _say("When all has landed, a fresh agent tries each criterion. One that is unmet becomes a repair.")
        shell.run("agyctl", "board", "status", "--wait", allow=_NOT_ALL_LANDED)
    _say("Your checkout was never touched. Each commit on the board's branch has passed the gate.")
    shell.run("agyctl", "board", "merge")
    shell.run("git", "log", "--oneline")


def _talk(shell: _Shell) -> None:
    _say("You can also drive workers yourself. They are peers: a message wakes the other, with nobody polling.")
    for name in ("author", "reviewer"):
        shell.run("agyctl", "launch", name)
    shell.run("agyctl", "converse", "author", _ASK)
    _await_review(shell.place)
    shell.run("agyctl", "logs", "--session", "reviewer")
    _say("Every turn is on record, and a person can take a conversation over.")
    shell.run("agyctl", "turns")
    shell.run("agyctl", "handoff", "author")


def _await_review(place: Scratch) -> None:
    def give_up(*_: object) -> None:
        raise AgydError("the reviewer never answered. A real model may decline to; try again.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE)
    with Client(place.env) as agyd:
        for page in agyd.stream(Logs(follow=True)):
            if any(message.sender == "reviewer" for message in page.messages):
                break
        if turn := agyd.status("reviewer").turn:
            agyd.wait_for_turn("reviewer", turn=turn)
    signal.alarm(0)


def _say(text: str) -> None:
    typer.secho(f"\n# {text}", fg="cyan")
