"""All that is known of one task, and the patches of tasks and boards, as clients see them."""

import contextlib
import re

from agyd.board import reports
from agyd.board.context import BoardContext
from agyd.board.model import history, replies
from agyd.board.model.task import Task
from agyd.core import credentials
from agyd.core.threads import in_thread
from agyd.git.runner import GitError
from agyd.protocol import board as wire
from agyd.protocol.errors import Conflict
from agyd.text import clip

_MOST_FILES = 5000
_LONGEST_HISTORY = 1000
_START_OF_A_FILE = re.compile(r"^(?=diff --git )", re.MULTILINE)


async def task_detail(context: BoardContext, task: Task) -> wire.TaskDetail:
    """Describe a task in full: its text, its author's report, its files, its evidence, its reviews and its history."""
    store = context.store
    files: dict[str, wire.ChangedFile] = {}
    for span in (spans := await _spans_of(context, task)):
        for path, added, removed in await in_thread(context.repository.line_counts, span.base, span.head):
            before = files.get(path, wire.ChangedFile(path, 0, 0))
            files[path] = wire.ChangedFile(path, before.added + added, before.removed + removed)
    entries = store.history(task.id)
    return wire.TaskDetail(
        board=store.row.name,
        repository=store.row.repository,
        task=reports.task(context, task),
        text=task.spec.body,
        check=task.spec.check,
        description=task.description or task.report,
        caveats=replies.caveats_in(task.description),
        spans=spans,
        files=list(files.values())[:_MOST_FILES],
        file_count=len(files),
        evidence=store.verifications(task.id),
        reviews=history.reviews_in(entries),
        history=history.happenings_in(entries)[-_LONGEST_HISTORY:],
    )


async def diff(context: BoardContext, task: Task | None, limit: int) -> wire.Diff:
    """Return the patch of a task or, without one, of all that the board has added. It is cut at `limit` bytes."""
    row = context.store.row
    spans = await _spans_of(context, task) if task else [wire.Span(row.base, row.tip)]
    if task and not spans:
        raise Conflict(f"{task.id} has no change to show. `agyctl board show {task.id}` says how far it has got.")
    patch = ""
    for span in spans if limit else ():
        patch += await in_thread(context.repository.patch, span.base, span.head, limit + 1) + "\n"
    # Whatever stopped a task, its work may not have been searched for secrets yet.
    is_unlanded = task is not None and task.state.name != "landed"
    safe = await in_thread(_without_secrets, patch) if is_unlanded else patch
    shown = clip(safe, limit) if limit else ""
    is_cut_short = shown != safe or len(patch.encode()) > limit
    may_have_secrets = is_unlanded and (safe != patch or is_cut_short)
    return wire.Diff(row.repository, spans, shown, is_cut_short, may_have_secrets)


def _without_secrets(patch: str) -> str:
    """Hide a patch's keys and tokens, and the passwords of its `.env` files wherever they are."""
    files = []
    for part in _START_OF_A_FILE.split(patch):
        heading, *rows = part.split("\n")
        files.append((heading, heading.rstrip('"'), [row[:1] for row in rows], [row[1:] for row in rows]))
    env_files = ("\n".join(lines) for _, path, _, lines in files if credentials.is_env_file(path))
    known = {each for text in env_files for each in credentials.passwords_in(text)}
    parts = []
    for heading, path, signs, lines in files:
        shown = zip(signs, credentials.hidden_in_file(path, lines, known), strict=True)
        parts.append("\n".join([heading, *(sign + line for sign, line in shown)]))
    return "".join(parts)


async def _spans_of(context: BoardContext, task: Task) -> list[wire.Span]:
    """Return each commit that the task has landed, and then any work of its that has not."""
    spans = [wire.Span(f"{commit}^", commit) for commit in task.commits]
    if task.state.name != "landed" and not task.is_reverting and (work := await _work_of(context, task)):
        base = await context.start_of(task, work)
        spans += [wire.Span(base, work)] if base != work else []
    return spans


async def _work_of(context: BoardContext, task: Task) -> str | None:
    """Return the task's latest work. At rest, that is its folder as it stands, which `approve` would take."""
    is_stopped = task.state.name == "waiting" and context.store.row.state != "running"
    if task.folder.path and (is_stopped or task.state.name in ("parked", "dropped")):
        with contextlib.suppress(GitError, OSError):  # The folder may be gone, or be past reading.
            return await in_thread(context.task_worktree(task.id).preview)
    return await in_thread(context.repository.kept, task.id)
