"""Tasks in any state, for tests of the board's pure parts."""

from agyd.board.model.states import Change, Dropped, Landed, Landing, Parked, Queued, Waiting, Working, Writing
from agyd.board.model.task import Task
from agyd.plans.model import TaskSpec

STATE_NAMED = {
    "waiting": Waiting(),
    "working": Working(Writing(1)),
    "queued": Queued(Change(), 1),
    "landing": Landing(Change(), 1),
    "landed": Landed(),
    "parked": Parked("attempts", "it failed"),
    "dropped": Dropped("it was dropped"),
}


def task(id="t", state="waiting", after=(), **facts):
    """`state` is a state, or the name of one."""
    if state == "landed":
        facts.setdefault("commits", ["commit"])
    return Task(TaskSpec(id, id, after=list(after)), STATE_NAMED[state] if isinstance(state, str) else state, **facts)
