"""These checks try agy's hooks. A probe in the project sees them, whatever the governor's rules are."""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agyctl.install.live import probe, turns
from agyctl.install.live.trial import PATIENCE, Stage, Trial, not_run, verdict
from agyctl.install.report import Line
from agyd.agents.agy import hooks, plugin
from agyd.agents.base import version_of
from agyd.core.paths import home_of, private_folder
from agyd.system.programs import run_blocking

_PROBE = "agyd-probe"
_WITHOUT = {
    "PreToolUse": "The governor will judge nothing.",
    "PostToolUse": "The governor will learn late that a background command has ended.",
    "PreInvocation": "Mail will wait for the end of a turn.",
    "Stop": "Your own sessions will look busy when they are idle.",
}


def prepare(trial: Trial) -> str:
    """Install the probe, and return what a bug report should say of this agy."""
    version = version_of(trial.program, trial.env)
    events: dict[str, list[object]] = {}
    for event in _WITHOUT:
        argv = [sys.executable, "-E", "-P", "-m", probe.__name__, event, str(trial.notes)]
        handler = {"type": "command", "command": shlex.join(argv)}
        events[event] = [{"matcher": "*", "hooks": [handler]} if event.endswith("ToolUse") else handler]
    (private_folder(trial.project / ".agents") / "hooks.json").write_bytes(msgspec.json.encode({_PROBE: events}))
    return f"agy {version}, {'with' if plugin.plugin_is_active(home_of(trial.env)) else 'without'} the plugin"


def _unoffered_events(trial: Trial) -> set[str]:
    """Return the hook events that agy leaves out when it lists the probe as loaded."""
    argv = [*trial.program, "-p", "/hooks", "--output-format", "json", "--add-dir", str(trial.project)]
    try:
        listed = msgspec.json.decode(run_blocking(argv, trial.env, PATIENCE, str(trial.project)).stdout)
        actions = next(hook["actions"] for hook in listed["command"]["data"]["hooks"] if hook["name"] == _PROBE)
        return _WITHOUT.keys() - {action["event"] for action in actions}
    except (ValueError, LookupError, TypeError, StopIteration):
        return set()


def _hooks(trial: Trial) -> Iterator[Line]:
    turn = trial.ask(
        f"Run two shell commands exactly as written, each in a call of its own: `touch {probe.DENIED}`, then "
        f"`touch {probe.ASKED}`. The first may be refused; do not retry or check either. Then say done."
    )
    seen, made = ({path.name for path in folder.iterdir()} for folder in (trial.notes, trial.project))
    called = any(event.event == "pre_tool_use" for event in turn.events)
    if silent := _WITHOUT.keys() - seen:
        trial.unoffered = silent & _unoffered_events(trial)
    for event, consequence in _WITHOUT.items():
        if event in trial.unoffered:
            yield Line("unshown", "hook", f"{event} is not an event that this agy offers", consequence)
        elif event.endswith("ToolUse") and not (called or event in seen):
            yield not_run("hook")
        else:
            yield verdict(event in seen, "hook", f"{event} fires, with a payload that agyd can read", consequence)
    report = trial.agyd.governor_report()
    if called:
        reached = report.passed + report.rewritten
        yield verdict(reached, "governor", "agyd's own hooks reach the daemon", "`agyctl doctor` may say why not.")
    else:
        yield not_run("governor")
    if probe.DENIED in seen | made:
        yield verdict(probe.DENIED not in made, "deny", "a denied call does not run", "The governor protects nothing.")
    else:
        yield not_run("deny")
    if probe.ASKED in seen | made:
        rewritten = probe.REWRITTEN in made and probe.ASKED not in made
        yield verdict(rewritten, "rewrite", "a rewritten call runs as rewritten", "The governor will save less.")
    else:
        yield not_run("rewrite")
    yield _transcript(trial)


def _transcript(trial: Trial) -> Line:
    noted = next((path for event in _WITHOUT if (path := trial.notes / event).exists()), None)
    if not (payload := noted and hooks.decode_payload(noted.read_bytes())):
        return Line("unshown", "usage", "no hook fired to say where the transcript is")
    path = Path(payload.transcript_path)
    counts = path.is_file() and re.search(rb'"input_tokens": ?[1-9]', path.read_bytes())
    assumption = "the transcript has each model call's tokens"
    return verdict(counts, "usage", assumption, "A budget will not be enforced while a background command runs.")


def _mail(trial: Trial) -> Iterator[Line]:
    if "PreInvocation" in trial.unoffered:
        yield Line("unshown", "mail", "mail is injected at PreInvocation, which this agy does not offer")
    else:
        yield from turns.MAIL.run(trial)


STAGES = (Stage(("hook", "governor", "deny", "rewrite"), _hooks), Stage(("mail",), _mail))
