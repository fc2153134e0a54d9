"""A command in a copy of the checkout sees the copy's code, and uses the user's environment without changing it."""

import json
import os
import shutil
import site
import subprocess
import sys
import uuid
import venv
from pathlib import Path

import pytest

from agyd.core import project
from agyd.core.commands import CommandRunner
from agyd.core.environments import ProcessEnvironment
from tests.fingerprints import fingerprint

IMPORT = "python -c 'import calc, dependency; print(calc.WHERE)'"
FINDER = """
import importlib.util, sys
MAPPING = {{'calc': {package!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
def install():
    sys.meta_path.append(Finder)
"""
PYPROJECT = """
[project]
name = "calc"
version = "1"
scripts = { calc = "calc:main" }
[build-system]
requires = []
build-backend = "hatchling.build"
"""


def put(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


class Project:
    """A checkout with an active virtual environment, and a copy in which the code says something else."""

    def __init__(self, root, prefix):
        self.root, self.checkout, self.copy = root, root / "my checkout", root / "copy"
        for folder, where in ((self.checkout, "checkout"), (self.copy, "copy")):
            put(folder / "src/calc/__init__.py", f"WHERE = {where!r}\ndef main(): print(WHERE)\n")
            put(folder / "bin/tool", f"#!/bin/sh\necho {where}\n", 0o755)
            put(folder / "packages/kit/index.js", f"console.log({where!r})")
            put(folder / "pyproject.toml", PYPROJECT)
            (folder / ".git").mkdir()
        self.src, self.prefix = self.checkout / "src", root / prefix
        self.site = self.make_environment(self.prefix)
        self.env = {"HOME": str(root / "home"), "PATH": f"{self.prefix}/bin:{os.defpath}"}
        self.env |= {"VIRTUAL_ENV": str(self.prefix), "PYTHONDONTWRITEBYTECODE": "1"}

    def make_environment(self, prefix):
        venv.create(prefix, symlinks=True)
        [packages] = prefix.glob("lib/*/site-packages")
        put(packages / "dependency.py", "")
        return packages

    def script(self, name, code, prefix=None):
        prefix = prefix or self.prefix
        return put(
            prefix / "bin" / name, f"#!/bin/sh\n'''exec' \"{prefix}/bin/python\" \"$0\" \"$@\"\n' '''\n{code}\n", 0o755
        )

    def first_on_path(self, folder):
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def as_user(self, command):
        done = subprocess.run(["bash", "-c", command], env=self.env, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    async def run(self, command):
        runner = CommandRunner(uuid.uuid4().hex, lambda: ProcessEnvironment(self.env, 0o022), str(self.checkout))
        return await runner.run(command, str(self.copy), str(self.root / "log"), 100)

    async def in_copy(self, command):
        result = await self.run(command)
        assert not result.failure, result.tail
        return result.tail

    def obstacle(self, gate, setup=None):
        return project.find_obstacle(self.env, str(self.checkout), setup, [gate])


@pytest.fixture
def here(tmp_path, request):
    return Project(tmp_path, getattr(request, "param", "environment"))


# Each of these gives the user's environment one way into the checkout, and returns a command that takes it.


def pth_file(here):
    put(here.site / "_calc.pth", f"# As Hatch, Flit, Poetry and uv write it.\n{here.src}")
    return IMPORT


def pth_file_by_another_name_of_the_checkout(here):
    link(here.root / "alias", here.checkout)
    put(here.site / "calc.pth", os.path.relpath(here.root / "alias/src", here.site))
    return IMPORT


def pth_file_with_code(here):
    put(here.site / "calc.pth", f"import sys; sys.path.insert(0, {str(here.src)!r})")
    return IMPORT


def setuptools_finder(here):
    put(here.site / "__editable___calc_finder.py", FINDER.format(package=str(here.src / "calc")))
    put(here.site / "__editable__.calc.pth", "import __editable___calc_finder; __editable___calc_finder.install()")
    return IMPORT


def setuptools_tree_of_links(here):
    link(here.checkout / "build/__editable__.calc-1/calc/__init__.py", here.src / "calc/__init__.py")
    put(here.site / "__editable__.calc.pth", str(here.checkout / "build/__editable__.calc-1"))
    return IMPORT


def egg_link(here):
    put(here.src / "calc.egg-info/PKG-INFO", "Name: calc\nVersion: 1\n")
    put(here.site / "calc.egg-link", f"{here.src}\n..")
    put(here.site / "easy-install.pth", str(here.src))
    return f"python -c 'from importlib.metadata import version; version(\"calc\")' && {IMPORT}"


def linked_package(here):
    link(here.site / "calc", here.src / "calc")
    return IMPORT


def installed_copy(here):
    shutil.copytree(here.src / "calc", here.site / "calc")
    put(here.site / "calc-1.dist-info/RECORD", "calc/__init__.py,,\n")
    put(here.site / "calc-1.dist-info/direct_url.json", json.dumps({"url": here.checkout.as_uri(), "dir_info": {}}))
    return IMPORT


def console_script(here):
    pth_file(here)
    here.script("calc", "import calc; calc.main()")
    return "calc"


def user_site_of_the_systems_python(here):
    link(here.root / "system/python3", os.path.realpath(sys.executable))
    here.env["PATH"] = f"{here.root}/home/.local/bin:{here.root}/system:{os.defpath}"
    del here.env["VIRTUAL_ENV"]
    put(Path(here.as_user("python3 -m site --user-site")) / "calc.pth", str(here.src))
    put(here.root / "home/.local/bin/calc", f"#!{here.root}/system/python3\nimport calc; calc.main()\n", 0o755)
    return "calc" if sys.platform == "linux" else "python3 -c 'import calc; calc.main()'"


def editable_pipx_tool(here):
    put(here.make_environment(tool := here.root / "pipx/calc") / "calc.pth", str(here.src))
    link(here.root / "tools/calc", here.script("calc", "import calc; calc.main()", tool))
    here.first_on_path(here.root / "tools")
    return "calc"


def python_path(here):
    here.env["PYTHONPATH"] = f"/nowhere:{here.src}"
    return IMPORT


def path_entry(here):
    here.first_on_path(here.checkout / "bin")
    return "tool"


def linked_program(here):
    link(here.root / "tools/renamed", here.checkout / "bin/tool")
    here.first_on_path(here.root / "tools")
    return "renamed"


def any_variable(here):
    here.env["PROJECT_ROOT"] = str(here.checkout)
    return '"$PROJECT_ROOT/bin/tool"'


def with_node(here):
    if not (node := shutil.which("node")):
        pytest.skip("needs node")
    here.env["PATH"] += f":{Path(node).parent}"


def node_path(here):
    with_node(here)
    here.env["NODE_PATH"] = str(here.checkout / "packages")
    return "node -e 'require(\"kit\")'"


def linked_node_package(here):
    with_node(here)
    link(here.checkout / "node_modules/@team/kit", "../../packages/kit")
    put(here.checkout / "node_modules/dependency/index.js", "")
    here.env["NODE_PATH"] = str(here.checkout / "node_modules")
    return 'node -e \'require("dependency"); require("@team/kit")\''


WAYS_IN = [
    *(pth_file, pth_file_by_another_name_of_the_checkout, pth_file_with_code, setuptools_finder),
    *(setuptools_tree_of_links, egg_link, linked_package, installed_copy, console_script),
    *(user_site_of_the_systems_python, editable_pipx_tool, python_path, path_entry, linked_program, any_variable),
    *(node_path, linked_node_package),
]


@pytest.mark.parametrize("way_in", WAYS_IN, ids=lambda way_in: way_in.__name__)
async def test_what_leads_into_the_checkout_leads_into_the_copy(here, way_in):
    command = way_in(here)
    assert here.as_user(command) == "checkout"
    assert here.obstacle(command) is None
    assert await here.in_copy(command) == "copy"


@pytest.mark.parametrize("here", ["my checkout/.venv", "my checkout/env"], indirect=True)
async def test_what_the_copy_lacks_is_not_found_in_the_checkout_but_dependencies_and_keys_are(here):
    put(here.site / "calc.pth", str(here.src))
    put(here.src / "uncommitted.py", "")
    here.first_on_path(put(here.checkout / "target/debug/built", "#!/bin/sh\n", 0o755).parent)
    here.first_on_path(put(here.checkout / "node_modules/.bin/linter", "#!/bin/sh\n", 0o755).parent)
    here.env["SETTINGS"] = str(put(here.checkout / "ignored.json", "{}"))
    await here.in_copy(f'{IMPORT}; linter; test -e "$SETTINGS"; ! built; ! python -c "import uncommitted"')


async def test_what_the_user_installs_later_is_redirected_too(here):
    await here.in_copy("python -c 'import dependency'")
    assert await here.in_copy(console_script(here)) == "copy"


@pytest.mark.parametrize(
    ("installer", "kind"),
    [
        pytest.param(
            "python -m pip install -q --no-index --no-build-isolation -e .", "virtual", marks=pytest.mark.thorough
        ),
        ("uv pip install -q --offline --no-build-isolation -e .", "virtual"),
        pytest.param("uv pip install -q --offline --no-build-isolation -e .", "conda", marks=pytest.mark.thorough),
    ],
)
async def test_a_real_installer_changes_only_the_copys_environment(here, installer, kind):
    if installer.startswith("uv"):
        link(here.root / "tools/uv", shutil.which("uv") or pytest.skip("needs uv"))
        here.first_on_path(here.root / "tools")
    elif not shutil.which("pip", path=Path(sys.executable).parent):
        pytest.skip("needs pip")
    put(here.site / "build-tools.pth", "\n".join(site.getsitepackages()))
    if kind == "conda":
        (here.prefix / "conda-meta").mkdir()
        here.env["CONDA_PREFIX"] = here.env.pop("VIRTUAL_ENV")
    here.as_user(f"cd '{here.checkout}' && {installer}")
    before = fingerprint(here.prefix), fingerprint(here.checkout)
    assert await here.in_copy("calc") == "copy"
    put(here.copy / "pyproject.toml", PYPROJECT.replace("{ calc =", "{ added ="))
    await here.in_copy(installer)
    assert await here.in_copy(f"added; {IMPORT}") == "copy\ncopy"
    assert (fingerprint(here.prefix), fingerprint(here.checkout)) == before


@pytest.mark.thorough
async def test_npm_link_leaves_the_users_global_packages_alone(here):
    with_node(here)
    here.first_on_path(Path(shutil.which("npm") or pytest.skip("needs npm")).parent)
    put(here.copy / "package.json", '{"name": "kit", "version": "1.0.0", "bin": {"kit": "bin/tool"}}')
    here.env["NPM_CONFIG_PREFIX"] = str(here.root / "global")
    assert await here.in_copy("npm link --offline --no-audit >/dev/null && kit") == "copy"
    assert not (here.root / "global").exists()


@pytest.mark.parametrize("name", [".venv", "env"])
async def test_an_environment_that_the_set_up_makes_is_the_one_that_the_gate_uses(here, name):
    await here.in_copy(f"python -m venv --without-pip {name}")
    said = await here.in_copy("python -c 'import sys; print(sys.prefix)'; echo $VIRTUAL_ENV")
    assert said.splitlines() == [str(here.copy / name)] * 2


@pytest.mark.thorough
async def test_uv_installs_into_the_environment_that_the_same_command_makes(here):
    link(here.root / "tools/uv", shutil.which("uv") or pytest.skip("needs uv"))
    here.first_on_path(here.root / "tools")
    here.env["PYTHONPATH"] = os.pathsep.join(site.getsitepackages())  # For the build.
    await here.in_copy("uv venv -q --offline && uv pip install -q --offline --no-build-isolation -e .")
    assert await here.in_copy(".venv/bin/calc; calc") == "copy\ncopy"


@pytest.mark.parametrize(
    ("gate", "setup", "remedy"),
    [
        ('cd "{checkout}" && make', None, "Write `.` in its place"),
        ('PYTHONPATH="{checkout}/src" pytest', None, "Write `src` in its place"),
        ("true", 'pip install -e "{checkout}"', "Write `.` in its place"),
        ("{prefix}/bin/python -m pytest", None, "write `python` with no folder"),
        (". ~/../environment/bin/activate && pytest", None, "leave that line out"),
        ("true", "{prefix}/bin/pip install -e .", "would install into your own environment"),
        (
            'cp "{checkout}/.env" . && /usr/bin/env python -m pytest',
            "python -m venv .venv && .venv/bin/pip install .",
            None,
        ),
    ],
)
def test_a_command_that_names_the_checkout_or_its_environment_is_refused_with_the_remedy(here, gate, setup, remedy):
    pth_file(here)
    (here.root / "home").mkdir()
    names = {"checkout": here.checkout, "prefix": here.prefix}
    obstacle = here.obstacle(gate.format(**names), setup and setup.format(**names))
    assert remedy in obstacle if remedy else obstacle is None


def test_an_install_that_cannot_be_redirected_is_refused_until_the_plan_has_a_set_up(here):
    put(here.site / "_calc_editable_loader.py", f"install('calc', {str(here.checkout / 'build/cp3')!r})")
    assert 'setup = "pip install -e ."' in here.obstacle("pytest")
    assert here.obstacle("pytest", "pip install -e .") is None


@pytest.mark.parametrize("borrowed", ["node_modules", ".venv"])
async def test_a_link_that_a_set_up_makes_back_into_the_checkout_fails_the_command(here, borrowed):
    pth_file(here)
    link(here.checkout / "node_modules/kit", "../packages/kit")
    link(here.copy / borrowed, here.prefix if borrowed == ".venv" else here.checkout / borrowed)
    result = await here.run("true")
    assert result.failure and "leads into your checkout" in result.tail and "setup = " in result.tail


async def test_nothing_is_written_through_a_link_in_the_private_folder(here):
    (elsewhere := here.root / "elsewhere").mkdir()
    link(here.copy / ".git/agyd-environment", elsewhere)
    assert "replaced by a link" in (await here.run("true")).tail and not any(elsewhere.iterdir())
