"""The two experiments on a commit that has passed: its tests on the old code, and the old tests on its code.

Each runs the gate at most once, and not at all unless the task changes a test or a checking script. They are made once
for each piece of work, however often it comes through the merge queue.
"""

import msgspec

from agyd.board.suite import scripts
from agyd.board.suite.changes import SuiteChange
from agyd.board.verify.commands import run_commands
from agyd.board.verify.interface import Submission
from agyd.board.verify.memory import Memory
from agyd.core.threads import in_thread
from agyd.git import trees
from agyd.git.index import Difference, Entry

# A test may hang without the change that it is for. So a trial gets this many times as long as the real run, and more.
_TIMES_AS_LONG = 3
_EXTRA_SECONDS = 30
_MOST_NAMES = 200


class Trial(msgspec.Struct, frozen=True):
    """How one command fared in an experiment."""

    command: str
    log: str | None = None  # None if the answer was known without a run.
    failure: str = ""  # Why it failed, or nothing if it passed.
    failed_tests: list[str] = []


class Trials(msgspec.Struct, frozen=True):
    """Both experiments, each by the names of the commands: "gate" and "check", or "set-up" if that failed."""

    without_change: dict[str, Trial]
    with_old_tests: dict[str, Trial]


async def trials_of(submission: Submission) -> Trials:
    """Return the results of both experiments, and make them first if this work has not had them."""
    change, check = await submission.suite_change(), submission.task.spec.check
    if submission.commit == submission.parent or not (check or change.tests or change.scripts):
        return Trials({}, {})
    memory, facts = Memory(submission.context), (await submission.fingerprint(), check)
    if not (trials := await memory.get(Trials, *facts)):
        trials = Trials(await _without_change(submission, change), await _with_old_tests(submission, change))
        await memory.put(trials, *facts)
    return trials


async def _without_change(submission: Submission, change: SuiteChange) -> dict[str, Trial]:
    """Try the task's tests and its check on the parent's code. If tests are all that it changes, they are the work."""
    gate, check = submission.options.gate, submission.task.spec.check
    taken = {file.path: file.new for file in [*change.tests, *change.scripts] if change.has_code}
    has_new_text = any(entry.exists for entry in taken.values())
    if check and check == gate:
        found = await _try(submission, "without", submission.parent, taken, gate=gate if has_new_text else None)
        return found | {"check": found.get("gate", Trial(check))}
    return await _try(submission, "without", submission.parent, taken, gate=gate if has_new_text else None, check=check)


async def _with_old_tests(submission: Submission, change: SuiteChange) -> dict[str, Trial]:
    """Try the parent's tests and checking scripts on the task's code."""
    gate, check = submission.options.gate, submission.task.spec.check
    named = scripts.named_by(check or "")
    tests = [file for file in change.tests if change.has_code and (file.old.exists or file.path not in named)]
    restored = {file.path: file.old for file in [*tests, *change.scripts]}
    # A new file of tests changes no old test, but pytest gives a conftest.py a say in all of them.
    old_paths = [path for path, entry in restored.items() if entry.exists or path.endswith("conftest.py")]
    gate = gate if old_paths and change.has_code else None
    has_old_text = change.scripts or any(f"{each}/".startswith(f"{word}/") for each in old_paths for word in named)
    check = check if has_old_text and check != gate else None
    return await _try(submission, "old-tests", submission.commit, restored, gate=gate, check=check)


async def scripts_alone_make_it_pass(submission: Submission, check: str, files: list[Difference]) -> bool:
    """Return whether the check fails on the new code with the old scripts, and passes on the old code with the new."""
    old, new = {file.path: file.old for file in files}, {file.path: file.new for file in files}
    with_old = (await _try(submission, "other-old", submission.commit, old, check=check)).get("check")
    if not (with_old and with_old.failure):
        return False
    with_new = (await _try(submission, "other-new", submission.parent, new, check=check)).get("check")
    return bool(with_new and not with_new.failure)


async def _try(
    submission: Submission, name: str, commit: str, entries: dict[str, Entry], **commands: str | None
) -> dict[str, Trial]:
    """Run each command once on a fresh clone of the commit with these files in place of its own."""
    if not any(commands.values()):
        return {}
    context, options, found = submission.context, submission.options, dict[str, Trial]()
    if entries:
        commit = await in_thread(trees.commit_with, context.repository, commit, entries)
    label, limit = f"{submission.label}-{name}", _TIMES_AS_LONG * submission.runs[-1].seconds + _EXTRA_SECONDS
    asks = not (await Memory(context).habits()).refuses_options
    async with submission.spare_worktree() as worktree:
        await in_thread(worktree.replace_with, commit)
        if failure := (await run_commands(context, worktree, commit, [("set-up", options.setup)], label)).failure:
            return {"set-up": Trial(failure.command, failure.result.log, failure.result.failure)}
        for kind, command in commands.items():
            if not command:
                continue
            if found or options.setup:
                await in_thread(worktree.undo_edits, commit)
            run = await run_commands(
                context, worktree, commit, [(kind, command)], label, asks_for_reports=asks, timeout=limit
            )
            failed = run.tests.failed[:_MOST_NAMES] if run.tests else []
            found[kind] = Trial(command, run.evidence[0].log, run.failure.result.failure if run.failure else "", failed)
    return found
