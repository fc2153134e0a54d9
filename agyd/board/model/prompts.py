"""All that the board says to authors and reviewers, and the messages of its commits."""

import re
from collections.abc import Sequence

from agyd.board.model import history, replies
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.history import HistoryEntry
from agyd.board.model.task import Task
from agyd.plans.model import Plan, TaskSpec
from agyd.protocol.base import USER
from agyd.protocol.hub import HERE
from agyd.text import clip, listed, one_line, printable, quoted

_REPORTS_SHOWN = 20
_PATCH_BYTES = 60_000
_REPORT_BYTES = 2000
_REVIEWS_SHOWN = 3
_CONTEXT_BYTES = 16_000
_LONGEST_SUBJECT = 120

_IF_IT_IS_NEEDED = "If the task cannot be done otherwise, leave it so and say why, and the user will decide."
UNCHANGED = (
    "You changed no file, so there is nothing to land. Make the change that the task asks for, or end with "
    "`STATUS: blocked` and the reason."
)
AFTER_A_DEADLINE = "You stopped for a deadline, and there is time again. Finish the task, and report on all of it."
REVERTED = "Your work on this task landed, and the user has reverted it. Think it through again."
_STATUS_WANTED = (
    "End every reply with one of these lines: `STATUS: done` if the whole task is done, `STATUS: partial` if only some "
    "of it is, or `STATUS: blocked` if it cannot be done as asked. Only `done` is merged."
)
ASK_FOR_STATUS = f"Your reply had no status line. Change nothing more, and give only that line. {_STATUS_WANTED}"
_HOW_TO_END = (
    "Then report on the whole change, and not only on this last step. If it cannot be done honestly, stopping with "
    "`STATUS: blocked` and the reason is better than forcing a pass."
)
_VERDICT_WANTED = "End your reply with a line that is exactly `VERDICT: approve` or `VERDICT: revise`."
ASK_FOR_VERDICT = f"Your review had no verdict. Give it again, with any changes that you ask for. {_VERDICT_WANTED}"


def joined(*parts: str | None) -> str:
    """Join the parts that are not empty as paragraphs."""
    return "\n\n".join(filter(None, parts))


def brief(plan: Plan) -> str:
    """Return what every author of the plan is told before its task."""
    options = plan.options
    rules = [
        "You are doing one task of a plan, in a git worktree of your own. Work only there.",
        "When your turn ends, every file that git does not ignore is committed for you, tested and merged. "
        "So leave no scratch files, and do not push, open a pull request, or create or switch branches.",
        options.gate and f"Every change must pass `{options.gate}`.",
        "Do not delete, skip or weaken a test or a check to get it to pass. Work that does so waits for the user.",
        options.protect and f"Do not change these paths: {', '.join(options.protect)}.",
        "Nobody is watching, so make sensible choices yourself. If you cannot go on without the user, run "
        "`agyctl send user 'your question?'` and end your turn. Send the user nothing else.",
        "Your last reply is your report. It becomes the commit message, and authors who build on your task read it. "
        "Begin it with a line `SUBJECT: ...` that follows the style of this project's `git log`. Then say briefly what "
        "changed and why. Give anything that you doubt, or did not test, a line `CAVEAT: ...` of its own.",
        _STATUS_WANTED,
    ]
    return joined("\n".join(f"- {rule}" for rule in rules if rule), plan.brief)


def _task(spec: TaskSpec) -> str:
    facts = [
        spec.meets and f"It is to meet these of the plan's criteria: {', '.join(map(str, spec.meets))}.",
        spec.touches and f"Keep to these files if you can, since other tasks have theirs: {', '.join(spec.touches)}.",
        spec.check and f"It must pass `{spec.check}`.",
    ]
    return joined(f"Task {spec.id}: {spec.title}", spec.body, " ".join(fact for fact in facts if fact))


def for_author(task: Task, before: Sequence[Task], beside: Sequence[Task], conversation: str | None) -> str:
    """Return the author's next prompt. The task is told again only if its text or the conversation has changed.

    `before` are the tasks that it builds on, and `beside` those that others are writing now.
    """
    briefing = task.briefing
    parts: list[str | None] = []
    is_same_conversation = conversation is not None and conversation == briefing.conversation
    if briefing.prompted_text_hash != task.spec.text_hash or not is_same_conversation:
        edited = briefing.prompted_text_hash not in ("", task.spec.text_hash)
        parts += ["The user has rewritten your task." if edited else None, _task(task.spec)]
        for each in before[-_REPORTS_SHOWN:]:
            report = clip(each.description or each.report, _REPORT_BYTES)
            said = f", and its author reported:\n{quoted(report)}" if report else "."
            parts.append(f"It builds on {each.id} ({each.spec.title}), which is done{said}")
        if beside:
            others = listed([f"{each.id} ({each.spec.title})" for each in beside], _REPORTS_SHOWN)
            parts.append(f"Others are working beside you, so leave their parts to them: {others}.")
        if task.attempts.made and not briefing.was_cut_short:
            parts.append("Any work done on it so far is in the worktree.")
    if briefing.was_cut_short:
        parts.append("The last turn on this task was cut short. See how far it got, and go on from there.")
    parts.append(briefing.message)
    if conflicts := briefing.conflicts:
        parts.append(
            f"What has landed meanwhile is now merged into your worktree, with conflicts in: {listed(conflicts, 50)}. "
            "Resolve them, keeping what both sides meant, leave no conflict markers, and run `git add` on each."
        )
    return joined(*parts) or f"Go on with task {task.id}, and end with your report."


def sent_back(spec: TaskSpec, why: str) -> str:
    """Return the message that sends a task back to its author for this reason."""
    return f"Task {spec.id} has not landed. {why}\n\nPut that right. {_HOW_TO_END}"


def failed(task: Task, failure: CommandFailure) -> str:
    """Tell an author which command failed on its work, with the end of the output."""
    name, command, result = failure
    rest = f"all of it is in {result.log}" if task.folder.host == HERE else "it was run on another machine"
    why = (
        f"The {name} `{command}` failed ({result.failure}) in a clean checkout of your work, merged with all "
        f"that has landed. Your worktree has that merge now. The output ends as below; {rest}."
    )
    return sent_back(task.spec, joined(why, quoted(result.tail)))


def unsteady(task: Task, failure: CommandFailure, failures: int, runs: int) -> str:
    """Tell an author that a command fails on its work only now and then, with the end of the output."""
    why = (
        f"The {failure.name} `{failure.command}` failed in {failures} of {runs} runs on your work, and is steady "
        "without it. Look for a race, or for a reliance on time, chance or order. One failure ended like this:"
    )
    return sent_back(task.spec, joined(why, quoted(failure.result.tail)))


def lost_tests(spec: TaskSpec, tests: list[str]) -> str:
    why = f"These tests ran before your change, and no longer do: {listed(tests, 50)}. They must run and pass again."
    return sent_back(spec, f"{why} {_IF_IT_IS_NEEDED}")


def weakened(spec: TaskSpec, paths: list[str]) -> str:
    why = f"As you have changed it, {listed(paths, 50)} passes without the work. Undo that, and make the work pass."
    return sent_back(spec, f"{why} {_IF_IT_IS_NEEDED}")


def conflicted(spec: TaskSpec, paths: list[str]) -> str:
    return sent_back(spec, f"It conflicts with work that landed first, in: {listed(paths, 50)}.")


def review_rejected(spec: TaskSpec, review: str) -> str:
    return sent_back(spec, f"A reviewer asks for changes:\n{quoted(clip(review, 8000))}")


def answer(session: str, text: str) -> str:
    """Pass an answer on to an author, and say whether it comes from the user."""
    return f"{_speaker(session)} answers:\n\n{text}"


def edits_allowed(paths: list[str]) -> str:
    return f"The governor will no longer deny your edit to {listed(paths)}. Make it only if the answer below agrees."


def revision(session: str, task: Task, text: str, *, is_from_forge: bool) -> str:
    """Pass a request for changes on to an author, and say whether it comes from the user."""
    where = " It has landed, and your worktree now has the board's branch." if task.is_on_branch else ""
    speaker = session if is_from_forge else _speaker(session)
    return f"{speaker} asks for changes to task {task.id}.{where}\n\n{text}\n\n{_HOW_TO_END}"


def _speaker(session: str) -> str:
    return "The user" if session == USER else f"{session}, an agent,"


def broke_earlier_work(task: Task, failures: Sequence[tuple[Task, CommandFailure]]) -> str:
    """Tell the author of a landed task which tasks' checks fail on the branch because of it."""
    parts = [
        f"The check of {owner.id} ({owner.spec.title}), `{failure.command}`, fails:\n{quoted(failure.result.tail)}"
        for owner, failure in failures[:_REPORTS_SHOWN]
    ]
    opening = f"Task {task.id} has landed, but the branch does not pass every check. Your worktree has the branch now."
    return joined(opening, *parts, f"Make the checks pass without weakening them. {_HOW_TO_END}")


def for_reviewer(plan: Plan, task: Task, base: str, patch: str, warnings: list[str], past: list[HistoryEntry]) -> str:
    """Return the prompt that asks for a review of the patch. `warnings` are what the verifiers noticed in it."""
    shown = clip(patch, _PATCH_BYTES)
    decisions = clip("\n".join(history.decisions_in(past)[-_REPORTS_SHOWN:]), _CONTEXT_BYTES)
    reviews = clip("\n\n".join(history.reviews_in(past)[-_REVIEWS_SHOWN:]), _CONTEXT_BYTES)
    return joined(
        f"Review task {task.id}. Another agent wrote the change below, and this folder is a copy of the result. "
        "Change nothing. It has passed the tests, so judge whether it does all that the task asks and nothing else, "
        "whether it is correct, and whether it weakens a test. Ask for changes only for what matters, and be specific.",
        plan.brief and f"The brief:\n{quoted(plan.brief)}",
        f"The task:\n{quoted(_task(task.spec))}",
        decisions and f"What was decided since then, which overrules the task:\n{quoted(decisions)}",
        task.description and f"The author's report, which you need not believe:\n{quoted(task.description)}",
        reviews and f"Earlier reviews of this task:\n{quoted(reviews)}",
        f"Noticed already: {'; '.join(warnings)}." if warnings else None,
        f"The change{'' if shown == patch else ', cut short'} (`git diff {base} HEAD`):\n{quoted(shown)}",
        _VERDICT_WANTED,
    )


def commit_message(board: str, task: Task) -> str:
    """Return the message of the commit that lands the task, or that reverts it. Its author can close no issue there."""
    spec = task.spec
    if task.is_reverting:
        undone = "\n".join(f"This reverts commit {commit}." for commit in reversed(task.commits))
        return joined(replies.closing_no_issue(f"Revert {spec.id}: {spec.title}"), undone) + "\n"
    subject, body = replies.subject_and_body(_with_relative_paths(task.description or task.report, task))
    subject = one_line(subject, _LONGEST_SUBJECT)
    from_plan = "" if subject else printable(f"{spec.id}: {spec.title}{' (revised)' if task.commits else ''}")
    from_author = replies.closing_no_issue(printable(joined(subject, body)))
    return joined(from_plan, from_author, f"Agyd-Task: {board}/{spec.id}") + "\n"


def _with_relative_paths(text: str, task: Task) -> str:
    """Make each path in the author's folder relative, since that folder means nothing to a reader of the commit."""
    if not task.folder.path:
        return text
    folder = re.escape(task.folder.path)
    if (author := task.workers.author) and author.is_remote:  # Its folder there is named for its key.
        folder = rf"/[^\s`'\"()]*/tasks/{re.escape(author.key)}"
    inside = rf"(?:file://)?{folder}(?:(/(?=[^\s`'\")]))|/|(?!\.?[\w-]))"
    return re.sub(inside, lambda found: "" if found[1] else ".", text)
