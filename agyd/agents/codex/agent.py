"""This module runs Codex as a worker's agent."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from agyd.agents.base import Agent, Command, Start, find_program, is_locked, search_command
from agyd.agents.codex import hooks
from agyd.agents.codex.dialogue import CodexDialogue
from agyd.agents.codex.messages import Tokens
from agyd.agents.dialogue import Dialogue, Options, PromptContext
from agyd.agents.tool_hooks import Act, Payload
from agyd.agents.transcripts import JsonLinesTranscript, Transcript
from agyd.agents.usage import Usage
from agyd.core.paths import home_of
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput
from agyd.system.environment import Env

# With a goal, Codex starts turn after turn by itself, outside the queue, the budget and the time limit.
_SETTINGS = ("-c", "features.goals=false")
_LONGEST_PROMPT = 1 << 20
_SET_BY_AGYD = re.compile(r"--listen(=|$)|(-c|--config=)?\s*hooks(\.P\w+ToolUse)?\s*=")
_ABOUT_PERMISSIONS = re.compile(r"(-c|--config=)?\s*(sandbox_mode|approval_policy|default_permissions)\s*=")
# Its commands would have to read the snapshots, and those of the user's own sessions hold their variables.
_WHEN_CONFINED = ("-c", "features.shell_snapshot=false")

# Names in its folder: those that confined commands may read, and those whose changes are reported.
_SHOWN = ("sessions", "skills", "plugins", "hooks", "tmp", "packages")
_WATCHED = ("config.toml", "hooks.json", "AGENTS.md", "AGENTS.override.md", "hooks", "rules", "skills", "prompts")


class _Tokens(msgspec.Struct):
    """Holds the same counts as the app server's messages, which a transcript spells in snake case."""

    total_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0


class _ModelCall(msgspec.Struct):
    usage: _Tokens


class _Record(msgspec.Struct):
    type: Literal["token_usage_record"]
    payload: _ModelCall


class Codex(Agent):
    """Runs Codex's app server as a worker's agent."""

    takes = frozenset({"--model", "--effort", "--add-dir", "--conversation", "--ask-permissions", "--budget", "--"})
    starts_for_free = True

    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        """Return the program without `app-server`, which the settings may give and a handoff must not."""
        return [word for word in find_program(self.name, configured, env, cwd) if word != "app-server"]

    def command(self, start: Start) -> Command:
        _check_arguments([*start.program[1:], *start.options.extra], start.options)
        settings = [*_SETTINGS, *(_WHEN_CONFINED if start.confinement else ())]
        argv = [*start.program, "app-server", *settings, *hooks.arguments(), *start.options.extra]
        return Command(argv, start.options.cwd)

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        """Return what a confined Codex needs of the user's home.

        It renews its login by a rename in its folder, so its process may write all of that, and its commands may not.
        """
        data, shared_skills = _data_folder(env), str(home_of(env) / ".agents")
        return AgentAccess(
            write=[str(data)],
            made=[str(data / name) for name in ("sessions", "tmp")],
            shown=[shared_skills, *(str(data / name) for name in _SHOWN)],
            watched=[str(data / name) for name in _WATCHED],
            links={".agents": shared_skills},
            env={"CODEX_HOME": str(data)},
        )

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return CodexDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str:
        return shlex.join([*program, "resume", "--no-daemon", conversation])

    def check_prompt(self, text: str) -> None:
        super().check_prompt(text)
        if len(text) > _LONGEST_PROMPT:
            raise BadInput(
                f"the prompt is {len(text):,} characters, and Codex takes {_LONGEST_PROMPT:,}. "
                "Put it in a file and tell the worker to read that."
            )

    def acts_of(self, call: Payload) -> list[Act]:
        return hooks.acts_of(call)

    def is_open(self, conversation: str, env: Env) -> bool:
        return is_locked(_data_folder(env) / "thread-writer-locks" / f"{conversation}.lock")

    def how_to_search(self, conversation: str, env: Env) -> str:
        return search_command(_data_folder(env) / "sessions", f"*{conversation}.jsonl")

    def transcript(self, conversation: str, env: Env) -> Transcript | None:
        """Return the transcript, since the app server tells of a call's tokens only once its tools have ended."""
        path = min(_data_folder(env).glob(f"sessions/*/*/*/rollout-*-{conversation}.jsonl"), default=None)
        return JsonLinesTranscript(path, _usage_in) if path else None


def _usage_in(line: bytes, name: str) -> Usage:
    counts = msgspec.json.decode(line, type=_Record).payload.usage
    return Tokens(**msgspec.structs.asdict(counts)).as_usage(name)


def _check_arguments(arguments: Sequence[str], options: Options) -> None:
    for argument in arguments:
        if _SET_BY_AGYD.match(argument):
            raise BadInput(f"agyd sets Codex's {argument.partition('=')[0]} itself. Leave out {argument!r}.")
        if options.skips_permissions and _ABOUT_PERMISSIONS.match(argument):
            raise BadInput(f"{argument!r} would have no effect while permissions are skipped. Add --ask-permissions.")


def _data_folder(env: Env) -> Path:
    return Path(env.get("CODEX_HOME") or home_of(env) / ".codex")
