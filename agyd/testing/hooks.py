"""This module finds and runs the commands in hooks.json, and reads their answers as strictly as agy does."""

import itertools
import json
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agyd.testing.conversation import brain_folder, timestamp, transcript_path
from agyd.testing.stand_in import DATA, Json

ANSWER_KEYS = {
    "SessionStart": {"injectSteps"},
    "PreInvocation": {"injectSteps", "terminationBehavior"},
    "PreToolUse": {"decision", "reason", "overwrite", "permissionOverrides"},
    "PostToolUse": set(),
    "PostInvocation": {"injectSteps", "terminationBehavior"},
    "Stop": {"decision", "reason"},
}
PASSING_DECISIONS = ("allow", "auto_approve", "ask", "force_ask")


class Handler(NamedTuple):
    event: str
    matcher: re.Pattern[str]
    command: str
    timeout: int
    folder: Path
    name: str


class Verdict(NamedTuple):
    """Says what the PreToolUse hooks made of a call. The decision is empty if none of them spoke."""

    args: Json
    decision: str = ""
    refusal: str = ""


class HookFailed(Exception):
    pass


class Hooks:
    """Runs one conversation's hooks, with the payloads that agy would give them."""

    def __init__(self, conversation_id: str, workspaces: list[Path], model: str) -> None:
        """Load the hooks of these workspaces, of which the first is the working folder."""
        self.last_user_input = ""
        self.handlers = [handler for file in hook_files(workspaces) for handler in load(file)]
        self._conversation_id = conversation_id
        self._common = {
            "conversationId": conversation_id,
            "workspacePaths": [str(folder) for folder in workspaces],
            "transcriptPath": str(transcript_path(conversation_id)),
            "artifactDirectoryPath": str(brain_folder(conversation_id)),
            "modelName": model,
            "cwd": str(workspaces[0]),
        }

    def before_tool(self, call: Json, index: int) -> Verdict:
        verdict = Verdict(call["args"])
        for handler in self._matching("PreToolUse", call["name"]):
            try:
                answer = self._run(handler, {"toolCall": {**call, "args": verdict.args}, "stepIdx": index})
            except HookFailed as failure:
                return Verdict(verdict.args, "deny", f"pre-tool hook failed: {failure}")
            if answer is None:
                continue
            if answer.get("decision") not in PASSING_DECISIONS:
                refusal = f"tool call denied by pre-tool hook: {answer.get('reason', '')}"
                return Verdict(verdict.args, "deny", refusal)
            verdict = Verdict({**verdict.args, **answer.get("overwrite", {})}, answer["decision"])
        return verdict

    def after_tool(self, call: Json, index: int, error: str) -> None:
        list(self.answers("PostToolUse", call["name"], toolCall=call, stepIdx=index, error=error))

    def stop(self, execution: int, *, idle: bool = True, error: str = "") -> str | None:
        """Run the Stop hooks, and return a hook's reason to go on, or None if the agent may stop."""
        answers = self.answers(
            "Stop",
            executionNum=execution,
            terminationReason="ERROR" if error else "NO_TOOL_CALL",
            error=error,
            fullyIdle=idle,
            continuationActive=False,
        )
        return next((a.get("reason", "") for a in answers if a.get("decision") == "continue"), None)

    def answers(self, event: str, tool: str = "", **fields: Any) -> Iterator[Json]:
        """Yield each hook's answer, and only log a failure.

        PreToolUse, where a failure denies the call, has `before_tool`.
        """
        for handler in self._matching(event, tool):
            try:
                yield self._run(handler, fields) or {}
            except HookFailed as failure:
                log(f"{event} hook failed: {failure}")
                return

    def _matching(self, event: str, tool: str) -> list[Handler]:
        return [h for h in self.handlers if h.event == event and h.matcher.fullmatch(tool)]

    def _run(self, handler: Handler, fields: Json) -> Json | None:
        """Run one hook and return its answer, or None for silence."""
        payload = {"hookEventName": handler.event, "lastUserInput": self.last_user_input, **fields}
        env = {**os.environ, "ANTIGRAVITY_CONVERSATION_ID": self._conversation_id}
        if handler.folder.parent.name == "plugins":
            env["PLUGIN_ROOT"] = str(handler.folder)
            env["PLUGIN_DATA"] = str(Path.home() / DATA / "plugin_data" / handler.folder.name)
        try:
            printed = subprocess.run(
                ["/bin/sh", "-c", handler.command],
                input=json.dumps({**self._common, **payload}, ensure_ascii=False).encode(),
                capture_output=True,
                cwd=handler.folder,
                env=env,
                timeout=handler.timeout,
                check=True,
            ).stdout
            if not printed:
                return None
            answer = json.loads(printed)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise HookFailed(error) from error
        if not isinstance(answer, dict) or answer.keys() - ANSWER_KEYS[handler.event]:
            raise HookFailed(f"not an answer to {handler.event}: {printed!r}")
        return answer


def hook_files(workspaces: list[Path]) -> Iterator[Path]:
    config = Path.home() / ".gemini/config"
    settings = config / "config.json"
    switches = json.loads(settings.read_bytes()).get("plugins", {}) if settings.exists() else {}
    for root in [config, *(folder / ".agents" for folder in workspaces)]:
        yield from root.glob("hooks.json")
        for manifest in sorted(root.glob("plugins/*/plugin.json")):
            if switches.get(manifest.parent.name, {}).get("enabled", True):
                yield from manifest.parent.glob("hooks.json")


def listing(workspaces: list[Path], events: Collection[str]) -> list[Json]:
    """Return what `/hooks` reports. Like agy, it leaves out an event that it does not offer."""
    return [
        {
            "name": name,
            "enabled": True,
            "source": str(file),
            "actions": [
                {"event": each.event, "type": "command", "command": each.command, "timeout_seconds": each.timeout}
                for each in handlers
                if each.event in events
            ],
        }
        for file in hook_files(workspaces)
        for name, handlers in itertools.groupby(load(file), lambda handler: handler.name)
    ]


def load(file: Path) -> list[Handler]:
    """Return the hooks in one file. As in agy, one invalid entry drops them all."""
    try:
        return [
            handler
            for name, group in json.loads(file.read_text(encoding="utf-8")).items()
            if group.get("enabled", True)
            for event in ANSWER_KEYS
            for entry in group.get(event, [])
            for handler in _handlers(event, entry, file.parent, name)
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, re.error) as error:
        log(f"cannot load {file}: {error!r}")
        return []


def _handlers(event: str, entry: Json, folder: Path, name: str) -> Iterator[Handler]:
    matcher = entry.get("matcher") or "*"
    pattern = re.compile(".*" if matcher == "*" else matcher)
    for hook in entry["hooks"] if event.endswith("ToolUse") else [entry]:
        timeout = hook.get("timeout", 30)
        if hook.get("type", "command") != "command" or not isinstance(timeout, int):
            raise ValueError(f"invalid handler {hook}")
        yield Handler(event, pattern, hook["command"], timeout, folder, name)


def log(line: str) -> None:
    with open(Path.home() / DATA / "cli.log", "a", encoding="utf-8") as file:
        print(timestamp(), line, file=file)
