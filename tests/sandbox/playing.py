"""Wrappers that play an older kernel, by giving a lower version of Landlock when they are asked."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agyd.core.sandbox import wrapper

IN_PYTHON = [sys.executable, "-I", "-S", wrapper.__file__]
COMPILED = Path(wrapper.__file__).parents[2] / "confine-native"
INSTALLED = [str(COMPILED)] if COMPILED.exists() else IN_PYTHON


def kernel_with(version, folder, real=INSTALLED):
    """Write a wrapper for a kernel with that version, and return its path. Skips the test if this one is older."""
    if int(subprocess.check_output(real)) < version:
        pytest.skip(f"this kernel has no Landlock {version}")
    program = folder / f"landlock-{version}"
    program.write_text(f'#!/bin/sh\n[ $# = 0 ] && echo {version} && exit\nexec {shlex.join(real)} "$@"\n')
    program.chmod(0o755)
    return str(program)
