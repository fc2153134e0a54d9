"""This module defines `Agent`, which is all that the workers need of an agent, and some helpers for writing one."""

import abc
import fcntl
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from agyd.agents.dialogue import Dialogue, Options, PromptContext
from agyd.agents.tool_hooks import Act, Payload
from agyd.agents.transcripts import Transcript
from agyd.agents.usage import Window
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput
from agyd.system import programs
from agyd.system.environment import Env
from agyd.text import one_line

# The options of `launch` that an agent may lack, by their flags. "--" is for the arguments that follow it.
Option = Literal[
    "--model", "--effort", "--agent", "--add-dir", "--conversation", "--ask-permissions", "--profile", "--budget", "--"
]
EMPTY_PROMPT = "the prompt is empty. Give some text, `-` for stdin, or --file."
_CONVERSATION_ID = re.compile("[A-Za-z0-9][A-Za-z0-9_.-]{0,999}")


class Start(NamedTuple):
    """Holds all that one process of an agent is started from."""

    program: Sequence[str]  # What `Agent.find` gave.
    options: Options
    conversation: str | None  # The one to resume.
    env: Env
    folder: Path  # The worker's private folder, for any file that the process needs. Never write to the project.
    confinement: Confinement | None = None


class Command(NamedTuple):
    """Holds the command line that starts an agent's process."""

    argv: list[str]
    cwd: str
    env: Env = {}  # Added to the worker's.


class Agent(abc.ABC):
    """Knows how to find, start and talk to one agent program. It keeps no state."""

    takes: ClassVar[frozenset[Option]]
    starts_for_free = False  # Known to spend no quota before its first prompt, so it may be started early.
    answers_for_quota = False  # It tells its quota windows to `ask_for_quota`, and not in its turns.
    reports_cost = False  # It gives a cost at the end of each turn, whatever the model.

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def find(self, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
        """Return the checked program, with any arguments that the settings give it.

        This blocks, and raises BadInput.
        """

    @abc.abstractmethod
    def command(self, start: Start) -> Command:
        """Return the command that starts a process. This blocks, and raises BadInput or OSError.

        `launch` calls it too, to refuse early what cannot work.
        """

    @abc.abstractmethod
    def dialogue(self, prompt_context: PromptContext) -> Dialogue: ...

    @abc.abstractmethod
    def resume_command(self, program: Sequence[str], conversation: str) -> str | None:
        """Return the command with which a person resumes the conversation in the worker's folder, if there is one."""

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        """Return what its own process needs when it is confined. `folder` is as in `Start`."""
        return AgentAccess()

    def clear_up(self, folder: Path, env: Env) -> None:
        """Remove what `command` wrote, and nothing else."""
        return

    def check_prompt(self, text: str) -> None:
        """Raise BadInput if the agent would refuse or silently cut this prompt."""
        if not text.strip():
            raise BadInput(EMPTY_PROMPT)

    def acts_of(self, call: Payload) -> list[Act]:
        """Return what a call that one of the `tool_hooks` shows could change."""
        return []

    def quota_group(self, model: str | None) -> str:
        """Return the name of the quota that this model shares with the agent's other models."""
        return self.name

    def model_quota_group(self, model: str | None) -> str:
        """Return the name of the quota that this model has to itself, for a failure with `one_model`."""
        return f"{self.quota_group(model)} {model or 'default model'}"

    async def ask_for_quota(self, program: Sequence[str], env: Env) -> list[tuple[str, Window]]:
        """Return its quota windows, each after its `quota_group`, without spending any. This raises BadInput."""
        return []

    def is_open(self, conversation: str, env: Env) -> bool:
        """Return whether some process is known to have this conversation open."""
        return False

    def how_to_search(self, conversation: str, env: Env) -> str | None:
        """Return a shell command with which the next conversation can search this one, with WORD for what it seeks."""
        return None

    def transcript(self, conversation: str, env: Env) -> Transcript | None:
        """Return the agent's record of the conversation, if its output lags behind its model calls or omits some."""
        return None


def find_program(agent: str, configured: Sequence[str], env: Env, cwd: str) -> list[str]:
    """Return the command that the settings give, or else the program of the agent's name."""
    wanted, *arguments = configured or [agent]
    if found := locate(wanted, env, cwd):
        return [found, *arguments]
    raise BadInput(
        f"cannot find the program {wanted!r}. Install it, or give its `command` under [agents.{agent}] in config.toml."
    )


def is_conversation_id(text: str) -> bool:
    """Return whether the text can name a conversation, which goes into paths and commands."""
    return _CONVERSATION_ID.fullmatch(text) is not None


def is_locked(path: Path) -> bool:
    """Return whether some process holds an `flock` on the file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def search_command(folder: Path, files: str) -> str:
    """Return a command for `Agent.how_to_search` that shows only the text around each match."""
    return f"{shlex.join(['grep', '-rhoiE', '.{0,200}WORD.{0,200}', f'--include={files}', str(folder)])} | head -n 20"


def version_of(program: Sequence[str], env: Env) -> str:
    """Ask the program for its version. This blocks, and raises BadInput."""
    answer = programs.run_blocking([*program, "--version"], env, timeout=20)
    if answer.returncode or not (found := re.search(r"\d+\.\d+\.\d+", answer.stdout)):
        said = one_line(answer.stderr or answer.stdout) or "nothing"
        raise BadInput(
            f"`{shlex.join(program)} --version` gave no version ({said}). Check that it is the right program."
        )
    return found[0]


def locate(wanted: str, env: Env, cwd: str, also_in: Sequence[str] = ()) -> str | None:
    """Return a program's absolute path, as the caller's shell would find it."""
    path = os.pathsep.join(os.path.join(cwd, folder) for folder in (*os.get_exec_path(env), *also_in))
    found = shutil.which(os.path.join(cwd, wanted) if os.sep in wanted else wanted, path=path)
    return os.path.normpath(found) if found else None
