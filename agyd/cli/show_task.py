"""Shows all that is known of one task of a board as text."""

import time
from collections.abc import Iterator

from agyd.cli.invocation import Screen, Shown, section
from agyd.protocol.board import TaskDetail, Verification
from agyd.protocol.spending import tokens_and_cost
from agyd.text import duration, one_line, plural, printable

_MOST_FILES = 50
_MOST_HAPPENINGS = 60
_LONGEST_TEXT = 4000


def detail(shown: TaskDetail, screen: Screen) -> Shown:
    """Show a task with its report, files, evidence, reviews and history. Empty sections are left out."""
    task = shown.task
    facts = [plural(task.attempts, "attempt"), tokens_and_cost(task), duration(task.seconds)]
    state = f"{task.state}: {task.reason}" if task.reason else task.state
    heading = [f"{shown.board}/{task.id}: {task.title}", f"State: {state}", task.next_step, ", ".join(facts)]
    if task.commits:
        heading.append(f"Commits: {' '.join(commit[:10] for commit in task.commits)}")
    if task.worktree:
        heading.append(f"Work: {task.worktree}")
    sections = {
        "Worth a look": "\n".join(task.warnings),
        "Task": "\n".join(filter(None, [_cut(shown.text), shown.check and f"Check: {shown.check}"])),
        "Report": shown.description,
        "Files": "\n".join(_files(shown)),
        "Evidence": "\n".join(_evidence(shown)),
        "Reviews": "\n\n".join(map(_cut, shown.reviews)),
        "History": "\n".join(_history(shown)),
    }
    parts = [printable("\n".join(filter(None, heading)))]
    parts += [section(title, printable(body), screen) for title, body in sections.items() if body]
    return Shown("\n\n".join(parts))


def _cut(text: str) -> str:
    return f"{text[:_LONGEST_TEXT]}\n(--json has the rest.)" if len(text) > _LONGEST_TEXT else text


def _files(shown: TaskDetail) -> Iterator[str]:
    for file in shown.files[:_MOST_FILES]:
        yield f"{f'+{file.added}':>6} {f'-{file.removed}':>6}  {one_line(file.path, 200)}"
    if shown.file_count > _MOST_FILES:
        yield f"and {shown.file_count - _MOST_FILES:,} more, which `agyctl board diff {shown.task.id}` shows"


def _evidence(shown: TaskDetail) -> Iterator[str]:
    """Yield the evidence for each commit that landed, and for the latest that was judged. `--json` has the rest."""
    latest: dict[str, Verification] = {}
    for verification in shown.evidence:
        if verification.commit_id in shown.task.commits or verification is shown.evidence[-1]:
            latest[verification.commit_id] = verification
    for verification in latest.values():
        yield f"On {verification.commit_id[:10]}:"
        for each in verification.evidence:
            yield f"  {one_line(each.summary, 400)}" + (f"\n    {each.log}" if each.log else "")


def _history(shown: TaskDetail) -> Iterator[str]:
    told = [each for each in shown.history if each.text]
    if len(told) > _MOST_HAPPENINGS:
        yield f"({len(told) - _MOST_HAPPENINGS:,} earlier ones are in --json.)"
    for each in told[-_MOST_HAPPENINGS:]:
        yield f"{time.strftime('%b %d %H:%M:%S', time.localtime(each.at))}  {one_line(each.text, 300)}"
