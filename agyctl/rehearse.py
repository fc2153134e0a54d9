"""This is the command line of `agyctl rehearse`. `rehearsal.py` does the work."""

import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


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
