"""What the governor's end-to-end tests share."""

import json
import sqlite3
import subprocess
from contextlib import closing

from agyd.agents.agy.plugin import hooks_json, plugin_folder
from agyd.core.native_client import hook_command


class Agent:
    """One conversation, whose hooks a test fires itself through the real shim."""

    def __init__(self, world, conversation=None, runs=None, **how):
        self.world, self._runs, self._how = world, runs or world, how
        self.common = world.payload(conversation)
        self.id = self.common["conversationId"]
        self.system = world.root / self.common["artifactDirectoryPath"] / ".system_generated"

    def fire(self, event, **fields):
        return self._runs.hook(event, self.common | fields, **self._how)

    def call(self, tool, **args):
        return self.fire("PreToolUse", toolCall={"name": tool, "args": args})

    def run(self, command):
        return self.call("run_command", CommandLine=command, WaitMsBeforeAsync=10_000)

    def check(self, task="task-7"):
        return self.call("manage_task", Action="status", TaskId=task)

    def start_check(self):
        """A check on task-7, in the background."""
        call = {"name": "manage_task", "args": {"Action": "status", "TaskId": "task-7"}}
        path = self.world.root / f"{self.id}.json"
        path.write_text(json.dumps(self.common | {"toolCall": call}))
        with path.open() as stdin:
            return self.world.spawn(["sh", "-c", hook_command("PreToolUse")], stdin=stdin, **self._how)

    def end_task_by_hook(self):
        self.fire("PostToolUse", toolCall={"name": "run_command", "args": {"CommandLine": "make"}}, stepIdx=7)

    def end_task_on_disk(self):
        message = {"content": f'Task id "{self.id}/task-7" finished with result:\n\nok'}
        (self.system / "messages").mkdir(parents=True, exist_ok=True)
        (self.system / "messages/1.json").write_text(json.dumps(message))


def install_hooks(world):
    """As the plugin does, so that a worker's own folder is its only workspace.

    Given several, the engine runs a command that has no Cwd in the first by name.
    """
    folder = plugin_folder(world.home)
    folder.mkdir(parents=True)
    (folder / "plugin.json").write_text(json.dumps({"name": folder.name}))
    (folder / "hooks.json").write_bytes(hooks_json())


def tool(name, **args):
    """A step for the stand-in."""
    return f"!tool {name} {json.dumps(args)}"


def events(world, name, kind):
    return [json.loads(line) for line in world.out("read-events", name, "--type", kind).splitlines()]


def ledger(world):
    return closing(sqlite3.connect(world.paths.ledger, isolation_level=None))


def is_blocked(process, seconds):
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return True
    return False
