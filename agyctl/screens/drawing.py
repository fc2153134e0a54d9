"""These pure functions turn replies into styled text.

Whatever someone else wrote goes through `printable` into a `Text`, and is never read as markup.
"""

import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace
from rich.table import Table
from rich.text import Text

from agyd.cli import show_turns, show_workers
from agyd.protocol.base import DAEMON
from agyd.protocol.daemon import Overview
from agyd.protocol.governor import Decision
from agyd.protocol.mesh import Message, Peer
from agyd.protocol.spending import at_api_prices, cost_of_budget
from agyd.protocol.workers import Event, Turn, Worker
from agyd.text import duration, one_line, plural, printable

GREEN, YELLOW, RED, BLUE, GREY = "#7fd88f", "#f0c674", "#ff7b85", "#7ab8ff", "#939aa5"
_NAME_COLOURS = (BLUE, GREEN, YELLOW, "#d7a3ff", "#6fdcd6", "#ffab7a", "#ff9ecb")
_STATES = {
    "working": ("●", GREEN),
    "busy": ("●", GREEN),
    "running": ("●", GREEN),
    "parked": ("◆", YELLOW),
    **dict.fromkeys(show_workers.STANDINGS.values(), ("◆", YELLOW)),
    "asking": ("?", YELLOW),
    "failed": ("✗", RED),
    "trouble": ("✗", RED),
    "by hand": ("◇", BLUE),
}
_NOTABLE = ("governor", "retry", "fall_back", "roll_over")
_POST_CHARACTERS = 10_000


class Row(NamedTuple):
    name: str
    kind: str
    state: str
    time: str
    tokens: str
    cost: str
    mail: str
    now: str


def rows(team: Overview, now: float) -> list[Row]:
    """Return a row for each worker, and then for each other peer that is here or has mail."""
    peers = {peer.name: peer for peer in team.peers}
    found = [_worker_row(each, peers.pop(each.name, None), now) for each in team.workers]
    return found + [
        Row(peer.name, peer.kind, peer.status, "", "", "", str(peer.unread or ""), "")
        for peer in peers.values()
        if peer.alive or peer.unread
    ]


def _worker_row(worker: Worker, peer: Peer | None, now: float) -> Row:
    remarks = show_workers.remarks(worker)
    doing = "" if worker.question else worker.tool or ("thinking" if worker.turn and not remarks else "")
    queue = f"{worker.queued} queued" * bool(worker.queued)
    return Row(
        worker.name,
        f"{worker.agent} worker",
        show_workers.condition(worker),
        duration(now - worker.turn_started_at) if worker.turn_started_at else "",
        tokens(worker.tokens, worker.budget),
        cost_of_budget(worker, worker.budget_usd),
        str(peer.unread or "") if peer else "",
        " · ".join(filter(None, [queue, doing, *remarks, *show_workers.moves_of(worker)])),
    )


def tokens(used: int, budget: int | None = None) -> str:
    return _count(used) + (f"/{_count(budget)}" if budget else "")


def _count(number: int) -> str:
    for size, unit in ((10**9, "G"), (10**6, "M"), (1000, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return str(number)


def cells(row: Row) -> list[Text]:
    mark, colour = _STATES.get(row.state, ("○", GREY))
    return [
        _cell(row.name, "bold"),
        _cell(row.kind, GREY),
        _cell(f"{mark} {row.state}", colour),
        *(Text(figure, justify="right") for figure in (row.time, row.tokens, row.cost)),
        Text(row.mail, YELLOW, justify="right"),
        _cell(row.now, colour if colour in (YELLOW, RED) else ""),
    ]


def _cell(text: str, style: str) -> Text:
    return Text(one_line(text), style, no_wrap=True, overflow="ellipsis")


def headline(team: Overview) -> Text:
    states = [show_workers.condition(worker) for worker in team.workers]
    facts = [
        Text(plural(len(states), "worker")),
        *(Text(f"{states.count(each)} {each}", colour) for each, (_, colour) in _STATES.items() if each in states),
        Text(plural(team.totals.turns, "turn") + f" ({team.totals.failed:,} failed)" * bool(team.totals.failed)),
        Text(f"{_count(team.totals.tokens)} tokens"),
        *([Text(f"{team.unread_for_user} unread", YELLOW)] if team.unread_for_user else []),
        Text(at_api_prices(team.totals)),
    ]
    return Text.assemble(("agyd  ", "bold"), Text(" · ").join(facts))


def _columns(lines: Iterable[tuple[Text, Text]]) -> Table:
    """Lay out a margin, and text that wraps beside it."""
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(no_wrap=True)
    grid.add_column(ratio=1, overflow="fold")
    for line in lines:
        grid.add_row(*line)
    return grid


def turn(worker: Worker, shown: Turn) -> Table:
    lines = [("❯", one_line(shown.prompt, 300), BLUE)]  # noqa: RUF001
    answer = next((each for each in reversed(shown.events) if each.event == "response" and shown.reply), None)
    for event in shown.events:
        if event is not answer and (line := show_turns.glance(_seen_from(worker.cwd, event))):
            lines.append(("·", line, YELLOW if event.failed or event.event in _NOTABLE else GREY))
    if said := (shown.reply or worker.draft).strip():
        lines.append(("✓" if shown.ok else "…", said, ""))
    if shown.reason:
        lines.append(("✗", f"{one_line(shown.detail, 500)}\n{shown.next_step}".strip(), RED))
    if shown.changed_files:
        lines.append(("±", one_line(", ".join(shown.changed_files), 300), GREEN))
    if worker.question:
        lines.append(("?", f"{worker.question}\nPress p to answer.", YELLOW))
    elif worker.note and worker.standing != "failed":
        lines.append(("◆", worker.note, YELLOW))
    return marked(lines)


def marked(lines: Iterable[tuple[str, str, str]]) -> Table:
    """Lay out lines that each have a mark for the margin, a text and a colour."""
    return _columns((Text(mark, colour), Text(printable(text), colour)) for mark, text, colour in lines)


def _seen_from(folder: str, event: Event) -> Event:
    """Return the event with paths inside the worker's folder made relative."""
    given = (event.tool_input or {}).items()
    return replace(event, tool_input={k: v.removeprefix(f"{folder}/") for k, v in given if isinstance(v, str)})


def activity(team: Overview) -> Text:
    """Return the messages and the governor's decisions, a line each and the newest last."""
    lines = [(each.at, _message(each)) for each in team.messages]
    lines += [(each.at, _decision(each)) for each in team.decisions]
    lines.sort(key=lambda line: line[0])
    return Text("\n").join(Text.assemble(_clock(at), " ", line) for at, line in lines) or Text("Nothing yet.", GREY)


def _message(message: Message) -> Text:
    to = Text(f"#{one_line(message.thread)}") if message.thread else name(message.recipient or "")
    return Text.assemble(name(message.sender), (" → ", GREY), to, " ", one_line(message.text, 300))


def _decision(each: Decision) -> Text:
    times = f" ×{each.times}" * (each.times > 1)  # noqa: RUF001
    why = each.reason or f"observed {', '.join(each.observed)}"
    what = one_line(f"{show_turns.word_for(each.decision)} {each.tool}{times}: {why}", 300)
    return Text.assemble(("governor", YELLOW), (" → ", GREY), name(each.session), " ", what)


def _clock(at: float) -> Text:
    return Text(time.strftime("%H:%M", time.localtime(at)), GREY)


def name(who: str) -> Text:
    """Return a session's name, in a colour that is always the same for that name."""
    colour = GREY if who == DAEMON else _NAME_COLOURS[zlib.crc32(who.lower().encode()) % len(_NAME_COLOURS)]
    return Text(one_line(who, 64), f"bold {colour}")


def day(message: Message) -> str:
    return time.strftime("%a %d %b %Y", time.localtime(message.at))


def post(message: Message, reader: str) -> Table:
    """Lay out one post. Only a real post has a time in the margin, so a body cannot pass for another's post."""
    body = Text(printable(message.text[:_POST_CHARACTERS].rstrip()))
    body.highlight_regex(r"(?<![\w.+@/-])@[\w.-]*\w", "bold")
    body.highlight_words([f"@{reader}", "@all"], f"bold {YELLOW}", case_sensitive=False)
    if len(message.text) > _POST_CHARACTERS:
        body.append(f"\n(Cut. All of it: agyctl inbox --id {message.id})", GREY)
    return _columns([(_clock(message.at), Text.assemble(name(message.sender), " ", body))])


def candidate(peer: Peer, width: int) -> Text:
    return Text.assemble((f"{peer.name:{width}}", "bold"), (f"  {peer.kind:11}{one_line(peer.cwd)}", GREY))
