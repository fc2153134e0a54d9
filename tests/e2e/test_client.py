"""The Python client, blocking and async."""

import asyncio
import gc
import inspect
import pydoc
import subprocess
import sys
import threading

import pytest

import agyctl
from agyctl import AgydError, AsyncClient, BadInput, Client, NotFound, ReadEvents, TimedOut, Wait
from tests.harness import until


def test_the_blocking_client_drives_a_worker(world):
    agyd = world.client()
    assert agyd.launch("w").cwd == str(world.project)
    turn = agyd.converse("w", "!say Hello.", timeout=30)
    assert (turn.ok, turn.reply, turn.tokens) == (True, "Hello.", 100)
    assert agyd.converse("w", "!fail crash").reason == "crashed"
    assert [event.turn for page in agyd.stream(ReadEvents("w", event="stop")) for event in page.events] == [turn.id]
    with pytest.raises(NotFound, match="Did you mean w"):
        agyd.read_turn("ww")
    assert agyd.stop("w").command.startswith("agy --conversation ")


@pytest.mark.thorough
async def test_the_async_client_runs_calls_side_by_side_through_a_crash(world):
    gate = world.gate()
    async with AsyncClient(world.env, world.project) as agyd:
        await asyncio.gather(*(agyd.launch(name) for name in "ab"))
        turns = asyncio.gather(*(agyd.converse(name, f"{gate.step}\n!say {name}") for name in "ab"))
        await asyncio.to_thread(gate.reached)
        world.kill_daemon()
        gate.open()
        assert [turn.reply for turn in await turns] == ["a", "b"]
    assert len(world.prompts()) == 2


def test_a_call_that_is_cancelled_while_it_connects_closes_its_socket(world, recwarn):
    async def give_up_while_the_daemon_starts():
        async with AsyncClient(world.env, world.project) as agyd:
            call = asyncio.ensure_future(agyd.list_peers())
            while not world.paths.lock.exists():
                await asyncio.sleep(0.001)
            assert call.cancel()
            await asyncio.wait([call])

    threads = set(threading.enumerate())
    asyncio.run(give_up_while_the_daemon_starts())
    until(lambda: set(threading.enumerate()) <= threads, "the connecting thread to end")
    gc.collect()
    assert [str(each.message) for each in recwarn] == []


@pytest.mark.thorough
def test_a_client_outlasts_a_restart_and_a_stop(world):
    agyd = world.client()
    agyd.launch("w")
    for verb in ("restart", "stop"):
        world.ctl("daemon", verb)
        assert agyd.status("w").state == "idle"


def test_mail_stays_unread_until_the_loop_has_dealt_with_it(world):
    agyd = world.client()
    agyd.listen("me")
    agyd.send("me", "important", sender="peer")
    stream = agyd.stream(Wait())
    assert next(stream).messages[0].text == "important"
    stream.close()
    assert world.peer("me")["unread"] == 1
    assert [message.text for message in agyd.wait().messages] == ["important"]
    with pytest.raises(TimedOut):
        agyd.wait(timeout=0.01)


def test_threads_share_one_client(world):
    agyd = world.client()
    agyd.listen("me")
    senders = [threading.Thread(target=agyd.send, args=("me", f"m{n}", f"s{n}")) for n in range(8)]
    for step in ("start", "join"):
        for sender in senders:
            getattr(sender, step)()
    assert sorted(message.text for message in agyd.wait().messages) == [f"m{n}" for n in range(8)]


def test_what_cannot_be_sent_is_refused_before_it_is(world):
    agyd = world.client()
    for text in ("x" * 5_000_000, "\ud800"):
        with pytest.raises(BadInput):
            agyd.send("anyone", text)


def test_paths_may_be_path_objects(world):
    assert world.client().launch("w", world.project).cwd == str(world.project)


def test_every_public_name_exists_and_every_error_is_one():
    assert [name for name in agyctl.__all__ if not hasattr(agyctl, name)] == []
    errors = {kind.__name__ for kind in AgydError.__subclasses__() if kind.__module__ == AgydError.__module__}
    assert errors <= {*agyctl.__all__}


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_help_explains_every_method(client):
    methods = {name: each for name, each in inspect.getmembers(client, inspect.isfunction) if name[0] != "_"}
    assert [name for name, method in methods.items() if not method.__doc__] == []
    assert inspect.iscoroutinefunction(methods["stop_many"]) == (client is AsyncClient)
    shown = pydoc.plain(pydoc.render_doc(client))
    assert "converse(self, name: str, text: str, timeout: float = 600.0," in shown
    assert "stop_many(self, names: list[str] = [], " in shown


def test_the_blocking_client_does_not_pay_for_importing_asyncio(world):
    probe = [sys.executable, "-c", "import sys; from agyctl import Client; print('asyncio' in sys.modules)"]
    assert subprocess.check_output(probe, env=world.env, text=True) == "False\n"
