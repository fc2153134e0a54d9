"""An attempt is one try at one segment of a turn: it offers the prompt, reads the journal and enforces deadlines."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import anyio.lowlevel
from msgspec.structs import replace

from agyd.agents.dialogue import Asks, PromptContext
from agyd.agents.registry import agent_named
from agyd.agents.transcripts import Transcript
from agyd.core.wakeups import Wakeup
from agyd.protocol.spending import NOTHING, Spend
from agyd.protocol.workers import Event, Reason
from agyd.text import clip
from agyd.workers import billing, handover, turn_policy
from agyd.workers.context import WorkerContext
from agyd.workers.keeper_connection import KeeperConnection
from agyd.workers.outcome import Outcome, judge
from agyd.workers.process import AgentProcess
from agyd.workers.progress import Progress
from agyd.workers.records import TurnRow, WorkerRow

# An agent's own timeout goes first, since only that one releases a reply held back by a background command.
_TIMEOUT_MARGIN = 2
_STDERR_LAG = 0.3  # The reason for a failure may reach stderr just after its result.
_SUBAGENT_CHECK = 1  # Seconds between looks at what subagents have used, where nothing announces it.


class TurnClock:
    """Holds the deadline of a whole turn, across its segments, its retries and restarts of the daemon."""

    def __init__(self, turn: int, limit: float, elapsed: float | None = None) -> None:
        self.turn = turn
        self._limit = limit or math.inf
        self._since = math.inf if elapsed is None else time.monotonic() - max(elapsed, 0)

    def start(self, now: float) -> None:
        """Start the clock, unless an earlier segment has started it already."""
        self._since = min(self._since, now)

    @property
    def deadline(self) -> float:
        return self._since + self._limit + _TIMEOUT_MARGIN


class Attempt:
    """Follows one process of an agent through one segment, and reports how the segment ended.

    It can be made again after a restart, because it reads the journal from where the segment began.
    """

    def __init__(
        self,
        context: WorkerContext,
        worker: WorkerRow,
        turn: TurnRow,
        process: AgentProcess,
        wakeup: Wakeup,
        clock: TurnClock,
    ) -> None:
        self._context = context
        self._worker = worker
        self._turn = turn
        self._process = process
        self._wakeup = wakeup
        self._clock = clock
        self._agent = agent_named(worker.agent)
        self._position, self._mark = turn.position, turn.mark
        self._read_at = -math.inf  # When the transcript was last read.
        self._began_at = time.monotonic()
        self._ended_at = math.inf
        self._offered = False
        self._interrupted = False
        self._transcript: Transcript | None = None
        self._detail = ""
        self._spend = NOTHING
        self._priced: object = None  # What `_spend` was worked out from.
        self.is_asked_before_calls = False  # Whether a hook comes before each model call, and can add to it.
        self._shown_early: dict[int, str] = {}  # By step, the tools that a hook told of before the stream did.
        # A replay must see what the first fold saw, though a new conversation's id may be known by now.
        prompt_context = PromptContext(
            turn.key,
            worker.options,
            None if turn.begins_conversation else worker.conversation,
            turn.position == 0,
            worker.errors,
            worker.context,
        )
        self.progress = Progress(
            worker.agent, self._agent.dialogue(prompt_context), turn.id, handover.prompt_of(turn, worker)
        )

    @property
    def tool(self) -> str | None:
        """The name of the tool that the agent is running now, if any."""
        tools = {**self.progress.open_tools, **self._shown_early}
        return tools[max(tools)] if tools else None

    @property
    def spend(self) -> Spend:
        """What the segment has spent so far."""
        return replace(self._spend, tokens=self.progress.tokens)

    async def _price_calls(self) -> None:
        """Bring the cost up to date, if the agent has reported more."""
        progress, context = self.progress, self._context
        if (reported := (progress.tokens, progress.total_cost_usd, progress.model, progress.ended)) != self._priced:
            await context.prices.load_for(call.model for call in billing.calls_of(progress, self._worker))
            self._priced, self._spend = reported, context.bill_for(progress, self._worker).spend
            context.store.notify_watchers(self._worker.id)

    def catch_up(self) -> bool:
        """Read the journal's next records, and return whether there were any."""
        if self._process.run is None:
            return False
        progress, store, before = self.progress, self._context.store, self._position
        tools_begun = progress.tools_begun
        self._position = self._process.read_journal(progress, before, self._is_new)
        if progress.conversation and not self._worker.conversation:
            if holder := store.in_conversation(progress.conversation):
                self._end("start_failed", f"{self._agent.name} gave its new session the id that {holder.name} has")
            else:
                store.set_conversation(self._worker.id, progress.conversation)
                self._worker = store.worker(self._worker.id)
        self._note_model(progress.model)
        if progress.tools_begun > tools_begun or time.monotonic() >= self._check_subagents_at():
            self._read_transcript()
        while progress.quota_reports:
            self._context.quotas.take(self._worker.agent, *progress.quota_reports.pop(0))
        while progress.edited:
            self._context.guard.after_write(self._worker, progress.edited.pop())
        return self._position != before

    def _is_new(self, event: Event) -> bool:
        """Return False for the start of a tool that `note_tool_call` has recorded already."""
        return event.event != "pre_tool_use" or event.step is None or self._shown_early.pop(event.step, None) is None

    def _note_model(self, model: str | None) -> None:
        if model and (model := clip(model, 200)) != self._worker.reported_model:
            self._context.store.set_reported_model(self._worker.id, model)
            self._worker = self._context.store.worker(self._worker.id)

    def _read_transcript(self) -> None:
        if self._mark is None or not (conversation := self._worker.conversation):
            return
        self._transcript = self._transcript or self._agent.transcript(
            conversation, self._context.env_of(self._worker.folder)
        )
        if self._transcript:
            self.progress.take_from_transcript(self._transcript.calls_since(self._mark))
            self._read_at = time.monotonic()

    def _check_subagents_at(self) -> float:
        """Return when to read the transcript again, so that a budget can stop a subagent that the output hides."""
        may_be_spending = self._transcript and self._transcript.has_silent_subagents and self.progress.open_tools
        return self._read_at + _SUBAGENT_CHECK if may_be_spending else math.inf

    def note_hook(self, cwd: str, model: str) -> str | None:
        """Record what a hook of the worker's own conversation shows, and return why no tool may run, if none may."""
        self.progress.model = model or self.progress.model
        self._note_model(model)
        self._read_transcript()
        self._wakeup.notify()
        project = self._worker.setup.cwd
        if cwd and not f"{os.path.realpath(cwd)}/".startswith(os.path.join(os.path.realpath(project), "")):
            self._end("wrong_folder", f"{self._agent.name} was working in {cwd}, and not in {project}")
            return self._detail
        return None

    def note_tool_call(self, step: int, tool: str, arguments: dict[str, Any]) -> None:
        """Record a tool call that a hook reports before the agent's output does.

        While a background command's step is open, the agent may hold every later step back.
        """
        earlier = [each for each in self.progress.open_tools if each < step]
        is_held_back = bool(earlier) or not (self.progress.spoke or self.progress.cold)
        if is_held_back and step not in self.progress.open_tools and step not in self._shown_early:
            self._shown_early[step] = tool
            self.progress.tools_begun += 1
            shown = {name: clip(value, 2000) if isinstance(value, str) else value for name, value in arguments.items()}
            event = Event(time.time(), "pre_tool_use", turn=self._turn.id, step=step, tool=tool, tool_input=shown)
            self._context.store.add_events(self._worker.id, [event])

    def should_wrap_up(self, hook_pid: int) -> bool:
        """Return whether the agent should now be told to end this segment, so that it can roll over."""
        if self._worker.setup.roll_over is None or (run := self._process.run) is None:
            return False
        self._read_transcript()
        is_due = turn_policy.should_wrap_up(self._context.store.turn_row(self._turn.id), self._worker, self.progress)
        return is_due and not run.runs_commands(besides=hook_pid)

    async def follow(self, run: KeeperConnection, announce: Callable[[], None]) -> Outcome:
        """Prompt the agent and follow it until there is a result or none can come, and return the outcome."""
        while True:
            gone = not run.connected
            news = self.catch_up()
            announce()
            await self._price_calls()
            if not self.progress.ended and run.has_lost_its_files:
                self._end("lost")
            if gone and not news:
                break
            now = time.monotonic()
            if self.progress.ended:
                self._ended_at = min(self._ended_at, now)
                if self._is_settled(now) and not news:
                    break
            else:
                self._prompt_or_interrupt(run, now)
            if news or now >= self._check_subagents_at():  # That may have fallen due since `catch_up` looked.
                await anyio.lowlevel.checkpoint()
            elif self.progress.asks:
                await self._answer(run, self.progress.asks.pop(0))
            else:
                await self._wakeup.wait(min(at for at in (*self._deadlines(), math.inf) if at > now) - now)
        self._read_transcript()
        await self._price_calls()
        if self._transcript and self.progress.ended:
            self.progress.recorded_reply = self._transcript.reply_since(self._mark or 0)
        return self._verdict(run)

    async def _answer(self, run: KeeperConnection, asks: Asks) -> None:
        """Allow or refuse a tool that the agent asks about.

        A tool that has ended had its answer before a restart, and needs none.
        """
        if tool := self.progress.open_tools.get(asks.step):
            refusal = await self._context.guard.before_acts(self._worker, asks.acts, "", tool)
            run.write([asks.refuse if refusal else asks.allow])

    def _verdict(self, run: KeeperConnection) -> Outcome:
        cancel = self._context.store.cancel_of(self._turn.id)
        outcome = judge(self.progress, cancel)
        if cancel and outcome.reason == cancel:
            return outcome._replace(detail=self._detail)
        if outcome.reason == "lost" and (said := run.keeper_stderr()):
            words = f"the process that watched it failed: {' '.join(said.splitlines()[-3:])}"
            return outcome._replace(reason="lost" if self.progress.taken else "start_failed", detail=words)
        return outcome

    def _is_settled(self, now: float) -> bool:
        """Return whether a result can be judged now, or should wait for the agent's stderr or its exit."""
        if self._interrupted:
            return False  # Whoever interrupted is promised that nothing is left running.
        may_have_timed_out = now >= self._clock.deadline - 2 * _TIMEOUT_MARGIN
        is_doubtful = may_have_timed_out or (self.progress.ended and self.progress.ended.error)
        return (not is_doubtful and judge(self.progress).reason is None) or now >= self._ended_at + _STDERR_LAG

    def _prompt_or_interrupt(self, run: KeeperConnection, now: float) -> None:
        progress = self.progress
        if progress.ready:
            self._clock.start(now)
        if not self._interrupted and self._must_end(now):
            self._interrupted = True
            self._process.interrupt(progress.dialogue.interruption())
        if not (self._offered or progress.taken or run.closing) and (
            line := progress.dialogue.prompt(progress.prompt, overdue=now >= self._offer_at())
        ):
            self._offered = True
            run.offer(progress.key, line)

    def _must_end(self, now: float) -> bool:
        """Ask the turn to end if it has passed a limit, and return whether anything has asked it to."""
        worker = self._context.store.worker(self._worker.id)
        if worker.is_over_budget(self.spend):
            self._end("budget_exceeded")
        elif self._spend.unpriced and (why := self._context.why_uncounted(worker, worker.budget)):
            self._end("budget_exceeded", why)
        elif self._context.quotas.bars_overage(worker.agent, worker.setup, time.time()):
            self._end("quota_exhausted", f"{worker.agent} has begun to charge for overage, which is not allowed")
        elif not self.progress.ready and now >= self._give_up_at():
            self._end("start_failed")
        elif now >= self._clock.deadline:
            self._end("timeout")
        return self.progress.replaced or self._context.store.cancel_of(self._turn.id) is not None

    def _end(self, reason: Reason, detail: str = "") -> None:
        """Ask the turn to end, unless it has been asked already."""
        store = self._context.store
        if not store.cancel_of(self._turn.id):
            self._detail = detail
            store.remember_to_end(self._turn.id, reason)
            store.ask_to_end(self._turn, reason, None)

    def _deadlines(self) -> tuple[float, ...]:
        settled_at = self._ended_at + _STDERR_LAG
        return self._offer_at(), self._give_up_at(), self._clock.deadline, settled_at, self._check_subagents_at()

    def _offer_at(self) -> float:
        return self._began_at + self._context.settings.init_wait

    def _give_up_at(self) -> float:
        return self._began_at + self._context.settings.start_timeout
