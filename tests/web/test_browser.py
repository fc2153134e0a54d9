"""The review page in a real Chromium, with a real board behind it."""

import re
from urllib.parse import urlencode

import pytest
from selenium.webdriver import Keys

from tests.board.driving import task
from tests.harness import until
from tests.web.driving import NARROW, Server

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(400)]

MARKUP = "<img src=x onerror=alert(1)>"
LINKS = "[link](http://127.0.0.1:1/) ![picture](/static/icon.svg) <http://127.0.0.1:1/>"


def test_comments_on_lines_survive_a_restart_and_land_as_one_revision(world, board, browser):
    board.rules({"asks for changes": ["run sed -i.old s/hello/HELLO/ a.py; rm a.py.old", "say Louder."]})
    write = f"!run (seq 20; echo 'print(\"hello\")'; seq 20; echo '{MARKUP}') > a.py; echo x > '{MARKUP}'"
    steps = task("a", write, f"!say Caveat: {MARKUP} {LINKS}").replace("Do a", MARKUP)
    board.plan(steps, gate=f"echo 'the gate says {MARKUP}'")
    server = Server(world)
    browser.open(server.address)
    browser.find("h1", "There is no board yet")
    assert server.token not in browser.driver.current_url and browser.driver.get_cookies() == []
    board.run()

    def has_only_text():
        return browser.driver.execute_script("return !document.querySelector('main img, dialog img, [href^=http]')")

    browser.find(".row", f"Its author warns: {MARKUP}"), browser.find(".state.ended")
    assert has_only_text()
    browser.press("j"), browser.press(Keys.ENTER)
    for selector in ("h1", ".path", ".line", "#report"):
        browser.find(selector, MARKUP)
    browser.click("button", "Log"), browser.find(".log", f"the gate says {MARKUP}")
    assert has_only_text() and browser.texts(".line .string") == ['"hello"']

    browser.press(Keys.ESCAPE), browser.press("]"), browser.press("x")
    browser.find(".file.read", MARKUP)
    browser.find(".line", "hello").find_element("css selector", ".numbers").click()
    browser.press("Shout it. </textarea>", Keys.CONTROL, Keys.ENTER)
    browser.press("j"), browser.press(Keys.ENTER), browser.press("Keep this.")
    browser.find("#drafts", "Keep this.")
    browser.press(" Please.")  # It still has the focus, although the page has been refreshed round it.
    browser.find("#drafts", "Keep this. Please.")
    browser.press(Keys.ESCAPE), browser.press("r"), browser.press("Nearly.")
    browser.driver.refresh()  # At once, before the pause after which it would be saved.
    browser.find(".message", "Nearly.")

    assert server.end()[0] == 0
    browser.find("#offline")
    server = Server(world)
    browser.open(server.origin), browser.find("h1", "not signed in")
    browser.open(server.address), browser.click(".row", "draft")
    browser.find(".comment textarea", "Shout it. </textarea>"), browser.find(".file.read", MARKUP)
    browser.click("button", "Send 2 comments")
    browser.find("h2", "Since you last read it"), browser.find(".state.landed"), browser.find(".line.added")
    assert board.landed() == ["a", "a"] and "HELLO" in board.file("a.py")
    comments = 'a.py:21\n> print("hello")\nShout it. </textarea>\n\na.py:22\n> 1\nKeep this. Please.'
    assert "The user asks for changes" in (prompt := world.prompts()[-1]) and f"Nearly.\n\n{comments}" in prompt
    assert browser.texts(".line:not(.same)") == ['print("hello")', 'print("HELLO")']
    assert browser.texts("textarea") == [""]
    browser.click(".fold", "17 unchanged lines"), until(lambda: len(browser.texts(".line")) == 25)

    browser.click("summary", "History"), browser.click("button", "Read it")  # Of the worker before the revision.
    browser.find("#sheet .prose", LINKS)
    assert has_only_text()
    browser.press(Keys.ESCAPE)
    browser.emulate(NARROW, "dark")
    browser.click("a", "whole change"), browser.find(".line.added", MARKUP)
    assert browser.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    browser.press("m"), browser.find("#landed", "you have read it all")
    world.ctl("daemon", "stop")
    browser.find("h1", "The daemon is not running")


def test_each_decision_reaches_the_board_and_a_destructive_one_asks_first(world, board, browser):
    board.rules({"answers:": ["write asks.txt blue"]})
    board.plan(
        task("asks", "!say STATUS: blocked"),
        task("held", hold="true"),
        task("chore", "By hand.", manual="true"),
        task("slow", world.gate().step, after="chore"),
    )
    board.run(code=3)
    server = Server(world, cwd=world.root)  # Outside the repository.
    browser.open(server.address)
    client = world.client()

    def states():
        return {each.id: each.state for each in client.read_board().tasks}

    def confirm(selector, text):
        before = states()
        browser.click(selector, text), browser.click("#confirm button", "Cancel")
        assert states() == before
        browser.click(selector, text), browser.click("#yes", text)

    browser.find("#parked-asks textarea").send_keys("Blue.", Keys.CONTROL, Keys.ENTER)
    browser.find("#landed #row-asks")
    assert board.file("asks.txt").strip() == "blue" and "The user answers:\n\nBlue." in world.prompts()[-1]

    server.credential = browser.driver.execute_script("return localStorage.credential")
    held = f"/boards/{re.search('data-board=.(.+?). ', server.ask('/boards/')[1])[1]}/held"
    assert "has changed since" in server.ask(f"{held}/approve", {"seen": "earlier"})[1]
    assert "no such log" in server.ask(f"{held}/log?{urlencode({'log': board.path})}")[1]
    assert server.ask(f"{held}/lines?old=--output=x&new=HEAD&file=x")[0] == 400
    browser.click("#parked-held button", "Approve"), browser.click("#landed #row-held")
    confirm("button", "Revert"), browser.find(".state.dropped")
    assert board.files() == ["asks.txt"]

    browser.press("u"), confirm("#parked-chore button", "Drop"), browser.click("#others #row-chore")
    browser.click("button", "Retry"), browser.click("button", "It is done"), browser.find(".state.landed")
    browser.press("u"), browser.find("#row-slow .working")
    confirm("button", "Stop"), browser.find(".state.stopped")
    assert client.read_board().state == "stopped"
