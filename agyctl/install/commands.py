"""These are the commands `agyctl install`, `uninstall` and `doctor`. Each imports only what it uses."""

import os
import sys
from typing import Annotated

import typer

from agyctl.install.report import Line, needs_attention, render
from agyd.cli.invocation import Json, json_line
from agyd.protocol.errors import BadUsage

app = typer.Typer()


@app.command()
def install(
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if there is work to do.")] = False,
    allow_read_tools: Annotated[
        bool, typer.Option("--allow-read-tools", help="Let agy call the MCP tools that only read, without asking.")
    ] = False,
    json: Json = False,
) -> int:
    """Install or repair the agy plugin, the skills and the systemd or launchd job.

    agyctl install
    agyctl install --check
    """
    from agyctl.install import installer

    allowed: list[str] = []
    if allow_read_tools:
        from agyctl.mcp.catalogue import READ_ONLY

        allowed = READ_ONLY
    return _report(installer.install(os.environ, check=check, allowed_tools=allowed), json)


@app.command()
def uninstall(
    delete_ledger: Annotated[
        bool, typer.Option("--delete-ledger", help="Also delete the record of workers and messages.")
    ] = False,
    json: Json = False,
) -> int:
    """Stop the daemon, and take back what `install` added.

    agyctl uninstall
    """
    from agyctl.install import uninstaller

    return _report(uninstaller.uninstall(os.environ, delete_ledger=delete_ledger), json)


@app.command()
def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Instead, check each real agent with a few tiny turns. This spends quota.")
    ] = False,
    with_: Annotated[
        str | None, typer.Option("--with", metavar="AGENT", help="With --live, check only a, or a,b.")
    ] = None,
    json: Json = False,
) -> int:
    """Try the installed hooks and MCP server, and say how to fix what is wrong.

    agyctl doctor
    agyctl doctor --live
    """
    if live:
        return _examine_live(with_, json)
    if with_ is not None:
        raise BadUsage("--with is for --live. Add that, or leave it out.")
    from agyctl.install.doctor import examine

    return _report(examine(os.environ), json)


def _examine_live(agents: str | None, json: bool) -> int:
    from agyctl.install.live.examination import NOTICE, examine

    print(NOTICE, file=sys.stderr)
    if json:
        return _report(list(examine(os.environ, agents)), json)
    return max(_report([line], json) for line in examine(os.environ, agents))  # Each as it comes, since turns are slow.


def _report(lines: list[Line], json: bool) -> int:
    failed = needs_attention(lines)
    print(json_line({"ok": not failed, "lines": lines}) if json else render(lines), flush=True)
    return int(failed)
