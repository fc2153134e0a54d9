"""This module puts tool calls into one form, whichever generation of agy's tool and argument names they came in."""

import os
import re
from typing import Any

import msgspec

from agyd.agents.agy.hooks import Payload, ToolCall

LONGEST_WAIT_MS = 10_000  # agy clamps WaitMsBeforeAsync to this.
READ_CAP_LINES = 800  # agy cuts a read at these by itself.
READ_CAP_BYTES = 46_080
REWRITE_NOTICE_BYTES = 95  # What agy adds to the result of a call that a hook changed.

_TASK_NUMBER = re.compile(r"(?<![\w-])task-(\d{1,9})(?![\w-])", re.IGNORECASE)


class Run(msgspec.Struct, frozen=True):
    command: str
    cwd: str
    wait_ms: int | None = None
    daemon: bool = False


class Read(msgspec.Struct, frozen=True):
    """The call reads a file.

    Lines count from 1, both ends are included, and `offset` counts bytes within that range.
    """

    path: str
    start: int | None = None
    end: int | None = None
    offset: int | None = None
    skill: bool = False


class Write(msgspec.Struct, frozen=True):
    path: str


class Search(msgspec.Struct, frozen=True):
    """The call searches the content under `path`, in the files that match `globs` if there are any."""

    path: str
    query: str
    globs: tuple[str, ...] = ()
    names_only: bool = False


class Browse(msgspec.Struct, frozen=True):
    """The call lists names only: those that match `pattern` anywhere under `path`, or else the folder's own."""

    path: str
    pattern: str | None = None


class CheckTask(msgspec.Struct, frozen=True):
    """The call asks how a task is going. `task` is `task-N`, or the id as given if it has another form."""

    task: str


class SteerTask(msgspec.Struct, frozen=True):
    """The call gives a task input, or ends it."""

    task: str
    kill: bool


class Timer(msgspec.Struct, frozen=True):
    """The call sets a timer that fires once. `task` is the one that it is bound to, or that its prompt names."""

    seconds: int
    task: str | None = None


class Other(msgspec.Struct, frozen=True):
    name: str


Call = Run | Read | Write | Search | Browse | CheckTask | SteerTask | Timer | Other

_REWRITABLE = {
    "command": "CommandLine",
    "wait_ms": "WaitMsBeforeAsync",
    "start": "StartLine",
    "end": "EndLine",
    "seconds": "DurationSeconds",
}


class _Arguments:
    """Reads a call's arguments. Models misspell, mistype and omit them, so one that makes no sense reads as absent."""

    def __init__(self, values: dict[str, Any], folder: str) -> None:
        self._values = values
        self._folder = folder

    def text(self, *keys: str) -> str:
        return next((value for key in keys if (value := self._typed(key, str))), "")

    def texts(self, key: str) -> tuple[str, ...]:
        return self._typed(key, tuple[str, ...]) or ()

    def number(self, key: str) -> int | None:
        value = self._typed(key, float)
        return int(value) if value is not None and abs(value) < 2**53 else None

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, bool))

    def path(self, *keys: str) -> str:
        path = os.path.join(self._folder, self.text(*keys).removeprefix("file://"))
        return path if "/../" in f"{path}/" else os.path.normpath(path)  # Where `..` leads depends on links.

    def _typed(self, key: str, kind: type) -> Any:
        try:
            return msgspec.convert(self._values.get(key), kind, strict=False)
        except msgspec.ValidationError:
            return None


def workspaces(payload: Payload) -> tuple[str, ...]:
    """Return the session's folders. The first is where a command with no folder of its own runs."""
    return tuple(dict.fromkeys(path for path in (payload.cwd, *payload.workspace_paths) if path))


def normalise(payload: Payload) -> Call:
    """Return the payload's call, with absolute paths. One that is missing or not known is `Other`."""
    if payload.tool_call is None:
        return Other("")
    name = payload.tool_call.name
    args = _Arguments(payload.tool_call.args or {}, os.path.join("/", *workspaces(payload)[:1]))
    match name:
        case "run_command":
            wait_ms = args.number("WaitMsBeforeAsync")
            return Run(args.text("CommandLine"), args.path("Cwd"), wait_ms, args.flag("IsDaemon"))
        case "read_file" | "view_file" if args.text("Path", "AbsolutePath"):
            return Read(
                args.path("Path", "AbsolutePath"),
                args.number("StartLine"),
                args.number("EndLine"),
                args.number("ByteOffset") or args.number("ContentOffset") or None,
                args.flag("IsSkillFile"),
            )
        case (
            "write_file"
            | "edit_file"
            | "create_file"
            | "write_to_file"
            | "replace_file_content"
            | "multi_replace_file_content"
        ) if args.text("Path", "TargetFile"):
            return Write(args.path("Path", "TargetFile"))
        case "grep_search" | "search_directory":
            names_only = not args.flag("MatchPerLine")
            return Search(args.path("SearchPath"), args.text("Query"), args.texts("Includes"), names_only)
        case "find_by_name" | "find_file":
            return Browse(args.path("SearchDirectory"), args.text("Pattern") or "*")
        case "list_dir" | "list_directory":
            return Browse(args.path("DirectoryPath"))
        case "command_status" if task := _task(args.text("CommandId")):
            return CheckTask(task)
        case "manage_task" if task := _task(args.text("TaskId")):
            action = args.text("Action").lower()
            if action == "status":
                return CheckTask(task)
            if action in ("kill", "send_input"):
                return SteerTask(task, kill=action == "kill")
        case "schedule" if (seconds := args.number("DurationSeconds")) is not None:
            if not args.text("CronExpression"):
                return Timer(seconds, named_task(args.text("TimerCondition")) or named_task(args.text("Prompt")))
    return Other(name)


def changes(before: Call, after: Call) -> dict[str, str | int]:
    """Return the arguments to overwrite so that agy makes the call `after`."""
    return {
        key: getattr(after, field)
        for field, key in _REWRITABLE.items()
        if getattr(after, field, None) != getattr(before, field, None)
    }


def task_of_step(step: int) -> str:
    """Return the name that a command gets when it goes to the background at this step."""
    return f"task-{step}"


def task_number(text: str) -> int | None:
    found = _TASK_NUMBER.search(text)
    return int(found[1]) if found else None


def named_task(text: str) -> str | None:
    number = task_number(text)
    return None if number is None else task_of_step(number)


def _task(given: str) -> str:
    return named_task(given) or given[:80]


def payload_for_command(command: str, cwd: str) -> Payload:
    """Return what a hook would get if an agent in `cwd` ran this command and waited the full window for it."""
    call = ToolCall("run_command", {"CommandLine": command, "Cwd": cwd, "WaitMsBeforeAsync": LONGEST_WAIT_MS})
    return Payload(conversation_id="explain", workspace_paths=(cwd,), cwd=cwd, tool_call=call)


def payload_for_write(path: str, cwd: str) -> Payload:
    """Return what a hook would get if an agent in `cwd` wrote this file."""
    return Payload(conversation_id="explain", cwd=cwd, tool_call=ToolCall("write_file", {"Path": path}))
