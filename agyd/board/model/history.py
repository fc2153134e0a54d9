"""A task's history: the events that were applied to it, and how they read."""

from collections import defaultdict
from typing import Any

import msgspec

from agyd.protocol.board import Happening
from agyd.protocol.hub import HERE

# What is said of each event that a person would care about, with its fields filled in.
_SENTENCES = {
    "Started": "It started.",
    "Paused": "It was paused, for the board's budget, deadline or reserve.",
    "Blocked": "It was parked: {reason}",
    "BoardHalted": "Its board stopped running: {reason}",
    "HostLost": "Its host was lost.",
    "TurnStarted": "Its author took turn {turn}.",
    "Asked": "Its author asked: {question}",
    "EditsDenied": "The governor denied its author an edit.",
    "TurnSucceeded": "Its author finished: {report}",
    "StatusMissing": "Its author did not say whether it had finished: {report}",
    "LeftUnfinished": "Its author stopped, {status}: {report}",
    "WrappedUp": "Its author stopped for the deadline: {report}",
    "TurnFailed": "The attempt failed: {reason}",
    "TurnCutShort": "A turn was cut short: {reason}",
    "ReviewApproved": "Its reviewer approved: {review}",
    "ReviewRejected": "Its reviewer asked for changes: {review}",
    "ReviewFailed": "The review failed: {reason}",
    "SentBack": "It was sent back: {reason}",
    "Objected": "It was stopped: {reason}",
    "Referred": "It was parked: {reason}",
    "FoundEmpty": "Its commit would have changed nothing.",
    "BuildFailed": "Its commit could not be built: {reason}",
    "Passed": "It passed.",
    "BranchMoved": "The board's branch took it.",
    "BrokeEarlierWork": "It was sent back after landing: {reason}",
    "Added": "The board added it: {reason}",
    "Answered": "{session} answered: {text}",
    "AnsweredDirectly": "Its question was answered: {text}",
    "Revised": "{session} asked for changes: {text}",
    "Retried": "It was retried.",
    "Approved": "It was approved.",
    "GivenUp": "{reason}.",
    "RevertRequested": "A revert was asked for.",
    "Edited": "It was edited in the plan.",
    "Removed": "It was removed from the plan.",
}
_DECISIONS = ("Asked", "Answered", "AnsweredDirectly", "Revised")
_REVIEWS = ("ReviewApproved", "ReviewRejected")


class HistoryEntry(msgspec.Struct, frozen=True):
    """One event that was applied to a task."""

    id: int
    task_id: str
    at: float
    event: str  # The name of its class.
    details: dict[str, Any]  # Its fields, but for those that have their defaults.
    position: str  # Where it left the task, as `transitions.position_of` says.

    @property
    def sentence(self) -> str:
        """What happened, in words. It is empty for the board's own bookkeeping."""
        if self.event == "Started" and self.details.get("host", HERE) != HERE:
            return f"It started on {self.details['host']}."
        return _SENTENCES.get(self.event, "").format_map(defaultdict(str, self.details))


def happenings_in(history: list[HistoryEntry]) -> list[Happening]:
    """Return the history as clients see it. Each of the author's turns names the worker that took it."""
    told, author = [], None
    for entry in history:
        if entry.details.get("role") == "author" and "worker" in entry.details:
            author = entry.details["worker"]["name"]
        turn = entry.details["turn"] if entry.event == "TurnStarted" and author else None
        told.append(Happening(entry.at, entry.position, entry.sentence, author if turn else None, turn))
    return told


def decisions_in(history: list[HistoryEntry]) -> list[str]:
    """Return the author's questions, and what the user has answered or asked for, oldest first."""
    return [entry.sentence for entry in history if entry.event in _DECISIONS]


def reviews_in(history: list[HistoryEntry]) -> list[str]:
    """Return what each of the task's reviewers wrote, oldest first."""
    return [entry.details["review"] for entry in history if entry.event in _REVIEWS and entry.details["review"]]
