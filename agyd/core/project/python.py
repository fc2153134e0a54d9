"""This module describes a Python environment of the user's: its interpreter, its folders, and what is installed."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

import msgspec

from agyd.core.project.redirection import is_checkout_code, is_python_prefix
from agyd.protocol.errors import Conflict
from agyd.system import programs

_TIMEOUT = 60
_DESCRIBE_ITSELF = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import json, os, site, sysconfig
user = bool(site.ENABLE_USER_SITE)
sites = site.getsitepackages() + [site.getusersitepackages()] * user
scripts = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")] + [site.getuserbase() + "/bin"] * user
print("\\n" + json.dumps({
    "prefix": sys.prefix,
    "base": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "version": "%d.%d.%d" % sys.version_info[:3],
    "library": os.path.basename(sysconfig.get_path("stdlib")),
    "sites": sorted(set(sites), key=lambda each: (sys.path + sites).index(each)),
    "script_folders": scripts,
}))
"""


class PythonEnvironment(msgspec.Struct, frozen=True):
    """What an interpreter says of itself."""

    prefix: str
    base: str  # The real interpreter, outside any virtual environment.
    version: str
    library: str  # The name of its folder under lib/, such as python3.12.
    sites: tuple[str, ...]  # Its package folders, in the order in which it searches them.
    script_folders: tuple[str, ...]

    @property
    def is_virtual(self) -> bool:
        """Whether it is a virtual or a conda environment, and not the system's Python."""
        return is_python_prefix(Path(self.prefix))


class InstalledCopy(NamedTuple):
    """The project as `pip install .` leaves it: a copy of the checkout's code, which no commit changes."""

    name: str
    source: Path | None  # The folder of the checkout from which its modules can be imported, if there is one.


class _Origin(msgspec.Struct):
    """A distribution's direct_url.json."""

    url: str
    dir_info: dict[str, object] | None = None


def search_folders(env: Mapping[str, str], variable: str = "PATH") -> list[Path]:
    """Return the absolute entries of a search path, each once."""
    entries = dict.fromkeys(env.get(variable, "").split(os.pathsep))
    return [Path(entry) for entry in entries if os.path.isabs(entry)]


def find_python(env: Mapping[str, str], checkout: Path) -> PythonEnvironment | None:
    """Describe the first Python on the user's PATH, or return None if there is none that works."""
    for folder in search_folders(env):
        for name in ("python3", "python"):
            if os.access(folder / name, os.X_OK):
                return describe(folder / name, env, checkout)
    return None


def describe(interpreter: Path, env: Mapping[str, str], checkout: Path) -> PythonEnvironment | None:
    """Ask the interpreter about itself. It runs in the checkout, where a tool such as pyenv chooses the version."""
    asked_with = frozenset((name, value) for name, value in env.items() if name != "PYTHONPATH")
    return _ask(interpreter, asked_with, checkout, changed_at(interpreter.parent, checkout))


@functools.lru_cache(maxsize=64)
def _ask(
    interpreter: Path, env: frozenset[tuple[str, str]], checkout: Path, _changed_at: str
) -> PythonEnvironment | None:
    answer = programs.run_blocking([str(interpreter), "-B", "-c", _DESCRIBE_ITSELF], dict(env), _TIMEOUT, str(checkout))
    if answer.returncode == programs.TIMED_OUT:
        raise Conflict(f"{interpreter} does not start ({answer.stderr}). Repair it, or take it off PATH.")
    try:
        return msgspec.json.decode(answer.stdout.rstrip().rpartition("\n")[2], type=PythonEnvironment)
    except msgspec.DecodeError:
        return None


def changed_at(*folders: str | Path) -> str:
    """Return a text that changes whenever a file is added to, or removed from, one of the folders."""
    return " ".join(str(os.stat(folder).st_mtime_ns) for folder in folders if os.path.isdir(folder))


def read(path: Path) -> str:
    """Return a file's text, or nothing if it cannot be read."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def leads_into(prefix: Path, checkout: Path) -> bool:
    """Return whether the environment at `prefix` has an editable install of the checkout. Nothing is run."""
    for site in prefix.glob("lib/*/site-packages"):
        lines = [line for file in site.glob("*.pth") for line in read(file).splitlines()]
        if any(is_checkout_code(line, checkout) for line in lines) or any(_installed_from(site, checkout)):
            return True
    return False


def installed_copies(python: PythonEnvironment, checkout: Path) -> Iterator[InstalledCopy]:
    """Find the distributions that were built from the checkout, and are not editable."""
    for site in python.sites:
        for metadata, built_from, origin in _installed_from(Path(site), checkout):
            if origin.dir_info and origin.dir_info.get("editable"):
                continue
            files = [line.partition(",")[0] for line in read(metadata / "RECORD").splitlines()]
            modules = [file for file in files if file.endswith(".py") and not file.startswith("..")]
            is_folder = origin.dir_info is not None
            project = built_from if is_folder else checkout
            roots = [project / name for name in ("src", "", "lib", "python")]
            source = next((root for root in roots if any((root / module).exists() for module in modules)), None)
            if source or is_folder:  # A wheel with other code in it is a dependency that is kept in the checkout.
                yield InstalledCopy(metadata.name.partition("-")[0], source)


def _installed_from(site: Path, checkout: Path) -> Iterator[tuple[Path, Path, _Origin]]:
    for file in _origin_files(site, changed_at(site)):
        with contextlib.suppress(msgspec.DecodeError):
            origin = msgspec.json.decode(read(file), type=_Origin)
            url = urlparse(origin.url)
            if url.scheme == "file" and is_checkout_code(path := Path(unquote(url.path)), checkout):
                yield file.parent, path, origin


@functools.lru_cache(maxsize=256)
def _origin_files(site: Path, _changed_at: str) -> list[Path]:
    return list(site.glob("*.dist-info/direct_url.json"))
