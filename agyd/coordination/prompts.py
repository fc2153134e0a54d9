"""This module serves the requests that queue a turn or wait for one."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from agyd.coordination.deadlocks import Deadlocks, Need
from agyd.core import message_text
from agyd.core.calls import Call, Origin
from agyd.ledger import Ledger
from agyd.mesh.direct import StoredMessage, held_by_breaker
from agyd.mesh.service import Mesh
from agyd.protocol.base import USER, Address
from agyd.protocol.errors import BadUsage, Conflict, NotFound
from agyd.protocol.mesh import Receipt, Send
from agyd.protocol.workers import Converse, RollOver, Turn, Turns, WaitForTurn
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_Accepted = Receipt | StoredMessage  # A turn, or a message.


class Prompts:
    """Decides whether a text is a prompt, an answer to a worker's question, or mail, and follows its turn."""

    def __init__(self, ledger: Ledger, workers: Workers, mesh: Mesh) -> None:
        self._ledger = ledger
        self._workers = workers
        self._records = workers.records
        self._mesh = mesh
        self._deadlocks = Deadlocks(mesh.workers.running_turn)

    async def converse(self, request: Converse, call: Call) -> Turn:
        def accept() -> int:
            worker = self._workers.sets.require(request.name, call)
            if call.session.lower() == worker.name.lower():
                raise Conflict(f"{worker.name} would be waiting for its own turn to end. Name another worker.")
            if held_until := self._mesh.direct.hold_for(call.session, worker.name, asked=True):
                raise Conflict(
                    f"this prompt would keep a loop going, and {held_by_breaker(held_until)}. "
                    "End your turn, or use `agyctl send`, which keeps the text until then."
                )
            turn = self.prompt(worker, request.text, call).id
            wait_for(self._end_of({turn: worker}))
            return turn

        with self._deadlocks.call_by(call.session) as wait_for:
            id = await self._ledger.accept(call.id, int, accept)
            self._workers.supply_environment_for(id, call)
            [turn] = await self._follow([id], call, request.timeout, wait_for, live=request.live)
        return await self._workers.queries.with_events(turn) if request.with_events else turn

    async def roll_over(self, request: RollOver, call: Call) -> Turn:
        def accept() -> int:
            worker = self._workers.sets.require(request.name, call)
            if call.session.lower() == worker.name.lower():
                raise Conflict(f"{worker.name} would be waiting for its own turn to end. Ask {worker.launcher} to.")
            turn = self._workers.queue_roll_over(worker, call)
            wait_for(self._end_of({turn: worker}))
            return turn

        with self._deadlocks.call_by(call.session) as wait_for:
            id = await self._ledger.accept(call.id, int, accept)
            self._workers.supply_environment_for(id, call)
            return (await self._follow([id], call, request.timeout, wait_for, exact=True))[0]

    async def send(self, request: Send, call: Call) -> Receipt | None:
        """Store a text as a prompt or as mail, and wait for the answer if the request asks for that."""
        direct = self._mesh.direct

        def accept() -> _Accepted:
            accepted = self.accept(request, call)
            if request.await_reply is not None:
                wait_for(self._answer_to(accepted))  # Nothing is stored if this refuses.
            return accepted

        # Finding the caller's session means reading its ancestors, which mail that names its sender can do without.
        is_signed_mail = request.sender is not None and request.await_reply is None
        with self._deadlocks.call_by(USER if is_signed_mail else call.session) as wait_for:
            accepted = await self._ledger.accept(call.id, _Accepted, accept)
            if isinstance(accepted, StoredMessage):
                if request.await_reply is not None:
                    wait_for(self._answer_to(accepted))  # Again, for a call that an earlier daemon accepted.
                return await direct.receipt(accepted, request, call)
            if request.await_reply is None:
                return accepted
            self._workers.supply_environment_for(accepted.id, call)
            [turn] = await self._follow([accepted.id], call, request.await_reply, wait_for)
        return replace(accepted, answer=turn)

    def accept(self, request: Send, call: Origin) -> _Accepted:
        """Store a text as a prompt or as mail. The caller commits it once, and syncs."""
        if request.reply_to is None or self._records.named(call.session) is None:  # A worker answers whoever wrote.
            request = replace(request, to=self._workers.sets.name_meant(request.to, call))
        direct, worker = self._mesh.direct, self._prompted_by(request, call)
        if worker is None:
            if request.notify and not Address.of(request.to).host:  # Only its own host knows whether that is a worker.
                raise BadUsage("--notify is for a prompt to a worker, and this is mail. Use --await-reply.")
            return direct.accept(request, call)
        if held_until := direct.hold_for(call.session, worker.name):
            return direct.accept(request, call, held_until)
        return self.prompt(
            worker,
            request.text,
            call,
            notify=request.notify,
            reply_to=request.reply_to,
            later=request.priority == "later",
        )

    async def wait_for_turn(self, request: WaitForTurn, call: Call) -> Turns:
        names = request.names.split(",") if isinstance(request.names, str) else request.names
        if not names or (request.turn is not None and len(names) > 1):
            raise BadUsage("give one worker's name with --turn, or one or more without it.")

        def pick() -> list[int]:
            meant = [self._workers.sets.name_meant(name.strip(), call) for name in names]
            return list(dict.fromkeys(self._turn_meant(name, request.turn) for name in meant))

        # Stored, so that a call which reconnects does not take a turn that was sent meanwhile.
        ids = self._ledger.once(call.id, list[int], pick)
        with self._deadlocks.call_by(call.session) as wait_for:
            one_will_do, exact = request.any, request.turn is not None
            turns = await self._follow(ids, call, request.timeout, wait_for, one_will_do=one_will_do, exact=exact)
        return Turns(turns if exact else [self._workers.queries.or_failure_behind(turn) for turn in turns])

    def _turn_meant(self, name: str, given: int | None) -> int:
        """Return the turn that a wait means. An answer counts as a prompt, even in a turn that mail started."""
        worker = self._records.require(name)
        answered = self._mesh.questions.latest_answered_turn(name) if given is None else None
        if answered and answered > self._latest_prompted(worker):
            return answered
        return self._records.pick_turn(worker, given, started=False)

    def _latest_prompted(self, worker: WorkerRow) -> int:
        try:
            return self._records.pick_turn(worker, None, started=False)
        except NotFound:
            return 0

    async def _follow(
        self,
        ids: list[int],
        call: Call,
        timeout: float,
        wait_for: Callable[[Need], None],
        *,
        one_will_do: bool = False,
        exact: bool = False,
        live: bool = False,
    ) -> list[Turn]:
        """Wait for turns. Unless `exact`, go on from one that left the user's answer to the turn that has it."""
        while True:
            owners = {id: self._records.named(self._records.turn(id).worker) for id in ids}
            wait_for(self._end_of({id: worker for id, worker in owners.items() if worker}, one_will_do))
            enough = 1 if one_will_do else len(ids)
            turns = await self._workers.queries.wait(ids, call, timeout, enough=enough, live=live)
            sequels = {turn.id: self._mesh.questions.sequel_to(turn.worker, turn.id) for turn in turns}
            if exact or not any(sequels.values()):
                return turns
            ids = [sequels[id] or id for id in ids]

    def _end_of(self, turns: dict[int, WorkerRow], one_will_do: bool = False) -> Need:
        """Describe a wait for these turns to end, for the check on deadlocks."""

        def holds_up(id: int, worker: WorkerRow) -> bool:
            running = self._records.running_turn(worker.id)
            return id in self._records.open_turns(worker.id) and not (running and self._records.cancel_of(running))

        def workers() -> list[str]:
            names = [worker.name for id, worker in turns.items() if holds_up(id, worker)]
            return [] if one_will_do and len(names) < len(turns) else names

        return Need(workers, one_will_do)

    def _answer_to(self, sent: _Accepted) -> Need:
        """Describe a wait for the answer to a text, for the check on deadlocks."""
        if isinstance(sent, Receipt):
            return self._end_of({sent.id: self._records.require(sent.to)})
        answer_to = self._mesh.delivery.mailboxes.answer_to
        return Need(lambda: [] if answer_to(sent.id, sent.sender, sent.recipient) else [sent.recipient])

    def _prompted_by(self, request: Send, call: Origin) -> WorkerRow | None:
        """Return the worker for whom this text is a prompt, or None if it is mail."""
        if request.sender is not None:
            return None
        worker = self._records.named(self._mesh.directory.find(request.to).name if request.to.isdigit() else request.to)
        if worker is None:
            return None
        if request.reply_to is not None:
            return worker if self._is_its_user(worker, call) and worker.state != "handed_off" else None
        if self._workers.is_owner(worker, call.session):
            return worker
        if self._records.named(call.session) or worker.state == "handed_off":
            return None
        # As a prompt, a peer's answer would wait behind the turn that is waiting for it.
        return None if request.priority != "later" and self._question_for(worker, call) else worker

    def _question_for(self, worker: WorkerRow, call: Origin) -> int | None:
        """Return the id of the worker's question that the caller's next words would answer, if there is one."""
        if self._is_its_user(worker, call):
            return self._mesh.questions.open_one(worker.name)
        if (running := self._records.running_turn(worker.id)) is None:
            return None
        return self._mesh.direct.open_question(worker.name, call.session, self._records.turn(running).started_at or 0)

    def _is_its_user(self, worker: WorkerRow, call: Origin) -> bool:
        return call.session in (USER, self._mesh.questions.user_of(worker.name))

    def prompt(
        self,
        worker: WorkerRow,
        text: str,
        call: Origin,
        *,
        notify: bool = False,
        reply_to: int | None = None,
        later: bool = False,
    ) -> Receipt:
        """Queue a turn, or hand the text to the running turn if it answers that turn's question."""
        self._workers.check_prompt(worker, text)
        urgent, questions = message_text.is_stop(text), self._mesh.questions
        if reply_to is not None:
            self._mesh.direct.check_answerable(reply_to)
        if not self._workers.is_owner(worker, call.session):
            text = message_text.peers_prompt(call.session, text, time.time())
        elif reply_to or not later:  # What is for later is a new job, and leaves a question open.
            reply_to = reply_to or self._question_for(worker, call)
            questions.close(worker.name)  # A launcher may be passing on what the user said.
        running = self._records.running_turn(worker.id)
        if reply_to and running and not urgent:
            if notify:
                raise BadUsage(
                    f"this answers {worker.name} within its running turn. "
                    "Leave out --notify, or make it a new job with --priority later."
                )
            answer = self._mesh.direct.answer(call.session, worker.name, text, reply_to)
            questions.answered_during(running, worker.name, answer)
            return Receipt(running, worker.name, "queued", turn=running, answers=reply_to)
        turn = self._workers.prompt(worker, text, call, urgent=urgent, notify=notify)
        if reply_to:
            self._mesh.direct.answer(call.session, worker.name, text, reply_to, as_turn=turn)
        held = self._workers.queries.why_held(worker)
        return Receipt(turn, worker.name, "queued", held, turn=turn, answers=reply_to)
