"""This module holds Gemini CLI's command line, and what it adds to the protocol."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from agyd.agents import dialogue as facts
from agyd.agents.acp import messages
from agyd.agents.acp.agent import AcpAgent
from agyd.agents.acp.dialogue import AcpDialogue
from agyd.agents.acp.gemini_transcript import GeminiTranscript
from agyd.agents.base import Command, Start, search_command
from agyd.agents.dialogue import Dialogue, Fact, Options, PromptContext
from agyd.agents.transcripts import Transcript
from agyd.core.paths import home_of
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput
from agyd.system.environment import Env

# In a folder that is not trusted, yolo mode is silently turned off. The trust lasts for this process only.
_SKIPPING_PERMISSIONS = ("--approval-mode=yolo", "--skip-trust")
_ABOUT_PERMISSIONS = {"--approval-mode", "-y", "--yolo"}
_SET_BY_AGYD = {"-p", "--prompt", "-i", "--prompt-interactive", "-r", "--resume", "--session-id", "--session-file"}
_SET_BY_AGYD |= {"-w", "--worktree"}
# Names in its folder: those that it writes when confined, and those that its commands may read.
_WRITES = ("tmp", "history")
_SHOWN = ("tmp", "extensions", "skills", "commands", "agents", "policies", "hooks")


class Gemini(AcpAgent):
    """Runs Gemini CLI as a worker's agent."""

    takes = AcpAgent.takes | {"--model", "--add-dir"}
    starts_for_free = True

    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        """Return the program without `--acp`, which the settings may give and a handoff must not."""
        return [word for word in super().find(configured, env, cwd) if word != "--acp"]

    def command(self, start: Start) -> Command:
        options = start.options
        _check([*start.program[1:], *options.extra], options)
        argv = [*start.program, "--acp", *(_SKIPPING_PERMISSIONS if options.skips_permissions else ())]
        argv += [f"--model={options.model}"] if options.model else []
        argv += [f"--include-directories={folder}" for folder in options.add_dirs]
        return Command([*argv, *options.extra], options.cwd, {"GEMINI_CLI_NO_RELAUNCH": "true"})  # Or it runs twice.

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        """Return what a confined Gemini CLI needs, which includes copies of its settings and login.

        Google's refresh token outlasts its use, so the user's own login stays good.
        """
        data, shared_skills = _data_folder(env), str(home_of(env) / ".agents")
        files = [path.name for path in data.glob("*") if path.is_file()]
        copies = {f".gemini/{name}": str(data / name) for name in (*files, *_WRITES, *_SHOWN)}
        return AgentAccess(
            write=[str(data / name) for name in _WRITES],
            shown=[shared_skills, *(str(data / name) for name in _SHOWN)],
            copies={**copies, ".agents": shared_skills},
            env={"GEMINI_CLI_HOME": confinement.agent_folder, "GEMINI_SANDBOX": "false"},
        )

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return GeminiDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str:
        return shlex.join([*program, "--resume", conversation])

    def quota_group(self, model: str | None) -> str:
        return "Gemini CLI"  # agy has a quota for Gemini models too.

    def how_to_search(self, conversation: str, env: Env) -> str:
        return search_command(_data_folder(env) / "tmp", _file_of(conversation))

    def transcript(self, conversation: str, env: Env) -> Transcript | None:
        path = min(_data_folder(env).glob(f"tmp/*/chats/{_file_of(conversation)}"), default=None)
        return GeminiTranscript(path, conversation) if path else None


def _data_folder(env: Env) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home_of(env), ".gemini")


def _file_of(conversation: str) -> str:
    return f"session-*-{conversation[:8]}.jsonl"


def _check(arguments: Sequence[str], options: Options) -> None:
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag in _SET_BY_AGYD:
            raise BadInput(
                f"a worker cannot be given Gemini CLI's {flag}. Leave it out; `launch --help` has the options."
            )
        if flag in _ABOUT_PERMISSIONS and options.skips_permissions:
            raise BadInput(f"agyd sets Gemini CLI's {flag} while permissions are skipped. Add --ask-permissions.")
    if folder := next((each for each in options.add_dirs if "," in each), None):
        raise BadInput(f"Gemini CLI cannot add {folder!r}, since it splits a path at a comma. Rename the folder.")


class GeminiDialogue(AcpDialogue):
    """Follows the protocol, and tells apart the notices that Gemini CLI sends as if the model had said them."""

    has_transcript = True

    def follow(self, update: messages.Update) -> list[Fact]:
        text = messages.text_in(update.content)
        if update.session_update == "agent_thought_chunk" and (text.startswith("[Retry ") or update.meta.get("retry")):
            return [*self.updates.end_remark(), facts.Step(None, text[:2000], retry=True)]
        if update.session_update == "agent_message_chunk" and text.startswith("[MODE_UPDATE] "):
            return [facts.Step(None, text)]
        return super().follow(update)

    def count_turn(self, counts: messages.Tokens) -> list[Fact]:
        total = counts.total_tokens + counts.thought_tokens  # Its total leaves them out.
        return super().count_turn(msgspec.structs.replace(counts, total_tokens=total))
