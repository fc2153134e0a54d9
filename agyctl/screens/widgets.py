"""This module has the text box and the dialogs of the screens."""

import re
from collections.abc import Awaitable, Callable, Sequence

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import SelectionList, Static, TextArea

from agyctl.screens import drawing
from agyd.protocol.mesh import Peer

_BEING_TYPED = re.compile(r"(?<![\w.+@/-])@([\w.-]*)$")


class Composer(TextArea):
    """Takes a text and sends it on Enter. A paste keeps its lines, and a text that is refused stays."""

    class Sent(Message):
        pass

    def __init__(self, send: Callable[[str], Awaitable[bool]], placeholder: str = "") -> None:
        super().__init__(placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False
        self.names: list[str] = []  # What Tab completes after an @.
        self._send = send

    async def on_key(self, event: events.Key) -> None:
        """Handle Enter, Ctrl-J and Tab.

        Bindings would overtake the keys typed just before them, or fall behind those after.
        """
        match event.key:
            case "enter":
                await self._submit()
            case "ctrl+j":
                self.insert("\n")
            case "tab":
                self._complete()
            case _:
                return
        event.prevent_default().stop()

    async def _submit(self) -> None:
        if (text := self.text).strip() and await self._send(text):
            self.clear()
            self.post_message(self.Sent())

    def completions(self) -> tuple[str, list[str]]:
        """Return the start of a name that stands before the cursor, and the names that it could become."""
        row, column = self.cursor_location
        if not (typed := _BEING_TYPED.search(self.document.get_line(row)[:column])):
            return "", []
        return typed[1], [name for name in self.names if name.lower().startswith(typed[1].lower())]

    def _complete(self) -> None:
        typed, names = self.completions()
        if names:
            row, column = self.cursor_location
            self.replace(f"{names[0]} ", (row, column - len(typed)), (row, column), maintain_selection_offset=False)


class Tail(VerticalScroll):
    """Scrolls to keep its end in view, unless the person has scrolled back."""

    _following = True

    def watch_virtual_size(self) -> None:
        self.call_after_refresh(self._keep_up)

    def on_resize(self) -> None:
        self._keep_up()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = new_value >= self.max_scroll_y

    def _keep_up(self) -> None:
        if self._following:
            self.scroll_end(animate=False, immediate=True)


def _dialog(title: str, keys: str) -> Vertical:
    box = Vertical(classes="dialog")
    box.border_title, box.border_subtitle = Text(title), Text(keys)
    return box


class Prompt(ModalScreen[None]):
    BINDINGS = [Binding("escape", "dismiss")]

    def __init__(self, title: str, send: Callable[[str], Awaitable[bool]]) -> None:
        super().__init__()
        self._heading, self._send = title, send

    def compose(self) -> ComposeResult:
        with _dialog(self._heading, "enter sends · ctrl+j new line · esc cancels"):
            yield Composer(self._send)

    def on_composer_sent(self) -> None:
        if self.is_active:
            self.dismiss()


class Confirm(ModalScreen[bool]):
    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n,escape", "dismiss(False)")]

    def __init__(self, question: str, consequence: str) -> None:
        super().__init__()
        self._question, self._consequence = question, consequence

    def compose(self) -> ComposeResult:
        with _dialog(self._question, "y yes · n no"):
            yield Static(Text(self._consequence))


class _Choices(SelectionList[str]):
    BINDINGS = [Binding("enter", "screen.accept")]


class Picker(ModalScreen[list[str]]):
    BINDINGS = [Binding("escape", "dismiss([])")]

    def __init__(self, title: str, peers: Sequence[Peer]) -> None:
        super().__init__()
        self._heading, self._peers = title, peers

    def compose(self) -> ComposeResult:
        width = max(len(peer.name) for peer in self._peers)
        with _dialog(self._heading, "space marks · enter invites · esc cancels"):
            yield _Choices(*((drawing.candidate(peer, width), peer.name) for peer in self._peers))

    def action_accept(self) -> None:
        """Close with the marked names or, if none is marked, the one under the cursor."""
        choices = self.query_one(_Choices)
        self.dismiss(choices.selected or [self._peers[choices.highlighted or 0].name])
