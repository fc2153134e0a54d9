"""This module builds the command line and environment that make Claude Code a worker, and changes no settings file."""

import math
from collections.abc import Sequence

import msgspec

from agyd.agents import tool_hooks
from agyd.agents.base import Command, Start
from agyd.agents.claude import access, user_settings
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
# Each starts work that nobody asked for, after the turn.
_WAKING_TOOLS = ["Monitor", "ScheduleWakeup", "CronCreate", "Workflow", "RemoteTrigger"]
# Each moves the session or a subagent out of the worker's folder.
_LEAVING_TOOLS = ["EnterWorktree", "ExitWorktree", "Agent(isolation:*)"]
_REFUSE_WORKTREE = "echo 'A worker stays in its own folder. Do the work there.' >&2; exit 2"
_LONGEST_COMMAND = 86_400


def headless(start: Start, *, as_root: bool) -> Command:
    """Return the command that starts Claude Code reading prompts from stdin. Raises BadInput."""
    options = start.options
    _check(options, [*start.program[1:], *options.extra])
    # Work in the background would go on after the turn, outside its outcome, its budget and its changed files.
    in_turns_only = _NO_BACKGROUND not in start.env
    argv = [*start.program, "--print", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    argv.append("--include-partial-messages")
    closed = access.denied(start.env, start.confinement) if start.confinement else []
    settings = _settings(closed, in_turns_only=in_turns_only)
    if start.confinement:
        settings["sandbox"] = {"enabled": False}  # Its own cannot start inside agyd's, and every command would fail.
    # `disableAllHooks` would turn agyd's hooks off too, but overriding it must not start any that the user disabled.
    if not user_settings.has_disabled_hooks(options.cwd, start.env):
        settings["disableAllHooks"] = False
    for flag, value in (
        ("--settings", msgspec.json.encode(settings).decode()),
        ("--permission-mode", "bypassPermissions" if options.skips_permissions else None),
        ("--resume", start.conversation),
        ("--model", options.model),
        ("--effort", options.effort),
        ("--agent", options.persona),
        *(("--add-dir", folder) for folder in options.add_dirs),
    ):
        if value:
            argv.append(f"{flag}={value}")  # In one word, or --add-dir would take all that follows.
    env = {
        "CLAUDE_CODE_HARBOR_KITE": "0",  # It opens no socket of its own, and so is not a second peer.
        "CLAUDE_CODE_FORWARD_SUBAGENT_TEXT": "1",  # Otherwise a subagent's last model call is not in the stream.
    }
    if as_root and options.skips_permissions:
        env["IS_SANDBOX"] = "1"  # Claude Code's switch for containers, without which it refuses that mode to root.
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


def _settings(closed: Sequence[str], *, in_turns_only: bool) -> dict[str, object]:
    """Return the settings that are added to the user's, for this process alone."""

    def hook(command: str, matcher: str = "") -> list[object]:
        return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": 10}]}]

    hooks = {
        "PreToolUse": hook(hook_command(tool_hooks.BEFORE_TOOL), "|".join([SHELL, *EDITORS])),
        "PostToolBatch": hook(hook_command(tool_hooks.AFTER_TOOLS)),
        "WorktreeCreate": hook(_REFUSE_WORKTREE),  # A subagent's definition can ask for one, with no tool to deny.
    }
    denied = [*closed, *_LEAVING_TOOLS, *(_WAKING_TOOLS if in_turns_only else ())]
    return {"hooks": hooks, "crossSessionInbound": "refuse", "permissions": {"deny": denied}}
