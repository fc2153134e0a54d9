"""agyctl, the hook shim and the holder, in Python and in C, against a daemon that the test plays."""

import contextlib
import errno
import json
import os
import random
import re
import select
import shutil
import signal
import socket
import sys
from pathlib import Path

import msgspec
import pytest

from agyctl import entry
from agyctl.install.checks import installation
from agyd.bridge import holder_program
from agyd.core import native_client
from agyd.core.paths import Paths
from agyd.protocol import frames
from agyd.protocol.errors import DaemonUnreachable, ProtocolError
from agyd.protocol.frames import Do, Instruction
from agyd.system import PORTABLE, environment, os_api
from tests.harness import PATIENCE, finish, until

pytestmark = pytest.mark.each_client

DENY = frames.encode(Instruction(Do.PRINT, b'{"decision": "deny"}'))


def framed(body):
    return len(body).to_bytes(4) + body


MALFORMED = [
    b"HTTP/1.1 400 Bad Request\r\n\r\n",
    b"\xff\xff\xff\xff",
    *(framed(DENY[4:size]) for size in (4, 5, 7, 8, 9, len(DENY) - 1)),
    framed(DENY[4:] + b"more"),
    framed(b"\x93\x06\x01\xc6\xff\xff\xff\xffx"),
    framed(b"\x93\x06\x01\xc6\0"),
    framed(b"\x93\x06\x01\xc3\1x"),
    framed(b"\x93\x06\x01\xff\1x"),
    *(frames.encode(Instruction(Do.EXIT, number)) for number in (b"", b"-1", b"1\0")),
    frames.encode(frames.End("protocol", "no")),
]
CUT = [DENY[:size] for size in (0, 2, 4, 8, len(DENY) - 1)]


class Played:
    """A daemon's socket, at the place where the world's clients look."""

    def __init__(self, listener):
        self.listener = listener

    @contextlib.contextmanager
    def call(self):
        """Yields the opening frame of the next call. A probe is answered as a live daemon would."""
        while True:
            with self.listener.accept()[0] as self.connection:
                self.connection.settimeout(PATIENCE)
                if len(body := self._body()) > 20:
                    yield frames.decode(frames.from_client, body)
                    return

    def is_called(self):
        return bool(select.select([self.listener], [], [], 0)[0])

    def _body(self):
        with self.connection.makefile("rb") as source:
            return source.read(int.from_bytes(source.read(4)))

    def hear(self):
        return frames.decode(frames.from_client, self._body())

    def say(self, do, data=b""):
        self.connection.sendall(frames.encode(Instruction(do, data)))


@contextlib.contextmanager
def played_at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        yield Played(listener)


@pytest.fixture
def daemon(world):
    with played_at(world.paths.socket) as played:
        yield played


def is_compiled(pid):
    return bool(native_client.native()) and os.readlink(f"/proc/{pid}/exe") == native_client.native()


def test_a_call_arrives_whole_and_needs_no_python_if_there_is_a_compiled_client(world, daemon):
    argv, text = [b"send", b"", b"caf\xe9 \n", b"x" * 100_000], b"y" * 100_000
    client = world.spawn([b"agyctl", *argv], {"ODD": "a=b\n"}, umask=0o027)
    with daemon.call() as call:
        assert is_compiled(client.pid) == bool(native_client.native())
        for byte in frames.encode(Instruction(Do.PRINT_ERROR, b"remark")):
            daemon.connection.send(bytes([byte]))
        daemon.say(Do.CONFIRM)
        assert daemon.hear() == frames.Confirm()
        daemon.say(Do.PRINT, text), daemon.say(Do.EXIT, b"124")
    assert finish(client) == (124, text.decode(), "remark")
    assert (call.argv, call.cwd) == (b"\0".join([*argv, b""]), bytes(world.project))
    assert (call.version, call.umask, call.terminals, call.bookmark) == (frames.VERSION, 0o027, 0, 0)
    assert environment.unpack(call.env).items() >= {**world.env, "ODD": "a=b\n"}.items()


def test_a_terminal_is_reported(world, daemon):
    ours, theirs = os.openpty()
    world.start("list", stdout=theirs)
    with daemon.call() as call:
        assert call.terminals == 0b010
    os.close(ours), os.close(theirs)


def test_a_call_that_is_cut_off_goes_on_with_its_id_its_place_and_its_parting_words(world, daemon):
    client = world.start("logs", "--follow", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with daemon.call() as first:
        daemon.say(Do.PRINT, b"one "), daemon.say(Do.BOOKMARK, b"%d" % 2**40)
        daemon.say(Do.PRINT_IF_INTERRUPTED, "It goes on é".encode())
        daemon.connection.sendall(DENY[:-1])
    with daemon.call() as second:
        assert (second.id, second.argv, second.bookmark) == (first.id, first.argv, 2**40)
        assert first.elapsed_ms <= second.elapsed_ms < PATIENCE * 1000
        daemon.say(Do.PRINT, b"two"), daemon.say(Do.CONFIRM), daemon.hear()
        client.send_signal(signal.SIGINT)
        assert finish(client) == (130, "one two", "It goes on é")


def test_ctrl_c_says_the_parting_words(world, daemon):
    client = world.start("wait", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with daemon.call():
        daemon.say(Do.PRINT_IF_INTERRUPTED, b"It goes on"), daemon.say(Do.CONFIRM), daemon.hear()
        client.send_signal(signal.SIGINT)
        assert finish(client) == (130, "", "It goes on")


def test_a_quiet_daemon_is_probed_and_waited_for(world, daemon):
    client = world.start("wait")
    with daemon.call():
        for _ in range(2):
            with daemon.listener.accept()[0] as probe:
                assert msgspec.msgpack.decode(probe.recv(100)[4:]) == [entry.COMMAND, 0]
                probe.send(b"no")
        assert is_compiled(client.pid) == bool(native_client.native())
        daemon.say(Do.EXIT, b"0")
    assert finish(client) == (0, "", "")


@pytest.mark.thorough
def test_a_frozen_daemon_is_given_up_on_and_not_called_again(world, daemon):
    client = world.start("list", "--json")
    with daemon.call():
        code, out, err = finish(client)
    assert (code, json.loads(out)["error"]["code"], err) == (1, "unreachable", f"agyctl: {entry.FROZEN}\n")
    daemon.listener.accept()[0].close()  # The probe.
    assert not daemon.is_called()


@pytest.mark.linux
def test_what_cannot_be_printed_is_not_confirmed(world, daemon):
    drain, no_reader = os.pipe()
    os.close(drain)
    full = "agyctl: cannot print: No space left on device. Unread mail stays unread.\n"
    for stdout, expected in [(os.open("/dev/full", os.O_WRONLY), (1, None, full)), (no_reader, (141, None, ""))]:
        client = world.start("wait", stdout=stdout)
        os.close(stdout)
        with daemon.call():
            daemon.connection.sendall(DENY + frames.encode(Instruction(Do.CONFIRM)))
            with contextlib.suppress(ConnectionResetError):
                assert daemon.connection.recv(1) == b""
        assert finish(client) == expected


def test_a_local_command_never_touches_the_socket(world, daemon):
    """To connect would have systemd start a daemon, even for `daemon status`."""
    assert world.json("daemon", "status", code=1)["running"] is False
    assert "Usage" in world.out("send", "--help")
    world.ctl("governor", "replay", "--no-such-option", code=2)
    assert not daemon.is_called()


def test_every_client_finds_the_socket_where_the_daemon_puts_it(world):
    for env in [{"XDG_RUNTIME_DIR": f"{world.root}/slash//", "AGYD_SOCKET": ""}, {"AGYD_SOCKET": f"{world.root}/own"}]:
        with played_at(Paths.of(world.env | env).socket) as daemon:
            for argv in (["agyctl", "list"], ["sh", "-c", native_client.hook_command("Stop")]):
                client = world.spawn(argv, env)
                with daemon.call():
                    assert is_compiled(os_api.peer_of(daemon.connection)[0]) == bool(native_client.native())
                    daemon.say(Do.EXIT, b"0")
                assert finish(client) == (0, "", "")
    assert "AGYD_SOCKET" in world.refused("list", env={"AGYD_SOCKET": f"{world.root}/{'x' * 5000}"})


def test_a_link_to_agyctl_and_a_move_of_it_in_mid_call_still_find_python(world, daemon, thin_client):
    """pipx and uv link to it, and pip moves it aside for an upgrade."""
    installed = Path(shutil.copytree(thin_client, world.root / "a b", symlinks=True), "agyctl")
    (world.root / "link").symlink_to(installed)
    client = world.spawn([world.root / "link", "wait"])
    with daemon.call():
        installed.rename(world.root / "aside")
    with daemon.call():
        daemon.say(Do.EXIT, b"0")
    assert finish(client) == (0, "", "")


def answered_with(daemon, client, reply):
    """The compiled client has the Python one try again, which gets the same."""
    for _ in range(2 if native_client.native() else 1):
        with daemon.call():
            daemon.connection.sendall(reply)
    return finish(client)


def test_a_malformed_answer_is_one_line_of_error(world, daemon):
    for reply in MALFORMED:
        code, out, err = answered_with(daemon, world.start("list"), reply)
        assert (code, out) == (1, "") and err.startswith("agyctl: ") and err.count("\n") == 1, reply


def test_an_answer_that_is_cut_is_not_printed_and_is_asked_for_again(world, daemon):
    for reply in CUT:
        client = world.start("list")
        with daemon.call() as first:
            daemon.connection.sendall(reply)
        with daemon.call() as second:
            daemon.say(Do.PRINT, b"whole"), daemon.say(Do.EXIT, b"0")
        assert first.id == second.id and finish(client) == (0, "whole", "")


def hook_answered_with(world, daemon, reply):
    hook = world.spawn(["sh", "-c", native_client.hook_command("PreToolUse")], text=False)
    with daemon.call():
        daemon.connection.sendall(reply)
    return finish(hook)


def test_a_hook_prints_no_broken_answer(world, daemon):
    for reply in [*MALFORMED, *CUT, frames.encode(Instruction(Do.PRINT_ERROR, b"{}"))]:
        assert hook_answered_with(world, daemon, reply) == (0, b"", b""), reply


@pytest.mark.thorough
def test_a_hook_prints_of_a_damaged_answer_only_what_the_real_decoder_finds(world, daemon):
    damage, decoder = random.Random(1), msgspec.msgpack.Decoder(Instruction)
    for _ in range(150):
        reply = bytearray(DENY)
        for _ in range(damage.randint(1, 2)):
            reply[damage.randrange(12)] = damage.choice([0, 1, 6, 7, 0x93, 0xC4, 0xC5, 0xC6, damage.randrange(256)])
        expected = b""
        with contextlib.suppress(ProtocolError):
            if (size := int.from_bytes(reply[:4])) <= len(reply) - 4:
                told = frames.decode(decoder, reply[4 : 4 + size])
                expected = told.data if told.do == Do.PRINT else b""
        code, out, err = hook_answered_with(world, daemon, reply)
        assert (code, err) == (0, b"") and out in (expected, b""), reply


@pytest.mark.skipif(PORTABLE, reason="a relay takes its place")
def test_a_holder_lends_its_pid_and_ends_with_its_daemon(world):
    ours, theirs = socket.socketpair()
    in_python = [sys.executable, "-I", "-S", holder_program.__file__]
    with theirs:
        holder = world.spawn(
            [native_client.native(), "--holder"] if native_client.native() else in_python, stdin=theirs
        )

    def lend(lent, request):
        socket.send_fds(ours, [request], [lent.fileno()])
        return ours.recv(1)[0]

    with ours, socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
        listener.bind(path := bytes(world.root / "lent.sock"))
        assert [lend(caller, path + b"x" * more) for more in (1, 108 - len(path), 3000)] == [
            errno.ENOENT,
            errno.ENAMETOOLONG,
            errno.ENAMETOOLONG,
        ]
        assert lend(listener, b"\0") == lend(caller, path) == 0
        with listener.accept()[0] as called:
            assert os_api.peer_of(caller)[0] == os_api.peer_of(called)[0] == holder.pid
    assert finish(holder) == (0, "", "")


def is_holder(pid):
    return re.search(r"holder|relay", " ".join(os_api.arguments(pid)))


def test_the_daemon_and_doctor_use_the_client_that_there_is(world):
    world.session("bob")
    holders = lambda: [each.pid for each in world.scratch.processes() if is_holder(each.pid)]  # noqa: E731
    assert [is_compiled(pid) for pid in until(holders, "a holder")] == [bool(native_client.native())]
    [line] = [line for line in installation(world.env) if line.topic == "client"]
    assert (native_client.native() or "run on Python") in line.text


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a second user")
@pytest.mark.linux
def test_nothing_is_sent_to_a_socket_that_another_user_listens_on(world):
    world.paths.socket.parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(world.paths.socket))
        # A client is told the uid of whoever called `listen`.
        listen = f"import os, socket; os.setuid(65534); socket.socket(fileno={listener.fileno()}).listen()"
        assert world.run([sys.executable, "-c", listen], pass_fds=[listener.fileno()]).returncode == 0
        assert world.hook("Stop", world.payload()) is None
        assert "another user's" in world.refused("status")
        with pytest.raises(DaemonUnreachable, match="another user's"):
            world.client().list_workers()
        heard = []
        while Played(listener).is_called():
            with listener.accept()[0] as connection:
                heard.append(connection.recv(100))
    assert len(heard) >= 3 and not any(heard)
