"""What a board costs beside its workers and its gate: `python -m tests.benchmarks.board [PART...]`."""

from tests.benchmarks.measuring import compare, cpu_seconds, main, medians, report, timed, world_on_disk
from tests.board.driving import BRANCH, Driver, task

SLOW_GATE = 3
SHELL_LOOP = """
set -e
for id; do
    "$AGY_BIN" --dangerously-skip-permissions --add-dir "$PWD" -p "!write $id.txt $id\n!say Did $id."
    sh -c true
    git add --all
    git -c user.name=t -c user.email=t@example.com commit --quiet --message "$id"
done
"""


def seconds_for(count, **options):
    """From `board run` to its exit, with the stand-in writing one file for each task."""
    with world_on_disk() as world:
        board, ids = Driver(world), [f"t{n}" for n in range(count)]
        board.plan(*map(task, ids), **options)
        world.ctl("board", "check", board.path)
        took = timed(world, ["agyctl", "board", "run", board.path])
        assert sorted(board.landed()) == sorted(ids)
        return took


def shell_loop():
    count = 40

    def in_a_shell():
        with world_on_disk() as world:
            world.make_repository()
            took = timed(world, ["bash", "-c", SHELL_LOOP, "loop", *(f"t{n}" for n in range(count))])
            assert len(world.git("ls-files").split()) == count + 1
            return took / count

    times = medians(3, board=lambda: seconds_for(count, workers=1) / count, shell=in_a_shell)
    compare("A task with one worker and an instant gate, against a shell loop", times, "board", "shell", at_most=2.5)


def many_tasks():
    def cpu_for_a_landing(count, first=20, last=170):
        """The same stretch of each board is measured, so that the project is as large in both."""
        with world_on_disk() as world:
            board, pauses = Driver(world), {}
            for number in (first, last):
                pauses[number] = board.pause(f"at-{number}")
            checks = {number: {"check": f"test ! -e t{number}.txt || {each.shell}"} for number, each in pauses.items()}
            board.plan(*(task(f"t{n}", **checks.get(n, {})) for n in range(count)), workers=1)
            board.start()
            spent = []
            for pause in pauses.values():
                pause.reached(patience=600)
                spent.append((cpu_seconds([world.daemon_pid]), int(world.git("rev-list", "--count", BRANCH))))
                pause.open()
            (cpu_before, landed_before), (cpu_after, landed_after) = spent
            return (cpu_after - cpu_before) / (landed_after - landed_before)

    times = {"many": cpu_for_a_landing(2000), "few": cpu_for_a_landing(200)}
    compare("The daemon's CPU for a landing with 2,000 tasks, against 200", times, "many", "few", at_most=1.2)


def slow_gate():
    in_a_row = 12 * SLOW_GATE
    for gates, target in ((4, 0.5), (1, 1.3)):
        took = seconds_for(12, gate=f"sleep {SLOW_GATE}", workers=4, gates=gates)
        measure = f"12 tasks with 4 workers and `gates = {gates}`, against 12 gates in a row"
        report(measure, f"{took:.1f} s against {in_a_row} s", took / in_a_row, at_most=target)


if __name__ == "__main__":
    main([shell_loop, many_tasks, slow_gate])
