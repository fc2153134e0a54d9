"""The wheel's build hook. It compiles client.c where it can, and otherwise leaves `agyctl` to entry.py."""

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


def compile_client(program: Path, *flags: str) -> None:
    """Raises OSError or CalledProcessError. The numbers and the local commands are taken from entry.py."""
    entry = runpy.run_path(str(_ENTRY))
    shared = {name: value for name, value in entry.items() if name.isupper() and isinstance(value, int | float)}
    shared["LOCAL"] = '"|{}|"'.format("|".join(entry["LOCAL"]))  # type: ignore[assignment]
    defines = [f"-D{name}={value}" for name, value in shared.items()]
    compiler = shlex.split(os.environ.get("CC") or "cc")
    subprocess.run([*compiler, "-std=c11", *flags, *defines, "-o", program, _HERE / "client.c"], check=True)


class Native(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        runpy.run_path(str(Path(self.root, "agyd/__init__.py")))  # On Windows, it says where to go instead.
        self._folder = Path(tempfile.mkdtemp())
        program, in_checkout = self._folder / "agyctl", Path(self.root, _IN_PACKAGE)
        build_data["shared_scripts"][str(program)] = "agyctl"
        is_compiled = sys.platform == "linux" and self._compile(program)
        if is_compiled:
            build_data.update(pure_python=False, tag=f"py3-none-{sysconfig.get_platform().replace('-', '_')}")
        else:
            shutil.copy(_ENTRY, program)
        if version == "editable":
            in_checkout.unlink(missing_ok=True)
            if is_compiled:
                shutil.copy(program, in_checkout)
        elif is_compiled:
            build_data["force_include"][str(program)] = _IN_PACKAGE

    def _compile(self, program: Path) -> bool:
        try:
            compile_client(program, "-O2", "-s")
            subprocess.run([program, "--holder"], stdin=subprocess.DEVNULL, check=True)  # It runs here, and ends.
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"agyctl will run on Python, since its C client could not be built: {error}")
            return False
        return True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
