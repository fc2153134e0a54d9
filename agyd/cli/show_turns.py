"""Turns and their events as text, and the exit code that each outcome earns."""

import re
from collections.abc import Iterator, Sequence

from agyd.cli.plan import Screen, Shown, json_line
from agyd.protocol.workers import Event, Events, Move, Turn, Turns
from agyd.text import duration, one_line, plural, printable

FAILED, STILL_RUNNING = 3, 124
_RESULT_LINES, _RESULT_CHARACTERS = 5, 600
_FILES_SHOWN = 30


def _how_to_go_on(turn: Turn) -> str:
    return (
        f"Wait for it with `agyctl wait-for-turn {turn.worker} --turn {turn.id}`, "
        f"or end it with `agyctl interrupt {turn.worker} --turn {turn.id}`."
    )


def outcome(turn: Turn) -> Shown:
    title = f"{turn.worker} turn {turn.id}"
    if turn.ok:
        return Shown()
    if turn.ended:
        return Shown(
            err=f"{title} failed ({turn.reason}): {one_line(turn.detail, 1000)}\n{turn.next_step}",
            code=FAILED,
        )
    why = f" ({one_line(turn.detail)})" if turn.detail else ""
    return Shown(
        err=f"The wait timed out; {title} is still {turn.state}{why}. {_how_to_go_on(turn)}",
        code=STILL_RUNNING,
    )


def answer(turn: Turn, screen: Screen) -> Shown:
    return outcome(turn)._replace(out=printable(turn.reply))


def moved(move: Move) -> str:
    return f"fell back from {move.from_agent} to {move.to_agent}" if move.kind == "fall_back" else "rolled over"


def rolled_over(turn: Turn, screen: Screen) -> Shown:
    shown = answer(turn, screen)
    if not turn.ok:
        return shown
    if any(move.kind == "roll_over" for move in turn.moves):
        return shown._replace(err=f"{turn.worker} goes on from that note in a new conversation.")
    return shown._replace(err=f"{turn.worker} stays in its conversation. {one_line(turn.detail)}", code=FAILED)


def summary(turn: Turn) -> str:
    facts = [f"failed ({turn.reason})" if turn.reason else turn.state]
    if turn.started_at and turn.ended_at:
        facts += [duration(turn.ended_at - turn.started_at), plural(turn.tokens, "token")]
    return f"{turn.worker} turn {turn.id}: {', '.join(facts)}"


def _ended(turns: Sequence[Turn]) -> Shown:
    outcomes = [outcome(turn) for turn in turns]
    lines = [summary(turn) for turn in turns if turn.ended]
    return Shown(
        "\n".join(lines),
        "\n".join(each.err for each in outcomes if each.err),
        max(each.code for each in outcomes),
    )


def all_ended(reply: Turns, screen: Screen) -> Shown:
    return _ended(reply.turns)


def first_ended(reply: Turns, screen: Screen) -> Shown:
    return _ended(reply.turns[:1] if reply.turns[0].ended else reply.turns)


def progress(reply: Turn | Events, screen: Screen) -> Shown:
    if isinstance(reply, Events):
        return Shown(err="\n".join(f"  {line}" for line in map(glance, reply.events) if line))
    title = f"{reply.worker} turn {reply.id}"
    waits = f"{title} is waiting: {one_line(reply.detail)}" if reply.detail else ""
    return Shown(
        err=waits or (f"{title}…" if screen.shows_progress else ""),
        if_interrupted=f"{title} goes on. {_how_to_go_on(reply)}",
    )


def glance(event: Event) -> str:
    """One short line of progress, or nothing."""
    match event.event:
        case "pre_tool_use":
            return one_line(f"{event.tool} {_main_argument(event)}", 100)
        case "post_tool_use" if event.failed:
            return one_line(f"{event.tool} failed: {event.text}", 100)
        case "response":
            return one_line(event.text, 100)
        case "governor":
            return one_line(_governed(event), 100)
        case "retry":
            return "the model failed, and agy is retrying"
    return ""


def _main_argument(event: Event) -> str:
    return next((value for value in (event.tool_input or {}).values() if isinstance(value, str)), "")


def _governed(event: Event) -> str:
    facts = event.extra or {}
    observed = f" Observing: {', '.join(facts['observed'])}." if facts.get("observed") else ""
    rules = f" ({', '.join(facts['rules'])})" if facts.get("rules") else ""
    changes = f" {json_line(facts['changes'])}" if facts.get("changes") else ""
    return f"governor: {facts.get('decision')}{rules}{changes}. {event.text}{observed}".rstrip()


def event_lines(reply: Events, screen: Screen) -> Shown:
    return Shown("\n".join(map(json_line, reply.events)))


def whole(turn: Turn, screen: Screen) -> Shown:
    return Shown(markdown(turn, "--full"))


def whole_in_full(turn: Turn, screen: Screen) -> Shown:
    return Shown(markdown(turn, None))


def whole_and_outcome(turn: Turn, screen: Screen) -> Shown:
    return outcome(turn)._replace(out=whole(turn, screen).out)


def markdown(turn: Turn, rest: str | None) -> str:
    """`rest` is how to ask for what is cut. Without it, nothing is."""
    return printable("\n\n".join(_sections(turn, rest)))


def _sections(turn: Turn, rest: str | None) -> Iterator[str]:
    yield f"# {summary(turn)}"
    yield f"## Prompt from {turn.sender}"
    yield turn.prompt.rstrip()
    if steps := list(_steps(turn, rest)):
        yield "## Steps"
        yield from steps
    if turn.reply:
        yield "## Answer" if turn.ok else "## Text before the failure"
        yield turn.reply
    if turn.reason:
        yield f"## Failure: {turn.reason}"
        yield f"{turn.detail}\n\n{turn.next_step}".strip()
    elif turn.detail:
        yield f"({turn.detail})"
    if turn.changed_files is not None:
        yield "## Files changed on disk"
        shown = turn.changed_files[:_FILES_SHOWN] if rest else turn.changed_files
        more = len(turn.changed_files) - len(shown)
        lines = [f"- {one_line(path, 500)}" for path in shown] + [f"- and {more} more; see {rest}"] * bool(more)
        yield "\n".join(lines) or "None."
        if turn.shared_with:
            yield f"This repository is shared with {', '.join(turn.shared_with)}, who may have made some changes."


def _steps(turn: Turn, rest: str | None) -> Iterator[str]:
    results = {event.step: event for event in turn.events if event.event == "post_tool_use"}
    last_response = next((event for event in reversed(turn.events) if event.event == "response"), None)
    for event in turn.events:
        match event.event:
            case "pre_tool_use":
                result = results.get(event.step)
                yield f"### {event.tool}{' (running)' if result is None else ' (failed)' if result.failed else ''}"
                if event.tool_input:
                    yield _fenced(json_line(event.tool_input), rest, "json")
                if result and result.text.strip():
                    yield _fenced(result.text, rest)
            case "response" if event.text.strip() and not (event is last_response and turn.reply):
                yield event.text.rstrip()
            case "governor" | "retry":
                yield f"> {one_line(_governed(event), 2000) if event.event == 'governor' else glance(event)}"


def _fenced(text: str, rest: str | None, language: str = "") -> str:
    lines = printable(text).rstrip().split("\n")
    kept = "\n".join(lines[:_RESULT_LINES])[:_RESULT_CHARACTERS] if rest else "\n".join(lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", kept)), default=0))
    cut = f"\n(cut from {plural(len(lines), 'line')}; see {rest})" if kept != "\n".join(lines) else ""
    return f"{fence}{language}\n{kept}\n{fence}{cut}"
