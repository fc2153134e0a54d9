"""These functions show turns and their events as text, and choose the exit code for each outcome."""

from collections.abc import Sequence

from agyd.cli.invocation import Screen, Shown, json_line
from agyd.protocol.confinement import Refusal
from agyd.protocol.spending import tokens_and_cost
from agyd.protocol.workers import Event, Events, Move, Turn, Turns
from agyd.text import duration, one_line, printable

FAILED, STILL_RUNNING = 3, 124


def _how_to_go_on(turn: Turn) -> str:
    """Say how to wait for an unfinished turn, or end it.

    Both commands name the turn, since it may be queued behind another, or have ended by the time that they are run.
    """
    return (
        f"Wait for it with `agyctl wait-for-turn {turn.worker} --turn {turn.id}`, "
        f"or end it with `agyctl interrupt {turn.worker} --turn {turn.id}`."
    )


def outcome(turn: Turn) -> Shown:
    title = f"{turn.worker} turn {turn.id}"
    if turn.ok:
        changed = one_line(", ".join(turn.changed_settings), 1000)
        notes = [changed and f"Your settings for {turn.agent} changed during {title}: {changed}"]
        return Shown(err="\n".join(filter(None, [*notes, one_line(turn.branch_not_moved, 1000)])))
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


def refused(refusal: Refusal) -> str:
    verb = {"read": "reading", "write": "writing", "sockets": "connecting to"}[refusal.access]
    return f"{verb} {one_line(refusal.path, 200)}"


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
        facts += [duration(turn.ended_at - turn.started_at), tokens_and_cost(turn)]
    facts += dict.fromkeys(map(moved, turn.moves))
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
    """Return one short line of progress for an event, or nothing."""
    match event.event:
        case "pre_tool_use":
            return one_line(f"{event.tool} {_main_argument(event)}", 100)
        case "post_tool_use" if event.failed:
            return one_line(f"{event.tool} failed: {event.text}", 100)
        case "response":
            return one_line(event.text, 100)
        case "governor":
            return one_line(governed(event), 100)
        case "retry":
            return "the model failed, and is being retried"
        case "fall_back":
            return one_line(event.text or "fell back to the next agent", 160)
        case "roll_over":
            return one_line(event.text or "rolled over to a new conversation", 160)
    return ""


def _main_argument(event: Event) -> str:
    return next((value for value in (event.tool_input or {}).values() if isinstance(value, str)), "")


def word_for(decision: str) -> str:
    """Return the manual's word for a decision of the governor's."""
    return "delay" if decision == "hold" else decision


def governed(event: Event) -> str:
    facts = event.extra or {}
    observed = f" Observing: {', '.join(facts['observed'])}." if facts.get("observed") else ""
    rules = f" ({', '.join(facts['rules'])})" if facts.get("rules") else ""
    changes = f" {json_line(facts['changes'])}" if facts.get("changes") else ""
    return f"governor: {word_for(facts.get('decision', ''))}{rules}{changes}. {event.text}{observed}".rstrip()


def event_lines(reply: Events, screen: Screen) -> Shown:
    return Shown("\n".join(map(json_line, reply.events)))
