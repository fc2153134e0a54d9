"""What an author finds in its folder, and what becomes of the programs that it leaves running there."""

import shlex
import socket
import sys

import pytest

from tests.board.driving import task
from tests.harness import until

SERVE = """
import os, socket, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
os.fork() and os._exit(0)
os.close(1)
os.setsid()
time.sleep(600)
"""
SERVER = f"!run {shlex.join([sys.executable, '-ISc', f'exec({SERVE!r})'])} > port 2>/dev/null"
CONNECT = "import socket, sys; sys.exit(socket.socket().connect_ex(('127.0.0.1', int(open('port').read()))) == 0)"
PORT_IS_FREE = shlex.join([sys.executable, "-ISc", CONNECT])


def is_serving(report):
    with open(f"{report['worktree']}/port") as port, socket.socket() as client:
        return client.connect_ex(("127.0.0.1", int(port.read()))) == 0


@pytest.mark.thorough
def test_an_authors_servers_are_gone_before_its_work_is_tested_and_when_it_parks(world, board):
    ask = "!run agyctl send user 'Which?'"
    board.plan(
        task("asks", SERVER, ask),
        task("waits", SERVER, f"{ask} --await-reply > answer"),
        task("crashes", SERVER, "!fail api-error It broke."),
        task("lands", SERVER, check=PORT_IS_FREE),
        attempts=1,
        workers=4,
    )
    report = board.run(code=3)
    assert [each["cause"] for each in report["tasks"]] == ["question", "question", "attempts", None], report.lands
    until(lambda: not any(map(is_serving, report["tasks"][:3])), "the parked tasks' servers to end")
    assert world.json("status", "plan-waits")["state"] == "working"


@pytest.mark.thorough
def test_a_set_up_that_is_added_or_edited_is_run_in_a_folder_that_exists_and_only_then(world, board):
    ask = "run agyctl send user 'And now?'"
    board.commit({".gitignore": "made\n"})
    board.rules({r"answers:\s+Again": [ask], r"answers:\s+Finish": ["run cp made seen"]})
    steps = "!write mine kept", f"!{ask}"
    board.plan(task("a", *steps))
    board.run(code=3)
    for word, answer in (("added", "Again."), ("added", "Again."), ("edited", "Finish.")):
        board.plan(task("a", *steps), setup=f"echo {word} >> made")
        board.run(code=3), board("answer", "a", answer), board.wait(code=None)
    assert (board.files(), board.file("seen")) == ([".gitignore", "mine", "seen"], "added\nedited\n")
