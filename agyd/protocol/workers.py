"""These requests and replies are about workers and their turns."""

from typing import Annotated, Any, Literal, Self

import msgspec

from agyd.protocol.base import Access, Note, Number, Reply, Request, Seconds
from agyd.protocol.confinement import Refusal
from agyd.protocol.policy import Profile
from agyd.protocol.spending import Budget, Unit

DEFAULT_WAIT = 600.0

Reason = Literal[
    "agy_error",  # Any other error of the agent's, whichever agent it is.
    "blocked",
    "budget_exceeded",
    "cancelled",
    "conversation_lost",
    "crashed",
    "empty_reply",
    "interrupted",
    "lost",
    "quota_exhausted",
    "rate_limited",
    "signed_out",
    "start_failed",
    "stopped",
    "timeout",
    "wrong_folder",
]
# Why a worker is not moving, or what a person should know of it first.
Standing = Literal[
    "asking",
    "failed",
    "handed_off",
    "held",
    "over_budget",
    "quota",
    "reboot",
    "trouble",
    "waiting_for_place",
]
MoveKind = Literal["fall_back", "roll_over"]
EventType = Literal[
    "session_start",
    "user_prompt_submit",
    "pre_tool_use",
    "post_tool_use",
    "response",
    "retry",
    "step",
    "governor",
    "refusal",
    "settings_changed",
    "branch_not_moved",
    "stderr",
    "unknown",
    "stop",
    "stop_failure",
    "session_end",
    "fall_back",
    "roll_over",
]


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """Records one thing that happened in a worker's session, such as a tool call."""

    ts: float
    event: EventType
    id: int = 0
    turn: int | None = None
    step: int | None = None
    tool: str | None = None
    tool_input: dict[str, Any] | None = None
    text: str = ""
    failed: bool = False
    extra: dict[str, Any] | None = None  # Whatever agy sent that has no field here.


class Events(Reply, frozen=True):
    events: list[Event]


class Move(msgspec.Struct, frozen=True):
    """A worker has left one conversation for a new one."""

    kind: MoveKind
    at: float
    turn: int | None
    from_agent: str
    to_agent: str
    conversation_id: str | None  # The one that it left.
    command: str | None  # Resumes that one.


class ModelCall(msgspec.Struct, frozen=True):
    """Gives the usage of one model call. The four counts do not overlap."""

    model: str | None
    input: int
    cached_input: int
    cache_write: int
    output: int
    reported_cost_usd: float | None  # The agent's own figure for this call.
    cost_usd: float | None


class Turn(Reply, frozen=True):
    """Describes one prompt to a worker, and what came of it."""

    id: int
    worker: str
    origin: Literal["prompt", "mail", "roll_over"]
    sender: str
    prompt: str
    state: Literal["queued", "running", "succeeded", "failed"]
    queued_at: float
    started_at: float | None = None
    ended_at: float | None = None
    reply: str = ""  # For a turn that failed, whatever text there was.
    reason: Reason | None = None
    detail: str = ""  # What went wrong or, before the end, what the turn is waiting for.
    next_step: str = ""
    tokens: int = 0
    changed_files: list[str] | None = None  # None outside a git repository.
    shared_with: list[str] = []  # Other workers in the repository, who may have made those changes.
    events: list[Event] = []
    more_after: int | None = None  # Later events were left out. `ReadTurn` with this as `after` gives the next.
    agent: str = "agy"  # The one that ran it last.
    conversation_id: str | None = None  # The one that it ended in.
    moves: list[Move] = []
    refused: list[Refusal] = []  # What confinement kept it from, as far as that is known.
    changed_settings: list[str] = []  # Files of the user's for this agent that changed while it ran.
    branch_not_moved: str = ""  # Why its worktree's branch lacks its commits, and how to get them.
    changed_files_left_out: int = 0  # How many more there are than `changed_files` lists.
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.
    denied_edits: list[str] = []  # The first few files of the project that the governor kept it from changing.
    calls: list[ModelCall] = []  # The first 1,000. Only `ReadTurn` gives them, once the turn has ended.

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed")

    @property
    def ok(self) -> bool:
        return self.state == "succeeded"


class Turns(Reply, frozen=True):
    """Lists turns in the order in which they ended. The unfinished come last."""

    turns: list[Turn]


class Totals(msgspec.Struct, frozen=True):
    """Sums up a set of turns."""

    turns: int = 0
    succeeded: int = 0
    failed: int = 0
    open: int = 0  # Queued or running.
    tokens: int = 0
    seconds: float = 0
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        sums: list[Any] = [None if None in pair else sum(pair) for pair in pairs]
        return type(self)(*sums)


class History(Reply, frozen=True):
    """Lists turns, oldest first. Each has only the start of its prompt and reply, and no events."""

    turns: list[Turn]
    totals: Totals  # Of all that match, shown or not.
    left_out: int = 0  # Older ones.


class Worker(Reply, frozen=True):
    """Describes a worker as it is now."""

    name: str
    state: Literal["idle", "working", "gone"]
    note: str = ""  # Such as a hold, a retry or a handoff.
    cwd: str = ""
    conversation_id: str | None = None
    model: str | None = None
    launcher: str = ""
    skips_permissions: bool = False
    handed_off: bool = False
    branch: str | None = None
    tokens: int = 0
    budget: int | None = None
    queued: int = 0
    turn: int | None = None
    turn_started_at: float | None = None
    tool: str | None = None
    draft: str = ""  # The end of the text that is streaming now.
    pid: int | None = None  # The agent's, while it is warm.
    standing: Standing | None = None  # `note` says it in words.
    question: str = ""  # What it has asked the user, and has no answer to.
    failure: Reason | None = None  # Of its latest turn, if that has failed.
    held_until: float | None = None
    agent: str = "agy"  # The one that it runs on now.
    fall_backs: list[str] = []  # Those that it can still move on to.
    context_tokens: int = 0  # The size of its latest model call, or 0 if that is not known.
    roll_over: int | None = None
    moves: list[Move] = []  # The latest few.
    confined: bool = False
    cautions: list[str] = []  # What its launcher should know. Only `Launch` gives them.
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.
    budget_usd: float | None = None
    uncounted: dict[Unit, str] = {}  # Why a budget in that unit could not be kept.


class Workers(Reply, frozen=True):
    workers: list[Worker]


class Released(Reply, frozen=True):
    """Describes a conversation that agyd no longer has open, and how to resume it."""

    name: str
    cwd: str
    conversation_id: str | None
    command: str | None  # Resumes it; None if no turn ever started.
    note: str = ""
    agent: str = "agy"
    moves: list[Move] = []  # Its earlier conversations.


class Stopped(Reply, frozen=True):
    workers: list[Released]


class Interrupted(Reply, frozen=True):
    name: str
    turn: int | None  # None if no turn was running.


class Cancelled(Reply, frozen=True):
    name: str
    turns: list[int]


class Resumed(Reply, frozen=True):
    names: list[str]  # Those that were held.
    still_held: dict[str, str] = {}  # By name, what else keeps its queue waiting.


class LeftWorktree(msgspec.Struct, frozen=True):
    """Says what became of a stopped worker's worktree."""

    worker: str
    path: str
    removed: bool
    note: str  # What became of it, or why it is kept.


class QuotaBucket(msgspec.Struct, frozen=True):
    """Says how much is left of one window of a subscription."""

    group: str
    window: str
    remaining_fraction: float
    reset_time: str
    agent: str = "agy"
    seen_at: float | None = None  # When a turn reported it, or None if the agent has just been asked.


class QuotaHold(msgspec.Struct, frozen=True):
    models: str
    until: float | None  # None when agy named no reset, so that only a person lifts it.


class Quota(Reply, frozen=True):
    """Says what is left of each agent's quota, and which models are held until a reset."""

    buckets: list[QuotaBucket]
    holds: list[QuotaHold]
    released: list[QuotaHold] = []
    problem: str = ""  # Why agy gave no figures.


class Launch(Request[Worker], frozen=True):
    """Create a worker that works in `cwd`. It spends nothing until it is prompted."""

    name: str
    cwd: str = "."
    model: str | None = None
    effort: str | None = None
    agent: str | None = None
    add_dirs: list[str] = []
    conversation: str | None = None
    turn_timeout: Seconds | None = None
    ask_permissions: bool = False
    profile: Profile | None = None
    allow_benchmark_edits: bool = False
    worktree: bool = False
    budget: Budget | None = None
    agy_args: list[str] = []  # For the first agent's command line, whichever agent it is.
    brief: str = ""  # Standing instructions, which go with the first prompt of each conversation.
    base: str | None = None  # What the worktree starts from; by default HEAD.
    setup: str | None = None  # A shell command, run in the new worktree.
    on_failure: Literal["continue", "hold"] = "continue"
    with_: str = "agy"  # An agent, or several as "agy,claude" to fall back on when quota runs out.
    roll_over: Number | None = None  # The size of context, in tokens, at which it starts a new conversation.
    read: list[str] = []  # These four widen its confinement, as the fields of `Widening` do.
    write: list[str] = []
    sockets: list[str] = []
    env: list[str] = []
    unconfined: bool = False
    reserve: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0  # It starts no turn with less of a quota window left.
    overage: bool = True  # Whether it may go on when a subscription begins to charge for each call.

    access = Access(confined="yes", other_hosts="if_allowed", host_field="name")


class Converse(Request[Turn], frozen=True):
    """Prompt and wait. If the wait runs out, the reply is the turn as it stands."""

    name: str
    text: str
    timeout: Seconds = DEFAULT_WAIT
    with_events: bool = False
    live: bool = False  # Send events as they happen.

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="converse")


class WaitForTurn(Request[Turns], frozen=True):
    """Wait for each worker's latest prompted turn or, with `any`, for the first of them."""

    names: str | list[str]
    timeout: Seconds = DEFAULT_WAIT
    turn: Number | None = None
    any: bool = False

    access = Access(confined="yes", other_hosts="if_allowed", host_field="names", command="wait-for-turn")


class Status(Request[Worker], frozen=True):
    """Describe one worker. One that does not exist is `gone`."""

    name: str

    access = Access(confined="yes", other_hosts="if_allowed", host_field="name", command="status")


class ListWorkers(Request[Workers], frozen=True):
    """Describe every worker that has not been stopped."""

    access = Access(confined="yes", other_hosts="if_allowed")


class ListTurns(Request[History], frozen=True):
    """The turns of one worker or of all, queued ones and those of stopped workers too."""

    name: str | None = None
    since: Seconds | None = None  # Only those that are open, or ended within this many seconds.
    failed: bool = False
    last: Number = 100  # At most 1,000 are given.

    access = Access(confined="yes", other_hosts="if_allowed", host_field="name", command="turns")


class ReadTurn(Request[Turn], frozen=True):
    """A turn with its events, by default the latest that was prompted. A long one comes in pages."""

    name: str
    turn: Number | None = None
    after: Number = 0  # Only the events that follow the one with this id.

    access = Access(confined="yes", other_hosts="if_allowed", host_field="name", command="read-turn")


class ReadEvents(Request[Events], frozen=True):
    """A worker's events, in pages. With `follow` it goes on until the worker is stopped."""

    name: str
    last: Number | None = None
    event: EventType | None = None
    follow: bool = False

    access = Access(confined="yes", other_hosts="if_allowed", host_field="name", command="read-events")


class Interrupt(Request[Interrupted], frozen=True):
    """End the running turn and its commands. With `turn`, end that one alone, running or queued."""

    name: str
    turn: Number | None = None

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="interrupt")


class Kill(Request[Note], frozen=True):
    """End a process that the calling worker started."""

    pid: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]

    access = Access(confined="yes")


class Cancel(Request[Cancelled], frozen=True):
    """Remove one queued turn or, with `all`, every queued turn. A running turn goes on."""

    name: str
    turn: Number | None = None
    all: bool = False

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="cancel")


class Resume(Request[Resumed], frozen=True):
    """Let a queue go on that a failure or a reboot has held: one worker's or, with no name, everyone's."""

    name: str | None = None

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="resume")


class Stop(Request[Released], frozen=True):
    """End a worker and its queue. With `discard`, its worktree and branch go even if they hold work."""

    name: str
    discard: bool = False

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="stop")


class StopMany(Request[Stopped], frozen=True):
    """Stop the named workers or, with `all`, every one."""

    names: list[str] = []
    all: bool = False
    discard: bool = False

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="names")


class Handoff(Request[Released], frozen=True):
    """End a worker's process, so that a person can open its conversation. Queued turns wait for `reclaim`."""

    name: str

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="handoff")


class Reclaim(Request[Worker], frozen=True):
    """Take a worker back after a handoff."""

    name: str

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="reclaim")


class RollOver(Request[Turn], frozen=True):
    """Have a worker write a hand-over note, and go on from that in a new conversation. The reply is that turn."""

    name: str
    timeout: Seconds = DEFAULT_WAIT

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="roll-over")


class SetBudget(Request[Worker], frozen=True):
    """Set how many tokens a worker may use in all or, as "$5", how much money."""

    name: str
    tokens: Budget  # 0 removes the budget.

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="name", command="budget")


class ReadQuota(Request[Quota], frozen=True):
    """What is left of each agent's quota, and which turns wait for a reset. `release` lets those go on."""

    release: bool = False

    access = Access(confined="no")
