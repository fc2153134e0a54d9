"""This module declares the commands for workers."""

import functools
from typing import Annotated, Any, Literal

import typer

from agyd.cli import show_history, show_turns, show_workers, turn_report
from agyd.cli.invocation import File, Invocation, Json, text_source
from agyd.cli.quantities import budget_argument, budget_option, count_option, duration_argument, duration_option
from agyd.protocol import workers as wire
from agyd.protocol.errors import BadUsage
from agyd.protocol.policy import Profile
from agyd.text import is_duration, parse_duration

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The worker.")]
TurnId = Annotated[int | None, typer.Option("--turn", metavar="ID", help="This turn, not the latest prompted.")]
Everyone = Annotated[bool, typer.Option("--all", help="Every worker.")]
_WAIT_HELP = "How long to wait; 0 for no limit. When it runs out the turn goes on, and the exit code is 124."
Timeout = Annotated[float | None, duration_argument("TIMEOUT", f"{_WAIT_HELP} Default: 10m.")]
TimeoutOption = Annotated[float | None, duration_option("--timeout", help="The same as TIMEOUT.")]


@app.command()
def launch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call it.")],
    cwd: Annotated[str, typer.Argument(metavar="CWD", help="The folder that it works in.")] = ".",
    with_: Annotated[
        str,
        typer.Option(
            "--with",
            metavar="AGENT",
            help="agy, claude, codex, gemini or opencode. With a,b it moves to b when a has no quota.",
        ),
    ] = "agy",
    brief: Annotated[
        str | None, typer.Option(metavar="FILE", help="Standing instructions for each conversation; - for stdin.")
    ] = None,
    worktree: Annotated[bool, typer.Option("--worktree", help="Give it a git worktree and branch.")] = False,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Start the worktree here, not at HEAD.")] = None,
    setup: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this in the new worktree first.")] = None,
    on_failure: Annotated[
        Literal["continue", "hold"], typer.Option(help="`hold` pauses the queue after a failed turn.")
    ] = "continue",
    budget: Annotated[Any, budget_option()] = None,
    roll_over: Annotated[
        int | None, count_option(metavar="TOKENS", help="Go on in a new conversation when its context is this large.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A model id, such as one from `agy models`.")] = None,
    effort: Annotated[str | None, typer.Option(help="low, medium, high, xhigh or max.")] = None,
    agent: Annotated[str | None, typer.Option(help="One of agy's custom agents.")] = None,
    add_dir: Annotated[list[str] | None, typer.Option(metavar="DIR", help="Another workspace folder.")] = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Adopt this conversation.")] = None,
    turn_timeout: Annotated[float | None, duration_option(help="End longer turns; 0 for never.")] = None,
    ask_permissions: Annotated[
        bool, typer.Option("--ask-permissions", help="Let the agent deny the tools that it would ask about.")
    ] = False,
    read: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Also let it read this.")] = None,
    write: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Also let it write this.")] = None,
    sockets: Annotated[
        list[str] | None, typer.Option("--socket", "--sockets", metavar="PATH", help="Also let it connect to this.")
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Let its commands keep this variable.")] = None,
    unconfined: Annotated[bool, typer.Option("--unconfined", help="Let it do all that you can.")] = False,
    profile: Annotated[Profile | None, typer.Option(help="The governor's profile.")] = None,
    allow_benchmark_edits: Annotated[
        bool, typer.Option("--allow-benchmark-edits", help="Let it change benchmark and evaluation files.")
    ] = False,
    agy_arg: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    json: Json = False,
) -> Invocation:
    """Create a worker. Arguments after `--` go to its agent.

    agyctl launch auth ~/project
    agyctl launch auth ~/project --worktree --setup 'npm ci' --brief brief.md --budget 2M
    agyctl launch auth ~/project --with agy,claude --on-failure hold --roll-over 60k
    """
    if brief == "":
        raise BadUsage("--brief names no file. Give its path, or `-` for stdin.")
    request = wire.Launch(
        name=name,
        cwd=cwd,
        model=model,
        effort=effort,
        agent=agent,
        add_dirs=add_dir or [],
        conversation=conversation,
        turn_timeout=turn_timeout,
        ask_permissions=ask_permissions,
        profile=profile,
        allow_benchmark_edits=allow_benchmark_edits,
        worktree=worktree,
        budget=budget,
        agy_args=agy_arg or [],
        base=base,
        setup=setup,
        on_failure=on_failure,
        with_=with_,
        roll_over=roll_over,
        read=read or [],
        write=write or [],
        sockets=sockets or [],
        env=env or [],
        unconfined=unconfined,
    )
    return Invocation(request, show_workers.launched, json, text_from="" if brief == "-" else brief, text_field="brief")


@app.command()
def converse(
    name: Name,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="The prompt, or - for stdin.")] = None,
    timeout: Timeout = None,
    timeout_option: TimeoutOption = None,
    with_turn: Annotated[bool, typer.Option("--with-turn", help="Print the whole turn as Markdown.")] = False,
    file: File = None,
    json: Json = False,
) -> Invocation:
    """Prompt a worker, wait, and print its answer.

    agyctl converse auth 'Fix the login test'
    agyctl converse auth --file task.md 30m
    """
    if file is not None and text is not None and timeout is None:
        if not is_duration(text):
            raise BadUsage("give the prompt once: as an argument or with --file.")
        timeout, text = parse_duration(text), None
    prompt, source = text_source(text, file)
    request = wire.Converse(name, prompt, _wait(timeout, timeout_option), with_turn)
    show = turn_report.with_outcome if with_turn else show_turns.answer
    return Invocation(request, show, json, show_turns.progress, source)


def _wait(argument: float | None, option: float | None) -> float:
    given = [each for each in (argument, option) if each is not None]
    if len(given) > 1:
        raise BadUsage("give the timeout once: as an argument or with --timeout.")
    return given[0] if given else wire.DEFAULT_WAIT


@app.command()
def wait_for_turn(
    names: Annotated[str, typer.Argument(metavar="NAME", help="A worker, or several as a,b,c.")],
    timeout: Timeout = None,
    timeout_option: TimeoutOption = None,
    turn: TurnId = None,
    first: Annotated[bool, typer.Option("--any", help="Wait for the first to end, not for all.")] = False,
    json: Json = False,
) -> Invocation:
    """Wait for a worker's latest turn, and exit by its outcome.

    agyctl wait-for-turn auth,docs 2h
    agyctl wait-for-turn auth,docs --any
    """
    show = show_turns.first_ended if first else show_turns.all_ended
    return Invocation(
        wire.WaitForTurn(names, _wait(timeout, timeout_option), turn, first), show, json, show_turns.progress
    )


@app.command()
def status(name: Annotated[str | None, typer.Argument(metavar="NAME")] = None, json: Json = False) -> Invocation:
    """Print idle, working or gone; or, with no name, a table of all workers.

    agyctl status
    agyctl status auth
    """
    if name is None:
        return Invocation(wire.ListWorkers(), show_workers.listing, json)
    return Invocation(wire.Status(name), show_workers.state, json)


@app.command()
def turns(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this worker's.")] = None,
    since: Annotated[float | None, duration_option(help="Only those that are open, or ended this recently.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    last: Annotated[int, count_option(help="Show the last N, at most 1000.")] = 100,
    json: Json = False,
) -> Invocation:
    """List the turns, queued ones and those of stopped workers too, with totals.

    agyctl turns --since 8h
    agyctl turns auth --failed
    """
    return Invocation(wire.ListTurns(name, since, failed, last), show_history.listing, json)


@app.command()
def read_turn(
    name: Name,
    full: Annotated[bool, typer.Option("--full", help="Cut no text: prompt, tool calls, results or answer.")] = False,
    turn: TurnId = None,
    after: Annotated[int, typer.Option(metavar="ID", help="For a long turn: the steps after this event.")] = 0,
    json: Json = False,
) -> Invocation:
    """Print a turn as Markdown: prompt, tool calls, answer and changed files.

    agyctl read-turn auth
    agyctl read-turn auth --turn 12 --full
    """
    show = functools.partial(turn_report.show, turn_report.View(full, after))
    return Invocation(wire.ReadTurn(name, turn, after), show, json)


@app.command()
def read_events(
    name: Name,
    last: Annotated[int | None, count_option(help="Begin with the last N.")] = None,
    event: Annotated[wire.EventType | None, typer.Option("--type", help="Only this type.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the worker is stopped.")] = False,
    json: Annotated[bool, typer.Option("--json", help="No effect: the output is always JSON.")] = False,
) -> Invocation:
    """Print a worker's events as JSON lines.

    agyctl read-events auth --last 20 --follow
    """
    return Invocation(wire.ReadEvents(name, last, event, follow), show_turns.event_lines)


@app.command()
def interrupt(
    name: Name,
    turn: Annotated[int | None, typer.Option(metavar="ID", help="End this turn alone, running or queued.")] = None,
    json: Json = False,
) -> Invocation:
    """End the running turn and its commands. The worker and its queue stay.

    agyctl interrupt auth
    agyctl interrupt auth --turn 12
    """
    return Invocation(wire.Interrupt(name, turn), show_workers.interrupted, json)


@app.command()
def kill(pid: Annotated[int, typer.Argument(metavar="PID", help="The process.")], json: Json = False) -> Invocation:
    """For a confined worker: end its own server, if `kill` is refused.

    agyctl kill 4242
    """
    return Invocation(wire.Kill(pid), show_workers.killed, json)


@app.command()
def cancel(
    name: Name,
    turn: Annotated[int | None, typer.Argument(metavar="TURN", help="Its id, as `turns` shows it.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every turn in its queue.")] = False,
    json: Json = False,
) -> Invocation:
    """Remove queued turns. A running turn goes on.

    agyctl cancel auth 12
    agyctl cancel auth --all
    """
    if (turn is not None) == everything:
        raise BadUsage(f"give either a turn's id or --all. `agyctl turns {name}` lists them.")
    return Invocation(wire.Cancel(name, turn, everything), show_workers.cancelled, json)


@app.command()
def resume(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The worker.")] = None,
    everyone: Everyone = False,
    json: Json = False,
) -> Invocation:
    """Let a queue go on that a failure or a reboot has paused.

    agyctl resume auth
    agyctl resume --all
    """
    _one_or_all(name, everyone)
    return Invocation(wire.Resume(name), show_workers.resumed, json)


@app.command()
def stop(
    names: Annotated[str | None, typer.Argument(metavar="NAME", help="A worker, or several as a,b,c.")] = None,
    everyone: Everyone = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Delete its worktree and branch, even if they contain work.")
    ] = False,
    json: Json = False,
) -> Invocation:
    """End a worker, and print the command that resumes its conversation.

    agyctl stop auth
    agyctl stop auth,docs
    agyctl stop --all
    """
    _one_or_all(names, everyone)
    if names is not None and "," not in names:
        return Invocation(wire.Stop(names, discard), show_workers.stopped, json)
    several = [name for name in map(str.strip, (names or "").split(",")) if name]
    return Invocation(wire.StopMany(several, everyone, discard), show_workers.all_stopped, json)


def _one_or_all(name: str | None, everyone: bool) -> None:
    if (name is not None) == everyone:
        raise BadUsage("give either a worker's name or --all. `agyctl status` lists them.")


@app.command()
def roll_over(
    name: Name,
    timeout: Timeout = None,
    timeout_option: TimeoutOption = None,
    json: Json = False,
) -> Invocation:
    """Have a worker write a hand-over note, and go on from it in a new, small conversation.

    agyctl roll-over auth
    """
    return Invocation(
        wire.RollOver(name, _wait(timeout, timeout_option)), show_turns.rolled_over, json, show_turns.progress
    )


@app.command()
def handoff(name: Name, json: Json = False) -> Invocation:
    """Let a person take over: print the command that opens the conversation.

    agyctl handoff auth
    """
    return Invocation(wire.Handoff(name), show_workers.handed_off, json)


@app.command()
def reclaim(name: Name, json: Json = False) -> Invocation:
    """Take a worker back after a handoff.

    agyctl reclaim auth
    """
    return Invocation(wire.Reclaim(name), show_workers.reclaimed, json)


@app.command()
def budget(
    name: Name,
    limit: Annotated[Any, budget_argument("The new total, in tokens or as '$20'; 0 for no budget.")],
    json: Json = False,
) -> Invocation:
    """Change a worker's budget.

    agyctl budget auth 2M
    agyctl budget auth '$20'
    """
    return Invocation(wire.SetBudget(name, limit), show_workers.budget, json)


@app.command()
def quota(
    release: Annotated[bool, typer.Option("--release", help="Let turns that wait for a reset go on.")] = False,
    json: Json = False,
) -> Invocation:
    """Show what is left of each agent's quota, and when it resets.

    agyctl quota
    agyctl quota --release
    """
    return Invocation(wire.ReadQuota(release), show_workers.released if release else show_workers.quota, json)
