"""The keeper, started and spoken to as the daemon of 0.1.0 does, with `tee` for an agent."""

import json
import socket
import subprocess
import sys

from tests.harness import PATIENCE, until


class Keeper:
    def __init__(self, world, orphan_timeout=600):
        self.address, self.heard, journal = (world.root / name for name in ("run.sock", "heard", "run.journal"))
        journal.touch(), self.heard.touch()
        orders = {
            "argv": ["tee", str(self.heard)],
            "cwd": str(world.project),
            "env": world.env,
            "umask": 0o077,
            "journal": str(journal),
            "grace": PATIENCE,
            "orphan_timeout": orphan_timeout,
            "start_pipe": None,
            "listener": 3,
        }
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.address))
            listener.listen()
            self.daemon = self.connect()
            argv = ["sh", "-c", 'exec "$0" -E -P -m agyd.workers.keeper 3<&1 >/dev/null', sys.executable]
            self.process = world.spawn(argv, {"AGYD_OWNER": str(world.root)}, stdin=subprocess.PIPE, stdout=listener)
        with self.process.stdin as stdin:
            json.dump(orders, stdin)

    def connect(self):
        daemon = socket.socket(socket.AF_UNIX)
        daemon.connect(str(self.address))
        return daemon

    def hears(self, word):
        return until(lambda: word in (words := self.heard.read_text().split()) and words, word)


def test_a_turn_is_taken_once_however_many_daemons_offer_it(world):
    keeper = Keeper(world)
    with keeper.daemon as first:
        first.sendall(b"prompt 1 one\n" * 2)
        keeper.hears("one")
    with keeper.connect() as second:
        second.sendall(b"prompt 1 one\nprompt 2 two\n")
        assert keeper.hears("two") == ["one", "two"]


def test_an_agent_that_no_daemon_comes_back_for_is_closed(world):
    keeper = Keeper(world, orphan_timeout=0.5)
    with keeper.daemon as daemon:
        daemon.sendall(b"prompt 1 one\n")
        keeper.hears("one")
    assert keeper.process.wait(PATIENCE) == 0 and world.scratch.processes() == []
