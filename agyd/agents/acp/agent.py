"""This module runs an agent that the settings add."""

from collections.abc import Sequence

from agyd.agents.acp.dialogue import AcpDialogue
from agyd.agents.base import Agent, Command, Start, find_program
from agyd.agents.dialogue import Dialogue, PromptContext
from agyd.system.environment import Env


class AcpAgent(Agent):
    """Runs an agent of which agyd knows only that it speaks the protocol."""

    takes = frozenset({"--conversation", "--ask-permissions", "--budget", "--"})

    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        return find_program(self.name, configured, env, cwd)

    def command(self, start: Start) -> Command:
        return Command([*start.program, *start.options.extra], start.options.cwd)

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return AcpDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str | None:
        return None
