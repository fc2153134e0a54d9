"""What a board costs beside its workers and its gate: `python -m tests.benchmarks.board [PART...]`."""

from tests.benchmarks.measuring import main, report, timed, world_on_disk
from tests.board.driving import Driver, task

SLOW_GATE = 3


def seconds_for(count, **options):
    """From `board run` to its exit, with the stand-in writing one file for each task."""
    with world_on_disk() as world:
        board, ids = Driver(world), [f"t{n}" for n in range(count)]
        board.plan(*map(task, ids), **options)
        world.ctl("board", "check", board.path)
        took = timed(world, ["agyctl", "board", "run", board.path])
        assert sorted(board.landed()) == sorted(ids)
        return took


def many_tasks():
    few, many = seconds_for(20), seconds_for(200)
    report("200 tasks with instant workers and gate: seconds a task", f"{many:.1f} s", many / 200, at_most=0.5)
    report("200 tasks, against 20", f"{many:.1f} s against {few:.1f} s", many / few, at_most=12)


def slow_gate():
    in_a_row = 12 * SLOW_GATE
    for gates, target in ((4, 0.5), (1, None)):
        took = seconds_for(12, gate=f"sleep {SLOW_GATE}", workers=4, gates=gates)
        measure = f"12 tasks with 4 workers and `gates = {gates}`, against 12 gates in a row"
        report(measure, f"{took:.1f} s against {in_a_row} s", took / in_a_row, at_most=target)


if __name__ == "__main__":
    main([many_tasks, slow_gate])
