"""The real programs: installing them for the tests, and pointing each at the scripted model.

They are taken from the virtual environment, never from PATH, so a copy that somebody is signed in to is never started.
"""

import functools
import json
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agyd.core.sandbox import landlock
from tests.sandbox import playing

FOLDER = Path(sys.prefix, "agents")
_FROM_PYPI = ["claude-agent-sdk==0.2.205", "openai-codex-cli-bin==0.169.0"]
_FROM_NPM = ["@google/gemini-cli@0.72.0", "opencode-ai@1.19.5"]
_PROCESSOR = "x64-baseline" if platform.machine() == "x86_64" else "arm64"
PROGRAMS = {
    "claude": FOLDER / "py/claude_agent_sdk/_bundled/claude",
    "codex": FOLDER / "py/codex_cli_bin/bin/codex",
    "gemini": FOLDER / "npm/node_modules/.bin/gemini",
    "opencode": FOLDER / f"npm/node_modules/opencode-{sys.platform}-{_PROCESSOR}/bin/opencode",
}
_CCUSAGE = "ccusage@20.0.24"  # It prices the agents' own logs, which checks our sums.
CCUSAGE = Path(sys.prefix, "ccusage/node_modules/.bin/ccusage")
OPENCODE_SETTINGS = ".config/opencode/opencode.json"
SETTINGS = [".claude/settings.json", ".codex/config.toml", ".gemini/settings.json", ".gemini/trustedFolders.json"]
SETTINGS += [OPENCODE_SETTINGS]
AS_ROOT = "claude-stays-root"  # A file in the world's folder.
_KEY = "dummy-key"
_AS_PLAIN_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
_UNSHARE = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.getuid() else [])]


def install():
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", FOLDER / "py"]
    subprocess.run([*pip, *_FROM_PYPI], check=True)
    for prefix, packages in ((FOLDER / "npm", _FROM_NPM), (CCUSAGE.parents[2], [_CCUSAGE])):
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", prefix, *packages], check=True)


def set_up(name, world, url):
    """Put the program on the world's PATH, with a dummy key and the world's home. Skips the test if it cannot be."""
    if not PROGRAMS[name].exists():
        pytest.skip(f"{name} is not installed: run `.venv/bin/python -m tests.agents.rig`")
    script = f'exec {shlex.quote(str(PROGRAMS[name]))} "$@"'
    if name == "claude":
        if not _can_mount():
            pytest.skip("Claude Code needs a /tmp of its own, and `unshare --mount` is not allowed here")
        script = f'{{ [ "$(id -u)" = 0 ] || unset IS_SANDBOX; {script}; }}'  # Only a daemon that is root sets that.
        script = f'[ "$HAS_PRIVATE_TMP" ] && {script}\n{_with_private_tmp(script, world.top)}'
    _write(world.top / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    world.env |= {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode}[name](world.home, url)


def keep_claude_apart(world):
    """Nothing can mount once it is confined, so a confined Claude Code gets its /tmp from the daemon's wrapper."""
    confine = f'exec {shlex.join(playing.INSTALLED)} "$@"'
    apart = _with_private_tmp(f'export HAS_PRIVATE_TMP=1; mkdir -p "$TMPDIR"; {confine}', world.top)
    script = f'#!/bin/sh\ncase "$*" in *"-- {world.top}/bin/claude "*) {apart};; esac\n{confine}\n'
    (wrapper := _write(world.top / "bin/confine", script)).chmod(0o755)
    world.env[landlock.CHOICE] = str(wrapper)


def _with_private_tmp(script, root):
    """Claude Code keeps sockets in /tmp, where it would meet the user's own sessions."""
    private = root / "run/private-tmp"  # In a closed folder, or a rule for it would open all that is mounted below.
    private.mkdir(exist_ok=True)
    needed = {root, Path(__file__).parents[3], Path(sys.prefix), Path(sys.base_prefix), FOLDER.resolve()}
    steps = []
    for folder in sorted(each for each in needed if each.is_relative_to("/tmp")):
        (inside := private / folder.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
        steps.append(shlex.join(["mount", "--bind", str(folder), str(inside)]))
    steps += [shlex.join(["mount", "--rbind", str(private), "/tmp"]), 'cd "$PWD"']
    if os.getuid() == 0 and _can_change_user():
        as_plain_user = shlex.join([*_AS_PLAIN_USER, "sh", "-ec", script, "claude"])
        steps.append(f'[ -e {shlex.quote(str(root / AS_ROOT))} ] || exec {as_plain_user} "$@"')
    steps.append(script)
    return f'exec {shlex.join([*_UNSHARE, "sh", "-ec", "; ".join(steps), "claude"])} "$@"'


@functools.cache
def _can_mount():
    attempt = shlex.join([*_UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/tmp"])
    return subprocess.run(attempt, shell=True, capture_output=True).returncode == 0


@functools.cache
def _can_change_user():
    return subprocess.run([*_AS_PLAIN_USER, "true"], capture_output=True).returncode == 0


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _claude(home, url):
    return {
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_OAUTH_TOKEN": _KEY,  # Only a subscriber is told when a quota resets.
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _codex(home, url):
    """No model is named, so Codex takes its default and offers the tools that its users get."""
    config = f"""\
model_provider = "scripted"
check_for_update_on_startup = false

[features]
plugins = false

[model_providers.scripted]
name = "Scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_API_KEY"
request_max_retries = 0
stream_max_retries = 1
"""
    _write(home / ".codex/config.toml", config)
    return {"CODEX_HOME": str(home / ".codex"), "SCRIPTED_API_KEY": _KEY}


def _gemini(home, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
        "privacy": {"usageStatisticsEnabled": False},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": _KEY,
        "GEMINI_MODEL": "gemini-2.5-pro",  # The default asks a second model which one to use.
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }


def _opencode(home, url):
    model = {"limit": {"context": 200_000, "output": 8000}, "cost": {"input": 1, "output": 10, "cache_read": 0.1}}
    options = {"baseURL": f"{url}/v1", "apiKey": _KEY}
    settings = {
        "$schema": "https://opencode.ai/config.json",  # It would add this itself.
        "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": model}}},
        "enabled_providers": ["scripted"],
        "model": "scripted/m",
        "permission": {"bash": "ask", "edit": "ask"},
        "autoupdate": False,
        "share": "disabled",
    }
    _write(home / OPENCODE_SETTINGS, json.dumps(settings))
    offline = {f"OPENCODE_DISABLE_{what}": "1" for what in ("MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")}
    return offline | {"npm_config_registry": url}  # It fetches a package for plugins at each start.
