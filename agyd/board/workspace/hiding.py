"""Keeping secrets out of what an author says, which goes into the report, the commit message and others' prompts."""

from msgspec.structs import replace

from agyd.core import credentials
from agyd.core.env_files import passwords_kept_in
from agyd.protocol.sites import WorkerStatus


def without_secrets(status: WorkerStatus, folder: str) -> WorkerStatus:
    """Hide keys, tokens and the passwords of the folder's `.env` files in the author's words. It blocks."""
    known = passwords_kept_in(folder) | credentials.mentioned_in(status.worker.question)
    if turn := status.outcome:
        known |= credentials.mentioned_in(turn.reply)
        reply, detail = credentials.hidden(turn.reply, known), credentials.hidden(turn.detail, known)
        status = replace(status, outcome=replace(turn, reply=reply, detail=detail))
    if question := status.worker.question:
        status = replace(status, worker=replace(status.worker, question=credentials.hidden(question, known)))
    return status
