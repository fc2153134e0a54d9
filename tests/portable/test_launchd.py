"""`install` and `uninstall` with a stand-in for launchctl."""

import plistlib

import pytest

from agyd.system import SWITCH
from tests.e2e.test_install import findings, program, snapshot

LAUNCHCTL = """
case $1:$2 in
print:gui/*/*) [ -e "$0.loaded" ] ;;
print:gui/*) ;;
getenv:HOME) cat "$0.home" ;;
bootstrap:gui/*) [ ! -e "$0.loaded" ] && [ ! -e "$0.broken" ] || { echo Input/output error >&2; exit 5; }
    cp "$3" "$0.loaded" ;;
bootout:gui/*/local.agyd) rm "$0.loaded" ;;
*) exit 64 ;;
esac
"""


@pytest.fixture
def loaded(world):
    """The copy of the job that launchd has, if any."""
    world.env.setdefault(SWITCH, "1")
    world.env["PATH"] = f"{world.top / 'bin'}:{world.env['PATH']}"
    program(world, "launchctl", LAUNCHCTL)
    return world.top / "bin/launchctl.loaded"


def test_the_job_starts_this_homes_daemon_and_is_taken_back(world, loaded):
    loaded.with_suffix(".home").write_text(f"{world.home}\n")
    before = snapshot(world.home)
    world.ctl("install", env={"XDG_RUNTIME_DIR": str(world.root / "earlier")})
    world.ctl("install")
    world.ctl("install", "--check", env={"PATH": f"{world.env['PATH']}:/another/shell"})
    job = plistlib.loads(loaded.read_bytes())
    assert job["RunAtLoad"] and job["AbandonProcessGroup"]
    of_launchd = {name: value for name, value in world.env.items() if not name.startswith("XDG_")}
    assignments = [f"{name}={value}" for name, value in (of_launchd | job["EnvironmentVariables"]).items()]
    for _ in range(2):
        assert world.run(["env", "-i", *assignments, *job["ProgramArguments"]]).returncode == 0
    assert world.daemon_pid and world.paths.socket.is_socket()
    world.ctl("uninstall", "--delete-ledger")
    assert not loaded.exists() and snapshot(world.home) == before


def test_another_home_leaves_launchd_alone_and_a_refusal_is_shown(world, loaded):
    assert "another HOME" in findings(world, "note", "install", code=0)["launchd"]
    assert not loaded.exists() and not (world.home / "Library").exists()
    loaded.with_suffix(".home").write_text(f"{world.home}\n")
    loaded.with_suffix(".broken").touch()
    assert "Input/output error" in findings(world, "problem", "install", code=1)["launchd"]
