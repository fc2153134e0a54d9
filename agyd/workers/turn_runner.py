"""This module takes one running turn to its end, through as many tries and segments as that needs.

Each step starts from what the ledger says, so any of them can follow a crash.
"""

import logging
import os
import time
from collections.abc import Callable

from agyd.agents.registry import agent_named
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup
from agyd.git import worktrees
from agyd.git.runner import root_of
from agyd.git.snapshots import changed_since, snapshot
from agyd.protocol.errors import AgydError, StorageError
from agyd.protocol.workers import Event, Move, MoveKind
from agyd.workers import agent_settings, handover, turn_policy, turns
from agyd.workers.attempt import Attempt, TurnClock
from agyd.workers.context import WorkerContext
from agyd.workers.outcome import KEEPER_VANISHED, Outcome
from agyd.workers.process import AgentProcess, inode_of
from agyd.workers.progress import Progress
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.states import Phase

log = logging.getLogger(__name__)

_COMMAND_IS_RUNNING = "a command of its own is still running, and a roll-over would end it"


class TurnRunner:
    """Runs one turn: it finds a process for each segment, follows it, and then ends the turn or moves it on."""

    def __init__(
        self,
        context: WorkerContext,
        process: AgentProcess,
        wakeup: Wakeup,
        clock: TurnClock,
        announce: Callable[[], None],
    ) -> None:
        self._context = context
        self._store = context.store
        self._process = process
        self._wakeup = wakeup
        self._clock = clock
        self._announce = announce
        self._worker_id = context.store.owner_of(clock.turn)
        self.attempt: Attempt | None = None
        self.phase: Phase = "work"

    @property
    def _worker(self) -> WorkerRow:
        return self._store.worker(self._worker_id)

    @property
    def turn(self) -> TurnRow:
        return self._store.turn_row(self._clock.turn)

    async def run(self) -> None:
        """Run the turn until it has ended and that is on disk."""
        while (turn := self.turn).state == "running":
            self.phase = turn.phase
            if turn.phase == "roll_over" or turn.phase == "fall_back":
                await self._move(turn.phase)
            elif turn.run is None and not turn.cancel and self._is_out_of_quota() and self._can_fall_back(turn):
                self._store.next_segment(turn, "fall_back", begun=turn.begun)
            elif turn.run is None and (refusal := await self._prepare()):
                await self._finish(refusal)
            else:
                await self._run_segment(self.turn)
        await self._context.ledger.synced()

    def _is_out_of_quota(self) -> bool:
        return self._context.quota_hold(self._worker, self._worker.agent, time.time()) is not None

    def _can_fall_back(self, turn: TurnRow) -> bool:
        """Return whether the turn may move to another agent.

        It goes round its agents once at most, or quotas that reset at once would pass it round for ever.
        """
        worker = self._worker
        if turn.origin == "roll_over" or self._context.fall_back_for(worker, time.time()) is None:
            return False
        return self._store.count_moves(worker.id, turn.id, "fall_back") < len(worker.setup.agents) - 1

    async def _prepare(self) -> Outcome | None:
        """Bind the segment to a process that can take it, or say why not."""
        context, process, worker, turn = self._context, self._process, self._worker, self.turn
        self._announce()
        if (inherited := context.environments.of(worker.folder)) is None:
            return Outcome("lost", "the machine restarted before it began")
        if not os.path.isdir(worker.setup.cwd):
            return Outcome("start_failed", f"its folder {worker.setup.cwd} is gone")
        if turn.origin == "roll_over" and (why_not := why_not_roll_over(worker, process)):
            return Outcome("cancelled", why_not)
        if turn.snapshot is None and worker.setup.worktree:
            await in_thread(worktrees.before_turn, worker.setup.worktree, inherited.env)
        if turn.snapshot is None and (root := root_of(worker.setup.cwd)):
            before = await in_thread(snapshot, root, inherited.env, worker.setup.folder_confinement)
            self._store.set_snapshot(turn.id, before)
        await agent_settings.note(context, worker, inherited.env)
        is_stale = _folder_was_replaced(worker) or await process.has_stale_instructions(worker)
        is_stale |= await process.refresh_environment(worker, inherited.env)
        await process.catch_up()
        if process.run and (is_stale or process.run.closing or process.run.has_lost_its_files):
            await process.retire()
        if process.run is None:
            await process.wait_to_start(lambda: not self._store.cancel_of(turn.id))
        if cancel := self._store.cancel_of(turn.id):
            return Outcome(cancel)
        try:
            run = process.run or await process.start(worker)
        except StorageError:
            raise
        except Exception as error:
            log.error("cannot start %s: %r", worker.name, error, exc_info=not isinstance(error, AgydError | OSError))
            return Outcome("start_failed", f"cannot start {worker.agent}: {error or repr(error)}")
        mark = None
        if worker.conversation:
            transcript = agent_named(worker.agent).transcript(worker.conversation, inherited.env)
            mark = transcript.mark() if transcript else 0
        self._store.bind_turn(turn.id, run.id, process.recorded, mark)
        context.started_early.discard(worker.id)
        return None

    async def _run_segment(self, turn: TurnRow) -> None:
        process = self._process
        if process.run is None or process.run.id != turn.run:
            return await self._finish(Outcome(turn.cancel) if turn.cancel else Outcome("lost", KEEPER_VANISHED))
        await self._context.ledger.synced()  # Not even a power cut may forget that the prompt could have been given.
        self.attempt = Attempt(self._context, self._worker, turn, process, self._wakeup, self._clock)
        outcome, progress = await self.attempt.follow(process.run, self._announce), self.attempt.progress
        turn = self.turn
        if outcome.reason in ("timeout", "interrupted"):
            process.interrupt()
        elif outcome.reason and not process.runs_commands():
            process.close()  # After a failure it may stay or go, and a prompt given to one that is going is wasted.
        if turn_policy.deserves_another_try(turn, self._worker, progress, outcome):
            return await self._try_again(turn, outcome, progress)
        runs_commands = (turn.phase == "note" or turn.wrapping_up) and process.runs_commands()
        phase = turn_policy.next_phase(
            turn, outcome, can_fall_back=self._can_fall_back(turn), runs_commands=runs_commands
        )
        if phase is None:
            if turn.phase == "note" and outcome.reason is None:
                outcome = Outcome(turn.cancel) if turn.cancel else Outcome("cancelled", _COMMAND_IS_RUNNING)
            return await self._finish(outcome, progress)
        with self._context.ledger.transaction():
            turns.close_segment(self._context, turn, outcome, progress)
            begun = turn.begun or (turn.phase == "work" and progress.spoke)
            self._store.next_segment(turn, phase, begun=begun, note=outcome.reply)
        self.attempt = None
        return None

    async def _try_again(self, turn: TurnRow, outcome: Outcome, progress: Progress) -> None:
        is_only_retry = outcome.reason in ("signed_out", "conversation_lost") or turn_policy.is_early(turn, progress)
        with self._context.ledger.transaction():
            self._store.unbind_turn(turn.id, retried=turn.retried or is_only_retry)
            if outcome.reason == "conversation_lost" or (progress.began and self._worker.unproven):
                self._store.set_conversation(self._worker_id, None)
        self.attempt = None
        await self._process.retire()

    async def _move(self, kind: MoveKind) -> None:
        """End the old process, and move the worker to a new conversation with the same agent or the next one."""
        await self._process.retire()
        changed = await self._changed_files()
        turn, worker, now = self.turn, self._worker, time.time()
        to_agent = self._context.fall_back_for(worker, now) if kind == "fall_back" else worker.agent
        if turn.cancel or worker.state != "active":
            return await self._finish(Outcome(turn.cancel or "interrupted"))
        if to_agent is None:
            return await self._finish(Outcome("quota_exhausted", "the quota of each of its agents is used up"))
        agent, old = agent_named(worker.agent), worker.conversation
        search = agent.how_to_search(old, self._context.env_of(worker.folder)) if old else None
        if kind == "roll_over":
            opening = handover.after_roll_over(worker, turn, search)
        else:
            opening = self._after_fall_back(changed, search)
        move = Move(kind, now, turn.id, worker.agent, to_agent, old, resume_command(worker))
        facts = {"from_agent": worker.agent, "to_agent": to_agent, "conversation_id": old}
        self._context.unpriced.pop(worker.id, None)
        with self._context.ledger.transaction():
            self._store.move(worker.id, move, opening)
            self._store.add_events(worker.id, [Event(now, kind, turn=turn.id, extra=facts)])
            if turn.origin == "roll_over":
                turns.finish(self._context, turn.id, Outcome(None, "", turn.note), None, changed)
            else:
                self._store.next_segment(turn, "work", begun=turn.begun)
        return None

    def _after_fall_back(self, changed: list[str] | None, search: str | None) -> str:
        turn, worker = self.turn, self._worker
        earlier, moves = self._store.finished_turns(worker.id, handover.EARLIER_TURNS), self._store.moves(worker.id)
        first = earlier[0] if earlier else self._store.turn(turn.id)
        mail = self._context.observer.mail_taken(worker, first.queued_at)  # Mail can come while a turn is queued.
        if worker.unproven and (moves or not earlier):
            since = [each for each in earlier if (each.ended_at or 0) > moves[-1].at and each.origin != "roll_over"]
            return handover.after_unused_conversation(worker, since, mail)
        return handover.after_fall_back(worker, turn, earlier, mail, changed, search)

    async def _changed_files(self) -> list[str] | None:
        if (before := self.turn.snapshot) and (inherited := self._context.environments.of(self._worker.folder)):
            confinement = self._worker.setup.folder_confinement
            return await in_thread(changed_since, before, inherited.env, confinement)
        return None

    async def _finish(self, outcome: Outcome, progress: Progress | None = None) -> None:
        if progress and progress.exit_status is None and not progress.ended:
            await self._process.catch_up()  # Ends the orphans of a killed keeper, which may still be changing files.
        if worktree := self._worker.setup.worktree:
            env = self._context.env_of(self._worker.folder)
            if trouble := await in_thread(worktrees.after_turn, worktree, env):
                event = Event(time.time(), "branch_not_moved", turn=self._clock.turn, text=trouble)
                self._context.store.add_events(self._worker.id, [event])
        await agent_settings.report_changes(self._context, self._worker, self._clock.turn)
        turns.finish(self._context, self._clock.turn, outcome, progress, await self._changed_files())
        self.attempt = None


def _folder_was_replaced(worker: WorkerRow) -> bool:
    """Return whether the worker's folder was replaced under its process, which would go on in the one that is gone."""
    return worker.cwd_inode not in (None, inode_of(worker.setup.cwd))


def why_not_roll_over(worker: WorkerRow, process: AgentProcess | None) -> str:
    """Return why the worker cannot roll over now, or "" if it can."""
    if worker.conversation is None or worker.unproven:
        return "it has done nothing in this conversation yet"
    return _COMMAND_IS_RUNNING if process and process.runs_commands() else ""


def resume_command(worker: WorkerRow) -> str | None:
    """Return the command with which a person can open the worker's conversation, if there is one."""
    program = worker.setup.program_of(worker.agent)
    return agent_named(worker.agent).resume_command(program, worker.conversation) if worker.conversation else None
