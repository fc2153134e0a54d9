"""This module turns a policy into the command line that enforces it on Linux, with Landlock."""

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from agyd.core.sandbox.policy import Policy, is_within
from agyd.system import os_api, programs

CHOICE = "AGYD_CONFINER"  # In the daemon's environment, another build of the wrapper, or the Python one if it is empty.
HAS_LAYERS = True  # A confined process can be confined further, and can be given a home of its own.

# The versions of Landlock that change what is refused.
_MOVES, _TRUNCATION, _DEVICE_CONTROL, _SCOPES, _SOCKET_FILES = 2, 3, 5, 6, 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST = 1, 2, 4, 8
_MAKE_FOLDER, _MAKE_DEVICES = 1 << 7, 1 << 6 | 1 << 11
_TRUNCATE, _CONTROL_DEVICE, _CONNECT = 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE | _LIST
_WRITE = (_CONNECT - 1) & ~_MAKE_DEVICES
_OWN_ABSTRACT_SOCKETS, _OWN_SIGNALS = 1, 2

_DEVICES = ("null", "zero", "full", "tty", "ptmx", "pts", "random", "urandom", "dri", "kfd", "dxg", "nvidia*")
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")  # So that `> /dev/stderr` reaches a gate's log.
_NAME_SERVICES = ("/run/systemd/resolve", "/run/systemd/userdb", "/run/nscd", "/var/lib/sss/pipes")


def _wrapper() -> tuple[str, ...]:
    compiled = os.environ.get(CHOICE, str(Path(__file__).parents[2] / "confine-native"))
    if os.access(compiled, os.X_OK):
        return (compiled,)
    return (sys.executable, "-I", "-S", str(Path(__file__).with_name("wrapper.py")))


@functools.cache
def _version_by(wrapper: tuple[str, ...]) -> int:
    """Ask the wrapper for the kernel's version of Landlock. A failure raises OSError, and so is not remembered."""
    answer = programs.run_blocking(wrapper, os.environ, timeout=30)
    if answer.returncode:
        raise OSError(f"its wrapper does not run ({answer.stderr.strip().splitlines()[-1:]})")
    return int(answer.stdout)


def _version() -> int:
    return _version_by(_wrapper())


def why_unusable() -> str:
    """Return why nothing can be confined on this machine, or "" if that may work."""
    if _version() == 0:
        return "this kernel has no Landlock"
    return "this kernel's Landlock is too old, and Linux 5.19 or later is needed" if _version() < _MOVES else ""


def what_stays_open() -> list[str]:
    """List what a confined worker can do here, and could not on a later kernel."""
    gaps = {
        _TRUNCATION: "empty any of your files (until Linux 6.2)",
        _SCOPES: "send signals to your processes (until Linux 6.12)",
        _SOCKET_FILES: "connect to sockets such as Docker's and ssh-agent's, by their paths (until Landlock 9)",
    }
    return [gap for closed_by, gap in gaps.items() if _version() < closed_by]


def prefix(policy: Policy) -> list[str]:
    """Return the words that go before a command to confine it. Raises OSError where that cannot be done."""
    if why := why_unusable():
        raise OSError(why)
    handled = _known_rights(_version())
    rules = [f"{rights & handled}:{path}" for path, rights in _rules(policy).items() if rights & handled]
    return [*_wrapper(), str(handled), str(_scopes(policy)), str(os_api.confinement_mark()), *rules, "--"]


def _known_rights(version: int) -> int:
    later = {_TRUNCATE: _TRUNCATION, _CONTROL_DEVICE: _DEVICE_CONTROL, _CONNECT: _SOCKET_FILES}
    return _TRUNCATE - 1 + sum(right for right, since in later.items() if version >= since)


def _scopes(policy: Policy) -> int:
    """An inner layer has none, or one of an agent's commands could not stop a server that another had started."""
    if _version() < _SCOPES or policy.is_inner:
        return 0
    return _OWN_SIGNALS if policy.abstract_sockets else _OWN_SIGNALS | _OWN_ABSTRACT_SOCKETS


def _rules(policy: Policy) -> dict[str, int]:
    closed = {*policy.closed, "/dev"}
    granted = [
        (_LIST, ["/"]),
        (_READ, [*_all_but(closed, "/"), *(each for path in policy.read for each in _all_but(closed, path))]),
        (_WRITE, [*policy.write, *_devices(), *_OUTPUTS]),
        (_CONNECT, [*policy.sockets, *_NAME_SERVICES]),
        (_WRITE_FILE | _TRUNCATE, policy.pipes),
        (_MAKE_FOLDER, policy.new_folders),
    ]
    rules: dict[str, int] = {}
    for rights, paths in granted:
        for path in paths:
            rules[path] = rules.get(path, 0) | rights
    return rules


@functools.cache
def _devices() -> list[str]:
    return [str(path) for pattern in _DEVICES for path in Path("/dev").glob(pattern)]


def _all_but(closed: Collection[str], top: str) -> Iterator[str]:
    """Cover `top` but for the closed paths inside it. Landlock can only allow, so that takes all around them."""
    inside = [each for each in closed if each != top and is_within(each, top)]
    if not inside:
        yield top
        return
    with contextlib.suppress(OSError), os.scandir(top) as entries:
        for entry in entries:
            if not entry.is_symlink() and entry.path not in inside:
                yield from _all_but(inside, entry.path)
