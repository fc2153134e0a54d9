"""These are the commands of `agyctl transcript`.

They run in the caller's process, and each imports only what it uses.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from agyctl.transcript import options
from agyctl.transcript.hints import command_hint
from agyd.cli.invocation import Json
from agyd.cli.quantities import count_option
from agyd.protocol.errors import BadUsage
from agyd.protocol.policy import Profile

app = typer.Typer(help="Read agy's transcripts as Markdown.", no_args_is_help=True)

Target = Annotated[
    str | None,
    typer.Argument(help="A conversation id, a worker or peer, a folder or a file. Default: this conversation."),
]
LastTurns = Annotated[int, typer.Option("--last-turns", "-n", min=0, help="How many turns; 0 for all.")]
Thinking = Annotated[bool, typer.Option("--thinking", help="Show the model's thinking.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of Markdown.")]


@app.command("read")
def read_command(
    target: Target = None,
    last_turns: LastTurns = options.DEFAULT_TURNS,
    mode: Annotated[options.ReadMode, typer.Option(help="How much of each step to show.")] = "compact",
    thinking: Thinking = False,
    as_json: AsJson = False,
) -> None:
    """Show the last turns of a conversation.

    agyctl transcript read auth --last-turns 5
    """
    from agyctl.transcript.read import read
    from agyctl.transcript.render import render_reading

    reading = read(_path(target), mode=mode, last_turns=last_turns, include_thinking=thinking)
    _print(reading, as_json, lambda: render_reading(reading, command_hint(target)))


@app.command("query")
def query_command(
    target: Target = None,
    text: Annotated[str | None, typer.Option("--query", "-q", help="An RE2 pattern; case is ignored.")] = None,
    literal: Annotated[bool, typer.Option("--literal", help="Take the query as plain text.")] = False,
    roles: Annotated[str, typer.Option(help=f"Any of {', '.join(options.ROLES)}.")] = ",".join(options.DEFAULT_ROLES),
    start_step: Annotated[int | None, typer.Option(min=0, help="The first step to consider.")] = None,
    end_step: Annotated[int | None, typer.Option(min=0, help="The last step to consider.")] = None,
    last_turns: LastTurns = 0,
    max_results: Annotated[int, typer.Option(min=1, help="Show this many, the newest.")] = options.DEFAULT_RESULTS,
    mode: Annotated[options.QueryMode, typer.Option(help="How much of each step to show.")] = "auto",
    thinking: Thinking = False,
    tool_calls: Annotated[bool, typer.Option("--tool-calls", help="Show the calls' arguments.")] = False,
    summary_only: Annotated[bool, typer.Option("--summary-only", help="One line for each step.")] = False,
    step: Annotated[int | None, typer.Option(min=0, help="Show this one step in full.")] = None,
    field: Annotated[
        str | None, typer.Option(help="With --step: content, thinking, tool_calls or tool_args:KEY.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search a conversation, or show one step of it in full.

    agyctl transcript query auth --query 'timeout|deadline'
    """
    from agyctl.transcript.query import Query, query
    from agyctl.transcript.read import read_step
    from agyctl.transcript.render import render_detail, render_matches

    if step is not None:
        if text:
            raise BadUsage("--step shows one step, and --query searches them all. Give only one of them.")
        detail = read_step(_path(target), step, field)
        _print(detail, as_json, lambda: render_detail(detail))
        return
    if field:
        raise BadUsage("--field picks a part of one step. Add --step N.")
    asked = Query(
        query=text,
        literal=literal,
        roles=tuple(roles.replace(",", " ").split()),
        mode=mode,
        start_step=start_step,
        end_step=end_step,
        last_turns=last_turns,
        max_results=max_results,
        include_thinking=thinking,
        include_tool_calls=tool_calls,
        summary_only=summary_only,
    )
    found = query(_path(target), asked)
    _print(found, as_json, lambda: render_matches(found, command_hint(target)))


@app.command("health")
def health_command(target: Target = None, as_json: AsJson = False) -> None:
    """Say what fills a conversation's context, and what to do about it.

    agyctl transcript health auth
    """
    from agyctl.transcript.health import health, render_health

    report = health(_path(target))
    _print(report, as_json, lambda: render_health(report, command_hint(target)))


@app.command("list")
def list_command(
    containing: Annotated[str | None, typer.Argument(help="Text in the id, title or workspace.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Show this many.")] = options.DEFAULT_LISTED,
    as_json: AsJson = False,
) -> None:
    """List the conversations on this machine, newest first.

    agyctl transcript list project
    """
    from agyctl.transcript.listing import list_conversations
    from agyctl.transcript.render import render_listing

    listing = list_conversations(Path.home(), containing, limit)
    _print(listing, as_json, lambda: render_listing(listing))


def replay_command(
    targets: Annotated[
        list[str],
        typer.Argument(metavar="TRANSCRIPT...", help="Each a file, a folder, a conversation id, a worker or a peer."),
    ],
    profile: Annotated[Profile | None, typer.Option(help="Judge by this profile.")] = None,
    roll_over: Annotated[
        int | None, count_option(metavar="TOKENS", help="Also count what rolling over at this size would save.")
    ] = None,
    worker: Annotated[bool, typer.Option("--worker", help="Judge the calls as a worker's.")] = False,
    last: Annotated[int, typer.Option(min=0, help="How many of the denied calls to list.")] = 20,
    as_json: Json = False,
) -> None:
    """Show what the governor would have denied and saved in recorded conversations.

    agyctl governor replay auth --roll-over 60k
    agyctl governor replay *.jsonl --profile strict
    """
    from agyctl.transcript.replay import render_replay, replay

    found = replay([_path(target) for target in targets], profile, roll_over or None, worker=worker)
    _print(found, as_json, lambda: render_replay(found, last))


def _path(target: str | None) -> Path:
    from agyctl.transcript.targets import resolve
    from agyd.agents.agy.agentapi import CONVERSATION_VARIABLE

    return resolve(target, os.environ.get(CONVERSATION_VARIABLE))


def _print(result: msgspec.Struct, as_json: bool, markdown: Callable[[], str]) -> None:
    # As bytes, so that the output is UTF-8 whatever the locale.
    typer.echo(msgspec.json.encode(result) if as_json else markdown().encode())
