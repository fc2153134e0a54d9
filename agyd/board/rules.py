"""Every change in a task's state, and what the board does next. Pure.

    waiting -> working -> queued <-> landing -> landed
       ^__________|______________________|        sent back, or cut short
    parked and dropped can follow any of the first four, and only a person or an edit to the plan ends them.

A revert takes a landed task through the queue again: to dropped if it passes, and back to landed if not.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal

from msgspec.structs import replace

from agyd.board import prompts
from agyd.board.diffs import Findings, listed
from agyd.board.records import BoardRow, Outgoing, Task
from agyd.plans.model import Options
from agyd.protocol.board import BoardState, Cause
from agyd.protocol.errors import Conflict
from agyd.protocol.hub import HERE
from agyd.protocol.workers import Turn, Worker
from agyd.text import clip, one_line, plural

MAX_SETBACKS = 10
_REPORT_BYTES = 2000

Tasks = Mapping[str, Task]
Job = Literal["warm", "work", "pause", "listen", "tidy"]
Blame = Literal["nobody", "chance", "machine", "person", "author"]


def awaited(task: Task, tasks: Tasks) -> list[Task]:
    """Only landing frees a dependent."""
    return [tasks[id] for id in task.spec.after if tasks[id].state != "landed"]


def is_finished(task: Task) -> bool:
    return task.state in ("landed", "dropped")


def is_in_line(task: Task) -> bool:
    return task.state in ("queued", "landing")


def is_written(task: Task) -> bool:
    """Its author has finished with the task as the plan now puts it, or a person has said that it will do."""
    return task.approved or (task.written and task.told == task.spec.wording)


def is_busy(worker: Worker) -> bool:
    return worker.turn is not None or worker.queued > 0


def standing(task: Task) -> object:
    """What a person who watches the board is told of when it changes."""
    return task.state, task.reason, bool(task.review)


def to_start(
    tasks: Tasks, options: Options, busy: Collection[str], down: Collection[str] = (), *, over_budget: bool
) -> list[Task]:
    """Each with its host. Those under way go first. New ones wait while the queue is long, lest their base go stale."""
    working = Counter(task.host for task in tasks.values() if task.state == "working")
    free = {host: count - working[host] for host, count in options.places.items()}
    up = [host for host in free if host not in down]
    room = sum(free[host] for host in up) + options.gates - sum(map(is_in_line, tasks.values()))
    waiting = (task for task in tasks.values() if task.state == "waiting" and job_for(task) != "pause")
    ready = [task for task in waiting if task.id not in busy and not awaited(task, tasks)]
    chosen = []
    for task in sorted(ready, key=lambda task: task.started_at is None):
        is_free = task.approved or task.turn or task.review or (is_written(task) and not options.review)
        stays = task.author is not None and task.host in free  # Its conversation is there, so the host is waited for.
        host = task.host if stays else max(up, key=free.__getitem__, default="")
        if task.spec.manual:
            chosen.append(task)
        elif free.get(host, 0) > 0 and (room > 0 or task.started_at) and (is_free or not over_budget):
            chosen.append(_moved(task, host))
            free[host], room = free[host] - 1, room - 1
    return chosen


def _moved(task: Task, host: str) -> Task:
    if host == task.host:
        return task
    task = leaving_site(cut_short(task) if task.turn else task)
    return replace(task, host=host, bare=task.bare or host != HERE)


def leaving_site(task: Task) -> Task:
    if not (task.author and task.author.site):
        return task
    left, tokens = [*task.left, task.author], task.tokens + task.author.tokens
    return replace(task, author=None, left=left, tokens=tokens, abroad=False)


def dispatched(task: Task, outgoing: Outgoing) -> Task:
    return replace(prompted(task, None), outgoing=outgoing, abroad=True)


def stranded(task: Task) -> Task:
    """Its host has vanished. It goes on from the work that had come back, at no cost in attempts."""
    task = rested(paused(cut_short(task) if task.turn else task))
    return leaving_site(replace(task, behind=task.behind or task.abroad))


def next_in_line(tasks: Tasks) -> Task | None:
    """The one whose agent is to start now, so that it is ready when a place comes. One at a time, and only once."""
    new = (each for each in tasks.values() if each.state == "waiting" and not (each.started_at or each.spec.manual))
    first = next((each for each in new if not awaited(each, tasks)), None)
    return replace(first, warming=True, untidy=True) if first and not first.untidy else None


def can_move(tasks: Tasks, options: Options, *, over_budget: bool) -> bool:
    is_under_way = any(is_in_line(task) or job_for(task) not in (None, "listen") for task in tasks.values())
    return is_under_way or bool(to_start(tasks, options, (), over_budget=over_budget))


def needs_a_host(tasks: Tasks) -> bool:
    unwritten = (each for each in tasks.values() if each.state in ("waiting", "working") and not each.spec.manual)
    return any(not awaited(each, tasks) for each in unwritten)


def job_for(task: Task) -> Job | None:
    if task.pausing or (task.abroad and task.state != "working"):
        return "pause"
    if task.state == "working":
        return "work"
    if is_finished(task) and task.untidy:
        return "tidy"
    if task.state == "waiting" and task.warming:
        return "warm"
    return "listen" if task.cause == "question" and task.host == HERE else None


def may_land(row: BoardRow, task: Task) -> bool:
    return is_in_line(task) and (row.state == "running" or task.reverting)


def has_landing_to_do(row: BoardRow, tasks: Tasks) -> bool:
    return row.state == "running" or any(task.reverting for task in tasks.values())


def halted(row: BoardRow, state: BoardState, reason: str, now: float) -> BoardRow:
    seconds = row.seconds + now - (row.since or now)
    return replace(row, state=state, reason=reason, seconds=seconds, since=None, hostless=False)


def stirred(row: BoardRow, now: float) -> BoardRow:
    """A person has helped a task. A board that was stopped or held waits to be run."""
    return replace(row, state="running", since=now, ready=False) if row.state == "ended" else row


def blame_for(turn: Turn) -> Blame:
    """By its outcome alone, never its words. An empty reply is no failure here: the checks will tell."""
    match turn.reason:
        case None | "empty_reply":
            return "nobody"
        case "quota_exhausted" | "rate_limited" | "lost" | "conversation_lost":
            return "chance"
        case "signed_out" | "start_failed" | "wrong_folder":
            return "machine"
        case "interrupted" | "cancelled" | "stopped" | "budget_exceeded":
            return "person"
    return "author"


def failure_of(turn: Turn) -> str:
    return f"{turn.worker}'s turn failed ({turn.reason}){': ' if turn.detail else ''}{one_line(turn.detail, 300)}"


def started(task: Task, now: float) -> Task:
    if task.spec.manual:
        return parked(task, "manual", "only a person can do it", now)
    task = replace(task, started_at=task.started_at or now, ended_at=None)
    return replace(task, state="working", reason="", warming=False, untidy=True)


def prompted(task: Task, turn: int | None) -> Task:
    if task.told != task.spec.wording:
        task = replace(task, told=task.spec.wording, conversation=None)
    attempts = task.attempts + (not task.mid_attempt)
    return replace(task, turn=turn, attempts=attempts, mid_attempt=True, behind=False, written=False)


def after_turn(task: Task, turn: Turn, limit: int, now: float) -> Task:
    """For every outcome but one that is the machine's fault."""
    if (blame := blame_for(turn)) == "author":
        return sent_back(cut_short(task), failure_of(turn), task.message, limit, now)
    if blame != "nobody":
        return _set_back(task, turn, now)
    report = clip(turn.reply.strip(), _REPORT_BYTES) or task.report
    return replace(_heard(task, turn.conversation_id), turn=None, written=True, report=report)


def _set_back(task: Task, turn: Turn, now: float) -> Task:
    """It costs no attempt."""
    task = replace(cut_short(task), setbacks=task.setbacks + 1)
    if blame_for(turn) == "person":
        return parked(task, "interrupted", failure_of(turn), now)
    if task.setbacks >= MAX_SETBACKS:
        return parked(task, "trouble", f"{MAX_SETBACKS} turns in a row were cut short. {failure_of(turn)}", now)
    return task


def _heard(task: Task, conversation: str | None) -> Task:
    return replace(task, message="", cut_short=False, setbacks=0, conversation=conversation, reason="")


def asked(task: Task, worker: Worker, now: float) -> Task:
    """An author's turn may still be running, and waiting for the answer. A reviewer's is ended."""
    question = one_line(worker.question, 1000)
    if task.review:
        return parked(paused(task), "unreviewed", f"its reviewer gave no verdict, and asks: {question}", now)
    return parked(_heard(task, worker.conversation_id), "question", f"it asks: {question}", now)


def after_question(task: Task, author: Worker) -> Task:
    """Its author has been answered directly, has been stopped, or has run past a budget while it waited."""
    if author.state == "gone":
        return replace(task, cause="interrupted", turn=None, reason=f"its worker was stopped after {task.reason}")
    if author.question:
        return replace(task, pausing=True)
    return replace(retried(task), turn=task.turn or author.turn)


def handed_in(task: Task, found: Findings, protected: list[str], base: str, options: Options, now: float) -> Task:
    """It is left working if it is to be reviewed."""
    spec, limit = task.spec, options.attempts
    if found.with_markers and not task.approved:
        reason = f"it left conflict markers in {listed(found.with_markers)}"
        return sent_back(task, reason, prompts.markers_left(spec, found.with_markers), limit, now)
    if found.repositories:
        reason = f"it left git repositories of its own in {listed(found.repositories)}"
        return sent_back(task, reason, prompts.repositories_left(spec, found.repositories), limit, now)
    if task.approved:
        return queued(task, now)
    if found.is_empty:
        return unchanged(task, now)
    if protected:
        return trespassed(task, protected, base, now)
    return task if options.review else _passed_on(task, now)


def _passed_on(task: Task, now: float) -> Task:
    if task.spec.hold:
        return parked(reworking(task, ""), "hold", "the plan holds it for you to look over", now)
    return queued(task, now)


def in_review(task: Task, turn: int, *, again: bool) -> Task:
    return replace(task, review=turn, reminded=again)


def after_review(task: Task, turn: Turn, limit: int, now: float) -> Task:
    if blame_for(turn) in ("chance", "person"):
        return _set_back(task, turn, now)
    task, verdict = replace(task, review=None, setbacks=0), prompts.approves(turn.reply) if turn.ok else None
    if verdict is None:
        return parked(task, "unreviewed", failure_of(turn) if turn.reason else "its reviewer gave no verdict", now)
    if verdict:
        return _passed_on(task, now) if is_written(task) else task
    reason = f"its reviewer asks for changes: {one_line(turn.reply, 300)}"
    return sent_back(task, reason, prompts.revise(task.spec, turn.reply), limit, now)


def cut_short(task: Task) -> Task:
    return replace(task, review=None) if task.review else replace(task, turn=None, cut_short=True)


def over_budget(task: Task, now: float) -> Task:
    return parked(paused(task), "budget", f"it has used its budget of {task.spec.budget:,} tokens", now)


def rested(task: Task) -> Task:
    return replace(task, pausing=False, outgoing=None, cut_short=task.cut_short or task.outgoing is not None)


def halted_task(task: Task, reason: str) -> Task:
    """When its board is stopped or held."""
    if task.reverting and not task.candidate:
        return _not_reverted(task, reason)
    is_warm = task.state == "waiting" and task.untidy and not task.started_at
    return replace(task, pausing=True, warming=False) if is_warm or task.cause == "question" else paused(task)


def _not_reverted(task: Task, reason: str) -> Task:
    return replace(task, state="landed", reverting=False, reason=f"it was not reverted: {reason}")


def paused(task: Task) -> Task:
    """It loses no attempt, and keeps its place."""
    return replace(task, state="waiting", reason="", pausing=True) if task.state == "working" else task


def parked(task: Task, cause: Cause, reason: str, now: float) -> Task:
    return replace(task, state="parked", cause=cause, reason=reason, ended_at=now)


def sent_back(task: Task, reason: str, message: str, limit: int, now: float) -> Task:
    """The attempt has failed."""
    if task.reverting:
        return _not_reverted(task, reason)
    if task.spec.manual:
        return parked(task, "manual", reason, now)
    task = replace(task, message=message, behind=True, written=False, approved=False, mid_attempt=False)
    if task.attempts - task.forgiven >= limit:
        return parked(task, "attempts", f"after {plural(task.attempts, 'attempt')}, {reason}", now)
    return replace(task, state="waiting", reason=reason)


def unchanged(task: Task, now: float) -> Task:
    if task.reverting:
        return replace(task, state="dropped", reverting=False, reason="its change was already undone", commit=None)
    said = f", and said: {one_line(task.report, 500)}" if task.report else ""
    return parked(reworking(task, prompts.UNCHANGED), "no_change", f"it changed nothing{said}", now)


def trespassed(task: Task, paths: list[str], base: str, now: float) -> Task:
    task = reworking(task, prompts.protected(task.spec, paths, base))
    return parked(task, "protected", f"it changes protected paths: {listed(paths)}", now)


def reworking(task: Task, message: str) -> Task:
    """What its author will hear if a person sends it back."""
    return replace(task, message=message, written=False, approved=False, mid_attempt=False)


def queued(task: Task, now: float) -> Task:
    ended_at = task.ended_at if task.reverting else None
    return replace(task, state="queued", reason="", cause=None, queued_at=now, ended_at=ended_at)


def requeued(task: Task) -> Task:
    """Its candidate has not landed, through no fault of its own."""
    if task.removed and not task.reverting:
        return replace(task, state="dropped", candidate=None, reason="the plan no longer has it")
    return replace(task, state="queued", candidate=None)


def landed(task: Task, now: float) -> Task:
    """The branch holds `candidate`, which one that needed no commit lacks."""
    if task.reverting:
        reason = f"it was reverted in {(task.candidate or '')[:10]}"
        task = reworking(task, prompts.REVERTED)
        return replace(task, state="dropped", reason=reason, reverting=False, candidate=None, commit=None)
    done = replace(task, state="landed", reason="", log=None, ended_at=now)
    return replace(done, commit=task.candidate, candidate=None)


def retried(task: Task) -> Task:
    _require(task, "retried", "parked", "dropped")
    if task.removed:
        raise Conflict(f"the plan no longer has {task.id}. Put it back, and run the plan again.")
    if task.state == "dropped" and task.worktree is None:  # Nothing is left of an earlier try.
        task = replace(reworking(task, ""), work=None, turn=None, cut_short=False, flags=[], flakes=[])
    if task.cause == "question":
        task = replace(task, turn=None)
    forgiven = task.attempts - task.mid_attempt
    return replace(task, state="waiting", reason="", cause=None, forgiven=forgiven, setbacks=0, kept="")


def answered(task: Task, text: str, message: str, now: float) -> Task:
    _require(task, "answered", "parked")
    if task.spec.manual:
        return queued(replace(task, report=clip(text, _REPORT_BYTES), work=None), now)
    message = "\n\n".join(filter(None, (task.message, message)))
    return replace(retried(task), message=message, written=False, approved=False, turn=None, review=None)


def approved(task: Task, now: float) -> Task:
    _require(task, "approved", "parked")
    if task.spec.manual:
        return answered(task, "", "", now)
    if task.worktree is None:
        raise Conflict(f"{task.id} has no work to approve. Use `agyctl board retry {task.id}`.")
    return replace(retried(task), approved=True, turn=None, review=None, pausing=True)


def dropped(task: Task, reason: str, now: float) -> Task:
    if task.state == "landed" or task.reverting:
        raise Conflict(f"{task.id} has landed. `agyctl board revert {task.id}` undoes it.")
    if task.candidate:
        raise Conflict(f"{task.id} has passed, and may be on the branch already. Run the plan again to find out.")
    if task.state == "dropped":
        return task
    task = cut_short(task) if task.turn or task.review else task
    return replace(task, state="dropped", cause=None, reason=reason, ended_at=now)


def reverting(task: Task, tasks: Tasks, now: float) -> Task:
    _require(task, "reverted", "landed")
    if task.commit is None:
        raise Conflict(f"{task.id} landed with no commit, so there is none to revert. Undo it by hand.")
    if names := _built_on(task, tasks):
        raise Conflict(f"other tasks are built on {task.id}. Revert or drop them first: {', '.join(names)}.")
    return queued(replace(task, reverting=True), now)


def _built_on(task: Task, tasks: Tasks) -> list[str]:
    """One that landed with no commit can be neither reverted nor dropped, so its own dependents stand in for it."""
    under = {task.id}
    while True:
        above = [each for each in tasks.values() if each.id not in under and not under.isdisjoint(each.spec.after)]
        if not (empty := {each.id for each in above if each.state == "landed" and not each.commit}):
            return [each.id for each in above if each.state in ("working", "queued", "landing", "landed")]
        under |= empty


def _require(task: Task, done: str, *states: str) -> None:
    if task.state not in states:
        allowed = f"only a {' or '.join(states)} task can be {done}"
        raise Conflict(f"{task.id} is {task.state}, and {allowed}. See `agyctl board status`.")
