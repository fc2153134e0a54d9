"""What a private clone costs: `python -m tests.benchmarks.clones [PART...]`.

AGYD_BENCH_FILES sets the size, and AGYD_BENCH_SHAPE picks the large patches that have those words in their names.
"""

import itertools
import os
import random
import subprocess
import time

from agyd.git import worktrees
from tests.benchmarks.measuring import main, medians, peak_megabytes, report, timed, world_on_disk
from tests.board.driving import Driver, task

FILES = int(os.environ.get("AGYD_BENCH_FILES", 50_000))
LINES = b"    return this.value;\n" * 100


def large_repository():
    with world_on_disk() as world:
        world.make_repository()
        for n in range(FILES):
            (folder := world.project / f"part{n // 100}").mkdir(exist_ok=True)
            (folder / f"file{n}.js").write_bytes(b"// %d\n" % n + LINES)
        world.git("add", "--all"), world.git("-c", "gc.auto=0", "commit", "-qm", "Many files"), world.git("gc", "-q")
        places = (world.root / f"place{n}" for n in itertools.count())

        def then_removed(make):
            subprocess.run(["sync"], check=True)
            took = make(place := next(places))
            assert (place / "part0/file0.js").exists()
            subprocess.run(["rm", "-rf", place], check=True)
            return took

        def link(place):
            return timed(world, ["git", "worktree", "add", "--quiet", "-b", place.name, place])

        def clone(place):
            began = time.perf_counter()
            worktree = worktrees.plan(str(world.project), place, f"agyd/{place.name}", None, world.env)
            worktrees.create(worktree, None, world.env, 0o022)
            return time.perf_counter() - began

        took = medians(5, linked=lambda: then_removed(link), clone=lambda: then_removed(clone))
        figures = f"{took['clone']:.2f} s against {took['linked']:.2f} s"
        report(
            f"a clone of {FILES:,} files, against a linked worktree",
            figures,
            took["clone"] / took["linked"],
            at_most=1.2,
        )


def _tests(count, start=0):
    return b"".join(
        b"def test_%d():\n    assert add(%d, 1) == %d\n\n" % (n, n, n + 1) for n in range(start, start + count)
    )


# Each gives the files of a patch of about `size` bytes.
SHAPES = {
    "1,000 files, half of them tests": lambda size: {
        f"{'test_' * (n % 2)}part{n}.js": b"// %d\n" % n + LINES * (size // 1000 // len(LINES)) for n in range(1000)
    },
    "20,000 files": lambda size: {f"{n // 100}/part{n}.js": b"// %d\n" % n + LINES * 2 for n in range(size // 5000)},
    "100 files of small tests": lambda size: {f"test_{n}.py": _tests(size // 5500, n * 20_000) for n in range(100)},
    "one test file": lambda size: {"test_all.py": _tests(size // 58)},
    "one line": lambda size: {"bundle.js": b"return this.value;" * (size // 18)},
    "one binary file": lambda size: {"data.bin": random.Random(1).randbytes(size // 1000) * 1000},
}


def large_patch():
    for shape, make in SHAPES.items():
        if os.environ.get("AGYD_BENCH_SHAPE", "") in shape:
            before, after = _peaks_around_landing(make(FILES * 2000))
            measure = f"landing {FILES // 500} MB as {shape}: megabytes added to the daemon's peak"
            report(measure, f"{after:.0f} MB against {before:.0f} MB", after - before, at_most=60)


def _peaks_around_landing(files):
    """The last file ends in a secret, which must be found. The task is then approved, shown and landed."""
    files[max(files)] += b"\n# ghp_" + b"q1W2r3" * 6
    with world_on_disk() as world:
        board, bulk = Driver(world), world.project / "ignored-bulk"
        for name, content in files.items():
            (bulk / name).parent.mkdir(parents=True, exist_ok=True)
            (bulk / name).write_bytes(content)
        board.plan(task("bulk", f"!run cp -r {bulk} bulk"))
        world.ctl("board", "check", board.path)
        before = peak_megabytes(daemon := world.json("daemon", "status")["pid"])
        report = board.run(code=3, timeout=None)
        if report.bulk["cause"] == "not_source":
            board("approve", "bulk")
            report = board("status", "--wait", code=3, timeout=None)
        assert report.bulk["cause"] == "secret", report.bulk
        board("diff", "bulk", timeout=None), board("approve", "bulk"), board("status", "--wait", timeout=None)
        board("show", "bulk", timeout=None)
        assert len(board.files()) == len(files)
        return before, peak_megabytes(daemon)


if __name__ == "__main__":
    main([large_repository, large_patch])
