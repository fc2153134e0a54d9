"""`agyctl board diff` runs in the user's own process so that git can use their pager and colours."""

import os
import shlex
import signal
import subprocess
import sys
from typing import Annotated

import typer

from agyd.cli.invocation import Json, json_line
from agyd.protocol.board import Diff
from agyd.system.environment import without_redirection
from agyd.text import printable

Task = Annotated[str | None, typer.Argument(metavar="TASK", help="Its id, or BOARD/ID. Default: the whole board.")]


def diff_command(task: Task = None, json: Json = False) -> int:
    """Show the patch of a task, landed or not, or of all that the board has added.

    agyctl board diff parser
    agyctl board diff
    """
    from agyctl.client import Client

    with Client() as agyd:
        if json:
            print(json_line(agyd.diff_board(task)))
            return 0
        found = agyd.diff_board(task) if task else agyd.diff_board(limit=0)
    if found.may_have_secrets:
        print(printable(found.patch.rstrip("\n")))
        if found.is_cut_short:
            work = found.spans[-1]
            print(f"The rest may have secrets. `git diff {work.base} {work.head}` shows it.", file=sys.stderr)
        return 0
    return _show_with_git(found)


def _show_with_git(found: Diff) -> int:
    """Have git show every span, and return its exit code. One alias runs all the diffs, so that they share a pager."""
    git, env = ["git", "-C", found.repository], without_redirection(os.environ)
    # Without these two options, a .gitattributes that an author wrote could choose a program of the user's to run.
    diff = ["git", "diff", "--no-ext-diff", "--no-textconv", "--stat", "--patch"]
    script = " && ".join(shlex.join([*diff, span.base, span.head, "--"]) for span in found.spans)
    pager = subprocess.run([*git, "config", "pager.diff"], env=env, capture_output=True, text=True).stdout.strip()
    alias = ["-c", f"alias.board-diff=!{script}", "-c", f"pager.board-diff={pager or 'true'}"]
    code = subprocess.call([*git, *alias, "board-diff"], env=env)
    return 0 if code in (-signal.SIGPIPE, 128 + signal.SIGPIPE) else code  # The reader has quit the pager.
