"""This module runs agy as a worker's agent."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec

from agyd.agents.agy import command, plugin, quota, workspaces
from agyd.agents.agy.dialogue import AgyDialogue
from agyd.agents.base import Agent, Command, Option, Start, is_locked
from agyd.agents.dialogue import Dialogue, PromptContext
from agyd.agents.transcripts import JsonLinesTranscript, Transcript
from agyd.agents.usage import Usage, Window
from agyd.core.paths import Paths, home_of
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env


class _ModelCall(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None


class Agy(Agent):
    """Runs the Antigravity CLI as a worker's agent."""

    takes = frozenset(get_args(Option))
    starts_for_free = True
    answers_for_quota = True

    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        program = command.find(env, cwd, *configured[:1])
        command.checked_version(program, env, configured[1:])
        return [program, *configured[1:]]

    def command(self, start: Start) -> Command:
        options = start.options
        added, extra = command.split_extra(options.extra, options.cwd)
        others = [*options.add_dirs, *added]
        if not plugin.plugin_is_active(home_of(start.env)):
            others.append(str(plugin.write_hooks_workspace(start.folder / "hooks")))
        folders = workspaces.arrange(options.cwd, others, start.env)
        argv = [*command.headless(start.program, options, folders, start.conversation), *extra]
        return Command(argv, folders[0], {"AGY_CLI_DISABLE_AUTO_UPDATE": "true"})

    def clear_up(self, folder: Path, env: Env) -> None:
        workspaces.remove_links(folder, folder / "hooks", env)
        plugin.remove_hooks_workspace(folder / "hooks")

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        """Return what a confined agy needs of the user's home, and the workspace in `folder` that has agyd's hooks.

        Its login may be in the keyring or in a file, and it is signed out under another HOME. So its own process keeps
        the real home and the session bus, and reads all of ~/.gemini. Only its commands get the private home.
        """
        gemini = home_of(env) / ".gemini"
        data, hooks = _data_folder(env), folder / "hooks"
        shown = ["antigravity-cli/brain", "antigravity-cli/bin", "antigravity/bin", "config/plugins", "config/skills"]
        return AgentAccess(
            read=[str(gemini)],
            write=[str(data), str(gemini / "antigravity/bin")],  # It unpacks a program of its own into the second.
            shown=[str(hooks), *(str(gemini / name) for name in shown)],
            made=[str(data / "brain")],
            # To resume a conversation, it makes again each workspace that an earlier worker gave it and that has gone.
            new_folders=[str(each) for each in (Paths.of(env).state, folder.parents[1], *workspaces.link_places(env))],
            notes=[str(data / "brain"), str(data / "scratch")],
            logins=[f"{place}/*{word}*" for place in (gemini, data) for word in ("token", "oauth", "cred")],
            watched=[str(data / "settings.json")],
            links={".gemini/antigravity-cli/brain": str(data / "brain")},
            keeps_session=True,
        )

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return AgyDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str:
        return command.interactive(conversation)

    def check_prompt(self, text: str) -> None:
        command.check_prompt(text)

    def quota_group(self, model: str | None) -> str:
        return quota.quota_group(model)

    async def ask_for_quota(self, program: Sequence[str], env: Env) -> list[tuple[str, Window]]:
        return quota.windows_in(await quota.read(program, env, "/"))

    def is_open(self, conversation: str, env: Env) -> bool:
        return is_locked(_data_folder(env) / "presence" / f"{conversation}.lock")

    def how_to_search(self, conversation: str, env: Env) -> str:
        return shlex.join(["agyctl", "transcript", "query", conversation, "--query", "WORD"])

    def transcript(self, conversation: str, env: Env) -> Transcript:
        """Return the transcript, which goes on while a background command holds the stream back."""
        path = _data_folder(env) / "brain" / conversation / ".system_generated/logs/transcript_full.jsonl"
        return JsonLinesTranscript(path, _usage_in)


def _usage_in(line: bytes, name: str) -> Usage:
    call = msgspec.json.decode(line, type=_ModelCall, strict=False)
    return Usage(
        name, input=call.input_tokens or 0, cached_input=call.cache_read_tokens or 0, output=call.output_tokens or 0
    )


def _data_folder(env: Env) -> Path:
    return home_of(env) / ".gemini/antigravity-cli"
