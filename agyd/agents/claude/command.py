"""The command line and environment that make Claude Code a worker. None of the user's settings is changed."""

import math
import shlex
from collections.abc import Sequence

import msgspec

from agyd.agents import tool_hooks
from agyd.agents.base import Command, Start
from agyd.agents.dialogue import Options
from agyd.core.native_client import hook_command
from agyd.protocol.errors import BadInput
from agyd.text import one_line

SHELL = "Bash"
EDITORS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_OUR_FLAGS = {"-p", "--print", "--input-format", "--output-format", "--settings", "-r", "--resume", "-c", "--continue"}
_OUR_FLAGS |= {"--session-id", "--fork-session", "--no-session-persistence", "--bg", "--background", "-w", "--worktree"}
_OUR_FLAGS |= {"--permission-prompt-tool"}
_NO_BACKGROUND = "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"
_WAKING_TOOLS = ["Monitor", "ScheduleWakeup", "CronCreate", "Workflow"]  # Each starts a turn that nobody asked for.
_LONGEST_COMMAND = 86_400
_ALLOW = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}


def headless(start: Start, *, as_root: bool) -> Command:
    options = start.options
    _check(options, [*start.program[1:], *options.extra])
    # Work in the background would go on after the turn, outside its outcome, its budget and its changed files.
    in_turns_only = _NO_BACKGROUND not in start.env
    argv = [*start.program, "--print", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    argv.append("--include-partial-messages")
    settings = _settings(allows_all=options.skips_permissions and as_root, in_turns_only=in_turns_only)
    mode = ("acceptEdits" if as_root else "bypassPermissions") if options.skips_permissions else None
    for flag, value in (
        ("--settings", msgspec.json.encode(settings).decode()),
        ("--permission-mode", mode),
        ("--resume", start.conversation),
        ("--model", options.model),
        ("--effort", options.effort),
        ("--agent", options.persona),
        *(("--add-dir", folder) for folder in options.add_dirs),
    ):
        if value:
            argv.append(f"{flag}={value}")  # In one word, or --add-dir would take all that follows.
    env = {"CLAUDE_CODE_HARBOR_KITE": "0"}  # It opens no socket of its own, and so is not a second peer.
    if in_turns_only:
        longest = math.ceil(min(options.turn_timeout or math.inf, _LONGEST_COMMAND)) * 1000
        env |= {_NO_BACKGROUND: "1", "BASH_MAX_TIMEOUT_MS": start.env.get("BASH_MAX_TIMEOUT_MS", str(longest))}
    return Command([*argv, *options.extra], options.cwd, env)


def _check(options: Options, arguments: Sequence[str]) -> None:
    if options.effort and options.effort not in _EFFORTS:
        raise BadInput(f"claude would ignore the effort {one_line(options.effort, 40)!r}. Use {', '.join(_EFFORTS)}.")
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag in _OUR_FLAGS:
            raise BadInput(f"a worker cannot give claude {flag}. Leave it out; `launch --help` has the options.")
        if flag == "--permission-mode" and options.skips_permissions:
            raise BadInput("agyd sets claude's --permission-mode itself. Add --ask-permissions to choose your own.")


def _settings(*, allows_all: bool, in_turns_only: bool) -> dict[str, object]:
    """Added to the user's, for this process alone."""

    def hook(command: str, matcher: str = "") -> list[object]:
        return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": 10}]}]

    hooks = {
        "PreToolUse": hook(hook_command(tool_hooks.BEFORE_TOOL), "|".join([SHELL, *EDITORS])),
        "PostToolBatch": hook(hook_command(tool_hooks.AFTER_TOOLS)),
    }
    if allows_all:  # Root may not use bypassPermissions. This answers each prompt, with no need of the daemon.
        hooks["PermissionRequest"] = hook(shlex.join(["echo", msgspec.json.encode(_ALLOW).decode()]))
    return {"hooks": hooks, "crossSessionInbound": "refuse", "permissions": {"deny": _WAKING_TOOLS * in_turns_only}}
