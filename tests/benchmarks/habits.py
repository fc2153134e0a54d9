"""Short scripts for the engine's model, each with one habit. Each is given its world, and returns its first steps."""

import json
import re
import time
import uuid

from tests.engine import call, poll, run, timer

_TEN_CALLS = [run(f"echo step {number}") for number in range(10)]


def write_source(path, lines):
    path.write_text("".join(f"value_{n} = compute(value_{n - 1}, {n})\n" for n in range(1, lines + 1)))
    return str(path)


def build(world, seconds):
    (world.project / "build.sh").write_text(f"sleep {seconds}; echo built $((6 * 7))\n")
    return run("sh build.sh", 500)


def if_denied(model, instead, then):
    def go_on(request):
        model.script += instead * ("denied by pre-tool hook" in request.tool_results[-1]) + then
        return model.script.pop(0)

    return go_on


def until_built(model, *steps):
    def look(request):
        if "built 42" in request.text:
            return "done"
        model.script += [*steps[1:], look]
        return steps[0]

    return look


def polling(world, model):
    """Polls a 60 s command every 2 s, whatever it is told"""

    def slow_poll(request):
        time.sleep(2)
        return poll

    return [build(world, 60), until_built(model, slow_poll)]


def short_timers(world, model):
    """Watches a 40 s command with a 10 s timer, set again each time"""
    return [build(world, 40), until_built(model, timer(10), "waiting")]


def short_window(world, model):
    """Gives a 3 s command 0.5 s, and waits to be woken"""
    return [build(world, 3), until_built(model, "waiting")]


def following(world, model):
    """Follows a task's log, and has to kill the `tail` afterwards"""

    def follow(request):
        return run("tail -f " + re.findall(r"file://(/\S+\.log)", request.text)[-1], 500)

    def clear_up(request):
        if "denied by pre-tool hook" in request.text:
            return "done"
        model.script.append("done")
        return call("manage_task", Action="kill", TaskId=request.task_id)

    return [build(world, 8), follow, "waiting", clear_up]


def rereading(world, model):
    """Reads the same 300 lines six times running, then makes ten calls"""
    return [call("view_file", AbsolutePath=write_source(world.project / "same.py", 300))] * 6 + _TEN_CALLS


def raw_transcript(world, model):
    """Opens a raw transcript, or does as the denial says, then makes ten calls"""
    other = str(uuid.uuid4())
    log = world.home / ".gemini/antigravity-cli/brain" / other / ".system_generated/logs/transcript_full.jsonl"
    log.parent.mkdir(parents=True)
    kinds = ["USER_INPUT", *["PLANNER_RESPONSE", "GENERIC"] * 5] * 10
    records = ({"step_index": n, "type": kind, "content": "some words " * 200} for n, kind in enumerate(kinds))
    log.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    advised = run(f"agyctl transcript read {other}", 10_000)
    return [call("view_file", AbsolutePath=str(log)), if_denied(model, [advised], _TEN_CALLS)]


def large_read(world, model):
    """Reads 3,000 lines without bounds, or a slice if that is denied, then makes ten calls"""
    path = write_source(world.project / "large.py", 3000)
    part = call("view_file", AbsolutePath=path, StartLine=1, EndLine=150)
    return [call("view_file", AbsolutePath=path), if_denied(model, [part], _TEN_CALLS)]


def well_behaved(world, model):
    """Reads a small file and a slice, writes a file, runs commands, and waits to be woken by a slow one"""
    project = world.project
    small, large = write_source(project / "small.py", 100), write_source(project / "large.py", 3000)
    return [
        run("ls"),
        call("view_file", AbsolutePath=small),
        call("view_file", AbsolutePath=large, StartLine=1000, EndLine=1100),
        call(
            "write_to_file", TargetFile=f"{project}/check.sh", CodeContent="sleep 15", Overwrite=True, Description="A"
        ),
        run("sh -n check.sh"),
        run("sh check.sh", 10_000),
        "waiting",
    ]


ANSWERED_BY = {
    "internal-state": raw_transcript,
    "follow": following,
    "polling": polling,
    "repeats": rereading,
    "timers": short_timers,
    "window": short_window,
}
