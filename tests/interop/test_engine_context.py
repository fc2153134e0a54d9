"""The roll-over benchmark's task, cut short, and whether `governor replay` foresees what the engine then sends."""

import pytest

from tests.benchmarks.context import measure_task, on_the_engine, work
from tests.benchmarks.long_task import LONG, LongTask


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_rolling_over_finishes_the_same_work_for_about_what_a_replay_foresaw():
    sizes, tokens = LONG._replace(modules=12), 35_000
    with on_the_engine({}) as (world, model):
        LongTask(world.project, model, sizes)
        plain = work(world, model)
        foreseen = world.json("governor", "replay", "w", "--roll-over", tokens)
    rolled, task = measure_task(sizes, tokens)
    assert task.notes >= 2 and rolled.size < 0.7 * plain.size
    assert foreseen["recorded"]["bytes"] == pytest.approx(plain.size, rel=0.01)
    assert foreseen["recorded"]["cached_bytes"] == pytest.approx(plain.cached, rel=0.01)
    assert foreseen["rolled_over"]["bytes"] == pytest.approx(rolled.size, rel=0.25)
