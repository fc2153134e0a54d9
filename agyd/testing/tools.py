"""This module has the tools that the stand-in really carries out: commands, background tasks and files."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from agyd.testing.conversation import Conversation, timestamp
from agyd.testing.stand_in import DATA, Json

LONGEST_WAIT_MS = 10_000
OUTPUT_BYTES = 8192
READ_LINES = 800


class Task:
    """Runs a command in a session of its own. It counts as a background task once it outlasts its wait."""

    def __init__(self, conversation: Conversation, index: int, call: Json, folder: str) -> None:
        self.index, self.call = index, call
        self.id = f"{conversation.id}/task-{index}"
        self.command: str = call["args"]["CommandLine"]
        self.holds_turn = not call["args"].get("IsDaemon")
        self.canceled = False
        self.log = conversation.system_folder / f"tasks/task-{index}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._conversation = conversation
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                ["bash", "-c", self.command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd=folder,
                env={**os.environ, "PWD": folder, **command_variables(conversation.id)},
                start_new_session=True,
            )

    @property
    def status(self) -> str:
        return "CANCELED" if self.canceled else "RUNNING" if self.process.poll() is None else "DONE"

    def output(self, limit: int = OUTPUT_BYTES) -> str:
        """Return the end of the log, with the line ends of the terminal that agy gives a command."""
        data = self.log.read_bytes().replace(b"\n", b"\r\n")
        marker = f"<truncated {len(data) - limit} bytes>\n" if len(data) > limit else ""
        return marker + data[-limit:].decode(errors="replace")

    def result(self) -> str:
        return f"Command exited with code {self.process.returncode}.\n\nCommand output:\n{self.output()}"

    def kill(self) -> None:
        if self.status == "RUNNING":
            self.canceled = True
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def post_message(self) -> str:
        """Write the file that marks the task's end, and return the text that wakes the model."""
        ending, priority = ("was canceled", "LOW") if self.canceled else ("finished", "HIGH")
        message = {
            "id": str(uuid.uuid4()),
            "sender": self.id,
            "recipient": self._conversation.id,
            "priority": f"MESSAGE_PRIORITY_{priority}",
            "timestamp": timestamp(),
            "content": f'Task id "{self.id}" {ending} with result:\n\n{self.result()}\n\nLog: {self.log.as_uri()}',
        }
        folder = self._conversation.system_folder / "messages"
        folder.mkdir(exist_ok=True)
        (folder / f"{message['id']}.json").write_text(json.dumps(message))
        shown = ("timestamp", "sender", "priority", "content")
        return "[Message] " + " ".join(f"{key}={message[key]}" for key in shown)


class Tools:
    """Carries out one conversation's tool calls, and keeps its background tasks."""

    def __init__(self, conversation: Conversation, folder: Path) -> None:
        self._conversation, self._folder = conversation, folder
        self._tasks: dict[str, Task] = {}
        self.unreported: list[Task] = []

    def use(self, call: Json, index: int) -> str | Task:
        """Carry out a call, and return its result or the background task that it has become."""
        args = call["args"]
        match call["name"]:
            case "run_command":
                return self._run(call, index)
            case "manage_task":
                return self._manage(args)
            case "read_file" | "view_file":
                return read_file(Path(args.get("Path") or args["AbsolutePath"]), args)
            case "write_file":
                return write_file(Path(args["Path"]), args["Content"])
            case "write_to_file":
                return write_file(Path(args["TargetFile"]), args["CodeContent"])
            case "edit_file":
                return edit_file(Path(args["Path"]), args["Target"], args["Replacement"])
            case name:
                return f"The stand-in does not carry out {name}."

    def locate(self, path: str) -> str:
        """Return a file's full path from the working folder, which is how a model names it."""
        return os.path.normpath(self._folder / path)

    def kill_all(self) -> None:
        for task in self.unreported:
            task.kill()

    def _run(self, call: Json, index: int) -> str | Task:
        wait_ms = min(int(call["args"].get("WaitMsBeforeAsync", 0)), LONGEST_WAIT_MS)
        task = Task(self._conversation, index, call, call["args"].get("Cwd") or str(self._folder))
        self.unreported.append(task)
        with suppress(subprocess.TimeoutExpired):
            task.process.wait(wait_ms / 1000)
            self.unreported.remove(task)
            result = task.result()
            task.log.unlink()
            return result
        self._tasks[f"task-{index}"] = task
        return task

    def _manage(self, args: Json) -> str:
        if args["Action"] == "list":
            running = [
                json.dumps({"taskId": task.id, "description": task.command}, indent=2)
                for task in self._tasks.values()
                if task.status == "RUNNING"
            ]
            if not running:
                return "No background tasks are currently running."
            return "\n".join([f"You have {len(running)} background task(s) currently running:", *running])
        name = args["TaskId"].rpartition("/")[2]
        if not (task := self._tasks.get(name)):
            raise ValueError(f'task "{name}" not found')
        match args["Action"]:
            case "status":
                tail = task.output(1024)
                return f"Task: {task.id}\nStatus: {task.status}\nLog: {task.log}\nLog output:\n{tail}"
            case "kill":
                task.kill()
                return f'Task "{task.id}" cancelled.'
            case "send_input" if task.process.stdin:
                task.process.stdin.write(args["Input"].encode())
                return f'Input sent to task "{task.id}".'
        raise ValueError(f"unknown Action {args['Action']!r}")

    def with_task_id(self, name: str, args: Json) -> Json:
        """Fill in the latest task, where manage_task names none: a script cannot know its id."""
        if name == "manage_task" and args.get("Action") != "list" and self._tasks:
            return {"TaskId": next(reversed(self._tasks.values())).id, **args}
        return args


def command_variables(conversation_id: str) -> dict[str, str]:
    values = {
        "AGENT": "1",
        "CONVERSATION_ID": conversation_id,
        "TRAJECTORY_ID": conversation_id,
        "PROJECT_ID": "default-cli-project",
        "APP_DATA_DIR": str(Path.home() / DATA),
        "AGENTAPI_EXE": os.path.abspath(sys.argv[1]),
        "LS_ADDRESS": "127.0.0.1:1",  # Never dialled: the stand-in's agentapi only takes notes.
        "CSRF_TOKEN": f"stand-in-token-{os.getpid()}",
    }
    return {f"ANTIGRAVITY_{name}": value for name, value in values.items()}


def read_file(path: Path, args: Json) -> str:
    data = path.read_bytes()
    lines = data.decode(errors="replace").split("\n")
    end = int(args.get("EndLine", 0))
    first = min(max(int(args.get("StartLine", end - READ_LINES + 1)), 1), len(lines))
    last = min(end or len(lines), first + READ_LINES - 1, len(lines))
    head = [f"Total Lines: {len(lines)}", f"Total Bytes: {len(data)}", f"Showing lines {first} to {last}"]
    return "\n".join(head + lines[first - 1 : last])


def write_file(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return f"Wrote {path}."


def edit_file(path: Path, target: str, replacement: str) -> str:
    text = path.read_text(encoding="utf-8")
    if target not in text:
        raise ValueError(f"target not found in {path}")
    return write_file(path, text.replace(target, replacement, 1))
