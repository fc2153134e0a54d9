"""Framing, and the bytes that the entry point and the shim pack by hand."""

import contextlib
import importlib.util
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyctl import entry
from agyd.cli.parsing import prepare
from agyd.core.paths import Paths, shipped
from agyd.protocol import frames
from agyd.protocol.errors import ProtocolError
from agyd.protocol.frames import Do
from agyd.protocol.mesh import Send
from agyd.protocol.workers import Event, Events

_spec = importlib.util.spec_from_file_location("shim", shipped("hooks") / "shim.py")
shim = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(shim)


def decoded(packed):
    assert int.from_bytes(packed[:4]) == len(packed) - 4
    return frames.decode(frames.from_client, packed[4:])


def test_hand_packed_frames_are_the_structs():
    fields = (b"12345678", b"status\0", b"/", b"A=b", 0o22, 6, 70_000, 2**40)
    assert decoded(entry.pack(entry.COMMAND, entry.VERSION, *fields)) == frames.Command(frames.VERSION, *fields)
    assert decoded(entry.pack(entry.INPUT, b"text")) == frames.Input(b"text")
    assert decoded(shim.pack(shim.HOOK, shim.VERSION, b"Stop", b"", b"{}")) == frames.Hook(
        frames.VERSION, b"Stop", b"", b"{}"
    )
    assert decoded(entry.pack(entry.CONFIRM)) == decoded(shim.pack(shim.CONFIRM)) == frames.Confirm()


@pytest.mark.parametrize("size", [0, 255, 256, 65_535, 65_536])
def test_an_instruction_has_the_shape_that_thin_clients_rely_on(size):
    frame = frames.encode(frames.Instruction(Do.KEEP_WAITING, b"x" * size))[4:]
    assert (frame[1], frame[2]) == (entry.INSTRUCTION, shim.KEEP_WAITING) == (shim.INSTRUCTION, Do.KEEP_WAITING)
    assert frame[4 + (1 << frame[3] - 0xC4) :] == b"x" * size


def test_the_entry_point_numbers_instructions_as_the_daemon_does():
    names = {"DO_CONFIRM": "CONFIRM", "IF_INTERRUPTED": "PRINT_IF_INTERRUPTED"}
    for name in ("PRINT", "PRINT_ERROR", "SEND_INPUT", "EXIT", "RUN_LOCALLY", "KEEP_WAITING", "BOOKMARK", *names):
        assert getattr(entry, name) == Do[names.get(name, name)]


@pytest.mark.parametrize(
    "env",
    [{}, {"AGYD_SOCKET": "/s"}, *({"XDG_RUNTIME_DIR": each} for each in ("", "r", "/r", "/r/", "/r/s", "/proc/r"))],
)
def test_all_three_find_the_same_socket(env):
    raw = {name.encode(): value.encode() for name, value in env.items()}
    assert entry.socket_path(raw) == shim.socket_path(raw) == os.fsencode(Paths.of(env).socket)


def test_relative_xdg_folders_are_ignored():
    relative = {f"XDG_{kind}": "here" for kind in ("RUNTIME_DIR", "STATE_HOME", "CONFIG_HOME")}
    assert Paths.of({"HOME": "/h", **relative}) == Paths.of({"HOME": "/h"})


def test_a_number_past_64_bits_in_a_reply_is_clamped():
    item = frames.Item(Events([Event(0, "unknown", extra={"n": [-(2**70)]})]))
    [event] = frames.decode(frames.from_daemon, frames.encode(item)[4:]).reply.events
    assert event.extra == {"n": [1 - 2**63]}


@given(st.floats(0, 10**6), st.floats(0.001, 10**4))
def test_a_frozen_daemon_costs_a_timeout_eight_seconds_at_most_and_a_live_one_is_not_probed_within_it(waited, limit):
    quiet, patience = entry.probe_timing(waited, limit)
    assert limit < waited + quiet and waited + quiet + patience <= max(waited, limit) + 8.001


@pytest.mark.parametrize("script", [entry.__file__, shim.__file__])
def test_thin_clients_import_only_what_is_built_in(script):
    probe = "import sys; had = {*sys.modules}; exec(open(sys.argv[1]).read(), {'__name__': ''})"
    probe += "; print(*{*sys.modules} - had)"
    loaded = subprocess.run(
        [sys.executable, "-I", "-S", "-c", probe, script], capture_output=True, text=True, check=True
    )
    assert set(loaded.stdout.split()) <= {"_socket", "_signal", "time"}


@given(st.lists(st.text(), max_size=4), st.integers(1, 50))
def test_frames_survive_being_cut_anywhere(texts, step):
    calls = [frames.Call(frames.VERSION, b"12345678", Send("to", text), b"/", b"", 0) for text in texts]
    data, buffer, found = b"".join(map(frames.encode, calls)), frames.FrameBuffer(frames.MAX_CLIENT_FRAME), []
    for start in range(0, len(data), step):
        buffer.feed(data[start : start + step])
        found += [frames.decode(frames.from_client, body) for body in iter(buffer.pop, None)]
    assert found == calls


@given(st.integers(0, 200), st.binary(min_size=1, max_size=8))
def test_a_damaged_frame_is_a_protocol_error_or_a_frame(at, junk):
    body = frames.encode(frames.Call(frames.VERSION, b"12345678", Send("to", "text"), b"/", b"", 0))[4:]
    with contextlib.suppress(ProtocolError):
        assert isinstance(frames.decode(frames.from_client, body[:at] + junk + body[at + 1 :]), frames.FromClient)


@pytest.mark.parametrize(
    ("given_", "prepared"),
    [
        ("send|b|hi|--await-reply", "send|b|hi|--await-reply=0"),
        ("send|b|--await-reply|hi", "send|b|--await-reply=0|hi"),
        ("send|b|hi|--await-reply|2.5", "send|b|hi|--await-reply|2.5"),
        ("send|b|--await-reply|5min", "send|b|--await-reply|5min"),
        ("send|b|--file=my file", "send|b|--file=my file"),
        ("send|b|--|--await-reply", "send|b|--|--await-reply"),
        ("launch|w|--|--mode|plan", "launch|w|--agy-arg=--mode|--agy-arg=plan"),
    ],
)
def test_the_forms_that_typer_would_misread_are_rewritten(given_, prepared):
    assert prepare(given_.split("|")) == prepared.split("|")
