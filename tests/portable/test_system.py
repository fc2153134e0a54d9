"""What agyd asks of the system, by Linux's way and by the portable one."""

import contextlib
import errno
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys

import anyio
import psutil
import pytest

from agyctl.install import system_calls
from agyd.bridge import holders
from agyd.system import PORTABLE, SWITCH, os_api, portable, sockets
from agyd.system.process import Process
from tests.harness import PATIENCE, until
from tests.portable.__main__ import LACKING

WAYS = [portable, *[os_api] * (not PORTABLE)]
each_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__.rpartition(".")[2])


def test_doctor_tries_each_call_and_names_one_that_fails(monkeypatch):
    def refused(descriptor):
        raise OSError(errno.ENOSYS, "no such call")

    monkeypatch.setattr(os_api, "sync_data", refused)
    monkeypatch.setattr(os_api, "lock_holder", lambda path: 1)
    first, *lines = system_calls.examine()
    assert ("portable" in first.text) == PORTABLE and len(lines) > 10
    assert [line.text for line in lines if line.level != "ok"] == [
        "cannot tell who has a lock: the answer is wrong",
        f"cannot write a ledger and sync it: OSError [Errno {errno.ENOSYS}] no such call",
    ]


@pytest.mark.skipif(os.environ.get(SWITCH) != LACKING, reason="only under `python -m tests.portable`")
def test_no_call_of_linuxs_own_works_in_a_portable_run(world):
    calls = ["process(1)", "umask()", "memory_file()", "exit_descriptor(1).__enter__()", "sync_data(1)"]
    calls += ["adopt_orphans('a', 'b')", "watch_folders([])", "short_path(Path('/s')).__enter__()"]
    for call in calls:
        done = world.run([sys.executable, "-E", "-P", "-c", f"from agyd.system.linux import *; {call}"])
        assert done.stderr.splitlines()[-1].startswith(("AttributeError", "AssertionError", "ModuleNotFoundError"))
    with socket.socket(socket.AF_UNIX) as listener, pytest.raises(OSError, match="too long"):
        listener.bind(f"{world.root}/".ljust(104, "s"))


@pytest.mark.linux
def test_both_ways_see_the_same_process(world):
    child = world.spawn(["cat", "-", "a b"], {"ODD": "\udcff=\n"}, stdin=subprocess.PIPE)
    until(lambda: os_api.arguments(child.pid) == ["cat", "-", "a b"])
    assert portable.process(child.pid)[:4] == os_api.process(child.pid)[:4]
    assert portable.arguments(child.pid) == os_api.arguments(child.pid)
    assert portable.environment(child.pid) == os_api.environment(child.pid) and portable.umask() == os_api.umask()


@each_way
def test_neither_a_zombie_nor_an_absurd_pid_is_a_process(world, way):
    child = world.spawn(["true"])
    until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
    for pid in (child.pid, 0, -1, 10**30):
        assert (way.process(pid), way.arguments(pid), way.environment(pid)) == (None, [], b"")
    with way.exit_descriptor(child.pid) as ended:
        assert os_api.readable_within(ended, 0)


@each_way
def test_a_watch_follows_a_folder_that_comes_and_goes_and_ignores_reading(tmp_path, way):
    folder = tmp_path / "a/b"

    def settle():
        watch.rearm()
        while os_api.readable_within(watch.fileno(), 0.1):
            watch.rearm()

    with contextlib.closing(way.watch_folders([folder])) as watch:
        for _ in range(2):
            settle()
            folder.mkdir(parents=True)
            assert os_api.readable_within(watch.fileno(), PATIENCE)
            with (folder / "log").open("wb", buffering=0) as log:
                settle()
                log.write(b"more")
                assert os_api.readable_within(watch.fileno(), PATIENCE)
            settle()
            until(
                lambda: settle() or ((folder / "log").read_text() and not os_api.readable_within(watch.fileno(), 0.1))
            )
            shutil.rmtree(tmp_path / "a")
            assert os_api.readable_within(watch.fileno(), PATIENCE)


def test_what_an_agent_leaves_is_found_without_a_subreaper_even_if_it_shows_no_environment(world):
    world.env.setdefault(SWITCH, "1")
    world.launch()
    bystander, gate = world.spawn(["sleep", "600"]), world.gate()
    orphaning = "env -i sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' >/dev/null 2>&1 &"
    world.ctl("send", "w", f"!run {orphaning} until [ -e go ]; do sleep 0.1; done\n{gate.step}")
    hidden = int(until(lambda: (world.project / "pid").exists() and (world.project / "pid").read_text()))
    try:
        world.ctl("interrupt", "w")
        assert os_api.wait_for_exit(hidden, PATIENCE) and bystander.poll() is None
    finally:
        if os_api.process(hidden):
            os.kill(hidden, 9)


async def test_a_relay_alone_uses_the_real_sockets_and_reports_what_did_not_arrive(world, monkeypatch):
    monkeypatch.setattr(holders, "PORTABLE", True)
    path, text, heard = str(world.root / "peer.sock"), os.urandom(1_000_000), bytearray()

    async def read(listener, most):
        with await sockets.accept(listener) as connection:
            assert os_api.peer_of(connection)[0] == holder.process.pid
            while len(heard) < most and (more := await sockets.receive(connection)):
                heard.extend(more)

    async with holders.holder() as holder:
        with pytest.raises(FileNotFoundError):
            await holder.write(path, text)
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read, listener, len(text))
                await holder.write(path, text)
            assert heard == text
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read, listener, 0)
                with pytest.raises(OSError):
                    await holder.write(path, text)
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as sender:
            await holder.listen(listener, world.root / "front.sock")
            sender.connect(str(world.root / "front.sock"))
            sender.sendall(b"hello")
            link = await holder.accept(listener)
            with link.connection:
                assert link[1:] == (os.getpid(), os.getuid()) and await sockets.receive(link.connection) == b"hello"
                assert not link.connection.getsockname()


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_the_start_stamp_for_macos_is_what_ps_prints(world, monkeypatch):
    printed = world.run(["ps", "-o", "lstart=", "-p", str(os.getpid())], {"LC_ALL": "C", "TZ": "UTC"}).stdout.strip()
    own = Process(0, 0, "", int(psutil.Process().create_time() * 100), "")
    monkeypatch.setattr(sys, "platform", "darwin")
    darwin = runpy.run_path(os_api.__file__.replace("os_api.py", "darwin.py"))
    early = darwin["start_stamp"](own._replace(ticks=99))
    assert (darwin["start_stamp"](own), early) == (printed, "Thu Jan  1 00:00:00 1970")
    assert darwin["START_STAMP"].fullmatch(printed) and darwin["START_STAMP"].fullmatch(early)


@pytest.mark.linux
def test_on_linux_a_keeper_loads_no_third_party_package(world):
    probe = (
        "import json, sys; had = {*sys.modules}; import agyd.workers.keeper; print(json.dumps([*{*sys.modules} - had]))"
    )
    loaded = {name.partition(".")[0] for name in json.loads(world.run([sys.executable, "-c", probe]).stdout)}
    assert loaded - sys.stdlib_module_names == {"agyd"}


def test_windows_is_sent_to_wsl_in_one_line(world):
    done = world.run([sys.executable, "-c", "import sys, typer; sys.platform = 'win32'; import agyctl.__main__"])
    assert done.returncode == 1 and "WSL" in done.stderr and done.stderr.count("\n") == 1
