"""This is the half of agyctl that runs in the user's own process: help, completion, and the local commands."""

import gc

gc.disable()  # Until everything is loaded: searching it for garbage took two fifths of the start.

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer._click.exceptions import NoArgsIsHelpError, UsageError

from agyctl import daemon, entry
from agyctl.board_diff import diff_command
from agyctl.board_plan import plan_command
from agyctl.help import advice_on, with_our_help
from agyctl.importers.commands import import_command
from agyctl.install import commands as install
from agyctl.mcp import commands as mcp
from agyctl.screens import commands as screens
from agyctl.transcript import commands as transcript
from agyctl.web import commands as web
from agyd import __version__
from agyd.cli import board, governor, parsing
from agyd.cli.invocation import Invocation
from agyd.protocol.errors import AgydError, BadUsage, ProtocolError

app = parsing.build_app(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(screens.app)
app.add_typer(web.app)
app.add_typer(transcript.app, name="transcript")
board.app.command("plan")(plan_command)
board.app.command("import")(import_command)
board.app.command("diff")(diff_command)
governor.app.command("replay")(transcript.replay_command)
app.add_typer(daemon.app, name="daemon")
app.add_typer(mcp.app)
app.add_typer(install.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"agyctl {__version__}")
        raise typer.Exit


@app.callback()
def agyctl(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run a team of coding agents: agy, Claude Code, Codex and others. Try `agyctl demo`."""


@app.command()
def demo(
    real: Annotated[bool, typer.Option("--real", help="Use agy itself, not a stand-in.")] = False,
    shell: Annotated[bool, typer.Option("--shell", help="Open a shell in its project, and type it yourself.")] = False,
) -> int:
    """Take a tour, in a throwaway state folder.

    agyctl demo
    agyctl demo --shell
    """
    from agyctl.demo import open_shell, tour

    if real and shell:
        raise BadUsage("--shell is for the stand-in. Try agy in a project of your own.")
    if shell:
        return open_shell()
    tour(real=real)
    return 0


@app.command(context_settings={"allow_interspersed_args": False})
def rehearse(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Your script, with its arguments.")],
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="Rules that say what the stand-in does.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in place of the defaults.")] = None,
) -> int:
    """Run a command in a throwaway home, with a scripted stand-in for agy. It uses no quota.

    agyctl rehearse -- ./night.sh
    agyctl rehearse --script rules.toml -- python team.py
    """
    from agyctl import rehearsal

    return rehearsal.run(command, os.environ, script, config)


@app.command("help")
def help_command(
    command: Annotated[list[str] | None, typer.Argument(metavar="COMMAND...", help="Default: list them all.")] = None,
) -> list[str]:
    """Show a command's options and examples.

    agyctl help board run
    """
    return [*(command or []), "--help"]


def run(argv: list[str]) -> int:
    command = with_our_help(typer.main.get_command(app))
    match command(parsing.prepare(argv), prog_name="agyctl", standalone_mode=False):
        case Invocation():
            if (code := entry.run(argv, entry.START_DAEMON)) is None:
                raise ProtocolError("the running daemon does not know this command. Run `agyctl daemon restart`.")
            return code
        case list(alias):
            return run(alias)
        case int(code):
            return code
    return 0


def _print_json(text: str) -> None:
    if text:
        with contextlib.suppress(OSError):  # The line on stderr has said it already.
            print(text, flush=True)


def main() -> None:
    gc.freeze()
    gc.enable()
    argv = sys.argv[1:]
    try:
        sys.exit(run(argv))
    except AgydError as error:
        shown = parsing.show_error(error, argv)
        sys.stderr.write(f"{shown.err}\n")
        _print_json(shown.out)
        sys.exit(shown.code)
    except NoArgsIsHelpError as error:
        print(error.message)
        sys.exit(error.exit_code)
    except typer.TyperException as error:
        advice = advice_on(error, argv)
        (UsageError(advice, error.ctx) if advice else error).show()  # type: ignore[attr-defined]
        _print_json(parsing.show_error(BadUsage(advice or error.format_message()), argv).out)
        sys.exit(error.exit_code)
    except typer.Abort:
        sys.exit(130)


if __name__ == "__main__":
    main()
