"""Draws the README's picture of the review page: `python -m tests.web.pictures`.

Given a folder, it also puts every screen there, wide and narrow, light and dark, to be looked at after a change.
"""

import itertools
import sys
from pathlib import Path

from selenium.webdriver import Keys

from agyd.testing.scratch import scratch
from tests.harness import World, until
from tests.web import sample_night
from tests.web.driving import NARROW, WIDE, Server, chromium

PICTURE = Path(__file__).parents[2] / "docs/review.png"


def screens(world, browser):
    """Visit each screen, and yield its name."""
    board, server = sample_night.prepare(world), Server(world)
    browser.open(server.address)
    browser.find("h1", "no board")
    yield "no-board"
    board.run(code=3)
    browser.find(".state.ended")
    yield "board"
    browser.click(".row", "coupon")
    browser.find(".line", "COUPONS.get").send_keys(Keys.ENTER)
    browser.press("An unknown code should be an error, so that a typo does not cost the customer.")
    browser.find("h1").click()  # The pointer leaves the lines.
    browser.find("#drafts"), browser.find(".line", "assertEqual")
    yield "task"
    for name, steps in {"log": ["Log"], "turn": ["History", "Read it"], "confirm": ["Revert"]}.items():
        for text in steps:
            browser.click("button, summary", text)
        browser.find("dialog[open]")
        yield name
        browser.press(Keys.ESCAPE)
    browser.press("?")
    yield "keys"
    browser.press(Keys.ESCAPE)
    browser.click("button", "Send 1 comment")
    browser.find("h2", "Since you last read it"), browser.find(".state.landed"), browser.find(".line.added")
    yield "revised"
    browser.press("u")
    browser.click("h3 a")
    browser.find("h1", "sales tax")
    yield "parked"
    browser.press("r"), browser.press("Only the goods.", Keys.CONTROL, Keys.ENTER)
    browser.find("#toast", "Answered"), board.wait(code=None)
    (
        browser.find(".state.landed"),
        browser.press("m"),
        browser.find("h1", "invoice"),
        browser.press("u"),
        browser.find(".chip.untried"),
    )
    yield "accepted"
    world.ctl("daemon", "stop")
    browser.find("h1", "daemon")
    yield "no-daemon"
    browser.driver.execute_script("localStorage.clear()")
    browser.find("h1", "not signed in")
    yield "signed-out"


def photograph(browser, file, size, scheme, scale=1):
    browser.emulate(size, scheme, scale)
    browser.driver.execute_script("scrollTo(0, 0)")
    until(lambda: not browser.texts("[data-is-asked-for]:empty"), "the diffs to load")
    browser.driver.save_screenshot(file)


def main(folder=None):
    with scratch() as place, chromium(world := World(place)) as browser:
        for name in screens(world, browser):
            if name == "task":
                photograph(browser, PICTURE, (WIDE[0], 820), "light", scale=1.5)
            for size, scheme in itertools.product((WIDE, NARROW), ("light", "dark")) if folder else ():
                is_long = size == NARROW and name in ("board", "task", "revised", "accepted")
                shown = (size[0], 2000) if is_long else size
                photograph(browser, Path(folder, f"{name}-{size[0]}-{scheme}.png"), shown, scheme)
            browser.emulate(WIDE)
        assert not (complaints := browser.complaints()), complaints
        world.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
