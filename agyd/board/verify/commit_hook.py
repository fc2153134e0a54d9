"""The verifier that runs the repository's own pre-commit hook, confined, with the task's change staged."""

import posixpath
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.board import logs
from agyd.board.model import prompts
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.states import Change
from agyd.board.verify.interface import Amend, AskPerson, Objection, Pass, Submission, Verdict
from agyd.board.verify.memory import Memory
from agyd.core.commands import CommandResult
from agyd.core.threads import in_thread
from agyd.git import index, pre_commit, trees
from agyd.git.changed_files import ChangedFiles
from agyd.git.pre_commit import Hook, StagedChange
from agyd.git.repository import Repository
from agyd.git.runner import readable
from agyd.protocol.board import Evidence

_NAME = "pre-commit hook"
_MOST_RUNS = 3  # One formatter's edits may give another something to do.
_MOST_SAMPLES = 10
_LACKS_SOMETHING = re.compile(
    r"not found|No module named|Cannot find module|ENOENT|could not determine executable|"
    r"Cannot connect|Connection refused|Could not resolve|EAI_AGAIN|Permission denied"
)


class Outcome(NamedTuple):
    """How the hook fared on a change."""

    failure: CommandFailure | None  # The hook's, or the set-up's before it.
    log: str
    tree: str | None = None  # The change with the hook's edits, if it passed and made any.


class HookTrial(msgspec.Struct, frozen=True):
    """What came of looking for the hook, and trying it on the base."""

    folder: str | None  # The hook's, or None if there is none that works.


async def run_commit_hook(submission: Submission) -> Verdict:
    """Object to a commit that the hook refuses, and have one that it edits replaced."""
    if not submission.options.hooks or submission.is_amended or submission.commit == submission.parent:
        return Pass()
    if (hook := await _hook_that_works(submission)) is None:
        return Pass()
    outcome = await _run(submission, hook, submission.parent, submission.commit, submission.label)
    if failure := outcome.failure:
        return await _verdict_on(failure, submission, hook)
    summary = f"the {_NAME} passed{', and its edits were kept' if outcome.tree else ''}"
    evidence = Evidence("hook", summary, command=readable(str(hook.program)), log=outcome.log)
    submission.evidence.append(evidence)
    return await _amend(submission, outcome.tree, evidence) if outcome.tree else Pass()


async def _hook_that_works(submission: Submission) -> Hook | None:
    """Return the hook, unless it cannot run on the base. That is tried, and reported, once in each `board run`."""
    context = submission.context
    memory, repository, ran_at = Memory(context), context.repository, context.store.row.ran_at
    if trial := await memory.get(HookTrial, ran_at):
        return await in_thread(pre_commit.find, repository, Path(trial.folder)) if trial.folder else None
    folder = await in_thread(repository.hooks_folder)
    hook = await in_thread(pre_commit.find, repository, folder)
    if hook and (failure := await _failure_on_base(submission, hook)):
        context.store.warn(_skipped(failure))
        hook = None
    await memory.put(HookTrial(str(folder) if hook else None), ran_at)
    return hook


async def _failure_on_base(submission: Submission, hook: Hook) -> CommandFailure | None:
    """Return how the hook fails with no task's change. Some fail only for having nothing staged, so that is excused."""
    base = submission.parents[0]
    if (await _run(submission, hook, base, base, f"base-{base[:10]}")).failure is None:
        return None
    return await _failure_on_samples(submission, hook)


async def _failure_on_samples(submission: Submission, hook: Hook) -> CommandFailure | None:
    """Return how the hook fails when some of the base's own files are staged as if they were new."""
    base = submission.parents[0]
    without = await in_thread(_without_samples, submission.context.repository, base, await submission.files())
    return (await _run(submission, hook, without, base, f"base-{base[:10]}")).failure


def _without_samples(repository: Repository, base: str, files: ChangedFiles) -> str:
    """Return a commit like the base that lacks one file of each type that the task writes, or else any one file."""
    by_type = {posixpath.splitext(path)[1]: path for path in files.paths_in_base}
    types = sorted(by_type.keys() & {posixpath.splitext(each.path)[1] for each in files.written})
    samples = [by_type[each] for each in types[:_MOST_SAMPLES]] or files.paths_in_base[-1:]
    return trees.commit_with(repository, base, dict.fromkeys(samples, index.no_file(base)))


async def _verdict_on(failure: CommandFailure, submission: Submission, hook: Hook) -> Verdict:
    """Blame the author for a refusal, unless the hook cannot run without the change either."""
    if failure.name == "set-up":  # It is run again before the gate, where blame for it is settled.
        summary = f"the {_NAME} was not run, since {failure.summary}"
        submission.evidence.append(Evidence("hook", summary, is_warning=True, log=failure.result.log))
        return Pass()
    on_base = await _failure_on_base(submission, hook)
    if not on_base and _could_not_start(failure.result):  # A hook may start a tool only for files of its type.
        on_samples = await _failure_on_samples(submission, hook)
        on_base = on_samples if on_samples and _fails_alike(on_samples.result, failure.result) else None
    if on_base:
        submission.evidence.append(Evidence("hook", _skipped(on_base), is_warning=True, log=on_base.result.log))
        return Pass()
    log = failure.result.log
    submission.evidence.append(Evidence("hook", failure.summary, is_failure=True, command=failure.command, log=log))
    reason = f"the repository's {_NAME} refuses it ({failure.result.failure})"
    return Objection("hook", reason, prompts.failed(submission.task, failure))


def _could_not_start(result: CommandResult) -> bool:
    is_shells_code = result.failure in ("exit code 126", "exit code 127")
    return is_shells_code or bool(result.refused or _LACKS_SOMETHING.search(result.tail))


def _fails_alike(on_base: CommandResult, on_change: CommandResult) -> bool:
    """Return whether the hook ends in the same way on both. It may also refuse an old file for a fault of its own."""
    endings = {(each.failure, each.tail.strip().rpartition("\n")[2]) for each in (on_base, on_change)}
    return _could_not_start(on_base) and len(endings) == 1


def _skipped(failure: CommandFailure) -> str:
    return (
        f"The {_NAME} was skipped, since it cannot run on the base: {failure.summary}. Its output is in "
        f"{failure.result.log}. Have `setup` install what it needs, or set `hooks = false`."
    )


async def _amend(submission: Submission, tree: str, evidence: Evidence) -> Verdict:
    """Return the verdict that puts a commit of this tree in the submission's place."""
    repository, parent = submission.context.repository, submission.parent
    if tree != await in_thread(repository.git(), "rev-parse", f"{parent}^{{tree}}"):
        message = prompts.commit_message(submission.context.store.row.name, submission.task)
        return Amend(await in_thread(repository.commit, tree, submission.parents, message), evidence)
    if isinstance(submission.request, Change) and submission.request.is_approved:
        return Amend(parent, evidence)
    return AskPerson("no_change", f"the {_NAME} undoes all of its change", prompts.UNCHANGED)


async def _run(submission: Submission, hook: Hook, parent: str, commit: str, label: str) -> Outcome:
    """Run the set-up and then the hook on the change from `parent` to `commit`, again for as long as it makes edits."""
    context, folder = submission.context, submission.worktree.path

    async def run(name: str, command: str, log: Path) -> CommandFailure | None:
        result = await context.commands.run(command, folder, str(log), submission.options.check_timeout)
        await in_thread(logs.tidy, log)
        context.note_refusals(f"the {name}", result.refused)
        return CommandFailure(name, command, result) if result.failure else None

    is_checked_out, submission.is_checked_out = submission.is_checked_out and commit == submission.commit, False
    change = await in_thread(StagedChange, context.repository, folder, hook, parent, commit)
    await in_thread(change.check_out, context.store.row.branch, is_checked_out=is_checked_out)
    setup, log = submission.options.setup, context.path("logs", f"{label}-hook.log")
    if setup and (failure := await run("set-up", setup, log)):
        return Outcome(failure, str(log))
    first, foreign = await in_thread(change.stage)
    staged = first
    for _ in range(_MOST_RUNS):
        failure = await run(_NAME, shlex.quote(f"./{hook.program}"), log)
        before, staged = staged, await in_thread(change.stage_edits)
        if staged == before:
            break
    tree = None if failure else await in_thread(change.tree_with_edits, first, staged, foreign)
    return Outcome(failure, str(log), tree)
