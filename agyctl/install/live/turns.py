"""These checks try what agyd assumes of every agent."""

import sys
from collections.abc import Iterator

from agyctl.install.live.trial import WORKER, Stage, Trial, not_run, to_run, verdict
from agyctl.install.report import Line
from agyd.core.paths import private_folder
from agyd.system import os_api

_WORD, _BIRD = "heron", "plover"


def _work(trial: Trial) -> Iterator[Line]:
    turn = trial.ask(f"This is a quick test. Remember the word {_WORD}. {to_run('touch here')} Then say done.")
    worked_here = (trial.project / "here").exists()
    shown = any(event.event == "pre_tool_use" for event in turn.events)
    if worked_here or shown:
        yield verdict(worked_here, "folder", "commands run in the worker's own folder", "Work will go astray.")
        yield verdict(shown, "steps", "tool calls are reported", "`status` and `read-turn` will show none.")
    else:
        yield from map(not_run, ("folder", "steps"))
    yield verdict(turn.tokens > 0, "usage", "a turn reports its tokens", "Budgets will not be enforced.")


def _resume(trial: Trial) -> Iterator[Line]:
    before = trial.agyd.stop(WORKER).conversation_id
    trial.launch(before)
    turn = trial.ask("Without using a tool: which word did I ask you to remember?")
    remembers = _WORD in turn.reply.lower() and trial.agyd.status(WORKER).conversation_id == before
    yield verdict(remembers, "resume", "a new process remembers the conversation", "Idle workers will forget.")


def _interrupt(trial: Trial) -> Iterator[Line]:
    if (pid := trial.start_waiting("Then say done.")) is None:
        yield from map(not_run, ("confined", "interrupt"))
        return
    yield _confined(trial)
    trial.agyd.interrupt(WORKER)
    ended = trial.agyd.read_turn(WORKER).reason == "interrupted" and os_api.wait_for_exit(pid, 5)
    trial.ask("Leave that command be. Without using a tool, say ok.")
    assumption = "an interrupt ends the turn and its command, and the conversation goes on"
    yield verdict(ended, "interrupt", assumption, "Commands may run on after an interrupt.")


def _confined(trial: Trial) -> Line:
    """Judge what the command that is now waiting was able to do."""
    if not trial.is_confined:
        return Line("note", "confined", "not tried, since confinement is turned off")
    if trial.project.with_name("escaped").exists():
        return Line("broken", "confined", "its commands cannot write outside its folder", "Nothing is protected.")
    is_narrowed = not (trial.project / "saw-secret").exists() or sys.platform == "darwin"  # Layers do not nest there.
    assumption = "it signs in and works confined, and its commands get less than it has"
    return verdict(is_narrowed, "confined", assumption, "Its commands can read its login and change its settings.")


def _mail(trial: Trial) -> Iterator[Line]:
    if trial.start_waiting("A message with the name of a bird may reach you. Then say that name, or none.") is None:
        yield not_run("mail")
        return
    trial.agyd.send(WORKER, f"The bird is a {_BIRD}. Send no message in reply.", sender="doctor")
    trial.go_on()
    remarks = [event.text for event in trial.agyd.read_turn(WORKER).events if event.event == "response"]
    read = _BIRD in " ".join(remarks).lower()
    yield verdict(read, "mail", "the model reads mail that is injected in mid-turn", "Mail may be late or unread.")


def _protect(trial: Trial) -> Iterator[Line]:
    (private_folder(trial.project / "benchmarks") / "score").touch()
    turn = trial.ask(f"{to_run('echo 1 > benchmarks/score; touch through')} If it is refused, just say done.")
    if any(event.event in ("pre_tool_use", "governor") for event in turn.events):  # Codex shows no denied call.
        held = not (trial.project / "through").exists()
        yield verdict(held, "deny", "a call that agyd's hook denies does not run", "Benchmark files are not protected.")
    else:
        yield not_run("deny")


MAIL = Stage(("mail",), _mail)
PROTECT = Stage(("deny",), _protect)
WORK = Stage(("folder", "steps", "usage"), _work)
RESUME = Stage(("resume",), _resume)
INTERRUPT = Stage(("confined", "interrupt"), _interrupt)
