"""The order of the checks, and what becomes of the rest when a turn fails."""

import contextlib
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from agyctl.client import Client
from agyctl.install.live import agy, turns
from agyctl.install.live.trial import WORKER, Stage, Trial, TurnFailed
from agyctl.install.report import Line
from agyd import __version__
from agyd.core.places import private_folder
from agyd.protocol.errors import AgydError
from agyd.testing.scratch import scratch

NOTICE = """This spends a little of your quota: six tiny turns in a scratch project, with permission prompts skipped.
What follows holds no personal data, and can be pasted into a bug report."""
# Reasons that say nothing about the agent's behaviour, and the remedy for each.
_OBSTACLES = {
    "signed_out": "Run the agent yourself, and sign in.",
    "quota_exhausted": "Try again when the quota has been reset.",
    "rate_limited": "Try again in a few minutes.",
}


class Subject(NamedTuple):
    """What is particular to one agent."""

    prepare: Callable[[Trial], str]
    stages: Sequence[Stage]


SUBJECTS = {"agy": Subject(agy.prepare, agy.STAGES)}


def examine(env: Mapping[str, str], agent: str = "agy") -> Iterator[Line]:
    yield Line("note", "agyd", f"{__version__} on Python {platform.python_version()}, {platform.system()}")
    with scratch(clear_up_on_signals=True) as place, Client(theirs := place.for_real_agent(env)) as agyd:
        trial, subject = Trial(agyd, theirs, place.project), SUBJECTS[agent]
        try:
            yield Line("note", agent, subject.prepare(trial))
            with Client(place.env) as first:  # The daemon gets the scratch settings, and keeps off the user's mesh.
                first.list_workers()
            early = private_folder(place.root / "added")  # An agent that sorts its folders would choose this one.
            agyd.launch(WORKER, str(place.project), add_dirs=[str(early)], with_=agent)
        except AgydError:  # Its words may hold a path.
            yield Line("problem", agent, "no worker can be launched", "`agyctl doctor` says why.")
            return
        yield from _run(trial, [turns.WORK, turns.RESUME, *subject.stages, turns.INTERRUPT])
        with contextlib.suppress(AgydError):
            agyd.stop(WORKER)


def _run(trial: Trial, stages: Sequence[Stage]) -> Iterator[Line]:
    """A failure ends the examination: more turns would spend quota on a conversation that is already spoilt."""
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
            yield from (Line("unshown", topic, "not tried, after that") for topic in rest)
            return
