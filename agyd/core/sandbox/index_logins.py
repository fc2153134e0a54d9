"""This module keeps the logins in the user's settings for pip and uv from a confined process.

Settings that have no login are read where they are. Those that have one are closed, and a copy without it is given.
"""

import re
from pathlib import Path

VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE")  # Each names a file of settings.
FILES = {".config/pip": "pip.conf", ".pip": "pip.conf", ".config/uv": "uv.toml"}  # By their folders in the home.

_LOGIN = re.compile(rb"""(https?://|socks\w+://|^proxy\s*[=:]\s*)[^/\s"']*@""", re.IGNORECASE | re.MULTILINE)


def copy_without_login(path: str) -> bytes | None:
    """Return a file of settings without the logins in its addresses, or None if it has none."""
    try:
        copy, logins = _LOGIN.subn(rb"\1", Path(path).read_bytes() if Path(path).is_file() else b"")
    except OSError:
        return None
    return copy if logins else None
