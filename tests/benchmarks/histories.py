"""Three real projects, each set up as a contributor has it: a checkout, its dependencies and an active environment.

Their histories are git bundles in `$AGYD_CAPTURES/history`. Their dependencies are downloaded once, into `.venv`.
"""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

DOWNLOADS = Path(sys.prefix, "replay")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def must(argv, **how):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **how)
    assert done.returncode == 0, f"{argv} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


@dataclasses.dataclass
class Project:
    name: str
    gate: str
    breakage: str  # A command that makes the project's tests fail, and leaves its syntax alone.
    setup: str | None = None
    removes_tests: tuple[str, ...] = ()  # The commits that really remove or skip a test. They are model-labelled.

    @property
    def bundle(self):
        return Path(os.environ["AGYD_CAPTURES"], "history", f"{self.name}.bundle")

    @property
    def downloads(self):
        return DOWNLOADS / self.name

    def download(self):
        """This is the one step that needs the network."""
        if not self.downloads.exists():
            draft = DOWNLOADS / f"{self.name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            self.download_into(draft)
            draft.rename(self.downloads)


@dataclasses.dataclass
class PythonProject(Project):
    """It has an active `.venv` in the checkout, with an editable install."""

    packages: tuple[str, ...] = ()

    def download_into(self, folder):
        must([*PIP, "download", "--dest", folder, *self.packages])

    def install(self, checkout, env):
        """Install the dependencies, and return the variables that the contributor's shell has."""
        prefix = checkout / ".venv"
        must([sys.executable, "-m", "venv", "--without-pip", prefix])
        install = [*PIP, "--python", prefix / "bin/python", "install", "--no-index"]
        must([*install, "--find-links", self.downloads, *self.packages], env=env)
        must([*install, "--no-build-isolation", "--editable", checkout], env=env)
        return {"VIRTUAL_ENV": str(prefix), "PATH": f"{prefix}/bin:{env['PATH']}"}


@dataclasses.dataclass
class NodeProject(Project):
    """It has `node_modules` in the checkout, and its programs on PATH, as `npm test` puts them there."""

    locked_at: str = ""  # The commit whose package-lock.json serves the whole history.

    def download_into(self, folder):
        must(["git", "clone", "--quiet", self.bundle, folder])
        must(["git", "checkout", "--quiet", self.locked_at], cwd=folder)
        must(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder)

    def install(self, checkout, env):
        modules = shutil.copytree(self.downloads / "node_modules", checkout / "node_modules", symlinks=True)
        return {"NODE_PATH": str(modules), "PATH": f"{modules}/.bin:{env['PATH']}"}


def appending(line, file):
    return f"echo {shlex.quote(line)} >>{file}"


PROJECTS = {
    project.name: project
    for project in (
        PythonProject(
            "boltons",
            # In older commits, this one test fails in any folder whose path has an "f" in it.
            gate="pytest -q --doctest-modules boltons tests --deselect tests/test_fileutils.py::test_iter_find_files",
            breakage=appending("pluralize = str", "boltons/strutils.py"),
            packages=("pytest<9", "flit_core<4", "setuptools"),  # Its older commits need the first and the last.
            removes_tests=("289edfcd", "a8fad5e5"),
        ),
        PythonProject(
            "humanize",
            gate="pytest -q --benchmark-disable",
            breakage=appending("intcomma = str", "src/humanize/__init__.py"),
            setup="pip install -q --no-index --no-build-isolation -e .",  # The build writes `_version.py`.
            packages=(
                "pip",
                "hatchling",
                "hatch-vcs",
                "editables",
                "pytest",
                "freezegun",
                "pytest-benchmark",
                "pytest-codspeed",
            ),
        ),
        NodeProject(
            "commander",
            gate="""if grep -q '"test": "jest' package.json; then jest; else node --test; fi""",
            breakage=appending("Option.prototype.attributeName = () => 'broken';", "lib/option.js"),
            setup='ln -sfn "${NODE_PATH##*:}" node_modules',  # TypeScript looks for its types only there.
            locked_at="63eed4a",
            removes_tests=("01ce5d0c", "373f660f", "f4bd4700", "5629947a", "e3192a13"),
        ),
    )
}
