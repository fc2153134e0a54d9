"""An upgrade in place from each release, under everything that it had installed or left running."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.board.driving import Driver, task
from tests.harness import finish, until
from tests.hosts.conftest import fleet  # noqa: F401
from tests.interop.partners import peer_cli, records
from tests.promises.released import RELEASES, install_release, upgrade


def injected(world):
    return "".join(text for call in world.agy_records("model_call") for text in call["injected"])


@pytest.mark.thorough
@pytest.mark.linux
def test_an_upgrade_under_a_running_turn_loses_nothing(world):
    installation = install_release(world)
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

    upgrade(world, installation)

    old_holder = records(world)["bob"]["pid"]

    assert world.json("daemon", "restart")["problems"] == [] and world.daemon_pid != old_daemon

    # The new daemon, with the old keeper, the old client and the old plugin.
    assert world.json("status", "w")["pid"] == agy
    assert "unconfined" in world.ctl("status", "w").stderr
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


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize("version", RELEASES)
def test_old_mail_a_kept_worktree_and_the_plugin_outlast_an_upgrade(world, version):
    installation = install_release(world, version)
    world.make_repository()
    world.ctl("install")
    bob = world.session("bob")
    world.ctl("send", "bob", "read long ago"), bob.ctl("wait"), world.ctl("send", "bob", "unread")
    world.launch("w", "--worktree")
    folder = Path(world.json("status", "w")["cwd"])
    commit = "git add kept && git -c user.name=t -c user.email=t@example.com commit -qm Kept"
    world.ctl("converse", "w", f"!write kept x\n!run {commit}\n!write draft.txt half\n!say Stopped half way.")
    world.ctl("stop", "w"), world.ctl("daemon", "stop")
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger, ledger:
        assert ledger.execute("UPDATE messages SET at = at - 400 * 86400").rowcount >= 2

    upgrade(world, installation)

    assert world.json("daemon", "start")["problems"] == []
    assert "read long ago" in world.out("logs") and [each["text"] for each in bob.json("wait")["messages"]] == [
        "unread"
    ]
    assert world.json("turns", "w")["turns"][0]["reply"] == "Stopped half way."
    assert str(folder) in world.out("prune", code=None)
    assert (folder / "draft.txt").read_text() == "half" and world.git("show", "agyd/w:kept") == "x"
    [hooks] = world.home.rglob("hooks.json")
    world.ctl("install"), world.ctl("uninstall")
    assert not hooks.exists()


@pytest.mark.thorough
@pytest.mark.linux
def test_a_task_on_a_second_host_and_its_mail_outlast_an_upgrade_of_both(fleet):  # noqa: F811
    desk, box = fleet.machine(), fleet.machine()
    installations = [install_release(each) for each in (desk, box)]
    board, turn = Driver(desk), box.gate()
    board.rules({"no status line": ["say STATUS: done"]})
    box.env["AGYD_STAND_IN_SCRIPT"] = desk.env["AGYD_STAND_IN_SCRIPT"]
    desk.ctl("hub", "start", "--name", "desk", "--listen", "127.0.0.1:0")
    box.ctl("hub", "join", "--allow-workers", input=desk.out("hub", "invite", "box"))
    bob = box.session("bob")
    board.plan(task("far", "!run echo once >> far.txt", turn.step), task("next", after="far"), hosts=["box"])
    board.start(), turn.reached()

    upgrade(desk, installations[0]), desk.ctl("daemon", "restart")
    desk.ctl("send", "bob@box", "from a newer host")
    assert [each["text"] for each in bob.json("wait", "--timeout", 30)["messages"]] == ["from a newer host"]
    upgrade(box, installations[1]), box.ctl("daemon", "restart")

    turn.open()
    assert board.wait().states == {"far": "landed", "next": "landed"}
    assert board.file("far.txt") == "once\n" and not list(box.paths.state.glob("sites/*/*/tasks/*/"))
