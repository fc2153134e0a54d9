"""A client that has lost its daemon sends its call again. That repeats nothing, and wins it no more time."""

import socket

import pytest

from tests.harness import PATIENCE, finish, until


def recorded(world, *args):
    """A function that gives the daemon what this command would, call id and all, and returns the raw answer."""
    with socket.socket(socket.AF_UNIX) as tap:
        tap.bind(address := str(world.root / f"{args[0]}.sock"))
        tap.listen(), tap.settimeout(PATIENCE)
        client = world.start(*args, env={"AGYD_SOCKET": address})
        with tap.accept()[0] as connection:
            size = connection.recv(4, socket.MSG_WAITALL)
            frame = size + connection.recv(int.from_bytes(size), socket.MSG_WAITALL)
            client.kill(), client.wait()

    def send():
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(PATIENCE)
            daemon.connect(str(world.paths.socket))
            daemon.sendall(frame)
            return b"".join(iter(lambda: daemon.recv(65_536), b""))

    return send


def test_a_repeated_call_spares_what_has_come_since_the_first(world):
    first, second = world.gate("first"), world.gate("second")
    prompt, interrupt, stop = (
        recorded(world, *args) for args in (["send", "w", first.step], ["interrupt", "w"], ["stop", "w"])
    )
    world.launch()
    assert prompt() == prompt()
    world.ctl("send", "w", second.step)
    first.reached()
    answer = interrupt()
    second.reached()
    assert interrupt() == answer
    second.open()
    assert world.json("wait-for-turn", "w", "--turn", 2)["turns"][0]["state"] == "succeeded"
    assert world.prompts() == [first.step, second.step]
    stop()
    world.launch()
    stop()
    assert world.out("status", "w") == "idle"


@pytest.mark.each_client
def test_a_timeout_runs_out_however_often_the_daemon_is_replaced(world):
    world.session("bob")
    agyd, waiter = world.client(), world.start("wait", "--name", "bob", "--timeout", 1.5)

    def gave_up():
        if agyd.list_peers().peers[0].status == "waiting":
            world.kill_daemon()
        return waiter.poll() is not None

    until(gave_up, "the wait to run out")
    code, out, err = finish(waiter)
    assert (code, out) == (1, "") and "1.5 s" in err
