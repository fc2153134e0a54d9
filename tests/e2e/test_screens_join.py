"""`agyctl join`, with keys pressed, against a real daemon."""

import contextlib

import pytest
from textual import events

from agyctl.screens.join import Join
from agyd.protocol.mesh import Inbox, Logs
from tests.e2e.screens import HOSTILE, SPELLED_OUT, Terminal, opened
from tests.harness import PATIENCE


def join(world, member="user", **options):
    return opened(Join("plan", member, env=world.env, cwd=world.project, **options))


def posts(agyd):
    return [(each.sender, each.text) for mail in agyd.stream(Logs(thread="plan")) for each in mail.messages]


async def test_join_shows_history_and_new_posts_and_completes_names(world):
    agyd = world.client()
    agyd.launch("reviewer")
    agyd.post("plan", f"Before: {HOSTILE}", "ada")
    agyd.post("other", "Elsewhere", "ada")
    async with join(world) as person:
        await person.sees(f"ada Before: {SPELLED_OUT}")
        agyd.post("plan", "@user Ready?", "ada")
        await person.sees("ada @user Ready?")
        await person.until(lambda: agyd.list_peers().unread_for_user == 0)
        person.types("Yes, @RE")
        await person.sees(" reviewer")
        person.types("\tlook\r\r  \rand\nagain\r")
        await person.sees("  again")
        typed = lambda: [text for sender, text in posts(agyd) if sender == "user"]  # noqa: E731
        await person.until(lambda: len(typed()) == 2)
        assert typed() == ["Yes, @reviewer look", "  and\nagain"]
        await person.until(lambda: any("@reviewer look" in each for each in world.prompts()))
        assert "Elsewhere" not in person.screen()


async def test_join_follows_the_end_unless_the_person_has_scrolled_back(world, monkeypatch):
    monkeypatch.setattr("agyctl.screens.join.HISTORY", 30)
    agyd = world.client()
    for number in range(40):
        agyd.post("plan", f"post {number}.")
    async with join(world) as person:
        await person.sees("post 39.")
        agyd.post("plan", "newer")
        await person.sees("newer")
        await person.press(*["pageup"] * 2)
        await person.sees("Earlier: agyctl logs --thread plan -a")
        agyd.post("plan", "@user newest", "ada")
        await person.until(lambda: agyd.list_peers().unread_for_user == 0)
        assert "post 10." in person.screen()
        await person.press(*["pagedown"] * 3)
        await person.sees("newest")


@pytest.mark.parametrize(("everywhere", "invited"), [(False, ["near", "tree"]), (True, ["far", "near"])])
@pytest.mark.thorough
async def test_the_picker_offers_this_folder_unless_told_otherwise(world, everywhere, invited):
    agyd = world.client()
    world.make_repository()
    world.session().ctl("listen", "--name", "far", "--cwd", world.home)
    world.session("near")
    agyd.launch("tree", worktree=True)
    async with join(world, "pat", invite=True, everywhere=everywhere) as person:
        await person.sees("tree", "worker")
        assert ("far " in person.screen()) == everywhere
        await person.press("space", "down", "space", "enter")
        await person.sees(f"Invited {', '.join(invited)}")
    sent = agyd.call(Inbox()).messages
    assert [(each.sender, each.recipient) for each in sent] == [("pat", name) for name in invited]
    assert all(each.text.startswith("[change]") and "agyctl thread plan" in each.text for each in sent)


async def test_join_keeps_a_post_while_the_daemon_is_stopped_and_repeats_nothing(world):
    world.ctl("send", "--thread", "plan", "Earlier post")
    async with join(world) as person:
        await person.sees("Earlier post")
        world.ctl("daemon", "stop")
        await person.sees("Not live")
        person.app.post_message(events.Paste("Two\nlines"))
        await person.sees("│ lines")
        person.types("\r")
        await person.sees("the daemon is stopped")
        assert world.daemon_pid is None
        world.ctl("daemon", "start")
        person.types("\r")
        await person.sees("user Two")
        assert person.screen().count("Earlier post") == 1
    assert posts(world.client())[1:] == [("user", "Two\nlines")]


def test_join_refuses_an_id_that_cannot_be_a_thread(world):
    assert "cannot be a thread id" in world.refused("join", "a b")


def test_join_on_a_terminal_posts_under_its_name_and_leaves_on_exit(world):
    agyd = world.client()
    agyd.post("plan", "Welcome")
    agyd.read_thread("plan", "pat", follow=True)
    with contextlib.closing(Terminal(world, "thread", "plan", "-i", "--name", "pat")) as terminal:
        terminal.answer("Welcome", "Good evening\r")
        assert [(each.sender, each.text) for each in agyd.read_thread("plan").messages] == [("pat", "Good evening")]
        assert world.peer("pat")["alive"]
        terminal.answer("", "\x03")
        terminal.answer("\x1b[?1049l", "")
        assert terminal.process.wait(PATIENCE) == 0
    agyd.post("plan", "Not for pat")
    agyd.post("plan", "@pat For later")
    assert (world.peer("pat")["alive"], world.peer("pat")["unread"]) == (False, 1)
