"""These functions show the list of turns as text."""

from agyd.cli.invocation import Screen, Shown, table
from agyd.cli.show_turns import moved
from agyd.protocol.spending import at_api_prices, cost
from agyd.protocol.workers import History, Totals, Turn
from agyd.text import clock, duration, one_line, plural


def totals(summed: Totals) -> str:
    counts = {"succeeded": summed.succeeded, "failed": summed.failed, "queued or running": summed.open}
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    spent = f"{plural(summed.tokens, 'token')} in {duration(summed.seconds)}; {at_api_prices(summed)}"
    return f"{plural(summed.turns, 'turn')}: {outcomes}; {spent}"


def _row(turn: Turn) -> tuple[object, ...]:
    moves = "".join(f"[{moved(move)}] " for move in turn.moves[-2:])
    prompt = {"mail": f"(mail from {turn.sender})", "roll_over": "(hand-over note)"}.get(turn.origin, turn.prompt)
    return (
        turn.id,
        turn.worker,
        turn.agent,
        clock(turn.started_at or turn.queued_at),
        duration(turn.ended_at - turn.started_at) if turn.started_at and turn.ended_at else "-",
        f"failed ({turn.reason})" if turn.reason else turn.state,
        f"{turn.tokens:,}",
        cost(turn),
        "-" if turn.changed_files is None else f"{len(turn.changed_files) + turn.changed_files_left_out:,}",
        moves + one_line(prompt, 60),
    )


def listing(reply: History, screen: Screen, option: str = "--last") -> Shown:
    if not reply.totals.turns:
        return Shown(err="No such turns.")
    headings = ("TURN", "WORKER", "AGENT", "TIME", "TOOK", "OUTCOME", "TOKENS", "COST", "FILES", "PROMPT")
    rows = table(headings, [_row(turn) for turn in reply.turns], screen)
    rest = f"Not shown: {plural(reply.left_out, 'older turn')}. Raise {option}, up to 1000, or name a worker."
    return Shown(f"{rows}\n{totals(reply.totals)}", rest if reply.left_out else "")
