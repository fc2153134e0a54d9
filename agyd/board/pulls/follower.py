"""`board pr --follow`: watching a pull request, and having the board act on what comes back."""

import anyio
from msgspec.structs import replace

from agyd.board import delivery, reports
from agyd.board.model import notices
from agyd.board.pulls.feedback import Feedback
from agyd.board.pulls.publisher import Publisher, publisher_for
from agyd.board.runner import Runner
from agyd.core.backoff import Backoff
from agyd.core.calls import Call
from agyd.forge.interface import Pull
from agyd.protocol.base import Note
from agyd.protocol.errors import ForgeError, StillRunning
from agyd.protocol.pulls import PublishBoard, PullRequest
from agyd.text import listed, one_line, plural

_LONGEST_PAUSE = 600  # Seconds between tries at a forge that is down.


async def publish(runner: Runner, request: PublishBoard, call: Call) -> PullRequest:
    """Publish the board's work and, if that is asked for, follow its pull request to the end."""
    async with publisher_for(runner, request, call) as publisher:
        if request.follow:
            return await _Follower(runner, publisher, request, call).follow()
        return publisher.reply(await publisher.begin())


class _Follower:
    """Looks at the forge at intervals, since a forge cannot reach this machine. It keeps nothing that a restart needs.

    It pushes and sends back only while the board is at rest, so a round is pushed whole, and CI runs once for it.
    """

    def __init__(self, runner: Runner, publisher: Publisher, request: PublishBoard, call: Call) -> None:
        self._runner = runner
        self._store = runner.store
        self._publisher = publisher
        self._request = request
        self._call = call
        self._feedback = Feedback(runner, publisher)
        self._latest: PullRequest | None = None
        self._said: set[str] = set()

    async def follow(self) -> PullRequest:
        every = self._request.every
        backoff = Backoff(every, max(every, _LONGEST_PAUSE))
        with anyio.move_on_after(self._call.time_left(self._request.timeout)):
            while True:
                try:
                    if ending := await self._look():
                        return ending
                except ForgeError as error:
                    if error.retry_after is None or not self._publisher.has_begun:
                        raise
                    await self._say_once(f"{str(error).partition(' Try again')[0]} Following goes on when it answers.")
                    await anyio.sleep(max(error.retry_after, backoff.failed()))
                else:
                    backoff.reset()
                    with anyio.move_on_after(every):
                        await (self._until_at_rest() if self._runner.is_moving else anyio.sleep_forever())
        if self._latest is None:
            raise StillRunning("the time ran out before the board's work was published. See `agyctl board status`.")
        return replace(self._latest, stopped_by="timeout", next_step="Run this again to go on following.")

    async def _until_at_rest(self) -> None:
        await self._store.until(lambda: not self._runner.is_moving)

    async def _look(self) -> PullRequest | None:
        """Do whatever is due, and return the last reply if the following is over."""
        delivery.require_not_replaced(self._runner)
        if not self._publisher.has_begun and self._runner.is_moving:
            await self._say_once(f"Waiting for the board {self._store.row.name} to end.")
            await self._until_at_rest()
        pull = await self._publisher.begin()
        if pull.state != "open":
            return self._publisher.reply(pull)
        if self._store.row.state == "ended" and not self._runner.is_moving:
            pull = await self._publisher.update(pull)
        reply = await self._report(pull)
        if self._runner.is_moving:
            return None
        if (row := self._store.row).state != "ended":
            why = f"The board is not running: {row.reason} {notices.how_to_go_on(row)} Then run this again."
            return replace(reply, stopped_by="board", next_step=why)
        return await self._act_on_feedback(reply)

    async def _report(self, pull: Pull) -> PullRequest:
        """Tell the user of the pull request, of each later push, and of each task that waits for them."""
        before, self._latest = self._latest, self._publisher.reply(pull)
        if before is None:
            await self._call.emit(self._latest, interim=True)
        elif before.commit != self._latest.commit:
            await self._say_once(f"Pushed {self._latest.commit[:10]}.")
        for task in self._store.tasks.active():
            if task.cause:
                why = one_line(reports.reason(self._store.tasks, task), 300)
                await self._say_once(f"{task.id} is parked: {why} {notices.next_step(self._store.row, task)}")
        if parked := [task.id for task in delivery.unsettled_tasks(self._store) if task.cause]:
            await self._say_once(f"Nothing is pushed until the revision of {listed(parked)} lands or is dropped.")
        return self._latest

    async def _act_on_feedback(self, reply: PullRequest) -> PullRequest | None:
        record = self._publisher.record
        assert record
        items = await self._feedback.collect(record)
        for name in sorted(self._feedback.outsiders):
            who = one_line(name, 60) or "a deleted account"
            await self._say_once(f"Left out the comments of {who}, who is not known to be allowed to push.")
        if not items or self._store.row.state != "ended" or self._publisher.record != record:
            return None
        if record.rounds >= self._request.rounds:
            why = (
                f"It has had {plural(record.rounds, 'round')}, and this is still to do: "
                f"{listed([each.summary for each in items])}. To go on, give --rounds {record.rounds + 1} or more."
            )
            return replace(reply, stopped_by="rounds", next_step=why)
        for id, given in (await self._feedback.send_back(items)).items():
            await self._say_once(f"Round {record.rounds + 1}: {id} gets {listed([each.summary for each in given])}.")
        return None

    async def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            await self._call.emit(Note(text), interim=True)
