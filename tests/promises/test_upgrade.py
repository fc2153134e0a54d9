"""An upgrade in place from the last release, under everything that it had installed or left running."""

import json

import pytest

from tests.harness import finish, until
from tests.interop.partners import peer_cli, records
from tests.promises.released import install_release, upgrade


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
