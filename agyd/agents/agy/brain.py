"""This module knows what lies where in a conversation's brain folder, and when a background task has ended."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal

import msgspec

from agyd.agents.agy.hooks import Payload
from agyd.agents.agy.tools import task_number
from agyd.agents.agy.transcript.records import FULL_NAME, SHORT_NAME
from agyd.agents.reading import read_end

SYSTEM = ".system_generated"
_TRANSCRIPTS = (FULL_NAME, SHORT_NAME)
_TRANSCRIPT_TAIL = 2 << 20
_MESSAGES_LISTED = 2000
_MESSAGES_READ = 100
_MESSAGE_SIZE = 64 << 10
_RESTART = "stopped due to server restart"
_ANY_BRAIN = re.compile(r".*?/\.gemini/antigravity[^/]*/brain/[^/]+")


class Internal(msgspec.Struct, frozen=True):
    """Describes a path that is agy's own. `task` is set for the log of one of this conversation's tasks."""

    kind: Literal["transcript", "spillover", "log", "other"]
    task: str | None = None


class _Record(msgspec.Struct):
    """Holds what matters here of a transcript line or a file in `messages`."""

    type: str = "SYSTEM_MESSAGE"
    step_index: int = 0
    content: str = ""


def brain_folder(payload: Payload) -> str:
    """Return the conversation's folder, or "" if the payload does not say."""
    folder = payload.artifact_directory_path or payload.transcript_path.partition(f"/{SYSTEM}/")[0]
    return os.path.normpath(folder) if os.path.isabs(folder) else ""


def data_folder(brain: str) -> str:
    """Return the folder of agy's that holds every conversation's brain, and its settings."""
    root = os.path.dirname(brain)
    return os.path.dirname(root) if os.path.basename(root) == "brain" else ""


def command_variables(payload: Payload) -> dict[str, str]:
    """Return the variables that agy adds to a command's environment, and that a path can be built from."""
    known = {
        "ANTIGRAVITY_CONVERSATION_ID": payload.conversation_id,
        "ANTIGRAVITY_APP_DATA_DIR": data_folder(brain_folder(payload)),
    }
    return {name: value for name, value in known.items() if value}


def owner(path: str, brain: str) -> str | None:
    """Return the brain folder that `path` is in: this conversation's or another's, but no project's look-alike."""
    if brain and f"{path}/".startswith(f"{brain}/"):
        return brain
    root = os.path.dirname(brain)
    if data_folder(brain) and path.startswith(f"{root}/"):
        return f"{root}/{path[len(root) + 1 :].partition('/')[0]}"
    found = _ANY_BRAIN.match(path)
    return found[0] if found else None


def classify(path: str, brain: str) -> Internal | None:
    """Return which kind of agy's own files the path is, or None if it is not one of them."""
    folder = owner(path, brain)
    if folder is None:
        return None
    match path[len(folder) + 1 :].split("/"):
        case [first, *_] if first != SYSTEM:
            return None
        case [_, "logs", *_]:
            return Internal("transcript")
        case [_, "steps", _, "output.txt"]:
            return Internal("spillover")
        case [_, "tasks", name] if name.endswith(".log"):
            return Internal("log", name.removesuffix(".log")[:80] if folder == brain else None)
    return Internal("other")


def transcripts_under(folder: str, brain: str) -> list[str]:
    """Return the transcripts that a descent from `folder` reaches. Folders above agy's own are not counted."""
    holder = owner(folder, brain)
    if holder is None and data_folder(brain) and folder in (data_folder(brain), os.path.dirname(brain)):
        holder = brain
    paths = [f"{holder}/{SYSTEM}/logs/{name}" for name in _TRANSCRIPTS] if holder else []
    return [path for path in paths if path.startswith(f"{folder}/")]


def folders_to_watch(brain: str) -> list[str]:
    """Return the folders in which a task's end shows. The first two are there to see the others appear."""
    system = f"{brain}/{SYSTEM}"
    return [brain, system, f"{system}/messages", f"{system}/logs"] if brain else []


def recent_tasks(brain: str, count: int) -> list[str]:
    """Return the tasks that have a log, running or not, newest last."""
    with suppress(OSError, ValueError):
        tasks = [name.removesuffix(".log") for name in os.listdir(f"{brain}/{SYSTEM}/tasks")] if brain else []
        return sorted(tasks, key=lambda task: task_number(task) or 0)[-count:]
    return []


def ending_of(task: str) -> re.Pattern[str]:
    """Return a pattern for the message that ends a task. The same sender also reports that one is still running."""
    return re.compile(rf'Task id "(?:[^"/]*/)?{re.escape(task)}" (?:finished|was canceled|failed)')


def task_has_ended(brain: str, task: str) -> bool:
    """Return whether agy has written that `task` is over. If not, it is running or unknown."""
    if not brain:
        return False
    system = f"{brain}/{SYSTEM}"
    ending, number = ending_of(task), task_number(task)
    for raw in _records(system, rf"{task}\"".encode(errors="replace")):
        with suppress(ValueError, RecursionError):
            record = msgspec.json.decode(raw, type=_Record)
            restarted = _RESTART in record.content and number is not None and number < record.step_index
            if record.type == "SYSTEM_MESSAGE" and (restarted or ending.search(record.content)):
                return True
    last_line = read_end(f"{system}/tasks/{task}.log", 512).rstrip().rpartition(b"\n")[2]
    return b"Timer fired." in last_line or b"Timer cancelled:" in last_line


def _records(system: str, needle: bytes) -> Iterator[bytes]:
    """Yield the newest messages, then those late transcript lines that may tell of the task."""
    for path in _newest_messages(f"{system}/messages"):
        yield read_end(path, _MESSAGE_SIZE)
    restart = _RESTART.encode()
    for name in _TRANSCRIPTS:
        lines = read_end(f"{system}/logs/{name}", _TRANSCRIPT_TAIL).split(b"\n")
        yield from (line for line in lines if needle in line or restart in line)


def _newest_messages(folder: str) -> list[str]:
    found = []
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in islice(entries, _MESSAGES_LISTED):
            with suppress(OSError):
                found.append((entry.stat().st_mtime_ns, entry.path))
    return [path for _, path in sorted(found, reverse=True)[:_MESSAGES_READ]]
