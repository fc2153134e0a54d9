"""This module installs the scripted stand-in for agy, and reads what it was asked. See docs/reference/stand-in.md.

The stand-in shares no code with `agyd.agents.agy`, so that each is a check on the other.
"""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

DATA = ".gemini/antigravity-cli"
JOURNAL = f"{DATA}/stand-in.jsonl"
AGENTAPI_ERROR = f"{DATA}/stand-in-agentapi-error"

Json = dict[str, Any]


def install(folder: Path) -> Path:
    """Write an executable `agy` into the folder, and return its path."""
    root = str(Path(__file__).parents[2])
    start = f"import sys; sys.path.append({root!r}); from agyd.testing.program import main; main()"
    return write_launcher(folder, [sys.executable, "-I", "-S", "-X", "utf8", "-c", start])


def write_launcher(folder: Path, command: list[str]) -> Path:
    """Write an `agy` that becomes `command`, followed by its own path and arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "agy"
    # Through sh, since a #! line cannot name an interpreter whose path has a space.
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$0" "$@"\n', encoding="utf-8")
    program.chmod(0o755)
    return program


def records(home: Path, kind: str | None = None) -> list[Json]:
    """Return what stand-ins under this home have recorded: `start`, `prompt`, `model_call`, `rule` or `agentapi`."""
    journal = home / JOURNAL
    finished_lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    return [entry for entry in map(json.loads, finished_lines) if kind in (None, entry["kind"])]


def without_rule(prompt: str) -> str:
    """Return a prompt without the paragraph that tells a confined worker its rule, which no script is written for."""
    return prompt.partition("\n\n")[2] if prompt.startswith("agyd confines you: ") else prompt


def record(kind: str, **fields: Any) -> None:
    append_line(Path.home() / JOURNAL, {"kind": kind, "pid": os.getpid(), **fields})


def append_line(path: Path, entry: Json) -> None:
    """Append an entry in a single write, so that processes can share the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def fail_agentapi(home: Path, code: str | None) -> None:
    """Make `agentapi send-message` fail with `Unavailable` or `Unauthenticated`; None makes it work again."""
    switch = home / AGENTAPI_ERROR
    switch.parent.mkdir(parents=True, exist_ok=True)
    switch.write_text(code or "")
