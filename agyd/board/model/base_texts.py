"""What a board says about its base: why that was not taken, and the task that has an author merge it."""

from agyd.board.model import prompts
from agyd.board.model.command_failure import CommandFailure
from agyd.plans.model import TaskSpec
from agyd.text import listed, quoted

_MOST_PATHS = 50


def missing(base: str, why: str) -> str:
    return f"{base} {why}, so the board cannot follow it. Put that right, or give the plan another `base`."


def rewritten(base: str, taken: str, branch: str) -> str:
    return (
        f"{base} was rewritten, and no longer has {taken[:10]}, so it was not taken. "
        f"To follow it again, run `git rebase --onto {base} {taken[:10]} {branch}`, and switch back to your branch."
    )


def red(base: str, commit: str, failure: CommandFailure) -> str:
    return (
        f"{base} has moved to {commit[:10]}, which is red, so it was not taken: {failure.summary}. "
        f"The output is in {failure.result.log}. Fix {base} and run `agyctl board sync`, "
        "or give the plan a task with `fixes_gate: yes`."
    )


def cut_short(reason: str) -> str:
    return f"The board did not finish looking at its base, since {reason}"


def unmergeable(base: str, commit: str, said: str) -> str:
    return f"{base} has moved to {commit[:10]}, which git cannot merge, so it was not taken: {said}"


def left_to_task(base: str, id: str) -> str:
    return f"{base} has moved, and does not merge cleanly. It is not taken until the task {id} has landed."


def why_not_merged(base: str, conflicts: list[str], failure: CommandFailure | None) -> str:
    """Say what is wrong with git's own merge."""
    return f"once {base} is merged, {failure.summary}" if failure else f"{base} conflicts in {listed(conflicts)}"


def merge_task(id: str, base: str, commit: str, conflicts: list[str], failure: CommandFailure | None) -> TaskSpec:
    """Return the task that has an author finish a merge of the base, which either conflicts or fails."""
    opening = (
        f"While this plan was being worked on, {base} moved to {commit[:10]}. "
        "The last commit in your worktree is git's own merge of that with the plan's work."
    )
    if failure:
        what = f"On that merge, {failure.summary}. Make it pass. The output ends:"
        what += f"\n{quoted(failure.result.tail)}"
    else:
        what = (
            f"It has conflicts in: {listed(conflicts, _MOST_PATHS)}. Resolve each, and leave no conflict markers. "
            "A binary file, or one that a side deleted, has no markers, so compare its two sides."
        )
    closing = "Keep what both sides meant, and change nothing else. Do not reset or rebase."
    return TaskSpec(id, f"Merge {base}", prompts.joined(opening, what, closing))


def merge_was_undone(spec: TaskSpec, commit: str) -> str:
    why = f"Your work no longer has {commit} in its history. Bring it back with `git merge {commit}`."
    return prompts.sent_back(spec, why)


def kept_one_side(paths: list[str]) -> str:
    return f"it left one side of a conflict as it was, in {listed(paths)}"


def broke_check(failure: CommandFailure) -> str:
    return f"the base's new commits broke its check: {failure.summary}"


def outdated_check(id: str, failure: CommandFailure) -> str:
    return f"The base has the work of {id}, and has changed so that {failure.summary}. Take {id} out of the plan."
