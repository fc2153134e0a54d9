"""These functions show workers and quota as text."""

import shlex
import time

from agyd.cli.invocation import Screen, Shown, table
from agyd.cli.show_turns import moved
from agyd.protocol.base import Address, Note
from agyd.protocol.spending import cost, cost_of_budget, dollars
from agyd.protocol.workers import (
    Cancelled,
    Interrupted,
    Quota,
    QuotaHold,
    Released,
    Resumed,
    Standing,
    Stopped,
    Worker,
    Workers,
)
from agyd.text import clock, one_line, plural, printable

_MOVES_SHOWN = 10
_SAID_TWICE = (("over_budget", "budget_exceeded"), ("quota", "quota_exhausted"))
STANDINGS: dict[Standing, str] = {
    "asking": "asking",
    "failed": "failed",
    "handed_off": "by hand",
    "held": "paused",
    "over_budget": "over budget",
    "quota": "no quota",
    "reboot": "rebooted",
    "trouble": "trouble",
    "waiting_for_place": "queued",
}


def condition(worker: Worker) -> str:
    """Return the worker's state in a word or two, with any reason for not moving put first."""
    return STANDINGS[worker.standing] if worker.standing else worker.state


def remarks(worker: Worker) -> list[str]:
    """List what a person should know of the worker, the most pressing first."""
    said = [f"asks: {one_line(worker.question, 1000)}" if worker.question else "", worker.note]
    if worker.failure and worker.turn is None and (worker.standing, worker.failure) not in _SAID_TWICE:
        said.append(f"last turn: {worker.failure}")
    return [each for each in said if each]


def moves_of(worker: Worker) -> list[str]:
    """List the ways in which the worker has left a conversation, such as by rolling over."""
    return list(dict.fromkeys(map(moved, worker.moves)))


def tokens(worker: Worker) -> str:
    return f"{worker.tokens:,}" + (f"/{worker.budget:,}" if worker.budget else "")


def launched(worker: Worker, screen: Screen) -> Shown:
    place = printable(worker.cwd) + (f", on branch {worker.branch}" if worker.branch else "")
    if worker.agent != "agy" or worker.fall_backs:
        place += f", with {' and then '.join([worker.agent, *worker.fall_backs])}"
    reach = "is confined to its folder" if worker.confined else "is unconfined: it can run any command as you"
    notes = [f"{worker.name} skips permission prompts, and {reach}."] if worker.skips_permissions else []
    return Shown(f"Launched {worker.name} in {place}", printable("\n".join([*notes, *worker.cautions])))


def _if_unconfined(worker: Worker) -> list[str]:
    """Say that the worker is unconfined, if it is."""
    return [] if worker.confined or worker.state == "gone" else ["unconfined"]


def state(worker: Worker, screen: Screen) -> Shown:
    return Shown(worker.state, printable("\n".join([*remarks(worker), *_if_unconfined(worker)])))


def listing(reply: Workers, screen: Screen) -> Shown:
    if not reply.workers:
        return Shown(err="No workers. Start one with `agyctl launch NAME FOLDER`.")
    rows = [
        (
            each.name,
            condition(each),
            each.agent,
            each.turn or "-",
            each.queued,
            tokens(each),
            cost_of_budget(each, each.budget_usd),
            f"({each.branch})" if each.branch and screen.is_terminal else each.cwd,
            "; ".join([*(remarks(each) or filter(None, [each.tool])), *moves_of(each), *_if_unconfined(each)]),
        )
        for each in reply.workers
    ]
    return Shown(table(("NAME", "STATE", "AGENT", "TURN", "QUEUED", "TOKENS", "COST", "FOLDER", "NOW"), rows, screen))


def interrupted(reply: Interrupted, screen: Screen) -> Shown:
    return Shown(
        f"Interrupted {reply.name} turn {reply.turn}" if reply.turn else f"{reply.name} had no turn to interrupt"
    )


def killed(reply: Note, screen: Screen) -> Shown:
    return Shown(reply.text)


def cancelled(reply: Cancelled, screen: Screen) -> Shown:
    if not reply.turns:
        return Shown(f"{reply.name} had no queued turn")
    ids = one_line(", ".join(map(str, reply.turns)), 400)
    return Shown(f"Cancelled {reply.name} turn{'s' * (len(reply.turns) > 1)} {ids}")


def resumed(reply: Resumed, screen: Screen) -> Shown:
    waiting = "\n".join(f"{name} still waits: {one_line(why, 400)}" for name, why in reply.still_held.items())
    return Shown(f"Resumed {', '.join(reply.names)}" if reply.names else "Nothing to resume", waiting)


def all_stopped(reply: Stopped, screen: Screen) -> Shown:
    if not reply.workers:
        return Shown(err="No workers to stop.")
    lines = [f"{each.name}: {each.command}" for each in reply.workers if each.command]
    said = f"Stopped {', '.join(each.name for each in reply.workers)}."
    how = " Each command resumes that worker's conversation." if lines else ""
    notes = [f"{each.name}: {note}" for each in reply.workers for note in _parting_notes(each)]
    return Shown("\n".join(lines), "\n".join([said + how, *notes]))


def stopped(reply: Released, screen: Screen) -> Shown:
    how = f" That command resumes its conversation{_on_its_host(reply)}." if reply.command else ""
    return Shown(reply.command or "", "\n".join([f"Stopped {reply.name}.{how}", *_parting_notes(reply)]))


def _on_its_host(reply: Released) -> str:
    return f" on {host}" if (host := Address.of(reply.name).host) else ""


def _parting_notes(reply: Released) -> list[str]:
    """List what to say of a stopped worker. After a move it has no conversation yet, so the last is named."""
    return [*_earlier(reply)[-1:] * (not reply.command), *filter(None, [printable(reply.note)])]


def handed_off(reply: Released, screen: Screen) -> Shown:
    where = printable(shlex.quote(reply.cwd)) + _on_its_host(reply)
    back = f"`agyctl reclaim {reply.name}`"
    if reply.command:
        advice = f"Run that in {where}. Afterwards, exit {reply.agent} and {back}."
    else:
        advice = f"{reply.name} has let go of {where}; there is no command that opens its conversation. Then {back}."
    return Shown(reply.command or "", "\n".join([advice, *_earlier(reply)]))


def _earlier(reply: Released) -> list[str]:
    return [
        printable(f"Before it {moved(each)}: {each.command}") for each in reply.moves[-_MOVES_SHOWN:] if each.command
    ]


def reclaimed(worker: Worker, screen: Screen) -> Shown:
    return Shown(f"Reclaimed {worker.name}")


def budget(worker: Worker, screen: Screen) -> Shown:
    limit = f"of its budget of {worker.budget:,}" if worker.budget else "and has no budget"
    used = plural(worker.tokens, "token")
    if worker.budget_usd:
        used, limit = cost(worker), f"of its budget of {dollars(worker.budget_usd)}"
    return Shown(f"{worker.name} has used {used} {limit}", printable(worker.note))


def _hold(hold: QuotaHold) -> str:
    until = f" until {time.strftime('%a %H:%M:%S', time.localtime(hold.until))}" if hold.until else ""
    return f"Turns on {hold.models} models are waiting{until}. `agyctl quota --release` lets them go on."


def quota(reply: Quota, screen: Screen) -> Shown:
    rows = [
        (
            b.agent,
            b.group,
            b.window,
            f"{b.remaining_fraction:.0%}",
            b.reset_time,
            clock(b.seen_at) if b.seen_at else "now",
        )
        for b in reply.buckets
    ]
    figures = [table(("AGENT", "MODELS", "WINDOW", "LEFT", "RESETS", "AS OF"), rows, screen)] if rows else []
    return Shown("\n".join([*figures, *map(_hold, reply.holds)]), reply.problem)


def released(reply: Quota, screen: Screen) -> Shown:
    lines = [f"Released the turns on {hold.models} models" for hold in reply.released]
    return Shown("\n".join(lines) or "No turns were waiting for quota")
