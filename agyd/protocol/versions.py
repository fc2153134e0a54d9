"""Which version a `Call` goes out as. A 0.1.0 daemon takes version 1 alone, and drops unknown fields in silence."""

import msgspec

from agyd.protocol.base import Reply, Request

CALL_VERSIONS = (1, 2)  # From 2 on, a daemon refuses an unknown field itself, so new fields need no new version.

# How many fields each request had in 0.1.0. Later ones follow those, so this never changes.
_FIRST_FIELDS = {
    "ClearInbox": 1, "Converse": 5, "DescribeDaemon": 0, "Explain": 3, "Handoff": 1, "Inbox": 3, "Interrupt": 1,
    "Launch": 14, "LeaveThread": 2, "ListPeers": 1, "ListWorkers": 0, "Listen": 3, "Logs": 5, "Post": 3, "Prune": 0,
    "ReadEvents": 4, "ReadQuota": 1, "ReadThread": 8, "ReadTurn": 2, "Reclaim": 1, "ReportGovernor": 2,
    "ResetGovernor": 1, "Send": 7, "SetBudget": 2, "Status": 1, "Stop": 1, "Wait": 3, "WaitForTurn": 4, "WatchTeam": 1,
}  # fmt: skip


def version_for(request: Request[Reply]) -> int:
    """The lowest that loses nothing of it, so that a daemon left running over an upgrade serves what it can."""
    if (known := _FIRST_FIELDS.get(type(request).__name__)) is None:
        return 2
    values = msgspec.structs.astuple(request)
    return 1 if len(values) == known or request == type(request)(*values[:known]) else 2
