"""This module turns a command line into an `Invocation`. Help and usage errors are left to the client's process."""

import dataclasses
import functools
import itertools
import re
from typing import Any

import msgspec
import typer

from agyd.cli import board, governor, hub, mesh, workers
from agyd.cli.invocation import TEXT_MARK, Invocation, Screen, Shown, json_line
from agyd.protocol.base import Reply, Request, decode_text
from agyd.protocol.errors import AgydError, BadInput, BadUsage
from agyd.protocol.workers import Converse
from agyd.text import is_duration, printable

_OPTION_WITH_VALUE = re.compile(r"--(file|sender|thread)=")
_MEANT_AS_TIME = re.compile(r"[\d.]+(sec|min|hr|hour|day)[a-z]*", re.IGNORECASE)  # To be refused, not sent.


def build_app(**settings: Any) -> typer.Typer:
    """Return the commands that the daemon runs. agyctl adds its own to them."""
    app = typer.Typer(**settings)
    app.add_typer(workers.app)
    app.add_typer(mesh.app)
    app.add_typer(board.app, name="board")
    app.add_typer(hub.app, name="hub")
    app.add_typer(governor.app, name="governor")
    return app


@functools.cache
def _command() -> Any:
    return typer.main.get_command(build_app(add_completion=False, context_settings={"help_option_names": []}))


def warm_up() -> None:
    """Build the parser now, so that the first command does not wait for it."""
    parse(b"status\0")


def prepare(argv: list[str]) -> list[str]:
    """Rewrite the forms that typer would misread."""
    end = argv.index("--") if "--" in argv else len(argv)
    before, after = argv[:end], argv[end:]
    if argv[:1] == ["launch"]:
        return [*before, *(f"--agy-arg={argument}" for argument in after[1:])]
    if argv[:1] not in (["send"], ["converse"]):
        return argv
    prepared = []
    for argument, following in zip(before, [*before[1:], ""], strict=True):
        if argument == "--await-reply" and not (is_duration(following) or _MEANT_AS_TIME.fullmatch(following)):
            argument += "=0"
        elif argument[:1] == "-" and re.search(r"\s", argument) and not _OPTION_WITH_VALUE.match(argument):
            argument = TEXT_MARK + argument
        prepared.append(argument)
    return [*prepared, *after]


def parse(packed_argv: bytes) -> Invocation | None:
    """Return what a command line asks of the daemon, or None if the client has to run it itself."""
    try:
        argv = packed_argv.decode().split("\0")[:-1]
    except UnicodeDecodeError:
        raise BadInput("an argument is not UTF-8 text. Convert it, for example with iconv.") from None
    try:
        with _command().make_context("agyctl", prepare(argv)) as context:
            invocation = _command().invoke(context)
    except typer.TyperException:
        return None
    if not isinstance(invocation, Invocation):
        return None
    try:  # The bounds that a typed client's request meets when it is decoded.
        msgspec.convert(msgspec.to_builtins(invocation.request), type(invocation.request))
    except msgspec.ValidationError as error:
        raise BadUsage(f"a number is out of range: {error}.") from None
    return invocation


def with_text(invocation: Invocation, data: bytes) -> Invocation:
    """Put the text of the client's file or stdin into the request."""
    text = decode_text(data, invocation.text_from)
    return dataclasses.replace(
        invocation, request=msgspec.structs.replace(invocation.request, **{invocation.text_field: text})
    )


def for_screen(request: Request[Reply], screen: Screen) -> Request[Reply]:
    """Ask for live events only if the client has a terminal to show them on."""
    return msgspec.structs.replace(request, live=screen.shows_progress) if isinstance(request, Converse) else request


def show_error(error: AgydError, argv: list[str]) -> Shown:
    """Word an error for agyctl. It looks for `--json` in the bare words, since they may not parse."""
    wants_json = not {"--json", "--raw"}.isdisjoint(itertools.takewhile("--".__ne__, argv))
    message = printable(str(error))
    described = {"type": "error", "error": {"code": error.code, "message": message}}
    return Shown(json_line(described) if wants_json else "", f"agyctl: {message}", error.exit_code)
