"""Google's real Antigravity engine, behind a thin agy-shaped front and driven by a scripted model.

    with ScriptedModel([run("echo hi"), "done"]) as model:
        agy = install(folder, model.url)

The engine really runs commands, so start the front with a throwaway HOME and workspace.
"""

import sys
from pathlib import Path

from agyd.testing.stand_in import write_launcher
from tests.engine.model import ScriptedModel, after, call, poll, run, timer

__all__ = ["ScriptedModel", "after", "call", "install", "poll", "run", "timer"]
HOOK_EVENTS = ("PreToolUse", "PostToolUse", "Stop")  # The SDK has no hook before a model call.


def install(folder: Path, model_url: str) -> Path:
    """Write an executable `agy` into the folder, and return its path."""
    root = str(Path(__file__).parents[2])
    start = f"import sys; sys.path.insert(0, {root!r}); from tests.engine import main; main({model_url!r})"
    return write_launcher(folder, [sys.executable, "-I", "-X", "utf8", "-c", start])


def main(model_url: str) -> None:
    from agyd.testing.flags import Flags
    from agyd.testing.output import Output
    from agyd.testing.program import VERSION, answer_command

    flags = Flags(sys.argv[2:])
    if "version" in flags:
        print(VERSION)
        return
    if answer_command(flags, Output(flags.output), HOOK_EVENTS):
        return
    from tests.engine.front import serve  # The SDK takes a second to import.

    sys.exit(serve(flags, model_url))
