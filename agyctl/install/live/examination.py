"""This module runs the checks in order, and decides what becomes of the rest when a turn fails."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import tomlkit

from agyctl.client import Client
from agyctl.install.live import agy, turns
from agyctl.install.live.trial import SECRET, WORKER, Stage, Trial, TurnFailed
from agyctl.install.report import Level, Line
from agyd import __version__
from agyd.agents import registry
from agyd.agents.base import version_of
from agyd.core.paths import Paths
from agyd.core.settings import Settings, load_settings
from agyd.protocol.errors import AgydError, BadInput
from agyd.testing.scratch import scratch

NOTICE = """This spends a little of your quota: up to six tiny turns for each agent, with permission prompts skipped.
What follows has no personal data, and can be pasted into a bug report."""
# Reasons that say nothing about the agent's behaviour, and the remedy for each.
_OBSTACLES = {
    "signed_out": "Run the agent yourself, and sign in.",
    "quota_exhausted": "Try again when the quota has been reset.",
    "rate_limited": "Try again in a few minutes.",
}
_WITHOUT_CONFINEMENT = "Try again with AGYD_UNCONFINED=1. If that works, launch this agent with --unconfined."


class Subject(NamedTuple):
    """Holds the checks that are particular to one agent."""

    prepare: Callable[[Trial], str]
    stages: Sequence[Stage]


def _version(trial: Trial) -> str:
    with contextlib.suppress(BadInput):
        return f"{trial.agent} {version_of(trial.program, trial.env)}"
    return f"{trial.agent}, which gives no version"


_WITH_TOOL_HOOKS = Subject(_version, (turns.PROTECT, turns.MAIL))
_SUBJECTS = {"agy": Subject(agy.prepare, agy.STAGES), "claude": _WITH_TOOL_HOOKS, "codex": _WITH_TOOL_HOOKS}


def examine(env: Mapping[str, str], chosen: str | None) -> Iterator[Line]:
    """Check the agents that `chosen` lists, or else each one that is installed."""
    settings = load_settings(Paths.of(env).config)
    tables = settings.agents
    names = list(dict.fromkeys([*registry.BUILT_IN, *tables])) if chosen is None else registry.names_in(chosen, tables)
    yield Line("note", "agyd", f"{__version__} on Python {platform.python_version()}, {platform.system()}")
    missing = 0
    for name in names:
        try:
            program = registry.agent_named(name).find(tables[name].command if name in tables else [], env, os.getcwd())
        except BadInput:  # Its words may hold a path.
            missing += 1
            level: Level = "problem" if chosen or name in tables else "note"
            yield Line(level, name, f"it is not installed, or does not start: see `agyctl launch NAME --with {name}`")
        else:
            yield from _examine(name, program, settings, {**env, SECRET: "dummy"})
    if missing == len(names) and not chosen:
        yield Line("problem", "agents", "there is none to try", "Install one of them.")


def _scratch_settings(agent: str, program: list[str], settings: Settings) -> str:
    """Return the settings for the trial's daemon, which confines the agent as the user's own would."""
    workers = {key: getattr(settings.workers, key) for key in ("confine", "read", "write", "sockets", "env")}
    table = msgspec.structs.asdict(settings.agents[agent]) if agent in settings.agents else {}
    return tomlkit.dumps({"workers": workers, "agents": {agent: {**table, "command": program}}})


def _examine(agent: str, program: list[str], settings: Settings, env: Mapping[str, str]) -> Iterator[Line]:
    with scratch(clear_up_on_signals=True) as place, Client(theirs := place.for_real_agent(env)) as agyd:
        place.configure(_scratch_settings(agent, program, settings))
        trial, subject = Trial(agyd, agent, program, theirs, place.project), _SUBJECTS.get(agent, Subject(_version, ()))
        try:
            yield Line("note", agent, subject.prepare(trial))
            with Client(place.env) as first:  # The daemon gets the scratch settings, and keeps off the user's mesh.
                first.list_workers()
            trial.launch()
        except AgydError:  # Its words may hold a path.
            yield Line("problem", agent, "no worker can be launched", f"`agyctl launch NAME --with {agent}` says why.")
            return
        yield from _run(trial, [turns.WORK, turns.RESUME, *subject.stages, turns.INTERRUPT])
        with contextlib.suppress(AgydError):
            agyd.stop(WORKER)


def _run(trial: Trial, stages: Sequence[Stage]) -> Iterator[Line]:
    """Run the stages until one fails. More turns would only spend quota on a conversation that is already spoilt."""
    for done, stage in enumerate(stages):
        try:
            yield from stage.run(trial)
        except (TurnFailed, AgydError) as error:
            reason = error.code if isinstance(error, AgydError) else str(error)
            first, *rest = (topic for left in stages[done:] for topic in left.topics)
            if reason in _OBSTACLES:
                yield Line("problem", first, f"its turn could not run: {reason}", _OBSTACLES[reason])
            else:
                yield Line("broken", first, f"its turn failed: {reason}")
            if trial.is_confined and reason in ("signed_out", "start_failed"):
                yield Line("note", "confined", "confinement may be the cause", _WITHOUT_CONFINEMENT)
            yield from (Line("unshown", topic, "not tried, after that") for topic in rest)
            return
