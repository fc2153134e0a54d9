"""This module chooses the thin clients: compiled ones, if the wheel was built with a C compiler, or else Python."""

import os
import shlex
import sys
from pathlib import Path

from agyd.core.paths import shipped
from agyd.system import PORTABLE

CHOICE = "AGYD_NATIVE"  # Another build of the compiled client, or none if it is empty.


def native() -> str | None:
    """Return the path of the compiled client, if there is one. Ask each time, since an upgrade may change that."""
    program = os.environ.get(CHOICE, str(Path(__file__).parents[1] / "agyctl-native"))
    return program if os.access(program, os.X_OK) and not PORTABLE else None


def hook_command(event: str) -> str:
    """Return the shell command that an agent runs for a hook event.

    An agent may block the tool if a hook fails, so even a missing interpreter has to end in silence and 0. The Python
    shim runs if the compiled one finds no daemon, or is itself gone.
    """
    shims = [[program, "--hook", event]] if (program := native()) else []
    shims.append([sys.executable, "-I", "-S", str(shipped("hooks") / "shim.py"), event])
    return "".join(f"{shlex.join(shim)} 2>/dev/null || " for shim in shims) + "true"
