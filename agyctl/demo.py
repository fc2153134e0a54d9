"""`agyctl demo`: a tour with a real daemon, in folders that are thrown away afterwards."""

import os
import shlex
import signal
import subprocess
import sys

import typer

from agyctl.client import Client
from agyd.agents.agy import command
from agyd.protocol.errors import AgydError
from agyd.protocol.mesh import Logs
from agyd.testing.scratch import Scratch, scratch

_WRITE = "Write greet.py, which prints a greeting, and run it."
_ASK = "Use `agyctl send` to ask the worker named reviewer to check greet.py and answer you. Then end your turn."
_PATIENCE = 300

# What the stand-in does in place of a model.
_SCRIPT = """
[[rule]]
when = "Write greet.py"
steps = ["write greet.py print('Hello, team')", "run python3 greet.py", "say I wrote greet.py, and it runs."]

[[rule]]
when = "ask the worker named reviewer"
steps = ["run agyctl send reviewer 'Could you check greet.py?'", "say I have asked reviewer."]

[[rule]]
when = "from author"
steps = [
    "read greet.py",
    'tool run_command {"CommandLine": "sleep 0.5; python3 greet.py", "WaitMsBeforeAsync": 100}',
    "run agyctl send author 'Looks right to me.'",
    "say Reviewed.",
]
"""


def tour(*, real: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it too clears up.
    with scratch() as place:
        launcher = _launcher(place, real=real)
        _say("The daemon is real, and lives in a throwaway folder. Two workers share a project.")
        _agyctl(place.env, place, "daemon", "start", quiet=True)
        for name in ("author", "reviewer"):
            _agyctl(launcher, place, "launch", name)
        _say("Prompt one and wait. Its process stays warm for the next turn.")
        _agyctl(place.env, place, "converse", "author", _WRITE, str(_PATIENCE))
        _agyctl(place.env, place, "read-turn", "author")
        _say("Workers are peers: a message wakes the other, with nobody polling.")
        _agyctl(place.env, place, "converse", "author", _ASK, str(_PATIENCE))
        _await_review(place)
        _agyctl(place.env, place, "logs")
        _say("The governor saw every tool call" + ("." if real else ", and spared the reviewer a model request."))
        _agyctl(place.env, place, "governor", "report")
        _agyctl(place.env, place, "status")
        _say("A person can take a conversation over.")
        _agyctl(place.env, place, "handoff", "author")
        _agyctl(place.env, place, "stop", "reviewer")
    _say("That was agy itself." if real else "That was a stand-in for agy. `agyctl demo --real` uses yours.")


def _launcher(place: Scratch, *, real: bool) -> dict[str, str]:
    """The environment that the workers get."""
    if real:
        signed_in = {name: os.environ[name] for name in ("HOME", "DBUS_SESSION_BUS_ADDRESS") if name in os.environ}
        env = {**place.env, **signed_in, "AGY_BIN": command.find(os.environ, os.getcwd())}
        _say("This uses your agy and a little of your quota. Its workers skip permission prompts.")
        return env
    (script := place.root / "script.toml").write_text(_SCRIPT)
    _say("agy is played by a scripted stand-in: there is no model, and no quota is used.")
    return {**place.env, "AGYD_STAND_IN_SCRIPT": str(script)}


def _await_review(place: Scratch) -> None:
    def give_up(*_: object) -> None:
        raise AgydError("the reviewer never answered. A real model may decline to; try again.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE)
    with Client(place.env) as agyd:
        for page in agyd.stream(Logs(follow=True)):
            if any(message.sender == "reviewer" for message in page.messages):
                break
    signal.alarm(0)


def _say(text: str) -> None:
    typer.secho(f"\n# {text}", fg="cyan")


def _agyctl(env: dict[str, str], place: Scratch, *argv: str, quiet: bool = False) -> None:
    if not quiet:
        typer.secho(f"$ {shlex.join(['agyctl', *argv])}", bold=True)
    sys.stdout.flush()
    output = subprocess.DEVNULL if quiet else None
    if code := subprocess.run(["agyctl", *argv], env=env, cwd=place.project, stdout=output).returncode:
        raise AgydError(f"the demo stops here, since `agyctl {argv[0]}` exited with {code}.")
