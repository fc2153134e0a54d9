"""This module writes what `--help` prints: plain text, with the everyday commands first and an example for each."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import typer

SECTIONS = {
    "Every day": "board web launch converse send wait-for-turn status top turns read-turn stop",
    "Steering workers": "interrupt cancel resume roll-over budget handoff reclaim quota read-events prune",
    "Mail and threads": "list wait inbox thread join logs watch listen",
    "Setting up": "demo install doctor rehearse hub daemon uninstall help",
}
_FIRST, _REST = next(iter(SECTIONS)), "More"
_EXAMPLE_FROM = {"board": "run"}  # The subcommand whose example a group shows.
_WIDEST_MARGIN = 26
_TEXTS = ("TEXT", "GOAL", "COMMAND")
_STRAY_WORD = re.compile(r"Got unexpected extra argument|Invalid value for '\[?TIMEOUT]?': '[^\d.-]")


class _Context(typer.Context):
    def get_help(self) -> str:
        return "\n\n".join(filter(None, _paragraphs(self)))

    def get_usage(self) -> str:
        return next(_paragraphs(self))


def with_our_help(command: Any) -> Any:
    """Give a command and its subcommands these help pages.

    typer's own pages show the names of Python's types, and their library takes longer to load than all of agyctl.
    """
    command.context_class = _Context
    for each in getattr(command, "commands", {}).values():
        with_our_help(each)
    return command


def examples_of(command: Any) -> list[str]:
    """Return the `agyctl ...` lines that end a command's docstring. The first is the commonest use."""
    last_paragraph: str = (command.help or "").rpartition("\n\n")[2]
    return last_paragraph.splitlines() if _is_example(last_paragraph) else []


def advice_on(error: Any, argv: list[str]) -> str:
    """Return what would mend a wrong command line, where typer's own message misleads; or else nothing."""
    if (context := getattr(error, "ctx", None)) is None:
        return ""
    commands = getattr(context.command, "commands", {})
    if context.parent is None and argv and argv[0] not in commands:
        groups = [name for name, each in commands.items() if argv[0] in getattr(each, "commands", {})]
        meant = " or ".join(f"`agyctl {group} {argv[0]}`" for group in groups)
        return f"No such command {argv[0]!r}. Did you mean {meant}?" if meant else ""
    takes_text = any(each.param_type_name == "argument" and each.metavar in _TEXTS for each in context.command.params)
    if takes_text and _STRAY_WORD.match(error.format_message()):
        return f"There are too many arguments. Put the text in quotes, as in: {examples_of(context.command)[0]}"
    return ""


def _is_example(paragraph: str) -> bool:
    return paragraph.startswith("agyctl ")


def _paragraphs(context: typer.Context) -> Iterator[str]:
    command: Any = context.command
    path = context.command_path.partition(" ")[2]
    parameters = [each for each in command.get_params(context) if not each.hidden]
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    commands = {name: each for name, each in getattr(command, "commands", {}).items() if not each.hidden}
    words = [_word(each) if each.required else f"[{_word(each)}]" for each in arguments] + ["COMMAND"] * bool(commands)
    words = [*words, "[OPTIONS]"] if context.allow_interspersed_args or commands else ["[OPTIONS]", *words]
    yield " ".join(["Usage:", context.command_path, *words])
    yield from (textwrap.fill(each, _width()) for each in (command.help or "").split("\n\n") if not _is_example(each))
    for title, names in _grouped(commands).items() if not path else [("Commands", list(commands))]:
        yield _section(title, _listed(names, commands, with_examples=title == _FIRST))
    yield _section("Arguments", [(_word(each), _explained(each)) for each in arguments])
    yield _section("Options", [(_flag(each), _explained(each)) for each in parameters if each not in arguments])
    examples = [examples_of(each)[:1] for each in commands.values() if path] or [examples_of(command)]
    if lines := [f"  {line}" for each in examples for line in each]:
        yield "\n".join(["Examples:", *lines])
    if commands:
        yield f"`{context.command_path} COMMAND --help` gives a command's options and examples."


def _grouped(commands: dict[str, Any]) -> dict[str, list[str]]:
    groups = {title: [name for name in names.split() if name in commands] for title, names in SECTIONS.items()}
    return groups | {_REST: [name for name in commands if not any(name in each for each in groups.values())]}


def _listed(names: list[str], commands: dict[str, Any], *, with_examples: bool) -> Iterator[tuple[str, str]]:
    for name in names:
        yield name, (commands[name].help or "").partition("\n\n")[0]
        if with_examples:
            shown = commands[name].commands[_EXAMPLE_FROM[name]] if name in _EXAMPLE_FROM else commands[name]
            yield "", f"  {examples_of(shown)[0]}"


def _word(parameter: Any) -> str:
    choices = parameter.type_descriptor.choices
    name = "N" if parameter.type_descriptor.annotation is int else parameter.name.upper()
    word: str = parameter.metavar or ("|".join(choices) if choices else name)
    return word + "..." * (parameter.nargs == -1 and not word.endswith("..."))


def _flag(option: Any) -> str:
    names = ", ".join(sorted(option.opts, key=lambda name: name.startswith("--")))
    return names if option.is_flag else f"{names} {_word(option)}"


def _explained(parameter: Any) -> str:
    default = parameter.default
    if not default or isinstance(default, bool) or "Default:" in (parameter.help or ""):
        return parameter.help or ""
    return f"{parameter.help or ''} Default: {f'{default:g}' if isinstance(default, float) else default}".lstrip()


def _section(title: str, entries: Iterable[tuple[str, str]]) -> str:
    if not (rows := list(entries)):
        return ""
    margin = min(max(len(name) for name, _ in rows) + 4, _WIDEST_MARGIN)
    lines = [f"{title}:"]
    for name, text in rows:
        wrapped = textwrap.wrap(text, _width() - margin, break_on_hyphens=False) or [""]
        if len(name) + 4 > margin:
            wrapped.insert(0, "")
        lines += [f"  {name * (at == 0):{margin - 2}}{line}".rstrip() for at, line in enumerate(wrapped)]
    return "\n".join(lines)


def _width() -> int:
    return min(max(shutil.get_terminal_size((110, 0)).columns, 60), 110)
