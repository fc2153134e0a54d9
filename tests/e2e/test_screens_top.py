"""`agyctl top`, with keys pressed, against a real daemon."""

import contextlib
import os

import pytest

from agyctl.screens.top import Top
from tests.e2e.screens import HOSTILE, SPELLED_OUT, Terminal, opened
from tests.harness import PATIENCE


def top(world):
    return opened(Top(world.env, world.project))


async def test_top_shows_the_team_and_follows_the_chosen_turn(world):
    agyd, pipe = world.client(), world.project / "pipe"
    os.mkfifo(pipe)
    async with top(world) as person:
        await person.sees("Nobody is here")
        await person.press("p", "i", "s")
        agyd.launch("ada", budget=50_000)
        agyd.launch("bob")
        world.session("lead")
        agyd.send("lead", "Good evening")
        (world.project / "benchmarks").mkdir()
        agyd.converse("bob", "!run rm -r benchmarks\n!run rm -r benchmarks\n!fail crash")
        agyd.send("ada", "!tokens 1200\n!run cat pipe\n!say All done")
        await person.sees("ada", "working", "1.2k/50k", "run_command")
        await person.sees("· run_command cat")
        await person.sees("bob", "failed", "crashed")
        await person.sees("lead", "process", "idle", " 1 ")
        await person.sees("user → lead Good evening")
        await person.sees("governor → bob deny run_command \u00d72")
        pipe.write_text("")
        await person.sees("✓ All done")
        await person.press("down")
        await person.sees("bob turn 1: failed (crashed)")


async def test_top_notices_a_cleared_inbox_and_a_peer_that_begins_to_wait(world):
    lead = world.session("lead")
    world.ctl("send", "lead", "Good evening")
    async with top(world) as person:
        await person.sees("lead", "idle", " 1 ")
        lead.ctl("inbox", "--clear")
        await person.no_longer_sees(" 1 ")
        world.start("wait", "--name", "lead")
        await person.sees("lead", "waiting")


@pytest.mark.thorough
async def test_top_prompts_interrupts_and_stops_only_after_asking(world):
    agyd = world.client()
    agyd.launch("ada")
    agyd.launch("bob")
    async with top(world) as person:
        await person.sees("bob")
        await person.press("j", "p")
        await person.sees("Prompt bob")
        person.types("quit, stop\n!sleep 600\r")
        await person.sees("bob", "thinking")
        await person.no_longer_sees("Prompt bob")
        assert agyd.read_turn("bob").prompt == "quit, stop\n!sleep 600"
        await person.press("i")
        assert agyd.wait_for_turn("bob").turns[0].reason == "interrupted"

        await person.press("s")
        await person.sees("Stop bob?")
        await person.press("enter", "n")
        await person.no_longer_sees("Stop bob?")
        assert agyd.status("bob").state == "idle"
        await person.press("s", "y")
        await person.sees("Stopped bob")
        assert [each.name for each in agyd.list_workers().workers] == ["ada"]


async def test_top_answers_a_question_resumes_a_queue_and_counts_stopped_workers(world):
    agyd, gate = world.client(), world.gate()
    agyd.launch("ada", on_failure="hold")
    agyd.launch("old")
    agyd.converse("old", "!tokens 40000\n!say Done.")
    agyd.stop("old")
    async with top(world) as person:
        await person.sees("1 worker", "1 turn", "40k tokens", "$0.04 at API prices")
        agyd.send("ada", "!run agyctl send user 'Which port?' --await-reply 1m >answer")
        await person.sees("ada", "agy worker", "? asking", "Which port?")
        await person.press("p")
        await person.sees("Answer ada")
        person.types("8080\r")
        await person.sees("ada", "idle")
        assert "8080" in (world.project / "answer").read_text()

        agyd.send("ada", f"{gate.step}\n!fail crash")
        agyd.send("ada", "!say Went on.")
        gate.open()
        await person.sees("ada", "◆ paused", "1 queued")
        await person.press("r")
        await person.sees("✓ Went on.")
        await person.sees("4 turns (1 failed)")


@pytest.mark.thorough
async def test_top_keeps_its_place_in_a_table_that_scrolls(world):
    agyd = world.client()
    for number in range(20):
        agyd.launch(f"w{number:02}")
    async with top(world) as person:
        await person.sees("20 workers")
        await person.press("ctrl+end", "up")
        await person.sees("─ w18 ─")
        agyd.stop("w00")
        await person.sees("19 workers")
        await person.sees("w18", "idle")
        await person.press("s")
        await person.sees("Stop w18?")


@pytest.mark.thorough
async def test_top_shows_a_quota_hold_and_its_end(world):
    agyd = world.client()
    agyd.launch("ada")
    agyd.launch("bob")
    async with top(world) as person:
        await person.sees("bob", "idle")
        agyd.converse("ada", "!fail quota 4s")
        await person.sees("bob", "◆ no quota", "until")
        await person.sees("bob", "idle")


async def test_top_shows_what_agents_wrote_as_text(world):
    agyd, folder = world.client(), world.root / HOSTILE.replace("/", "")
    folder.mkdir()
    agyd.launch("ada", model="[/x]")
    agyd.launch("bob", str(folder))
    agyd.converse("ada", f"!say {HOSTILE}")
    agyd.post("plan", HOSTILE)
    async with top(world) as person:
        await person.sees(f"!say {SPELLED_OUT}")
        await person.sees("✓ [bold]x[/nope]", "[31mred")
        await person.sees(f"#plan {SPELLED_OUT}")
        await person.sees("─ agy · [/x] ─")
        await person.press("down")
        await person.sees(r"[bold]x[nope] \x1b[31mred")
        assert "\x1b" not in person.screen()


@pytest.mark.thorough
async def test_top_rides_out_a_crash_and_never_undoes_a_stop(world):
    world.launch("ada")
    async with top(world) as person:
        await person.sees("ada")
        crashed = world.daemon_pid
        world.kill_daemon()
        await person.until(lambda: world.daemon_pid not in (None, crashed))
        world.launch("bob")
        await person.sees("bob")

        world.ctl("daemon", "stop")
        await person.sees("Not live")
        await person.press("down", "i")
        await person.sees("the daemon is stopped")
        assert world.daemon_pid is None
        world.launch("cyd")
        await person.sees("cyd")
        await person.no_longer_sees("Not live")


@pytest.mark.parametrize("command", [["top"], ["join", "plan"], ["thread", "plan", "-i", "--name", "pat"]])
def test_without_a_terminal_a_screen_says_so_and_joins_nothing(world, command):
    assert "needs a terminal" in world.refused(*command)
    assert world.json("list")["peers"] == []


def test_top_on_a_terminal_leaves_behind_how_to_resume_a_stopped_worker(world):
    world.launch("ada")
    world.ctl("converse", "ada", "hello")
    with contextlib.closing(Terminal(world, "top")) as terminal:
        terminal.answer("ada turn 1", "s")
        terminal.answer("Stop ada?", "y")
        terminal.answer("Stopped ada", "q")
        terminal.answer("resumes its conversation.\r\nagy --conversation", "")
        assert terminal.process.wait(PATIENCE) == 0
