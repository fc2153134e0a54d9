"""This module tells agy about agyd, by the installed plugin or, for hooks alone, by a private workspace folder."""

import contextlib
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd import __version__
from agyd.agents.agy import customisation, mcp
from agyd.core.native_client import hook_command
from agyd.core.paths import private_folder, shipped
from agyd.system.files import write_atomically

PLUGIN_NAME = "agyd"
SERVER_NAME = "team"
SERVER_IN_AGY = f"{PLUGIN_NAME}_{SERVER_NAME}"
# As a payload's conversation, it has the daemon answer with the same word and record nothing.
PROBE = "agyd-doctor-probe"
PROBE_PAYLOAD = msgspec.json.encode({"conversationId": PROBE}).decode()
# In seconds. The shim gives up long before, unless the daemon is holding a poll on purpose.
_TOOL_TIMEOUT = 660
_TIMEOUT = 10


def plugin_folder(home: Path) -> Path:
    return home / ".gemini/config/plugins" / PLUGIN_NAME


def plugin_is_active(home: Path) -> bool:
    return (plugin_folder(home) / "hooks.json").is_file() and customisation.has_plugin(PLUGIN_NAME, str(home), [])


def hooks_json() -> bytes:
    def handlers(event: str, timeout: int = _TIMEOUT) -> list[dict[str, object]]:
        return [{"type": "command", "command": hook_command(event), "timeout": timeout}]

    events = {
        "PreToolUse": [{"matcher": "*", "hooks": handlers("PreToolUse", _TOOL_TIMEOUT)}],
        "PostToolUse": [{"matcher": "run_command", "hooks": handlers("PostToolUse")}],
        "PreInvocation": handlers("PreInvocation"),
        "Stop": handlers("Stop"),
    }
    return _json({PLUGIN_NAME: events})


def write_hooks_workspace(folder: Path) -> Path:
    """Fill a folder for `--add-dir`, which leaves the project untouched."""
    write_atomically(private_folder(folder / ".agents") / "hooks.json", hooks_json())
    return folder


def remove_hooks_workspace(folder: Path) -> None:
    """Remove the hooks' file. Whatever else is in the folder may be a worker's work, and stays."""
    with contextlib.suppress(OSError):
        (folder / ".agents/hooks.json").unlink()
        (folder / ".agents").rmdir()
        folder.rmdir()


def rules() -> bytes:
    return (shipped("hooks") / "rules/AGENTS.md").read_bytes()


def skills() -> dict[str, bytes]:
    """Return the skills by their path below a folder of agy's or Claude Code's, which lay skills out alike."""
    root = shipped("hooks")
    return {str(path.relative_to(root)): path.read_bytes() for path in sorted(root.glob("skills/*/SKILL.md"))}


def plugin_files() -> dict[str, bytes]:
    """Return the plugin's files by their path. The manifest comes last, since it is what makes the folder a plugin."""
    server = {"command": sys.executable, "args": ["-E", "-P", "-m", "agyctl", "mcp"], "timeoutSeconds": mcp.CALL_LIMIT}
    description = "Workers, messages between agents, and a context governor"
    return {
        "hooks.json": hooks_json(),
        "mcp_config.json": _json({"mcpServers": {SERVER_NAME: server}}),
        "rules/AGENTS.md": rules(),
        **skills(),
        "plugin.json": _json({"name": PLUGIN_NAME, "version": __version__, "description": description}),
    }


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


class _Handler(msgspec.Struct):
    command: str = ""
    hooks: list["_Handler"] = []


class _Server(msgspec.Struct):
    command: str
    args: list[str] = []


def installed_hooks(home: Path) -> dict[str, str]:
    """Return each event's command, as agy would read it now. Raises OSError, ValueError or LookupError."""
    text = (plugin_folder(home) / "hooks.json").read_bytes()
    events = msgspec.json.decode(text, type=dict[str, dict[str, list[_Handler]]])[PLUGIN_NAME]
    return {event: (entries[0].hooks or entries)[0].command for event, entries in events.items()}


def installed_server(home: Path) -> list[str]:
    """Return the MCP server's command line, as agy would read it now. Raises OSError, ValueError or LookupError."""
    text = (plugin_folder(home) / "mcp_config.json").read_bytes()
    server = msgspec.json.decode(text, type=dict[str, dict[str, _Server]])["mcpServers"][SERVER_NAME]
    return [server.command, *server.args]


class Clash(NamedTuple):
    what: str
    fix: str


def clashes(home: Path) -> list[Clash]:
    """Return the other hooks and plugins that would judge the same tool calls."""
    hooks, saver = home / ".gemini/config/hooks.json", "agy-context-saver"
    found = [
        Clash(f"the hook {name!r} in {hooks} governs the same calls as agyd's plugin", "Remove it from that file.")
        for name in ("execution-guard", PLUGIN_NAME)
        if isinstance(hook := customisation.look_up(str(hooks), name), dict) and hook.get("enabled") is not False
    ]
    if customisation.has_plugin(saver, str(home), []):
        found.append(Clash(f"the plugin {saver} governs the same calls", f"Run `agy plugin disable {saver}`."))
    return found
