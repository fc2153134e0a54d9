"""This module finds agy, checks it, and builds the command lines that start it."""

import math
import os
import shlex
import unicodedata
from collections.abc import Mapping, Sequence

from agyd.agents.base import EMPTY_PROMPT, locate, version_of
from agyd.agents.dialogue import Options
from agyd.core.caching import cached_briefly
from agyd.core.paths import home_of
from agyd.protocol.errors import BadInput

OLDEST_VERSION = "1.1.15"  # The first to read prompts from a stream.
MAX_PROMPT_BYTES = 160_000  # The longest seen to arrive whole. agy cuts longer ones without a word.
_NO_TIMEOUT = 30 * 86_400  # Older builds default to five minutes, and take 0 to mean at once.
_OUR_FLAGS = {"p", "print", "prompt", "i", "prompt-interactive", "c", "continue", "conversation"}
_OUR_FLAGS |= {"input-format", "output-format", "print-timeout", "dangerously-skip-permissions"}


def find(env: Mapping[str, str], cwd: str, wanted: str = "agy") -> str:
    wanted = env.get("AGY_BIN") or wanted
    if found := locate(wanted, env, cwd, also_in=[str(home_of(env) / ".gemini/bin")]):  # The desktop app's place.
        return found
    raise BadInput(
        f"cannot find the program {wanted!r}. Install the Antigravity CLI, or name it in AGY_BIN. "
        'For another agent, add `--with claude` or the like; in a plan, `with = "claude"`.'
    )


@cached_briefly  # A board launches several workers at once.
def checked_version(program: str, env: Mapping[str, str], arguments: Sequence[str] = ()) -> str:
    """Return agy's version, or raise BadInput if it is too old. This blocks while agy answers."""
    version = version_of([program, *arguments], env)
    if _numbers(version) < _numbers(OLDEST_VERSION):
        raise BadInput(f"agy {version} is too old: agyd needs {OLDEST_VERSION} or later. Run `agy update`.")
    return version


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def check_prompt(text: str) -> str:
    """Return the prompt, or raise BadInput if agy would cut it or find it empty."""
    size = len(text.encode())
    if size > MAX_PROMPT_BYTES:
        raise BadInput(
            f"the prompt is {size:,} bytes, and agy silently cuts those over {MAX_PROMPT_BYTES:,}. "
            "Put it in a file and tell the worker to read that."
        )
    # agy drops control and format characters, so they do not count as text.
    if all(unicodedata.category(character)[0] in "CZ" for character in text):
        raise BadInput(EMPTY_PROMPT)
    return text


def split_extra(arguments: Sequence[str], cwd: str) -> tuple[list[str], list[str]]:
    """Return the folders that the user's own arguments add, and the rest of those arguments."""
    folders, rest, words = [], [], iter(arguments)
    for argument in words:
        flag, equals, value = argument.lstrip("-").partition("=") if argument.startswith("-") else ("", "", "")
        if flag in _OUR_FLAGS:
            raise BadInput(f"agyd sets agy's {argument} itself. Leave it out; `launch --help` has the options.")
        if flag != "add-dir":
            rest.append(argument)
        elif (given := value if equals else next(words, "")) and os.path.isdir(folder := os.path.join(cwd, given)):
            folders.append(os.path.realpath(folder))
        else:
            raise BadInput(f"--add-dir {given!r} is not a folder, seen from {cwd}. Create it, or check the path.")
    return folders, rest


def headless(program: Sequence[str], options: Options, folders: Sequence[str], conversation: str | None) -> list[str]:
    argv = [*program, "--input-format", "stream-json", "--output-format", "stream-json"]
    argv += ["--disable-slash-commands", "--print-timeout", f"{math.ceil(options.turn_timeout or _NO_TIMEOUT)}s"]
    if options.skips_permissions:
        argv.append("--dangerously-skip-permissions")
    for flag, value in (
        *(("--add-dir", folder) for folder in folders),
        ("--conversation", conversation),
        ("--model", options.model),
        ("--effort", options.effort),
        ("--agent", options.persona),
    ):
        if value:
            argv += [flag, value]
    return argv


def interactive(conversation: str) -> str:
    return shlex.join(["agy", "--conversation", conversation])
