"""An earlier release, installed from its commit, for tests of an upgrade in place."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "b347134", "0.2.0": "31f625b"}


class Installation:
    """A virtual environment that borrows the tests' libraries, and is filled as a wheel would fill it."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.bin, self.python = folder / "bin", folder / "bin/python"
        [self.packages] = folder.glob("lib/python*/site-packages")
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        for command, package in {"agyd": "agyd", "agyctl-local": "agyctl"}.items():
            (self.bin / command).write_text(f"#!{self.python}\nfrom {package}.__main__ import main\nmain()\n")
            (self.bin / command).chmod(0o755)

    def install(self, source):
        for package in ("agyd", "agyctl"):
            shutil.rmtree(self.packages / package, ignore_errors=True)
            shutil.copytree(source / package, self.packages / package)
        for data in ("hooks", "systemd"):
            shutil.copytree(source / data, self.packages / "agyd/data" / data)
        entry, native = source / "agyctl/entry.py", source / "agyd/agyctl-native"
        for command, program in {"agyctl-python": entry, "agyctl": native if native.exists() else entry}.items():
            (self.bin / command).unlink(missing_ok=True)
            Path(shutil.copy(program, self.bin / command)).chmod(0o755)


def install_release(world, version="0.2.0"):
    """Put the release, with its own stand-in for agy, first on the world's PATH."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASES[version]], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the commit {RELEASES[version]} is not in this checkout")
    (source := world.root / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    installation = Installation(world.root / "venv")
    installation.install(source)
    world.env["PATH"] = f"{installation.bin}:{world.env['PATH']}"
    rehearsal = "from agyd.testing.stand_in import *; print(install(Path.home() / 'bin'))"
    world.env["AGY_BIN"] = world.run([installation.python, "-c", rehearsal]).stdout.strip()
    world.scratch.configure("[workers]\nstart_gap = 0\n")  # The harness's settings have keys that it does not know.
    return installation


def upgrade(world, installation):
    """Install this checkout over the release, as a user would before restarting the daemon."""
    installation.install(CHECKOUT)
    world.configure()
