"""This module tries confinement in a real folder. A version number would not do, since some file systems defeat it."""

import contextlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from agyd.core.sandbox import wrapping
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import Conflict
from agyd.system import programs
from agyd.text import one_line

# $1 is a new file in its folder, or empty if even the user cannot write there. $2 is a file that is closed to it.
_SCRIPT = """
[ -z "$1" ] || { true >"$1" && true <"$1"; } || { echo "a confined process cannot write in ${1%/*}"; exit; }
if { true <"$2" || true >>"$2"; } 2>/dev/null; then echo "the system does not enforce it"; else echo works; fi
"""


def try_out(confinement: Confinement, env: Mapping[str, str]) -> None:
    """Raise Conflict, with the way round, unless a confined process can work in its folder and is kept in it."""
    if why := why_not(confinement, env):
        raise Conflict(
            f"agyd cannot confine workers here: {why}. Nothing was started. "
            "To let them do all that you can, add `--unconfined`, or set `workers.confine = false`."
        )


def why_not(confinement: Confinement, env: Mapping[str, str]) -> str:
    """Return why this confinement does not work, or "" if it does. Its folder must exist."""
    name = f".agyd-trial-{secrets.token_hex(4)}"
    inside, outside = Path(confinement.folder, name), Path(confinement.private, name)
    try:
        why: str = wrapping.mechanism.why_unusable()
        if why:
            return why
        written = str(inside) if os.access(confinement.folder, os.W_OK) else ""
        argv, confined_env = wrapping.wrap(confinement, ["/bin/sh", "-c", _SCRIPT, "sh", written, str(outside)], env)
        outside.touch()
        done = programs.run_blocking(argv, confined_env, timeout=30, cwd=confinement.folder)
    except OSError as error:
        return str(error)
    finally:
        for path in (inside, outside):
            with contextlib.suppress(OSError):
                path.unlink()
    return "" if done.stdout == "works\n" else one_line(done.stdout or done.stderr or "the trial ended with no word")
