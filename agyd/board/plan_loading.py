"""Reading the plan that a request names, and checking that its workers could be launched."""

import contextlib
import os
import stat
from pathlib import Path

from msgspec.structs import replace

from agyd.board import confining
from agyd.board.interfaces import OtherHosts, WorkerPool
from agyd.board.model import launch_requests
from agyd.board.model.launch_requests import ALWAYS_HERE
from agyd.core import project, sandbox
from agyd.core.calls import Caller
from agyd.core.threads import in_thread
from agyd.git.repository import committed_files
from agyd.git.runner import root_of
from agyd.plans.model import Plan
from agyd.plans.parser import parse
from agyd.plans.protection import count_matches
from agyd.protocol.base import MAX_MESSAGE_BYTES, decode_text
from agyd.protocol.board import CheckPlan, RunBoard
from agyd.protocol.errors import BadInput, BadUsage, HostUnreachable
from agyd.protocol.hub import HERE
from agyd.protocol.sites import VetSite
from agyd.system.environment import without_session
from agyd.text import one_line, parse_deadline


async def load(request: CheckPlan | RunBoard, caller: Caller, pool: WorkerPool, hosts: OtherHosts) -> Plan:
    """Return the request's plan. To be checked, its agents must be known. To be run, they must be installed."""
    if "\0" in request.plan:
        raise BadInput("the plan's path contains a NUL character. Remove it.")
    if isinstance(request, RunBoard) and request.deadline is not None:
        try:
            parse_deadline(request.deadline)
        except ValueError as error:
            raise BadUsage(str(error)) from None
    source = one_line(request.plan, 300)
    text = await in_thread(_read, caller.path(request.plan), source) if request.text is None else request.text
    plan = await in_thread(parse, text, source)
    is_run = isinstance(request, RunBoard)
    if is_run and plan.options.slots_by_host.keys() != {HERE}:
        plan = plan.seen_from(hosts.own_name())
    await in_thread(_check_environment, plan, caller, source)
    sandbox.resolve(plan.options.widening, caller.cwd, caller.env)
    samples, slots = launch_requests.samples(plan), plan.options.slots_by_host
    for who, launch in samples.items():
        try:
            await pool.validate(launch, caller if is_run and (HERE in slots or who in ALWAYS_HERE) else None)
        except BadInput as error:
            raise BadInput(f"{source}: no worker could be launched for {who}: {error}") from None
    authors = [launch for who, launch in samples.items() if who not in ALWAYS_HERE]
    for host in slots.keys() - {HERE} if is_run else ():
        with contextlib.suppress(HostUnreachable):  # It gets tasks once it is up.
            if (await hosts.ask(host, VetSite(authors, confining.is_wanted(request, caller, pool)))).text:
                plan = replace(plan, warnings=[*plan.warnings, f"Workers on {host} are unconfined, by its settings."])
    return plan


def with_protected_counts(plan: Plan, caller: Caller) -> tuple[Plan, dict[str, int]]:
    """Count the committed files that each `protect` pattern matches. The plan gains a warning for each with none."""
    files = committed_files(caller.cwd, caller.env) if plan.options.protect else None
    counts = {} if files is None else count_matches(files, plan.options.protect)
    warnings = [
        f"`protect` has {one_line(pattern)}, which matches no committed file. Patterns start from the top folder."
        for pattern, count in counts.items()
        if not count
    ]
    return replace(plan, warnings=[*plan.warnings, *warnings]), counts


def _check_environment(plan: Plan, caller: Caller, source: str) -> None:
    """Refuse a plan whose commands would reach the checkout in a way that cannot be redirected."""
    commands = [plan.options.gate, *(spec.check for spec in plan.tasks)]
    if (top := root_of(caller.cwd)) is None:
        return
    env = without_session(caller.env)
    if obstacle := project.find_obstacle(env, top, plan.options.setup, list(filter(None, commands))):
        raise BadInput(f"{source}: {obstacle}")


def _read(path: Path, source: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise BadInput(f"{source} is not a file. Name the plan's file, or give its text.")
            return decode_text(file.read(2 * MAX_MESSAGE_BYTES + 1), source)
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}. Check the path.") from None
