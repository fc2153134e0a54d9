"""What a private clone costs: `python -m tests.benchmarks.clones [PART...]`. AGYD_BENCH_FILES sets the size."""

import itertools
import os
import subprocess
import time
from pathlib import Path

from agyd.git import worktrees
from tests.benchmarks.measuring import main, medians, report, timed, world_on_disk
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


def large_patch():
    with world_on_disk() as world:
        board, bulk = Driver(world), world.project / "ignored-bulk"
        bulk.mkdir()
        for n in range(FILES // 50):  # 100 MB, at the full size.
            (bulk / f"{'test_' * (n % 2)}part{n}.js").write_bytes(b"// %d\n" % n + LINES * 44)
        board.plan(task("bulk", f"!run cp -r {bulk} bulk"))
        world.ctl("board", "check", board.path)
        status = Path(f"/proc/{world.json('daemon', 'status')['pid']}/status")

        def peak_megabytes():
            return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024

        before = peak_megabytes()
        board.run(code=3, timeout=None)  # So much never lands unasked.
        board("approve", "bulk"), board("status", "--wait", timeout=None)
        assert len(board.files()) == FILES // 50
        after = peak_megabytes()
        measure = f"landing a patch of {FILES // 500} MB: megabytes added to the daemon's peak"
        report(measure, f"{after:.0f} MB against {before:.0f} MB", after - before, at_most=60)


if __name__ == "__main__":
    main([large_repository, large_patch])
