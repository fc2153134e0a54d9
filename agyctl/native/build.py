"""The wheel's build hook. It compiles client.c and confine.c where it can, and otherwise leaves both to Python."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_HERE = Path(__file__).parent
_ENTRY = _HERE.parent / "entry.py"
_IN_PACKAGE = "agyd/agyctl-native"  # See agyd/core/native_client.py.
_WRAPPER_IN_PACKAGE = "agyd/confine-native"  # See agyd/core/sandbox/landlock.py.


def compile_client(program: Path, *flags: str) -> None:
    """Compile client.c with entry.py's numbers and local commands, or raise OSError or CalledProcessError."""
    entry = runpy.run_path(str(_ENTRY))
    shared = {name: value for name, value in entry.items() if name.isupper() and isinstance(value, int | float)}
    shared["LOCAL"] = '"|{}|"'.format("|".join(entry["LOCAL"]))  # type: ignore[assignment]
    defines = [f"-D{name}={value}" for name, value in shared.items()]
    _compile("client.c", program, *flags, *defines)


def compile_wrapper(program: Path, *flags: str) -> None:
    """Compile the program that confines a command. Raises OSError or CalledProcessError."""
    _compile("confine.c", program, *flags)


def _compile(source: str, program: Path, *flags: str) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    subprocess.run([*compiler, "-std=c11", *flags, "-o", program, _HERE / source], check=True)


class Native(BuildHookInterface[Any]):
    """Adds the compiled client to the wheel if it builds and runs, and otherwise the Python one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        runpy.run_path(str(Path(self.root, "agyd/__init__.py")))  # On Windows, it says where to go instead.
        self._folder = Path(tempfile.mkdtemp())
        program, wrapper = self._folder / "agyctl", self._folder / "confine"
        build_data["shared_scripts"][str(program)] = "agyctl"
        is_compiled = sys.platform == "linux" and self._compile(program, wrapper)
        if is_compiled:
            build_data.update(pure_python=False, tag=f"py3-none-{sysconfig.get_platform().replace('-', '_')}")
        else:
            shutil.copy(_ENTRY, program)
        for built, in_package in ((program, _IN_PACKAGE), (wrapper, _WRAPPER_IN_PACKAGE)):
            if version == "editable":
                Path(self.root, in_package).unlink(missing_ok=True)
                if is_compiled:
                    shutil.copy(built, Path(self.root, in_package))
            elif is_compiled:
                build_data["force_include"][str(built)] = in_package

    def _compile(self, program: Path, wrapper: Path) -> bool:
        try:
            compile_wrapper(wrapper, "-O2", "-s")
            compile_client(program, "-O2", "-s")
            subprocess.run([program, "--holder"], stdin=subprocess.DEVNULL, check=True)  # It runs here, and ends.
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"agyctl will run on Python, since its C client could not be built: {error}")
            return False
        return True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
