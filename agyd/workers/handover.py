"""These pure functions write what a worker is told when it rolls over or falls back on another agent."""

from collections.abc import Sequence

from agyd.core.message_text import bundle, header
from agyd.protocol.mesh import Message
from agyd.protocol.workers import Turn
from agyd.text import clip, listed, one_line, quoted
from agyd.workers.records import TurnRow, WorkerRow

MAX_BRIEF_BYTES = 32_000
EARLIER_TURNS = 10
_NOTE_BYTES, _PROMPT_BYTES, _FILES = 24_000, 90_000, 100

WRITE_NOTE = """\
Write a hand-over note. This conversation is about to be replaced by a new one, which will know only your note.
Cover the goal, the decisions made and why, the state of the files, what is left to do, and what was tried and failed.
Name the files, commands and open questions that matter. Change nothing and run no tool: answer with the note alone,
in under 1,500 words."""

WRAP_UP = """\
agyd: this conversation has grown costly, and your work will go on in a new one. Leave the files in a consistent state
and end your turn now, with one line on where you are. You will then be asked for a hand-over note."""

_GO_ON = "The conversation stays as it is after all. Go on with the request that you were working on."
_FINISH = "If it is complete already, give your final answer to it."


def prompt_of(turn: TurnRow, worker: WorkerRow) -> str:
    """Return the prompt of the turn's current segment.

    It follows from the ledger alone, and nothing that it uses changes before the segment ends.
    """
    if turn.phase == "note":
        return WRITE_NOTE
    if not turn.begun:
        request = turn.prompt
    elif worker.opening is None:
        request = f"{_GO_ON} {_FINISH}"
    else:
        rest = f"agyctl read-turn {worker.name} --turn {turn.id} --full"
        request = f"Continue this unfinished request. {_FINISH}\n\n{_excerpt(turn.prompt, _PROMPT_BYTES, rest)}"
    return f"{worker.opening}\n\n{request}" if worker.opening else request


def after_roll_over(worker: WorkerRow, turn: TurnRow, how_to_search: str | None) -> str:
    """Return the opening of the conversation that follows a roll-over: the brief and the hand-over note."""
    rest = f"agyctl read-turn {worker.name} --turn {turn.id} --full"
    return _opening(
        worker,
        "You are continuing your own work from an earlier conversation, at the end of which you wrote this note:",
        _excerpt(turn.note, _NOTE_BYTES, rest),
        _search(worker, how_to_search),
    )


def after_fall_back(
    worker: WorkerRow,
    turn: TurnRow,
    earlier: Sequence[Turn],
    mail: Sequence[Message],
    changed: Sequence[str] | None,
    how_to_search: str | None,
) -> str:
    """Return the opening for the agent that takes over: the brief and a summary of the work so far."""
    files = sorted({*(changed or ()), *(path for each in earlier for path in each.changed_files or ())})
    return _opening(
        worker,
        f"You are taking over in this folder from another agent ({worker.agent}), whose quota has run out.",
        _summarise("Its latest turns", earlier),
        _mail(mail),
        f"The last that it said:\n{quoted(clip(turn.note, 2000))}" if turn.note else "",
        f"Files changed so far: {listed(files, _FILES)}" if files else "Look at the folder to see what it has changed.",
        _search(worker, how_to_search),
    )


def after_unused_conversation(worker: WorkerRow, since: Sequence[Turn], mail: Sequence[Message]) -> str:
    """Return the opening after a fall-back from a conversation in which the model never spoke.

    What that conversation was to be told still holds, so it is passed on with any news.
    """
    opening = worker.opening or ""
    news = _summarise("Since then", since), _mail([each for each in mail if header(each) not in opening])
    return "\n\n".join(filter(None, [opening, *news]))


def _summarise(title: str, turns: Sequence[Turn]) -> str:
    exchanges = (
        f"Asked: {one_line(each.prompt, 600)}\n{'Answered' if each.ok else 'Failed'}: {one_line(each.reply, 600)}"
        for each in turns
    )
    return f"{title}, in short:\n" + quoted("\n\n".join(exchanges)) if turns else ""


def _mail(mail: Sequence[Message]) -> str:
    return f"Mail that came in mid-turn, and may or may not have been acted on:\n{bundle(mail)}" if mail else ""


def _opening(worker: WorkerRow, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, [worker.setup.standing_orders, *paragraphs]))


def _search(worker: WorkerRow, how_to_search: str | None) -> str:
    return f"To search the old conversation: {how_to_search or f'agyctl read-events {worker.name} | grep WORD'}"


def _excerpt(text: str, size: int, rest: str) -> str:
    whole = quoted(text)
    return whole if (start := clip(whole, size)) == whole else f"{start}\n(Cut. All of it: {rest})"
