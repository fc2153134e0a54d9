"""This module works out what a profile and a roll-over size would have made of recorded conversations.

The model is taken to do as it did, whatever it is told, and to follow each refusal with one call that passes.
"""

from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload
from agyd.agents.agy.transcript.context import BYTES_PER_TOKEN
from agyd.agents.agy.transcript.steps import Step
from agyd.governor import state as states
from agyd.governor.judge import judge
from agyd.governor.replay.recording import Exchange, RecordedWorld, Unjudged, time_of
from agyd.governor.replay.traffic import Context, RollingContext, Traffic
from agyd.governor.verdict import Session, Verdict
from agyd.protocol.governor import Tally
from agyd.protocol.policy import GovernorSettings, Mode, Profile, RuleName

_Ruling = tuple[str, tuple[RuleName, ...]]  # A decision, and the rules that made it.
_MOST_TOKENS = 10**9  # A larger count is damage.


class Refusal(msgspec.Struct):
    transcript: str
    step: int
    tool: str
    rule: str
    reason: str


class Replayed(msgspec.Struct):
    """Holds the result of a replay, summed over all its transcripts."""

    profile: Profile
    roll_over: int | None
    transcripts: int = 0
    recorded: Traffic = msgspec.field(default_factory=Traffic)
    governed: Traffic = msgspec.field(default_factory=Traffic)
    rolled_over: Traffic = msgspec.field(default_factory=Traffic)  # And governed.
    tallies: list[Tally] = []
    refusals: list[Refusal] = []
    unjudged: Unjudged = msgspec.field(default_factory=Unjudged)


class Replay:
    """Adds up the replays of several transcripts under one profile and one roll-over size."""

    def __init__(self, session: Session, settings: GovernorSettings, roll_over: int | None) -> None:
        self.session = session
        acting: dict[RuleName, Mode] = {rule: "off" if mode == "off" else "on" for rule, mode in settings.rules.items()}
        self.settings = replace(settings, rules=acting)
        self.found = Replayed(session.profile, roll_over)
        self.calls = Counter[_Ruling]()
        self.saved = Counter[_Ruling]()
        self.net = Counter[_Ruling]()

    def add(self, name: str, past: RecordedWorld, steps: Iterable[Step | Exchange]) -> None:
        self.found.transcripts += 1
        conversation = _Conversation(self, name, past)
        for each in steps:
            if isinstance(each, Exchange):
                conversation.add_exchange(each)
            else:
                conversation.add_step(each)

    def result(self) -> Replayed:
        tallies = [
            Tally(ruling[0], [*ruling[1]], [], calls, self.saved[ruling], self.net[ruling])
            for ruling, calls in self.calls.most_common()
        ]
        return replace(self.found, tallies=tallies)


class _Conversation:
    """Replays one transcript, and tracks its context three ways: as recorded, as governed, and with roll-overs too."""

    def __init__(self, replay: Replay, name: str, past: RecordedWorld) -> None:
        self._replay, self._name, self._past = replay, name, past
        found = replay.found
        self._recorded, self._governed = Context(found.recorded), Context(found.governed)
        self._rolling = RollingContext(found.rolled_over, found.roll_over)
        self._state = states.State()
        self._kept_out = Counter[_Ruling]()  # Of every request from now on.
        self._held_until: dict[str, float] = {}
        self._raised: dict[str, tuple[_Ruling, float]] = {}  # Tasks whose window would have been, and since when.
        self._spares_next: _Ruling | None = None
        self._was_waiting = False  # Its latest request did no work.

    def add_step(self, step: Step) -> None:
        """Account for a step that is neither a response of the model's nor the result of its call."""
        if step.role == "checkpoint" and self._past.compacts(step):
            self._compact(self._rolling.floor)
        if step.role != "reminder":
            self._grow(step.size())
        if step.role == "user":
            self._rolling.prompt = step.size()
            self._state = states.after_user_input(self._state, str(step.index), self._replay.session.profile)
        elif task := self._past.note_task_end(step):
            ruling, began = self._raised.pop(task, (None, 0))
            if ruling and self._was_waiting and time_of(step) - began < tools.LONGEST_WAIT_MS / 1000:
                self._spares_next = ruling

    def add_exchange(self, exchange: Exchange) -> None:
        """Judge the calls of one response, and account for its request and its results."""
        response = exchange.response
        if response.context_tokens and 0 < response.context_tokens < _MOST_TOKENS:
            self._resize(response.context_tokens * BYTES_PER_TOKEN)
        judged = [(*self._judge(payload, result, response), result) for payload, result in self._past.calls(exchange)]
        self._was_waiting = all(isinstance(call, tools.CheckTask | tools.Timer) for call, _, _ in judged)
        # While a poll is held, the model cannot make the ones that followed it.
        if len(response.calls) == len(judged) == 1 and self._is_in_a_hold(verdict := judged[0][1]):
            self._request(spared_by=(ruling := (verdict.decision, verdict.rules)))
            self._grow(exchange.size())
            self._keep_out(exchange.size(), ruling)
            return
        self._request(spared_by=self._spares_next)
        self._grow(exchange.size())
        for call, verdict, result in judged:
            self._apply_verdict(call, verdict, result, time_of(response))
        if not response.calls:
            self._state = states.after_stop(self._state, self._past.payload)

    def _is_in_a_hold(self, verdict: Verdict) -> bool:
        return verdict.hold is not None and self._held_until.get(verdict.hold.task) == verdict.hold.until

    def _judge(self, payload: Payload, result: Step, response: Step) -> tuple[tools.Call, Verdict]:
        replay, now = self._replay, time_of(response)
        facts = self._past.facts(payload, result, replay.session)
        verdict, self._state = judge(payload, replay.session, replay.settings, self._state, now, facts)
        replay.calls[verdict.decision, verdict.rules] += 1
        if verdict.decision in ("deny", "ask"):
            refusal = Refusal(self._name, response.index, result.tool or "", verdict.rules[-1], verdict.reason)
            replay.found.refusals.append(refusal)
        if isinstance(call := tools.normalise(payload), tools.SteerTask):
            self._state = states.after_tool(self._state, payload)
        return call, verdict

    def _apply_verdict(self, call: tools.Call, verdict: Verdict, result: Step, now: float) -> None:
        ruling = verdict.decision, verdict.rules
        self._keep_out(min(verdict.saving.bytes, result.size()), ruling)
        if verdict.saving.requests < 0:
            self._replay.net[ruling] -= self._governed.size
            self._governed.request()
            self._rolling.request()
        if verdict.hold:
            self._held_until[verdict.hold.task] = verdict.hold.until
        if "window" in verdict.rules and result.status == "RUNNING":
            self._raised[tools.task_of_step(result.index)] = ruling, now
        if isinstance(call, tools.Read):
            self._rolling.note_read(call.path, result.size() - min(max(verdict.saving.bytes, 0), result.size()))
        elif isinstance(call, tools.Write):
            self._rolling.note_edit(call.path)

    def _request(self, spared_by: _Ruling | None) -> None:
        self._spares_next = None
        self._recorded.request()
        self._replay.net.update(self._kept_out)
        if spared_by:
            self._replay.net[spared_by] += self._governed.size
        else:
            self._governed.request()
            self._rolling.roll_over_if_due()
            self._rolling.request()

    def _grow(self, size: int) -> None:
        for context in (self._recorded, self._governed, self._rolling):
            context.size += size

    def _keep_out(self, size: int, ruling: _Ruling) -> None:
        self._governed.size -= size
        self._rolling.size -= size
        self._kept_out[ruling] += size
        self._replay.saved[ruling] += max(size, 0)

    def _resize(self, size: int) -> None:
        """Correct the estimated size to what agy counted. Under half of the estimate, agy has compacted the history."""
        if not self._recorded.has_begun:
            self._rolling.floor = max(size - self._rolling.prompt, 0)
        if self._recorded.has_begun and size < self._recorded.size / 2:
            self._compact(size)
        else:
            self._grow(size - self._recorded.size)
            self._rolling.size = max(self._rolling.size, self._rolling.floor)

    def _compact(self, size: int) -> None:
        self._kept_out.clear()
        self._recorded.restart(size)
        self._governed.restart(size)
        if size < self._rolling.size:
            self._rolling.restart(size)
