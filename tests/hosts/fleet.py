"""Several throwaway machines, each with its own daemon, around the real nats-server on loopback."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from agyd.testing.scratch import scratch
from tests.harness import World, kill, until


def nats_server():
    """`.ci/run` unpacks Debian's into the virtual environment."""
    folders = [f"{sys.prefix}/nats/usr/sbin", *os.get_exec_path(), "/usr/sbin"]
    return shutil.which("nats-server", path=os.pathsep.join(folders))


class Fleet(contextlib.ExitStack):
    """The first machine is the hub. A test also fails if any daemon logged a traceback."""

    def __init__(self, parent=None):
        super().__init__()
        self._parent = parent
        self.hub = None
        self.machines = []

    def machine(self, **settings):
        world = World(self.enter_context(scratch(self._parent)))
        self.callback(_close, world)
        self.machines.append(world)
        world.env["PATH"] += os.pathsep + str(Path(nats_server()).parent)
        world.configure(**{**settings, "mesh": {"bridge": False, **settings.get("mesh", {})}})
        return world

    def add(self, name, *, allow_workers=False, **settings):
        world = self.machine(**settings)
        if self.hub:
            status = world.client().join_hub(self.hub.client().invite_host(name).token, allow_workers)
        else:
            self.hub, status = world, world.client().start_hub(name, "127.0.0.1:0", allow_workers)
        assert status.connected, status
        return world

    def server(self):
        return next((each for each in self.hub.scratch.processes() if each.name == "nats-server"), None)

    def kill_server(self):
        with contextlib.suppress(ProcessLookupError):
            kill(until(self.server).pid)


def _close(world):
    world.close()
    world.scratch.end_everything()
    log = world.paths.log.read_text() if world.paths.log.exists() else ""
    assert "Traceback" not in log, log


def sees(client, host):
    """Waits until that host is up, and has all that was queued for it."""
    until(lambda: any(each.name == host and each.up and not each.queued for each in client.hub_status().hosts), host)


def texts(mail):
    return [message.text for message in mail.messages]


def take(client, name, count):
    found = []
    while len(found) < count:
        found += client.wait(name, 30).messages
    return found
