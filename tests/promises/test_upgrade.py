"""An upgrade in place from the last release, under everything that it had installed or left running."""

import json
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.harness import finish, until
from tests.interop.partners import peer_cli, records

CHECKOUT = Path(__file__).parents[2]
RELEASE = "31f625b"  # 0.2.0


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


@pytest.fixture
def released(tmp_path):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the commit {RELEASE} is not in this checkout")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return tmp_path


def injected(world):
    return "".join(text for call in world.agy_records("model_call") for text in call["injected"])


@pytest.mark.thorough
@pytest.mark.linux
def test_an_upgrade_under_a_running_turn_loses_nothing(world, released):
    installation = Installation(world.root / "venv")
    installation.install(released)
    world.env["PATH"] = f"{installation.bin}:{world.env['PATH']}"
    rehearsal = "from agyd.testing.stand_in import *; print(install(Path.home() / 'bin'))"
    world.run([installation.python, "-c", rehearsal])
    world.ctl("install")
    bob, before = world.session("bob"), world.gate("before")
    world.ctl("send", "bob", "sent by the release")
    world.launch(env={"LAUNCHERS": "own"})
    prompt = f"!run echo once >> ran\n{before.step}\n!run true\n!say Finished."
    caller = world.start("converse", "w", prompt)
    agy = before.reached()["pid"]
    world.ctl("send", "w", "queued by the release")
    old_daemon = world.daemon_pid
    until(lambda: "bob" in records(world), "a holder")

    installation.install(CHECKOUT)

    old_holder = records(world)["bob"]["pid"]

    assert world.json("daemon", "restart")["problems"] == [] and world.daemon_pid != old_daemon

    # The new daemon, with the old keeper, the old client and the old plugin.
    assert world.json("status", "w")["pid"] == agy
    world.ctl("send", "w", "for the new daemon's hook", "--sender", "alice")
    before.open()
    assert finish(caller)[:2] == (0, "Finished.\n")
    assert "> for the new daemon's hook" in injected(world)
    assert world.json("wait-for-turn", "w")["turns"][-1]["reply"] == "You said: queued by the release"
    assert world.prompts() == [prompt, "queued by the release"]
    assert (world.project / "ran").read_text() == "once\n"
    until(lambda: records(world).get("bob", {}).get("pid", old_holder) != old_holder, "bob's next holder")
    peer_cli(world, "send", "bob", "sent after the restart", "--sender", "outsider")
    until(lambda: world.peer("bob")["unread"] == 2)
    assert [each["text"] for each in bob.json("wait")["messages"]] == ["sent by the release", "sent after the restart"]

    # The old keeper can be ended, and its worker goes on under a new one.
    last = world.gate("last")
    world.ctl("send", "w", last.step)
    assert last.reached()["pid"] == agy
    world.ctl("interrupt", "w")
    assert world.out("converse", "w", "resumed") == "You said: resumed"
    assert world.agy_records("start")[-1]["env"]["LAUNCHERS"] == "own"

    [mcp_config] = world.home.rglob("mcp_config.json")
    [server] = json.loads(mcp_config.read_text())["mcpServers"].values()
    assert world.run([server["command"], *server["args"]]).returncode == 0
    world.ctl("stop", "w"), world.ctl("uninstall")
    assert not mcp_config.parent.exists()
