"""These requests and replies are about the governor. Every count of bytes is an estimate."""

import msgspec

from agyd.protocol.base import Access, Number, Reply, Request
from agyd.protocol.policy import Profile


class Decision(msgspec.Struct, frozen=True):
    """What became of one tool call: `decision` is pass, rewrite, hold, deny or ask."""

    at: float
    session: str
    tool: str
    decision: str
    rules: list[str]
    observed: list[str]  # Rules that would have acted, but are set to observe.
    reason: str
    would: str = ""  # The decision that those rules would have made.
    times: int = 1  # In an overview, how many like decisions this latest one stands for.


class Tally(msgspec.Struct, frozen=True):
    """All the calls on which the same rules made the same decision."""

    decision: str
    rules: list[str]
    observed: list[str]
    calls: int
    saved_bytes: int
    net_bytes: int = 0
    would: str = ""
    would_net_bytes: int = 0


class GovernorReport(Reply, frozen=True):
    """What the governor did, and what that saved after what it cost."""

    passed: int
    rewritten: int
    held: int
    denied: int  # With those that were put to the user.
    held_seconds: float
    saved_bytes: int  # Kept out of tool results, counting each result once.
    denial_bytes: int  # Of the model requests that denials caused.
    tallies: list[Tally]
    recent: list[Decision]
    net_bytes: int = 0  # Not sent to the model, over all requests. Negative if the governor cost more than it saved.
    spared_requests: int = 0
    caused_requests: int = 0
    would_net_bytes: int = 0  # What the rules that only observe would have added to `net_bytes`.


class Explanation(Reply, frozen=True):
    """The decision that a call would get."""

    decision: str
    profile: Profile
    rules: list[str]
    observed: list[str]
    reason: str
    changes: dict[str, str | int]  # The arguments that a rewrite would replace.
    would: str = ""  # The decision that the rules in `observed` would make.


class StrikesCleared(Reply, frozen=True):
    conversations: int
    strikes: int


class ReportGovernor(Request[GovernorReport], frozen=True):
    """Count what the governor passed, rewrote, held and denied, and estimate the net saving.

    `target` is a session's name or a conversation id, or None for everyone; an unknown one raises NotFound.
    `last` is how many recent decisions to include.
    """

    target: str | None = None
    last: Number = 5

    access = Access(confined="yes", other_hosts="if_allowed", host_field="target")


class Explain(Request[Explanation], frozen=True):
    """Ask what the governor would decide about a call, and change nothing.

    `text` is a shell command, judged as if it ran in the caller's folder, or a PreToolUse payload as JSON.
    `profile` replaces the one in the settings. With `worker`, it is judged as a worker's call.
    """

    text: str
    profile: Profile | None = None
    worker: bool = False

    access = Access(confined="no")


class ResetGovernor(Request[StrikesCleared], frozen=True):
    """Clear the strikes that lead the governor to ask the user about a looping agent.

    `target` is a session's name or a conversation id. With none, an agent clears its own and a person everyone's.
    """

    target: str | None = None

    access = Access(confined="own_workers", other_hosts="if_allowed", host_field="target")
