"""The builds of agyctl, the hook shim and the holder that a test can run on.

Most tests use what is installed, or the build that AGYD_TEST_CLIENT names. One marked `each_client` runs on both.
"""

import shutil
import sysconfig
from pathlib import Path

import pytest

from agyctl import entry
from agyctl.native.build import compile_client
from agyd.system import PORTABLE

BUILDS = ("python", "sanitized")
# Undefined behaviour traps, so that the address sanitizer logs that too: a hook's stderr goes nowhere.
_SANITIZED = ("-g", "-O1", "-fsanitize=address,undefined", "-fsanitize-undefined-trap-on-error")
_STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror")


def lay_out(build, folder):
    """Fill a folder with commands as a wheel would. Returns the compiled client's path, if there is one."""
    for name in ("python3", "agyd", "agyctl-local"):
        (folder / name).symlink_to(Path(sysconfig.get_path("scripts"), name))
    Path(shutil.copy(entry.__file__, folder / "agyctl-python")).chmod(0o755)
    if build == "python":
        shutil.copy(folder / "agyctl-python", folder / "agyctl")
        return ""
    if PORTABLE or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    compile_client(folder / "agyctl", *_SANITIZED, *_STRICT)
    return str(folder / "agyctl")


def watch(world):
    """Returns a function that gives what the sanitizers have found in this world."""
    world.env["ASAN_OPTIONS"] = f"log_path={world.root}/sanitizer:handle_sigill=1:handle_abort=1"
    return lambda: "".join(path.read_text() for path in world.root.glob("sanitizer.*"))
