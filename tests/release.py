"""Installs agyd outside the checkout, at a path with spaces, and uses it as a newcomer would.

`python -m tests.release [INSTALLER:SOURCE[:no-cc]...]` takes pip, pipx or uv, and wheel, sdist or git (the last
commit). With `no-cc` there is no C compiler, from the wheel's build on. With no argument it tries all eighteen.
It needs the `test` and `release` extras and a package index.
The installer `conda` is pip on conda-forge's newest CPython, which lacks calls that other builds have.
It needs micromamba.
"""

import functools
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from agyd import starter
from agyd.testing.scratch import scratch
from tests.harness import until

CHECKOUT = Path(__file__).parent.parent
INSTALLERS, SOURCES = ("pip", "pipx", "uv"), ("wheel", "sdist", "git")
OLDEST_MINOR = 11
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ONE_TASK = """
git init -q && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m Start
printf '+++\\ngate = "true"\\n+++\\n\\n## greet: Greet the world\\n\\n!write hello hi\\n' > plan.md
agyctl board run plan.md
"""


def run(*argv, **how):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **how)
    assert done.returncode == 0, f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def install_on_newest_conda_python(source, folder):
    """Steps back a release while a dependency has no wheel for it."""
    prefix, wanted = folder.with_name("conda"), "python"
    while True:
        create = ["micromamba", "create", "--yes", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
        run(*create, wanted)
        run(prefix / "bin/python", "-m", "venv", "--clear", folder)
        minor = int(run(folder / "bin/python", "-c", "import sys; print(sys.version_info.minor)"))
        try:
            run(folder / "bin/python", "-m", "pip", "install", "--only-binary", ":all:", source)
        except AssertionError as failure:
            if minor <= OLDEST_MINOR:
                raise
            print(f"conda-forge's 3.{minor} is passed over: {str(failure).strip().splitlines()[-1]}", flush=True)
            shutil.rmtree(prefix)
            wanted = f"python=3.{minor - 1}"
        else:
            print(f"conda-forge's Python is 3.{minor}", flush=True)
            return


def install(installer, source, folder, env):
    """Returns the folder that holds the commands."""
    commands, tool = folder / "bin", [sys.executable, "-m", installer]
    if installer == "pip":
        run(sys.executable, "-m", "venv", folder)
        run(commands / "python", "-m", "pip", "install", source, env=env)
    elif installer == "conda":
        install_on_newest_conda_python(source, folder)
    elif installer == "pipx":
        own = {"PIPX_HOME": folder / "pipx", "PIPX_BIN_DIR": commands, "PIPX_MAN_DIR": folder / "man"}
        run(*tool, "install", source, env={**env, **own, "PIPX_HOME_ALLOW_SPACE": "1"})
    else:
        own = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": commands}
        run(*tool, "tool", "install", "--python", sys.executable, source, env={**env, **own})
    return commands


def quick_start():
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if "agyctl launch" in block)


def serve_the_page(cwd, env, timeout):
    """Loads what the page does, signs in as its script does, and returns the first screen."""
    with subprocess.Popen(["agyctl", "web", "--no-open"], cwd=cwd, env=env, stdout=subprocess.PIPE, text=True) as web:
        try:
            origin, token = web.stdout.readline().strip().split("/#token=")

            def fetch(path, secret="", method="GET"):
                headers = {"Authorization": f"Bearer {secret}", "Origin": origin}
                request = urllib.request.Request(origin + path, headers=headers, method=method)
                with NO_PROXY.open(request, timeout=timeout) as response:
                    return response.read().decode()

            loaded = re.findall(r'"(/static/[^"]+)"', fetch("/"))
            assert loaded and all(map(fetch, loaded))
            return fetch("/boards/", fetch("/sign-in", token, "POST"))
        finally:
            web.terminate()


def use(commands, is_compiled):
    with scratch() as place:
        how = {"cwd": place.project, "env": {**place.env, "PATH": f"{commands}:/usr/bin:/bin"}, "timeout": 300}
        assert "Looks right to me" in run("agyctl", "demo", **how)
        (place.home / "project").mkdir()
        assert "You said: Refactor" in run("sh", "-ec", quick_start(), **how)
        run("sh", "-ec", ONE_TASK, **how)
        assert "Greet the world" in serve_the_page(**how)
        run("agyctl", "install", **how)
        [hooks] = (place.home / ".gemini").rglob("hooks.json")
        assert str(commands.parent) in hooks.read_text() and str(CHECKOUT) not in hooks.read_text()
        assert ("compiled client" if is_compiled else "run on Python") in run("agyctl", "doctor", **how)
        assert (commands / "agyctl").read_bytes().startswith(b"\x7fELF" if is_compiled else b"#!")
        assert ("--hook" in hooks.read_text()) == is_compiled
        starter.stop(place.paths, for_good=False)
        [shim] = commands.parent.rglob("agyd/data/hooks/shim.py")
        [python] = [each / "bin/python" for each in shim.parents if (each / "pyvenv.cfg").exists()]
        run(python, "-I", "-S", shim, "Stop", input="{}", **how)
        until(lambda: starter.answers(place.paths.socket), "a hook to start the daemon")
        assert json.loads(run("agyctl", "daemon", "start", "--json", **how))["problems"] == []
        how["env"] |= {"_AGYCTL_COMPLETE": "complete_bash", "COMP_WORDS": "agyctl conv", "COMP_CWORD": "1"}
        assert run("agyctl", **how).split() == ["converse"]


@functools.cache
def build(folder, has_compiler):
    """The sources, and the environment to install them in. Caches go by it, or one build would pass for the other."""
    env = {**os.environ, "PIP_CACHE_DIR": str(folder / "pip"), "UV_CACHE_DIR": str(folder / "uv")}
    if not has_compiler:
        env["CC"] = str(folder / "no-such-compiler")
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, env=env)
    sources = {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}
    assert has_compiler or sources["wheel"].name.endswith("-none-any.whl")
    return {**sources, "git": f"git+{CHECKOUT.as_uri()}"}, env


def main():
    every_way = (f"{one}:{source}{cc}" for cc, one, source in itertools.product(("", ":no-cc"), INSTALLERS, SOURCES))
    with tempfile.TemporaryDirectory(prefix="agyd-release-") as top:
        for way in sys.argv[1:] or every_way:
            installer, source, *no_cc = way.split(":")
            sources, env = build(Path(top, "".join(["built", *no_cc])), not no_cc)
            folder = Path(top, way.replace(":", " "))
            use(install(installer, sources[source], folder, env), sys.platform == "linux" and not no_cc)
            shutil.rmtree(folder)
            print(f"{way}: the demo, the quick start, the page, the plugin and completion work", flush=True)


if __name__ == "__main__":
    main()
