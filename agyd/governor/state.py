"""This module defines what the governor remembers of a conversation, and every way in which that changes.

It does no I/O.
"""

import hashlib

import msgspec
from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload
from agyd.governor.profiles import PROFILES, Policy
from agyd.protocol.policy import Profile

BACKOFF = (0, 30, 75, 188, 469, 600)  # Seconds to wait after so many permitted checks.
_TASKS_KEPT = 64
_LOOKS_KEPT = 16
_CUTS_KEPT = 8


class Curve(msgspec.Struct, frozen=True, array_like=True):
    """Tracks how far along the backoff the checks on a task have come."""

    checks: int = 0
    last_at: float = 0

    @property
    def gap(self) -> int:
        return BACKOFF[min(self.checks, len(BACKOFF) - 1)]

    def due(self, now: float) -> float:
        """Return when the next check is permitted. If the clock has stepped back past the last one, that is now."""
        return self.last_at + self.gap if self.last_at <= now else now


class State(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Holds all that is remembered of one conversation. It is stored as JSON, so its field names must stay."""

    curves: dict[str, Curve] = {}  # By task, least recently checked first.
    shared: Curve = Curve()
    ended: tuple[str, ...] = ()
    last_step: int = -1
    idle_at_step: int = -1  # Nothing that had started by this step still runs.
    strikes: int = 0
    struck_at: float = 0
    last_read: str = ""  # A digest of the last call, if it was a read.
    same_reads: int = 0
    user_input: str = ""  # A digest.
    looks: tuple[str, ...] = ()  # The looks at tasks since the agent last worked, stopped or was spoken to.
    cut: tuple[str, ...] = ()  # Digests of the latest files that the agent was shown only a part of.
    told_costly: bool = False

    def curve(self, task: str, policy: Policy) -> Curve:
        return self.shared if policy.shared_curve else self.curves.get(task, Curve())

    def knows_ended(self, task: str) -> bool:
        number = tools.task_number(task)
        return task in self.ended or (number is not None and number <= self.idle_at_step)


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def after_user_input(state: State, text: str | None, profile: Profile) -> State:
    """Note a payload's `last_user_input`. Nothing happens unless it has changed."""
    if not text or (said := digest(text)) == state.user_input:
        return state
    strikes = 0 if PROFILES[profile].forgiving else state.strikes
    return replace(state, user_input=said, strikes=strikes, last_read="", same_reads=0, looks=())


def after_tool(state: State, payload: Payload) -> State:
    """Return the state after a tool has ended. For a command in the background, that is when the task ends."""
    match tools.normalise(payload):
        case tools.Run() if payload.step_idx is not None:
            return after_task_end(state, tools.task_of_step(payload.step_idx))
        case tools.SteerTask(task, kill=True):
            return after_task_end(state, task)
        case tools.SteerTask(task):  # To look for the answer to new input is not to poll.
            return replace(state, curves=_without(state.curves, task), looks=())
    return state


def after_stop(state: State, payload: Payload) -> State:
    """Return the state after the agent has ended its turn."""
    state = replace(state, last_read="", same_reads=0, looks=())
    if not payload.fully_idle:
        return state
    for task in state.curves:
        state = after_task_end(state, task)
    return replace(state, idle_at_step=state.last_step)


def after_hold(state: State, task: str, profile: Profile, now: float) -> State:
    """Return the state after a delayed check was let through, for whatever reason."""
    return state if state.knows_ended(task) else after_check(state, task, PROFILES[profile], now)


def after_check(state: State, task: str, policy: Policy, now: float) -> State:
    """Return the state after a permitted check, which moves the task one step along the backoff."""
    curve = Curve(state.curves.get(task, Curve()).checks + 1, now)
    curves = [*_without(state.curves, task).items(), (task, curve)]
    return replace(
        state,
        curves=dict(curves[-_TASKS_KEPT:]),
        shared=Curve(state.shared.checks + 1, now),
        strikes=state.strikes if policy.forgiving else 0,
    )


def after_look(state: State, look: str) -> State:
    return replace(state, looks=_with(state.looks, look, _LOOKS_KEPT))


def after_cut(state: State, path: str) -> State:
    return replace(state, cut=_with(state.cut, digest(path), _CUTS_KEPT))


def after_task_end(state: State, task: str) -> State:
    return replace(state, curves=_without(state.curves, task), ended=_with(state.ended, task, _TASKS_KEPT))


def before_call(state: State, call: tools.Call, step: int | None, policy: Policy, now: float) -> State:
    """Return the state in which a new call is judged, with what has expired or been rewound forgotten."""
    if policy.forget_after and now - max(state.shared.last_at, state.struck_at) >= policy.forget_after:
        state = replace(state, shared=Curve(), strikes=0)
    if step is None:
        return state
    if isinstance(call, tools.Run):  # After a rewind a step's number, and so a task's, is used again.
        ended = tuple(task for task in state.ended if task != tools.task_of_step(step))
        state = replace(state, ended=ended, idle_at_step=min(state.idle_at_step, step - 1))
    return replace(state, last_step=step)


def _with(items: tuple[str, ...], newest: str, kept: int) -> tuple[str, ...]:
    return (*(item for item in items if item != newest), newest)[-kept:]


def _without(curves: dict[str, Curve], task: str) -> dict[str, Curve]:
    return {other: curve for other, curve in curves.items() if other != task}
