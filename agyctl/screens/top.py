"""This is the screen of `agyctl top`: the team, the chosen worker's turn, and what has been said and decided."""

import time
from collections.abc import Collection

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.widgets import DataTable, Footer, Static

from agyctl.screens import boards, drawing
from agyctl.screens.drawing import GREY, Row
from agyctl.screens.live import LiveApp
from agyctl.screens.widgets import Confirm, Prompt, Tail
from agyd.cli import show_board, show_mesh, show_turns, show_workers
from agyd.cli.invocation import Screen
from agyd.protocol.board import AnswerTask, DropTask, RetryTask, RunBoard, StopBoard
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.mesh import Send
from agyd.protocol.workers import Interrupt, Resume, Stop, Worker
from agyd.text import one_line

_LONGEST_NAME = 20
_ROOM_FOR_ALL_COLUMNS = 100
_ACTIONS = {
    "session": ("prompt", "interrupt", "resume", "stop"),
    "task": ("answer_task", "retry_task", "drop_task"),
    "board": ("run_board", "stop_board"),
}


def _cells(row: Row, columns: Collection[str]) -> dict[str, Text]:
    return {field: cell for field, cell in zip(Row._fields, drawing.cells(row), strict=True) if field in columns}


class Roster(DataTable[Text]):
    """Lists the team in a table that redraws only the cells that changed, and keeps the cursor on its name."""

    BINDINGS = [Binding("j", "cursor_down", show=False), Binding("k", "cursor_up", show=False)]

    def __init__(self) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable")
        self._shown: list[Row] = []
        self._widths: dict[str, int] = {}

    @property
    def chosen(self) -> str | None:
        return self._shown[self.cursor_row].name if self._shown else None

    def on_resize(self) -> None:
        self.show(self._shown)

    def show(self, rows: list[Row]) -> None:
        widths, names = self._fit(rows), [row.name for row in rows]
        if widths == self._widths and names == [row.name for row in self._shown]:
            for old, new in zip(self._shown, rows, strict=True):
                if old != new:
                    for field, cell in _cells(new, widths).items():
                        self.update_cell(new.name, field, cell)
        else:
            place, top = names.index(self.chosen) if self.chosen in names else self.cursor_row, self.scroll_y
            self.clear(columns=True)
            for field, width in widths.items():
                figure = field in ("time", "tokens", "cost", "mail")
                self.add_column(Text(field.upper(), justify="right" if figure else "left"), width=width, key=field)
            for row in rows:
                self.add_row(*_cells(row, widths).values(), key=row.name)
            self.scroll_y = top
            self.move_cursor(row=place)
        self._shown, self._widths = rows, widths

    def _fit(self, rows: list[Row]) -> dict[str, int]:
        """Return the width of each column that is shown. A narrow screen has room for tokens or cost, and not both."""
        least = {"name": 4, "kind": 6, "state": 7, "tokens": 6, "cost": 4}
        longest = {field: max([width, *(len(getattr(row, field)) for row in rows)]) for field, width in least.items()}
        name, state = min(longest["name"], _LONGEST_NAME), longest["state"] + len("● ")
        widths = {"name": name, "kind": longest["kind"], "state": state, "time": 6}
        widths |= {"tokens": longest["tokens"], "cost": longest["cost"], "mail": 4}
        if self.app.size.width < _ROOM_FOR_ALL_COLUMNS:
            has_token_budget, has_cost = any("/" in row.tokens for row in rows), any("$" in row.cost for row in rows)
            del widths["tokens" if has_cost and not has_token_budget else "cost"]
        padding_and_scrollbar = 2 * (len(widths) + 1) + 1
        return {**widths, "now": max(self.app.size.width - sum(widths.values()) - padding_and_scrollbar, 3)}


class Top(LiveApp):
    """Shows each overview that the daemon sends, and turns keys into requests about the chosen row."""

    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]
    BINDINGS = [
        Binding("p", "prompt", "Prompt"),
        Binding("i", "interrupt", "Interrupt"),
        Binding("r", "resume", "Resume"),
        Binding("s", "stop", "Stop"),
        Binding("p", "answer_task", "Answer"),
        Binding("r", "retry_task", "Retry"),
        Binding("s", "drop_task", "Drop"),
        Binding("r", "run_board", "Run"),
        Binding("s", "stop_board", "Stop"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False),
    ]
    TITLE = "agyctl top"

    _team: Overview | None = None
    _heard_at = 0.0
    _entries: dict[str, boards.Entry] = {}
    _watched: str | None = None

    def compose(self) -> ComposeResult:
        self.parting_notes: list[str] = []  # What must outlast the screen, such as where stopped work lies.
        self._roster = Roster()
        yield Static(id="headline")
        yield Static(id="trouble")
        yield self._roster
        with Container(id="panes"):
            yield Tail(Static(id="turn"), id="turn-pane")
            with Tail(id="activity-pane") as pane:
                pane.border_title = "Messages and decisions"
                yield Static(id="activity")
        yield Footer()

    def on_mount(self) -> None:
        self._clock = self.set_interval(1, self._show_roster, pause=True)
        self._watch_team()

    @work(exclusive=True, group="watch")
    async def _watch_team(self) -> None:
        await self.follow(WatchTeam(self._watched), self._show)

    def on_data_table_row_highlighted(self) -> None:
        if self._roster.chosen != self._watched:
            self._watched = self._roster.chosen
            self._watch_team()
            self._show_turn()
            self.refresh_bindings()

    def _show(self, team: Overview) -> None:
        before, self._team = self._team, team
        self._heard_at, self._entries = time.monotonic(), boards.entries(team.boards)
        self._show_roster()
        self._show_turn()
        if not before or (before.messages, before.decisions) != (team.messages, team.decisions):
            self.query_one("#activity", Static).update(drawing.activity(team))
        # The timer only moves the running times along.
        moving = any(each.turn for each in team.workers) or any(each.moving for each in team.boards)
        (self._clock.resume if moving else self._clock.pause)()

    def _show_roster(self) -> None:
        if self._team:
            age = time.monotonic() - self._heard_at
            rows = [boards.row(name, entry, age) for name, entry in self._entries.items()]
            self._roster.show(rows + boards.without_repeats(drawing.rows(self._team, time.time()), self._entries))
            self.query_one("#headline", Static).update(drawing.headline(self._team))

    def _worker(self) -> Worker | None:
        return next((each for each in self._team.workers if each.name == self._watched), None) if self._team else None

    def _entry(self) -> boards.Entry | None:
        return self._entries.get(self._roster.chosen or "")

    def _show_turn(self) -> None:
        if not (team := self._team):
            return
        worker, body, pane = self._worker(), self.query_one("#turn", Static), self.query_one("#turn-pane")
        title, facts = self._watched or "", [worker.agent, worker.model, worker.branch] if worker else []
        if worker and team.turn and team.turn.worker == worker.name:
            title = show_turns.summary(team.turn)
            body.update(drawing.turn(worker, team.turn))
        elif entry := self._entry():
            title, facts = boards.title(entry), [entry.board.branch]
            body.update(boards.body(entry))
        elif peer := next((each for each in team.peers if each.name == self._watched), None):
            body.update(Text(f"In {one_line(peer.cwd, 500)}", GREY))
        else:
            body.update(Text("Nobody is here. Start a worker with `agyctl launch NAME FOLDER`.", GREY))
        pane.border_title, pane.border_subtitle = Text(title), Text(one_line(" · ".join(filter(None, facts))))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """Return whether a key applies to the chosen row. False hides it, and None greys it out."""
        entry = self._entry()
        chosen = "session" if entry is None else "task" if entry.task else "board"
        if any(action in actions for kind, actions in _ACTIONS.items() if kind != chosen):
            return False
        if action in ("interrupt", "resume", "stop"):
            return self._worker() is not None or None
        return action != "prompt" or self._roster.chosen is not None or None

    def action_prompt(self) -> None:
        name = self._roster.chosen or ""

        async def send(text: str) -> bool:
            if receipt := await self.ask(Send(name, text)):
                shown = show_mesh.receipt(receipt, Screen())
                self.tell(shown.err or f"Sent {name} turn {receipt.turn}" if receipt.turn else shown.out)
            return receipt is not None

        worker = self._worker()
        verb = "Message" if worker is None else "Answer" if worker.question else "Prompt"
        self.push_screen(Prompt(f"{verb} {name}", send))

    @work
    async def action_interrupt(self) -> None:
        if (name := self._roster.chosen) and (reply := await self.ask(Interrupt(name))):
            self.tell(show_workers.interrupted(reply, Screen()).out)

    @work
    async def action_resume(self) -> None:
        if (name := self._roster.chosen) and (reply := await self.ask(Resume(name))):
            shown = show_workers.resumed(reply, Screen())
            self.tell(shown.err or shown.out)

    @work
    async def action_stop(self) -> None:
        name = self._roster.chosen or ""
        consequence = "Its running and queued turns end. Its conversation and its work on disk are kept."
        if await self.push_screen_wait(Confirm(f"Stop {name}?", consequence)) and (reply := await self.ask(Stop(name))):
            shown = show_workers.stopped(reply, Screen())
            self.parting_notes.append(f"{shown.err}\n{shown.out}".strip())
            self.tell(f"Stopped {name}. {reply.note}")

    def action_answer_task(self) -> None:
        if entry := self._entry():
            title = f"Answer {self._roster.chosen}"
            self.push_screen(Prompt(title, lambda text: self._steer(entry, AnswerTask(entry.address, text))))

    @work
    async def action_retry_task(self) -> None:
        if entry := self._entry():
            await self._steer(entry, RetryTask(entry.address))

    @work
    async def action_drop_task(self) -> None:
        if not (entry := self._entry()):
            return
        question = Confirm(f"Drop {self._roster.chosen}?", "Its work is kept, and its dependents wait.")
        if await self.push_screen_wait(question):
            await self._steer(entry, DropTask(entry.address))

    @work
    async def action_run_board(self) -> None:
        if (entry := self._entry()) and (
            board := await self.ask(RunBoard(entry.board.plan, detach=True), entry.board.repository)
        ):
            self.tell(show_board.headline(board))

    @work
    async def action_stop_board(self) -> None:
        if not (entry := self._entry()):
            return
        question = Confirm(f"Stop the board {entry.board.name}?", "Its turns and checks end. Its work is kept.")
        if await self.push_screen_wait(question) and (
            board := await self.ask(StopBoard(entry.board.name), entry.board.repository)
        ):
            self.tell(show_board.headline(board))

    async def _steer(self, entry: boards.Entry, request: AnswerTask | RetryTask | DropTask) -> bool:
        if task := await self.ask(request, entry.board.repository):
            shown = show_board.steered(task, Screen())
            self.tell(f"{shown.out}\n{shown.err}".strip())
        return task is not None
