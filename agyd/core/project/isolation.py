"""This module works out the environment in which a command or an agent runs in a copy of the checkout."""

import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core.project.overlay import Overlay
from agyd.core.project.private_folder import PrivateFolder
from agyd.core.project.python import PythonEnvironment, changed_at, describe, find_python, leads_into, search_folders
from agyd.core.project.redirection import Redirection, is_python_prefix
from agyd.protocol.errors import Conflict

# Each of these would send an installer to one of the user's environments, whichever is active.
_INSTALL_TARGET = re.compile(r"VIRTUAL_ENV|UV_(PROJECT_ENVIRONMENT|SYSTEM_PYTHON)|PIP_(PREFIX|TARGET|ROOT|USER|PYTHON)")
_MAKES_ENVIRONMENT = re.compile(r"\buv\s+venv\b|-m\s*venv\b|\bvirtualenv\s")
_SEED_PACKAGES = ("pip-", "setuptools-", "wheel-")
_ONE_AT_A_TIME = threading.Lock()  # An author and its reviewer may start in one copy at once.


def isolate(env: Mapping[str, str], checkout: str, copy: str, command: str = "") -> dict[str, str]:
    """Return `env` as it must be in `copy`, the top folder of a clone of `checkout`. It blocks, and is safe to repeat.

    `command` is the shell command that will run, if there is one. Raises Conflict for what cannot be redirected.
    """
    with _ONE_AT_A_TIME:
        return _Isolation(env, checkout, copy).apply(command)


class _Isolation:
    """Changes a copy of the user's variables step by step, and makes the files that the new values name."""

    def __init__(self, env: Mapping[str, str], checkout: str, copy: str) -> None:
        self._original = env
        self._redirection = Redirection(checkout, copy, env.get("HOME", "/"))
        self._private = PrivateFolder(self._redirection.copy)
        self._env = self._redirection.variables(
            {name: value for name, value in env.items() if not _INSTALL_TARGET.fullmatch(name)}
        )

    def apply(self, command: str) -> dict[str, str]:
        """Take every step, and return the variables. Each step puts its folder first on PATH, so later ones win."""
        self._redirect_node()
        self._redirect_linked_programs()
        overlay = self._activate_overlay()
        if own := self._own_environment(overlay):
            self._activate(own)
        elif _MAKES_ENVIRONMENT.search(command) and not (self._redirection.copy / ".venv").is_symlink():
            # uv installs into `.venv` only while no other environment is active.
            self._env.pop("VIRTUAL_ENV", None)
            self._env.pop("CONDA_PREFIX", None)
            self._prepend("PATH", self._redirection.copy / ".venv/bin")
        return self._env

    def _prepend(self, variable: str, folder: Path) -> None:
        rest = self._env.get(variable, os.defpath if variable == "PATH" else "")
        self._env[variable] = f"{folder}{os.pathsep}{rest}" if rest else str(folder)

    def _activate(self, prefix: Path) -> None:
        self._env["VIRTUAL_ENV"] = str(prefix)
        self._prepend("PATH", prefix / "bin")
        if "CONDA_PREFIX" in self._env:
            self._env["CONDA_PREFIX"] = str(prefix)
        if "UV_PROJECT_ENVIRONMENT" in self._original:
            self._env["UV_PROJECT_ENVIRONMENT"] = str(prefix)

    def _activate_overlay(self) -> Path | None:
        if "/" in self._env.get("UV_PYTHON", ""):  # It names an interpreter, and not a version.
            del self._env["UV_PYTHON"]
        if not (python := find_python(self._original, self._redirection.checkout)):
            return None
        overlay = self._overlay("python", python)
        if python.is_virtual or "CONDA_PREFIX" in self._env:
            self._activate(overlay.prefix)
        else:  # A tool such as Poetry goes on making an environment of its own.
            self._prepend("PATH", overlay.bin)
        return overlay.prefix

    def _overlay(self, name: str, python: PythonEnvironment) -> Overlay:
        overlay = Overlay(self._private.path / name, python, self._redirection, self._private)
        overlay.update(self._original)
        if (interpreters := Path(python.base).parent) not in search_folders(self._env):
            self._env["PATH"] += f"{os.pathsep}{interpreters}"  # A sandbox lets a command read what is on its PATH.
        return overlay

    def _own_environment(self, overlay: Path | None) -> Path | None:
        """Return the Python environment that a set-up has made in the copy, if there is one."""
        copy = self._redirection.copy
        with os.scandir(copy) as entries:
            folders = sorted(entry.name for entry in entries if entry.is_dir())
        for prefix in (copy / name for name in (".venv", "venv", *folders)):
            if not is_python_prefix(prefix) or not os.path.exists(prefix / "bin/python"):
                continue
            if not prefix.resolve().is_relative_to(copy):
                if leads_into(prefix, self._redirection.checkout):
                    raise _linked_error(prefix, 'setup = "python -m venv .venv && .venv/bin/pip install -e ."')
            # A set-up may make one and never activate it, so that its installs went into the overlay.
            elif _has_packages(prefix) or not (overlay and _has_packages(overlay)):
                return prefix
        return None

    def _redirect_linked_programs(self) -> None:
        folder = self._private.path / "bin"
        for name, program in _linked_programs(self._original, self._redirection.checkout):
            if twin := self._redirection.code(program) or self._twin_of_tool(program):
                self._private.link(folder / name, twin)
        if folder.exists():
            self._prepend("PATH", folder)

    def _twin_of_tool(self, program: Path) -> Path | None:
        """Redirect a program that `pipx install --editable` or `uv tool install --editable` made from the checkout."""
        prefix, checkout = program.parent.parent, self._redirection.checkout
        if not os.path.exists(prefix / "pyvenv.cfg") or not leads_into(prefix, checkout):
            return None
        python = describe(prefix / "bin/python", self._original, checkout)
        return self._overlay(f"tools/{prefix.name}", python).bin / program.name if python else None

    def _redirect_node(self) -> None:
        shadows = self._private.path / "node_modules"
        for folder in search_folders(self._original, "NODE_PATH"):
            for name, package in _linked_packages(folder):
                if moved := self._redirection.code(package):
                    self._private.link(shadows / name, moved)
        if shadows.exists():
            self._prepend("NODE_PATH", shadows)

        own = self._redirection.copy / "node_modules"
        for name, package in _linked_packages(own):
            if self._redirection.code(package):
                raise _linked_error(own / name, 'setup = "npm ci"')

        if "NVM_DIR" not in self._env:  # nvm refuses to work with this variable.
            self._env.pop("NPM_CONFIG_PREFIX", None)
            self._env["npm_config_prefix"] = str(self._private.path / "npm")  # For `npm link` and `npm install -g`.
            self._private.write(self._private.path / "npm/lib/.keep", "")  # npx fails without this folder.
            self._prepend("PATH", self._private.path / "npm/bin")


def _linked_programs(env: Mapping[str, str], checkout: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the real file of each program on PATH that is a link to the checkout or to a Python tool."""
    folders = search_folders(env)
    for number, folder in enumerate(folders):
        for name, target in _links_to_code(folder, changed_at(folder), checkout):
            if not any(os.access(f"{earlier}/{name}", os.X_OK) for earlier in folders[:number]):
                yield name, target


@functools.lru_cache(maxsize=256)
def _links_to_code(folder: Path, changed_at: str, checkout: Path) -> list[tuple[str, Path]]:
    """List the links that matter. The hundreds of others that a system has would slow down every command."""
    return [
        (name, target)
        for name, target in _links_in(folder, changed_at)
        if target.is_relative_to(checkout) or os.path.exists(target.parent.parent / "pyvenv.cfg")
    ]


def _linked_packages(node_modules: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the real place of each package, or program in `.bin`, that `npm link` has linked."""
    for folder in (node_modules, node_modules / ".bin", *node_modules.glob("@*")):
        for name, target in _links_in(folder, changed_at(folder)):
            yield str((folder / name).relative_to(node_modules)), target


@functools.lru_cache(maxsize=256)
def _links_in(folder: Path, _changed_at: str) -> list[tuple[str, Path]]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_symlink() and "/" in os.readlink(entry)]
    except OSError:
        return []
    return [(name, Path(os.path.realpath(folder / name))) for name in names]


def _has_packages(prefix: Path) -> bool:
    installed = prefix.glob("lib/*/site-packages/*.dist-info")
    return any(not metadata.name.startswith(_SEED_PACKAGES) for metadata in installed)


def _linked_error(link: Path, remedy: str) -> Conflict:
    return Conflict(
        f"{link} is a link that leads into your checkout, so the checkout's code would be run, and not this copy's. "
        f"Have the set-up install it instead, as in: {remedy}"
    )
