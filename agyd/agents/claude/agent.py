"""This module runs Claude Code as a worker's agent."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec

from agyd.agents import tool_hooks
from agyd.agents.base import Agent, Command, Option, Start, find_program, search_command, version_of
from agyd.agents.claude import access, command
from agyd.agents.claude.dialogue import ClaudeDialogue
from agyd.agents.claude.user_settings import data_folder
from agyd.agents.dialogue import Dialogue, PromptContext
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.system import os_api
from agyd.system.environment import Env


class _Session(msgspec.Struct, rename="camel"):
    """Describes the file that each running Claude Code keeps on disk."""

    pid: int
    session_id: str
    proc_start: str


class Claude(Agent):
    """Runs Claude Code as a worker's agent."""

    takes = frozenset(get_args(Option)) - {"--profile"}
    starts_for_free = True
    reports_cost = True

    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        program = find_program(self.name, configured, env, cwd)
        version_of(program, env)
        return program

    def command(self, start: Start) -> Command:
        return command.headless(start, as_root=os.getuid() == 0)

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        return access.needs(env, confinement)

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return ClaudeDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str:
        return shlex.join([*program, "--resume", conversation])

    def acts_of(self, call: tool_hooks.Payload) -> list[tool_hooks.Act]:
        if call.tool_name == command.SHELL:
            return [tool_hooks.Runs(call.argument("command"))]
        path = call.argument(command.EDITORS.get(call.tool_name, ""))
        return [tool_hooks.Writes(path)] if path else []

    def quota_group(self, model: str | None) -> str:
        return "Claude Code"  # agy has a quota for Claude models too.

    def model_quota_group(self, model: str | None) -> str:
        """Name the model's family, since `opus` and each `claude-opus-…` draw on one limit."""
        family = re.search("opus|sonnet|haiku|fable", model or "", re.I)
        return super().model_quota_group(family[0].capitalize() if family else model)

    def is_open(self, conversation: str, env: Env) -> bool:
        for path in data_folder(env).glob("sessions/*.json"):
            with contextlib.suppress(OSError, ValueError):
                session = msgspec.json.decode(path.read_bytes() if path.is_file() else b"", type=_Session)
                process = os_api.process(session.pid) if session.session_id == conversation.lower() else None
                if process and os_api.start_stamp(process) == session.proc_start:
                    return True
        return False

    def how_to_search(self, conversation: str, env: Env) -> str:
        return search_command(data_folder(env) / "projects", f"{conversation}.jsonl")
