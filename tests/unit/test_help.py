"""Every command explains itself, with an example that agyctl accepts."""

import gc
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from agyctl.__main__ import app, run
from agyctl.help import advice_on, examples_of, with_our_help
from agyd.cli import parsing
from tests import command_reference

gc.enable()  # agyctl.__main__ leaves that to its main().
AGYCTL = with_our_help(typer.main.get_command(app))


def commands(group=AGYCTL, path=()):
    for name, each in group.commands.items():
        if hasattr(each, "commands"):
            yield from commands(each, (*path, name))
        elif not each.hidden:
            yield " ".join((*path, name)), each


COMMANDS = dict(commands())


def help_of(path, capsys):
    assert AGYCTL([*path.split(), "--help"], prog_name="agyctl", standalone_mode=False) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("path", COMMANDS)
def test_a_page_shows_examples_that_parse_and_no_python_types(path, capsys):
    page = help_of(path, capsys)
    assert not any(kind in page for kind in ("<bool>", "<str>", "<int", "<float>"))
    assert examples_of(COMMANDS[path]), "end the command's docstring with a paragraph of `agyctl ...` lines"
    for example in (line.removeprefix("agyctl ") for line in examples_of(COMMANDS[path])):
        assert example.startswith(path) and f"agyctl {example}\n" in page
        COMMANDS[path].make_context(
            path, parsing.prepare(shlex.split(example.partition(" > ")[0]))[len(path.split()) :]
        )


def test_the_first_page_begins_with_the_everyday_commands_and_omits_none(capsys):
    listed = [line.split()[0] for line in help_of("", capsys).splitlines() if line[:2] == "  " and line[2].isalpha()]
    assert listed[:4] == ["board", "web", "launch", "converse"]
    assert sorted(listed) == sorted({path.split()[0] for path in COMMANDS})


def test_every_command_and_option_that_the_manual_names_exists():
    top = Path(__file__).parents[2]
    for page in (top / "README.md", *top.glob("docs/**/*.md")):
        for first, second, rest in re.findall(r"\bagyctl ([a-z][a-z-]*) ?([a-z-]*)([^`|&;\n]*)", code_in(page)):
            command = COMMANDS.get(f"{first} {second}") or AGYCTL.commands.get(first)
            assert command, f"{page.name}: agyctl {first}"
            given = set(re.findall(r" (--[a-z-]+)", re.split(" -- |['\"]", f" {second}{rest}")[0]))
            known = {"--help", *(name for each in command.params for name in each.opts)}
            assert given <= known, f"{page.name}: agyctl {first} {second}{rest}"


def code_in(page):
    blocks_and_spans = re.findall(r"^```(\w*)\n(.*?)^```|`([^`]+)`", page.read_text(), re.M | re.S)
    return "\n".join(
        span or block for language, block, span in blocks_and_spans if span or language in ("sh", "console")
    )


def test_help_is_a_command_too(capsys):
    for path in ("", "board run"):
        expected = help_of(path, capsys)
        assert run(["help", *path.split()]) == 0 and capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run plan.md", "Did you mean `agyctl board run`?"),
        ("converse auth fix it", "in quotes, as in: agyctl converse"),
        ("converse auth fix the bug", "in quotes"),
        ("send auth fix it", "in quotes, as in: agyctl send"),
        ("board answer parser the second", "in quotes"),
        ("converse auth fix 5x", None),
        ("lanuch auth", None),
        ("stop a b", None),
    ],
)
def test_a_common_slip_is_named(line, advice):
    with pytest.raises(typer.TyperException) as caught:
        run(line.split())
    given = advice_on(caught.value, line.split())
    assert advice in given if advice else given == ""


def test_the_manuals_reference_is_the_help():
    assert command_reference.PAGE.read_text() == command_reference.written(), "run `python -m tests.command_reference`"


def test_help_loads_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "agyctl", "--help"]
    loaded = {line.split()[-1] for line in subprocess.run(argv, capture_output=True, text=True).stderr.splitlines()}
    assert "typer" in loaded and not loaded & {
        "rich",
        "textual",
        "mcp",
        "pydantic",
        "asyncio",
        "anyio",
        "agyctl.client",
    }
