"""This module describes what a command line comes to: a request, and how to show its replies."""

import dataclasses
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import typer

from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import BadUsage
from agyd.text import one_line

TEXT_MARK = "\0"  # Put before an argument that only looks like an option. No real one can hold it.

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
File = Annotated[str | None, typer.Option("--file", metavar="PATH", help="Take the text from this UTF-8 file.")]


class Shown(NamedTuple):
    """Holds what agyctl prints for a reply, and the code that it exits with."""

    out: str = ""
    err: str = ""
    code: int = 0
    if_interrupted: str = ""  # For the client to print on Ctrl-C.


class Screen(NamedTuple):
    """Says what the client's stdout and stderr can show."""

    is_terminal: bool = False
    shows_progress: bool = False
    has_colour: bool = False

    @classmethod
    def of(cls, terminals: int, env: Mapping[str, str]) -> Self:
        stdout, stderr = bool(terminals & 1 << 1), bool(terminals & 1 << 2)
        return cls(stdout, stderr, stdout and not env.get("NO_COLOR") and env.get("TERM") != "dumb")

    def style(self, text: str, **how: Any) -> str:
        return typer.style(text, **how) if self.has_colour else text


Show = Callable[[Any, Screen], Shown]


def _nothing(reply: Reply, screen: Screen) -> Shown:
    return Shown()


@dataclasses.dataclass(frozen=True)
class Invocation:
    """Pairs a request with the functions that show its replies."""

    request: Request[Reply]
    show: Show
    json: bool = False
    show_interim: Show = _nothing
    text_from: str | None = None  # The file that holds the request's text, or "" for stdin.
    text_field: str = "text"  # Where in the request it goes.

    def render(self, reply: Reply, screen: Screen, *, interim: bool) -> Shown:
        """Show a reply as text, or as JSON if `--json` was given."""
        shown = (self.show_interim if interim else self.show)(reply, screen)
        return shown._replace(out="" if interim else json_line(reply)) if self.json else shown


def json_line(value: object) -> str:
    return msgspec.json.encode(value).decode()


def text_source(text: str | None, file: str | None) -> tuple[str, str | None]:
    """Return the text if it was given as an argument, and otherwise where the client will find it."""
    if (text is None) == (file is None):
        raise BadUsage("give the text once: as an argument, as `-` for stdin, or with --file.")
    if text is None or text == "-":
        return "", "" if file in (None, "-") else file
    return text.removeprefix(TEXT_MARK), None


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], screen: Screen) -> str:
    """Lay out rows in aligned columns under their headings."""
    cells = [list(headings), *([one_line(str(cell), 300) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([screen.style(first, bold=True), *rest])


def section(title: str, body: str, screen: Screen) -> str:
    """Indent a text under its title, or return nothing if it is empty."""
    return f"{screen.style(title, bold=True)}\n{textwrap.indent(body, '  ')}" if body else ""
