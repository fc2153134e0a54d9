"""This module lists the programs of a Python environment that an overlay needs its own copy of."""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from agyd.core.project.python import PythonEnvironment, changed_at, read
from agyd.core.project.redirection import is_checkout_code, is_python_prefix, names_checkout_code

_OWN_PROGRAMS = re.compile(r"(python|pypy)[\d.t]*|[Aa]ctivate.*|deactivate.*")
# The second form is for an interpreter whose path is long, has a space, or is worked out from the script's.
_SHEBANG = re.compile(rb"#!\s*(?P<interpreter>/\S*/(python|pypy)[\d.t]*)\s|#!/bin/sh\n'''exec' .*(python|pypy)")


class Program(NamedTuple):
    """One program of the user's environment."""

    path: Path
    is_script: bool  # It names the user's interpreter, which it would start.
    names_checkout: bool = False  # `setup.py develop` puts a path in its scripts.


def programs_of(python: PythonEnvironment, checkout: Path, env: Mapping[str, str]) -> list[Program]:
    """List the programs that the user's PATH finds in the environment. They are read again only after an install."""
    return _programs(python, checkout, env.get("PATH", ""), changed_at(*python.script_folders))


@functools.lru_cache(maxsize=64)
def _programs(python: PythonEnvironment, checkout: Path, search_path: str, _changed_at: str) -> list[Program]:
    return [each for each in _candidates(python, checkout) if not _is_shadowed(each.path, search_path)]


def _candidates(python: PythonEnvironment, checkout: Path) -> Iterator[Program]:
    for folder in dict.fromkeys(python.script_folders):
        for path in Path(folder).glob("*"):
            if _OWN_PROGRAMS.fullmatch(path.name) or is_checkout_code(path, checkout) or not path.is_file():
                continue
            if _is_script(path, python):
                yield Program(path, is_script=True, names_checkout=names_checkout_code(read(path), checkout))
            elif (path.parents[1] / "pyvenv.cfg").exists():  # `python -m ruff` looks for it beside the interpreter.
                yield Program(path, is_script=False)


def _is_script(program: Path, python: PythonEnvironment) -> bool:
    if not os.access(program, os.R_OK | os.X_OK):
        return False
    with program.open("rb") as file:
        shebang = _SHEBANG.match(file.read(1024))
    if not shebang or not shebang["interpreter"]:
        return bool(shebang)
    interpreter = Path(os.fsdecode(shebang["interpreter"]))
    prefix = interpreter.parents[1]
    if is_python_prefix(prefix):
        return prefix.resolve() == Path(python.prefix).resolve()
    return os.path.realpath(interpreter) == python.base


def _is_shadowed(program: Path, search_path: str) -> bool:
    """Return whether the user's PATH finds another program of that name. One of pyenv's shims leads to this one."""
    found = shutil.which(program.name, path=search_path)
    return found is not None and Path(found).parent.name != "shims" and not os.path.samefile(found, program)
