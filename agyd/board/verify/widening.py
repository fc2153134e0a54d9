"""The verifier that keeps an author from widening its own confinement through the plan's file."""

from agyd.board.model import prompts
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.git.changed_files import ChangedFiles
from agyd.git.index import Difference
from agyd.plans.parser import parse
from agyd.protocol.base import MAX_MESSAGE_BYTES
from agyd.protocol.confinement import Widening
from agyd.protocol.errors import BadInput


async def refuse_wider_plan(submission: Submission) -> Verdict:
    """Object to a plan that allows more than the board's. Once merged, it would pass for the user's own."""
    files, allowed = await submission.files(), submission.options.widening
    for file in (each for each in files.written if submission.context.store.row.path.endswith(f"/{each.path}")):
        try:
            asked = await in_thread(_widening_in, files, file)
        except BadInput:  # It could not be run.
            continue
        if allowed + asked != allowed + Widening():  # Adding also drops what a list repeats.
            why = (
                f"It adds to `read`, `write`, `sockets` or `env` in {file.path}, which only the user may do. "
                "Undo that. If the task needs it, ask: `agyctl send user '...'`."
            )
            reason = f"it widens confinement in {file.path}"
            return Objection("protected", reason, prompts.sent_back(submission.task.spec, why))
    return Pass()


def _widening_in(files: ChangedFiles, plan: Difference) -> Widening:
    with files.open_new(plan) as content:
        text = content.read(MAX_MESSAGE_BYTES).replace(b"\0", b"").decode(errors="ignore")
    return parse(text, plan.path).options.widening
