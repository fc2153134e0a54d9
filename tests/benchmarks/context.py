"""Bytes that the real engine sends to its model through agyd: `python -m tests.benchmarks.context [PART...]`.

The model is scripted, and the engine's polls and timers reach the hook through a stand-in. Bytes are not billed tokens.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, get_args

from agyd.plans.model import ROLL_OVER
from agyd.protocol.policy import Profile, RuleName
from agyd.testing.scratch import scratch
from tests.benchmarks import habits, long_task
from tests.benchmarks.measuring import main, report
from tests.e2e.governed import install_hooks
from tests.engine import ScriptedModel, install
from tests.harness import World

ALL_OFF = dict.fromkeys(get_args(RuleName), "off")
ROLL_OVER_SIZES = sorted({40_000, 60_000, 100_000, 150_000, ROLL_OVER})
CACHED_PRICE = 0.1  # Of a byte that is not cached. Providers differ.


class Sent(NamedTuple):
    size: int
    cached: int
    requests: int

    @property
    def price(self):
        return self.size - self.cached + CACHED_PRICE * self.cached

    def __str__(self):
        return f"{self.size:,} bytes in {self.requests} requests"


@contextmanager
def on_the_engine(governor):
    with scratch() as place, ScriptedModel() as model:
        world = World(place)
        install_hooks(world)
        world.configure(governor=governor)
        world.env["AGY_BIN"] = str(install(world.root / "engine", model.url))
        yield world, model


def work(world, model, *flags):
    world.launch("w", *flags)
    world.ctl("converse", "w", "Do the work.", timeout=None)
    assert not model.script, "the turn ended before its script"
    return Sent(model.total_bytes, model.cached_bytes, len(model.requests))


def measure(habit, governor):
    with on_the_engine(governor) as (world, model):
        model.script += habit(world, model)
        return work(world, model)


def measure_each(habit, *governors):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda governor: measure(habit, governor), governors))


def measure_task(sizes, roll_over=None):
    with on_the_engine({}) as (world, model):
        task = long_task.LongTask(world.project, model, sizes)
        sent = work(world, model, *(["--roll-over", roll_over] if roll_over else []))
        assert task.is_done(), "some of the work was lost or done twice"
        return sent, task


def roll_over():
    """A long task and a short, light one, under `balanced`. The engine's compaction is charged like a roll-over."""
    for name, sizes in {"Long": long_task.LONG, "Short": long_task.SHORT}.items():
        plain = None
        for tokens in [None, *(ROLL_OVER_SIZES if sizes == long_task.LONG else ROLL_OVER_SIZES[:1])]:
            sent, task = measure_task(sizes, tokens)
            plain = plain or sent
            figures = (
                f"{sent}, {sent.cached:,} cached and {sent.size - sent.cached:,} new; {task.notes} notes and "
                f"{task.read_again} files read again; {sent.price / plain.price:.0%} of the price"
            )
            what = f"{name} task, " + (f"rolled over at {tokens:,} tokens" if tokens else "left to the engine")
            has_target = (sizes, tokens) == (long_task.LONG, ROLL_OVER)
            report(what, figures, sent.size / plain.size, at_most=0.5 if has_target else None)


def rules():
    """Each rule of `balanced` that is there to save, alone against no rule."""
    for rule, habit in habits.ANSWERED_BY.items():
        without, with_it = measure_each(habit, {"rules": ALL_OFF}, {"rules": {**ALL_OFF, rule: "on"}})
        report(f"{rule}: {habit.__doc__}", f"{with_it} against {without}", with_it.size / without.size, at_most=0.99)


def profiles():
    """`balanced` has a target, as a share of what is sent ungoverned."""
    for habit, target in {habits.well_behaved: 1.01, habits.large_read: 1.01, habits.polling: 0.4}.items():
        names = get_args(Profile)
        plain, *governed = measure_each(habit, {"rules": ALL_OFF}, *({"profile": name} for name in names))
        for name, sent in zip(names, governed, strict=True):
            at_most = target if name == "balanced" else None
            report(f"{name}: {habit.__doc__}", f"{sent} against {plain}", sent.size / plain.size, at_most=at_most)


if __name__ == "__main__":
    main([roll_over, rules, profiles])
