"""Checking the board's branch before anything is built on it."""

from msgspec.structs import replace

from agyd.board.context import BoardContext, BoardFault
from agyd.board.model import notices
from agyd.board.verify import flakes
from agyd.board.verify.base_trial import BaseTrial, try_beside_authors
from agyd.board.verify.commands import CommandsResult
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree


class BoardBranch:
    """Sees that the gate passes on the board's branch, so that no author starts on a failure or is blamed for one."""

    def __init__(self, context: BoardContext) -> None:
        self._context = context
        self._store = context.store
        self._repository = context.repository
        self._trial: BaseTrial | None = None

    async def tip(self) -> str | None:
        """Return where the branch is, or None if there is none. Raises `BoardFault` if it may not be moved."""
        commit, checked_out_in = await in_thread(self._repository.tip)
        if checked_out_in:
            raise BoardFault(
                f"{self._store.row.branch} is checked out in {checked_out_in}, where moving it would change your "
                "files. Run `git switch --detach` there."
            )
        return commit

    def has_passed(self, commit: str) -> bool:
        """Return whether this is the tip on which the plan's present gate last passed."""
        row = self._store.row
        return (commit, self._store.plan.options.gate_hash) == (row.last_passing_commit, row.passed_gate_hash)

    async def make_ready(self, old: str | None) -> str | None:
        """Bring the branch from `old` to a tip that has passed, and let tasks start from there.

        That tip is the user's HEAD if the board was run from one that has all of the branch. It may fail if a task is
        to fix the gate. Returns the tip, or None if the branch or the board has changed meanwhile.
        """
        store, row, gate_hash = self._store, self._store.row, self._store.plan.options.gate_hash
        start = row.start if row.state == "running" else None
        if start and old and not await in_thread(self._repository.has_work_of, old, start):
            start = None  # More has landed since.
        if (tip := start or old) is None:
            raise BoardFault(f"the branch {row.branch} was deleted. Its last tip was {row.tip[:10]}.")
        worktree, is_red = self._context.trial_worktree(), False
        if not self.has_passed(tip):
            self._trial = None
            if store.tasks.fixes:
                run = await flakes.test_base(self._context, worktree, tip)
            else:
                run = await self.require_pass(tip, worktree, self._name_of_start() if start else row.branch)
            is_red, self._trial = run.failure is not None, BaseTrial(self._context, worktree, store.plan, tip, run)
        if start and old:
            await in_thread(self._repository.remember_merged, old, start)
        if tip != old and not await in_thread(self._repository.move_branch, old, tip):
            return None
        if tip != row.last_passing_commit or row.taken_off:
            await self._context.note_commits_taken_off(tip)
        if (store.row.start, store.row.state, store.plan.options.gate_hash) != (row.start, row.state, gate_hash):
            return None
        passed = replace(store.row, last_passing_commit=tip, passed_gate_hash="" if is_red else gate_hash)
        store.put_row(replace(passed, ready=True, start=None, base=start or row.base))
        return tip

    def _name_of_start(self) -> str:
        return self._store.plan.options.base or "HEAD"

    async def require_pass(self, commit: str, worktree: GateWorktree, called: str) -> CommandsResult:
        """Run the gate on a commit with no task's change in it, and raise `BoardFault` if it never passes."""
        run = await flakes.test_base(self._context, worktree, commit)
        if failure := run.failure:
            self._store.put_row(replace(self._store.row, ready=False, passed_gate_hash=""))
            raise BoardFault(notices.red_base(called, commit, failure))
        return run

    async def try_plan(self) -> None:
        """Try the plan's checks where `make_ready` has just run the gate, if it has, so that nothing is run twice."""
        # It is kept until its end, since the merge queue may cancel this and begin again.
        if self._trial and self._store.row.state == "running":
            await try_beside_authors(self._context, self._trial)
            self._trial = None
