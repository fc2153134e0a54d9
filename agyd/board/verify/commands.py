"""Running the plan's set-up, gate and check on one commit."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from agyd.board import logs
from agyd.board.clones import Clones
from agyd.board.model.command_failure import CommandFailure
from agyd.board.suite.capture import capturing
from agyd.board.suite.results import Results
from agyd.core.commands import CommandResult
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.plans.model import Options
from agyd.protocol.board import Evidence
from agyd.text import one_line

Commands = list[tuple[str, str | None]]  # Each has a name for the report. One that the plan does not give is None.


class CommandsResult(NamedTuple):
    """How the plan's commands fared on a commit."""

    evidence: list[Evidence]  # One entry for each command that ran.
    failure: CommandFailure | None = None
    tests: Results | None = None  # Those of the gate, if it gave any sign of tests.
    seconds: float = 0


def gate_commands(options: Options) -> Commands:
    """Return the commands that every commit must pass."""
    return [("set-up", options.setup), ("gate", options.gate)]


async def test_commit(
    clones: Clones, worktree: GateWorktree, commit: str, commands: Commands, label: str
) -> CommandsResult:
    """Run the commands in a fresh clone of the commit, and again if one fails. `label` begins their logs' names."""
    first = await run_afresh(clones, worktree, commit, commands, label)
    if first.failure is None:
        return first
    second = await run_afresh(clones, worktree, commit, commands, f"{label}-again")
    return second._replace(evidence=first.evidence + second.evidence)


async def run_afresh(
    clones: Clones,
    worktree: GateWorktree,
    commit: str,
    commands: Commands,
    label: str,
    *,
    asks_for_reports: bool = False,
) -> CommandsResult:
    """Run the commands once, in a fresh clone of the commit."""
    await in_thread(worktree.replace_with, commit)
    return await run_commands(clones, worktree, commit, commands, label, asks_for_reports=asks_for_reports)


async def run_commands(
    clones: Clones,
    worktree: GateWorktree,
    commit: str,
    commands: Commands,
    label: str,
    *,
    asks_for_reports: bool = False,
    timeout: float = math.inf,
) -> CommandsResult:
    """Run the commands in order until one fails, in a worktree that has the commit. Their edits to it are undone.

    With `asks_for_reports`, the gate's test runners are asked to name each test. `timeout` can shorten the plan's.
    """
    evidence, tests, began = list[Evidence](), None, time.monotonic()
    timeout = min(timeout, clones.options.check_timeout)
    for name, command in commands:
        if not command:
            continue
        if evidence:
            await in_thread(worktree.undo_edits, commit)
        log = str(clones.path("logs", f"{label}-{name.replace(' ', '-')}.log"))
        if name == "gate":
            result, tests = await _run_gate(clones, command, worktree.path, log, timeout, asks_for_reports)
        else:
            result = await clones.commands.run(command, worktree.path, log, timeout)
        await in_thread(logs.tidy, Path(log))
        if result.failure:
            clones.note_refusals(f"the {name}", result.refused)
            failure = CommandFailure(name, command, result)
            evidence.append(Evidence(name, failure.summary, is_failure=True, command=command, log=log))
            return CommandsResult(evidence, failure, tests, time.monotonic() - began)
        evidence.append(Evidence(name, f"the {name} `{one_line(command)}` passed", command=command, log=log))
    return CommandsResult(evidence, None, tests, time.monotonic() - began)


async def _run_gate(
    clones: Clones, command: str, folder: str, log: str, timeout: float, asks_for_reports: bool
) -> tuple[CommandResult, Results | None]:
    async with capturing(folder) as capture:
        options = capture.options if asks_for_reports else {}
        result = await clones.commands.run(command, folder, log, timeout, added_options=options)
    return result, await in_thread(capture.results, log)
