"""This module gives Codex agyd's hooks, has them trusted, and reads the calls that they show."""

import os
import re

import msgspec

from agyd.agents import tool_hooks
from agyd.agents.codex.messages import Hooks
from agyd.agents.rpc import Json
from agyd.agents.tool_hooks import Act, Payload, Runs, Writes
from agyd.core.native_client import hook_command

SHELL, EDITOR = "Bash", "apply_patch"
_EVENTS = {"PreToolUse": (tool_hooks.BEFORE_TOOL, f"{SHELL}|{EDITOR}"), "PostToolUse": (tool_hooks.AFTER_TOOLS, "*")}
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)
# Codex takes this shell command for a call of its editor.
_PATCH_IN_SHELL = re.compile(r"""\s*(?:cd ["']?(.+?)["']? *&& *)?apply_?patch *<<""")


def arguments() -> list[str]:
    """Return the arguments that add agyd's hooks."""
    found = []
    for event, (ours, matcher) in _EVENTS.items():
        command = msgspec.json.encode(hook_command(ours)).decode()  # A JSON string is a TOML string.
        found += [
            "-c",
            f'hooks.{event}=[{{matcher="{matcher}",hooks=[{{type="command",command={command},timeout=10}}]}}]',
        ]
    return found


def trust(listed: Hooks) -> Json:
    """Return the settings that trust agyd's hooks alone, for one thread. Codex skips a hook that is not trusted."""
    commands = {hook_command(ours) for ours, _ in _EVENTS.values()}
    hooks = (hook for folder in listed.data for hook in folder.hooks)
    ours = (hook for hook in hooks if hook.source == "sessionFlags" and hook.command in commands)
    return {"hooks.state": {hook.key: {"trusted_hash": hook.current_hash} for hook in ours}}


def acts_of(call: Payload) -> list[Act]:
    text = call.argument("command")
    if call.tool_name == EDITOR:
        return [Writes(path) for path in _PATCHED.findall(text)]
    if call.tool_name != SHELL:
        return []
    patch = _PATCH_IN_SHELL.match(text)
    return [Runs(text), *(Writes(os.path.join(patch[1] or "", path)) for path in _PATCHED.findall(text) if patch)]
