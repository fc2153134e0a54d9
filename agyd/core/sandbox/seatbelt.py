"""This module turns a policy into the command line that enforces it on macOS. No Mac has run it.

It follows the profiles that Gemini CLI and Codex give to `sandbox-exec`. The last rule that matches decides.
"""

import os
from collections.abc import Iterable

from agyd.core.sandbox.policy import Policy

HAS_LAYERS = False  # Sandboxes do not nest there, and the Keychain is found through the real home.

_PROGRAM = "/usr/bin/sandbox-exec"
_DEVICES = r'(regex #"^/dev/(null|zero|u?random|ptmx|tty.*|fd/.*|std(out|err)|dtracehelper)$")'
_NAME_SERVICES = ("/private/var/run/mDNSResponder", "/private/var/run/syslog")


def why_unusable() -> str:
    """Return why nothing can be confined on this machine, or "" if that may work."""
    return "" if os.access(_PROGRAM, os.X_OK) else f"there is no {_PROGRAM}"


def what_stays_open() -> list[str]:
    """List what a confined worker can do here, and could not on Linux."""
    return [
        "reach its agent's folder, login and variables from its commands",
        "read ~/Library and use the Keychain",
        "ask other programs to act, as with `open` or `launchctl`",
    ]


def prefix(policy: Policy) -> list[str]:
    """Return the words that go before a command to confine it."""
    return [_PROGRAM, "-p", profile(policy), "--"]


def profile(policy: Policy) -> str:
    """Return the policy as a profile for `sandbox-exec`."""
    reading = [*(("deny", path) for path in policy.closed), *(("allow", path) for path in policy.read)]
    reading.sort(key=lambda rule: len(rule[1]))  # A rule for a path must follow those for the folders above it.
    sockets = (f"(remote unix-socket {each})" for each in _subpaths([*policy.sockets, *_NAME_SERVICES]))
    new_folders = (f"(require-all {each} (vnode-type DIRECTORY))" for each in _subpaths(policy.new_folders))
    rules = [
        "(version 1)",
        "(allow default)",
        *(f"({verdict} file-read-data {_subpath(path)})" for verdict, path in reading),
        "(allow file-read-data (vnode-type DIRECTORY))",
        "(deny file-write*)",
        f"(allow file-read-data file-write* {_DEVICES} {' '.join(_subpaths(policy.write))})",
        *(f"(allow file-write-data {each})" for each in _subpaths(policy.pipes)),
        *(f"(allow file-write-create {each})" for each in new_folders),
        "(deny network-outbound (remote unix-socket))",
        f"(allow network-outbound {' '.join(sockets)})",
        "(deny signal)",
        "(allow signal (target same-sandbox))",
    ]
    return "\n".join(rules)


def _subpaths(paths: Iterable[str]) -> list[str]:
    return [_subpath(os.path.realpath(path)) for path in paths]


def _subpath(path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    return f'(subpath "{escaped}")'
