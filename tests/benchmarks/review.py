"""How soon the review page opens, in Chromium: `python -m tests.benchmarks.review [PART...]`."""

import contextlib
import json
import sqlite3
import statistics

import psutil

from agyd.protocol.board import WatchBoard
from tests.benchmarks.measuring import main, ms, report, world_on_disk
from tests.board.driving import Driver, task
from tests.web.driving import Server, chromium

ROUNDS = 3
_UNTIL_DRAWN = """
const [selector, done] = arguments;
const look = () => document.querySelector(selector) && requestAnimationFrame(() => done(performance.now()));
new MutationObserver(look).observe(document, { childList: true, subtree: true });
look();
"""


def seconds_to_open(world, browser, place, selector):
    """From a page's load until the element is drawn, and the processor time of browser, server and daemon for that.

    Each round has a new server, which has cached nothing.
    """
    waited, worked, key = [], [], world.client().call(WatchBoard()).board.key
    for _ in range(ROUNDS):
        server = Server(world).sign_in()
        browser.open(f"{server.origin}/static/icon.svg")
        browser.driver.execute_script("localStorage.credential = arguments[0]", server.credential)
        of_browser = psutil.Process(browser.driver.service.process.pid).children(recursive=True)
        everyone = [*of_browser, psutil.Process(server.process.pid), psutil.Process(world.daemon_pid)]
        before = processor_seconds(everyone)
        browser.open(f"{server.origin}/#/{key}{place}")
        waited.append(browser.driver.execute_async_script(_UNTIL_DRAWN, selector) / 1000)
        worked.append(sum(used - before[each] for each, used in processor_seconds(before).items()))
        server.end()
    return statistics.median(waited), statistics.median(worked)


def processor_seconds(processes):
    used = {}
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            used[each] = each.cpu_times().user + each.cpu_times().system
    return used


def report_opening(what, large, small):
    report(f"{what}: seconds", f"a small one takes {ms(small[0])}", large[0], at_most=1)
    report("The same: seconds of processor time", f"a small one takes {ms(small[1])}", large[1])


def multiply(world, count):
    """Copy the board's one task in the ledger, with its history and evidence. Landing so many would take too long."""
    world.ctl("daemon", "stop")
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger, ledger:
        plan, ids = json.loads(ledger.execute("SELECT plan FROM boards").fetchone()[0]), range(1, count)
        plan["tasks"] += [{**plan["tasks"][0], "id": f"t{n}"} for n in ids]
        ledger.execute("UPDATE boards SET plan = ?", [json.dumps(plan)])
        copies = [{"id": f"t{n}"} for n in ids]
        task = "SELECT board_id, :id, json_set(record, '$.spec.id', :id) FROM board_tasks WHERE id = 't0'"
        ledger.executemany(f"INSERT INTO board_tasks {task}", copies)
        for table, rest in (("events", "at, event, details, position"), ("evidence", "commit_id, at, evidence")):
            rows = f"SELECT board_id, :id, {rest} FROM board_{table} WHERE board_id = 1 AND task_id = 't0'"
            ledger.executemany(f"INSERT INTO board_{table} (board_id, task_id, {rest}) {rows}", copies)
    world.ctl("daemon", "start")


def many_tasks():
    with world_on_disk() as world, chromium(world) as browser:
        board = Driver(world)
        board.plan(task("t0")), board.run()
        one = seconds_to_open(world, browser, "", ".row")
        multiply(world, 2000)
        many = seconds_to_open(world, browser, "", ".row")
        browser.find("h1", "2,000 of 2,000 landed")
    report_opening("A board of 2,000 landed tasks", many, one)


def long_diff():
    shapes = {"small": (1, 10), "one-file": (1, 50_000), "100-files": (100, 500)}
    write = "!run mkdir {2}; for n in $(seq {0}); do seq -f 'value%g = compute(\"text\", 42)' {1} > {2}/$n.py; done"
    with world_on_disk() as world, chromium(world) as browser:
        board = Driver(world)
        board.plan(*(task(id, write.format(*shape, id)) for id, shape in shapes.items())), board.run()
        took = {id: seconds_to_open(world, browser, f"/{id}", ".line") for id in shapes}
    for id in list(shapes)[1:]:
        report_opening(f"A diff of 50,000 lines in {id.replace('-', ' ')}", took[id], took["small"])


if __name__ == "__main__":
    main([many_tasks, long_diff])
