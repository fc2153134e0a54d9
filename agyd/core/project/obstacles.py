"""This module finds, before anything is spent, the ways into the checkout that `isolate` cannot redirect."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from agyd.core.project.python import find_python, installed_copies, leads_into, read
from agyd.core.project.redirection import is_checkout_code, is_python_prefix
from agyd.text import one_line

_PATH = r"""(?P<path>"/[^"]*"|'/[^']*'|/[^\s;&|()<>:"']*)"""
_ANY_PATH = re.compile(rf"(?<![\w./}}-]){_PATH}")
_PATH_TO_CODE = re.compile(rf"(?:\b(?:cd|pushd)\s+|\b[A-Z_]*PATH=|\binstall\s+(?:-e|--editable)\s+){_PATH}")
_HOME = re.compile(r"(?<![\w/])~(?=/)|\$HOME\b|\$\{HOME\}")
_INSTALLS = re.compile(r"\bpip[\d.]*\s+(install|uninstall|sync)\b|\bsetup\.py\s+(develop|install)\b")
_INSTALL_LINE = 'setup = "pip install -e ."'


def find_obstacle(env: Mapping[str, str], checkout: str, setup: str | None, commands: Sequence[str]) -> str | None:
    """Return what is in the way, with the line that fixes it, or None if nothing is. It blocks.

    `commands` are the gate and the checks, which must see the commit. `setup` must not change the user's environment.
    """
    top = Path(os.path.realpath(checkout))
    for command in filter(None, [setup, *commands]):
        if obstacle := next(_in_command(command, env.get("HOME", ""), top), None):
            return f"`{one_line(command)}` {obstacle}"
    return None if setup else next(_in_python(env, top), None)


def _in_command(command: str, home: str, checkout: Path) -> Iterator[str]:
    """Yield what is wrong with the paths that a command writes out, which no variable can redirect."""
    command = _HOME.sub(lambda _: home, command)
    for found in _PATH_TO_CODE.finditer(command):
        if is_checkout_code(path := found["path"].strip("'\""), checkout):
            relative = os.path.relpath(os.path.realpath(path), checkout)
            yield f"names {path}, so it would use your checkout and not the commit. Write `{relative}` in its place."
    for found in _ANY_PATH.finditer(command):
        program = Path(found["path"].strip("'\""))
        prefix = program.parent.parent
        if program.parent.name != "bin" or not is_python_prefix(prefix):
            continue
        instead = "leave that line out" if program.name == "activate" else f"write `{program.name}` with no folder"
        remedy = f"Activate {prefix} before you run the plan, and {instead}."
        if _INSTALLS.search(command):
            yield f"would install into your own environment. {remedy}"
        elif leads_into(prefix, checkout):
            yield f"uses an environment that imports your checkout, and not the commit. {remedy}"


def _in_python(env: Mapping[str, str], checkout: Path) -> Iterator[str]:
    if not (python := find_python(env, checkout)):
        return
    remedy = f"so the gate would not test the commit. Add this line to the plan's options: {_INSTALL_LINE}"
    for copy in installed_copies(python, checkout):
        if not copy.source:
            yield f"{python.prefix} has {copy.name} as it was built from your checkout, {remedy}"
    for site in python.sites:
        # meson-python and scikit-build-core import from a build folder, which no commit has.
        for loader in (*Path(site).glob("_*_editable_loader.py"), *Path(site).glob("_*_editable.py")):
            if str(checkout) in read(loader):
                yield f"{loader} imports a build of your checkout, {remedy}"
