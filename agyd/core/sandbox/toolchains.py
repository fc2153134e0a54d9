"""This module finds what a confined process needs to read in the user's home: visible folders, and toolchains.

Settings for pip and uv are read where they are, unless they have a login. Then a copy without the login is given.
"""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from agyd.core.project.redirection import is_python_prefix
from agyd.core.sandbox.policy import is_within, may_write
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env

# The hidden paths that a private home links to. With /* it links to each entry, so that a tool can add its own there.
_TOOLS = (
    *(".local/bin/*", ".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/claude"),
    *(".local/share/uv/python/*", ".local/share/uv/tools/*", ".local/share/mise", ".local/share/fnm"),
    *(".pyenv", ".rbenv", ".nvm", ".volta", ".asdf", ".sdkman", ".rustup", ".bun/bin", ".deno/bin"),
    *(".cargo/bin/*", ".cargo/env", ".cargo/config.toml", ".cache/ms-playwright/*", ".tool-versions"),
    *(".config/pip", ".pip", ".config/uv", ".config/mise"),
    *(".config/go", ".config/git/ignore", ".config/git/attributes"),
)
_MOVED_BY = {
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".cargo": "CARGO_HOME",
}
_NOT_VISIBLE = ("snap",)  # It holds the profiles of browsers.
# Each of these names places from which programs, libraries or certificates are read.
_NAMING_PLACES = (
    *("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV"),
    *("CONDA_PREFIX", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    "AGYD_STAND_IN_SCRIPT",
)
_NAMING_SETTINGS = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE")
_SETTINGS_FILES = {".config/pip": "pip.conf", ".pip": "pip.conf", ".config/uv": "uv.toml"}  # By folder in the home.
_LOGIN = re.compile(rb"""(https?://|socks\w+://|^proxy\s*[=:]\s*)[^/\s"']*@""", re.IGNORECASE | re.MULTILINE)
_BESIDE_SETTINGS = ("*.pem", "*.crt", "*.cer", "*.txt", ".python-version")  # What pip and uv may need from there.
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")  # Not all that is there, which may be keys.


def links(confinement: Confinement, env: Env) -> dict[str, str]:
    """Map each name that the private home should have to the user's path that it leads to."""
    home = confinement.user_home
    with contextlib.suppress(OSError):
        visible = [name for name in os.listdir(home) if not name.startswith(".") and name not in _NOT_VISIBLE]
        found = {name: f"{home}/{name}" for name in visible if f"{home}/{name}" not in confinement.closed}
        return found | dict(_tools(home, env, copies(confinement, env)))
    return {}


def _tools(home: str, env: Env, copied: Collection[str]) -> Iterator[tuple[str, str]]:
    for pattern in _TOOLS:
        name = pattern.removesuffix("/*")
        source = _place_of(name, home, env)
        if not os.path.exists(source):
            continue
        if any(is_within(each, name) for each in copied):
            entries = (entry for kind in _BESIDE_SETTINGS for entry in glob.glob(kind, root_dir=source))
            yield from ((f"{name}/{entry}", f"{source}/{entry}") for entry in entries)
        elif name == pattern:
            yield name, source
        else:
            yield from ((f"{name}/{entry}", f"{source}/{entry}") for entry in glob.glob("*", root_dir=source))


def copies(confinement: Confinement, env: Env) -> dict[str, bytes]:
    """Map names in the private home to the settings that have a login, without it. Allowed files need no copy."""
    usual = (f"{folder}/{file}" for folder, file in _SETTINGS_FILES.items())
    sources = {name: _place_of(name, confinement.user_home, env) for name in usual}
    sources |= {_copy_for(name): env[name] for name in _NAMING_SETTINGS if os.path.isabs(env.get(name, ""))}
    allowed = [*confinement.allowed.read, *confinement.allowed.write]
    closed = {n: path for n, path in sources.items() if not any(is_within(os.path.realpath(path), a) for a in allowed)}
    return {name: copy for name, path in closed.items() if (copy := _copy_without_login(path))}


def _copy_without_login(path: str) -> bytes | None:
    """Return a file of settings without the logins in its addresses, or None if it has none."""
    try:
        copy, logins = _LOGIN.subn(rb"\1", Path(path).read_bytes() if Path(path).is_file() else b"")
    except OSError:
        return None
    return copy if logins else None


def naming_copies(confinement: Confinement, env: Env, *, own_home: bool) -> dict[str, str]:
    """Return the variables that send pip and uv to the copies of their settings, where they would not look."""
    made, home = copies(confinement, env), confinement.home
    found = {name: f"{home}/{_copy_for(name)}" for name in _NAMING_SETTINGS if _copy_for(name) in made}
    return found if own_home or not made else found | {"XDG_CONFIG_HOME": f"{home}/.config"}


def _copy_for(variable: str) -> str:
    return f".config/{variable.lower()}"


def _place_of(name: str, home: str, env: Env) -> str:
    for usual, variable in _MOVED_BY.items():
        if is_within(name, usual) and os.path.isabs(env.get(variable, "")):
            return env[variable] + name.removeprefix(usual)
    return f"{home}/{name}"


def readable(confinement: Confinement, env: Env, linked: Mapping[str, str], *programs: str) -> list[str]:
    """List the real paths to open for reading, so that the links, PATH, the programs and agyd itself all work."""

    def is_closed(path: str) -> bool:
        return any(is_within(path, each) for each in (confinement.user_home, *confinement.closed))

    # A visible link may lead to a hidden folder, which stays closed.
    found = [path for name, path in linked.items() if name.startswith(".") or not os.path.islink(path)]
    found += [path for name in _NAMING_PLACES for path in env.get(name, "").split(os.pathsep)]
    settings = (env.get(name, "") for name in _NAMING_SETTINGS)
    found += [path for path in settings if not _copy_without_login(path)]
    found += [sys.prefix, sys.base_prefix, str(Path(__file__).parents[3])]
    for folder in os.get_exec_path(env):
        if is_closed(os.path.realpath(folder)):
            found += [folder, *_beside(folder)]
    for program in programs:
        found += _installation_of(os.path.realpath(program))
    real = {path: os.path.realpath(path) for path in found if os.path.isabs(path) and os.path.exists(path)}
    wanted = (target for path, target in real.items() if is_closed(target) and _may_open(path, target, confinement))
    return list(dict.fromkeys(wanted))


def _may_open(path: str, target: str, confinement: Confinement) -> bool:
    """Return whether to open the target of a path. A worker's link opens only a Python environment, as for `.venv`."""
    if path == target or not _has_workers_link(Path(path), confinement):
        return True
    return is_python_prefix(Path(target)) or is_python_prefix(Path(target).parent)


def _has_workers_link(path: Path, confinement: Confinement) -> bool:
    """Return whether the path leads through a link that a confined process could have made."""
    links_on_it = (each for each in (path, *path.parents) if each.is_symlink())
    return any(
        may_write(confinement, os.path.realpath(link.parent))
        or _has_workers_link(link.parent / link.readlink(), confinement)
        for link in links_on_it
    )


def _beside(programs: str) -> list[str]:
    above, name = os.path.split(programs.rstrip("/"))
    if name == ".bin":
        return [above]  # It is node_modules.
    return [f"{above}/{each}" for each in _BESIDE_PROGRAMS] if name == "bin" else []


def _installation_of(program: str) -> list[str]:
    above, found, _ = program.partition("/node_modules/")
    return [above + found] if found else [program, *_beside(os.path.dirname(program))]
