"""Finding agy, checking it, and the command lines that start it."""

import math
import os
import re
import shlex
import shutil
import unicodedata
from collections.abc import Mapping, Sequence

from agyd.protocol.errors import BadInput
from agyd.system import programs
from agyd.text import one_line

OLDEST_VERSION = "1.1.15"  # The first to read prompts from a stream.
MAX_PROMPT_BYTES = 160_000  # The longest seen to arrive whole. agy cuts longer ones without a word.
_NO_TIMEOUT = 30 * 86_400  # Older builds default to five minutes, and take 0 to mean at once.
_OUR_FLAGS = {"p", "print", "prompt", "i", "prompt-interactive", "c", "continue", "conversation"}
_OUR_FLAGS |= {"input-format", "output-format", "print-timeout", "dangerously-skip-permissions"}


def find(env: Mapping[str, str], cwd: str) -> str:
    wanted = env.get("AGY_BIN") or "agy"
    path = os.pathsep.join(os.path.join(cwd, folder) for folder in os.get_exec_path(env))
    if found := shutil.which(os.path.join(cwd, wanted) if os.sep in wanted else wanted, path=path):
        return os.path.normpath(found)
    raise BadInput(f"cannot find the program {wanted!r}. Install the Antigravity CLI, or name it in AGY_BIN.")


def checked_version(program: str, env: Mapping[str, str]) -> str:
    """Blocks while agy answers."""
    answer = programs.run_blocking([program, "--version"], env, timeout=20)
    if answer.returncode or not (found := re.search(r"\d+\.\d+\.\d+", answer.stdout)):
        said = one_line(answer.stderr or answer.stdout) or "nothing"
        raise BadInput(f"`{program} --version` gave no version ({said}). Check that AGY_BIN names agy.")
    if _numbers(found[0]) < _numbers(OLDEST_VERSION):
        raise BadInput(f"agy {found[0]} is too old: agyd needs {OLDEST_VERSION} or later. Run `agy update`.")
    return found[0]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def check_prompt(text: str) -> str:
    size = len(text.encode())
    if size > MAX_PROMPT_BYTES:
        raise BadInput(
            f"the prompt is {size:,} bytes, and agy silently cuts those over {MAX_PROMPT_BYTES:,}. "
            "Put it in a file and tell the worker to read that."
        )
    # agy drops control and format characters, so they do not count as text.
    if all(unicodedata.category(character)[0] in "CZ" for character in text):
        raise BadInput("the prompt is empty. Give some text, `-` for stdin, or --file.")
    return text


def check_extra_arguments(arguments: Sequence[str]) -> None:
    for argument in arguments:
        if argument.startswith("-") and argument.lstrip("-").partition("=")[0] in _OUR_FLAGS:
            raise BadInput(f"agyd sets agy's {argument} itself. Leave it out; `launch --help` has the options.")


def headless(
    program: str,
    *,
    folders: Sequence[str],
    conversation: str | None,
    skip_permissions: bool,
    turn_timeout: float,
    model: str | None,
    effort: str | None,
    agent: str | None,
    extra: Sequence[str],
) -> list[str]:
    argv = [program, "--input-format", "stream-json", "--output-format", "stream-json"]
    argv += ["--disable-slash-commands", "--print-timeout", f"{math.ceil(turn_timeout or _NO_TIMEOUT)}s"]
    if skip_permissions:
        argv.append("--dangerously-skip-permissions")
    options = [("--add-dir", folder) for folder in folders]
    for flag, value in (
        *options,
        ("--conversation", conversation),
        ("--model", model),
        ("--effort", effort),
        ("--agent", agent),
    ):
        if value:
            argv += [flag, value]
    return [*argv, *extra]


def interactive(conversation: str) -> str:
    return shlex.join(["agy", "--conversation", conversation])
