"""These are the commands of `agyctl daemon`.

They go by the lock and by signals, so they work on any version's daemon.
"""

import os
import shlex
import sys
import time
from pathlib import Path

import msgspec
import typer

import agyctl
from agyd import __version__
from agyd.cli.invocation import Json, json_line
from agyd.core.paths import Paths, private_folder
from agyd.protocol.daemon import DaemonInfo, DescribeDaemon
from agyd.protocol.errors import BadInput
from agyd.text import duration, plural

app = typer.Typer(help="Start, stop and inspect the daemon.", no_args_is_help=True)


def describe() -> DaemonInfo:
    with agyctl.Client() as agyd:
        return agyd.call(DescribeDaemon())


def is_running(paths: Paths) -> bool:
    from agyd import starter  # Here and below, so that `agyctl --help` does not wait for it.
    from agyd.system.sockets import answers

    return answers(paths.socket) if paths.has_worker_socket else starter.running(paths) is not None


def standing_problems(info: DaemonInfo) -> list[str]:
    stale = f"the daemon is version {info.version} and agyctl is {__version__}. Run `agyctl daemon restart`."
    return info.problems + [stale] * (info.version != __version__)


def _report(info: DaemonInfo, json: bool) -> None:
    if json:
        print(json_line({"running": True, **msgspec.structs.asdict(info)}))
        return
    up = duration(time.time() - info.started_at)
    print(f"agyd {info.version} is running: pid {info.pid}, up {up}, {plural(info.workers, 'worker')}")
    print(f"socket  {info.socket}\nledger  {info.ledger}\nlog     {info.log or 'its stderr, or the journal'}")
    for backup in info.ledger_backups:
        print(f"backup  {backup} (the ledger before an upgrade or a merge; remove it when you like)")
    for problem in standing_problems(info):
        print(f"problem {problem}")


@app.command()
def start(json: Json = False) -> None:
    """Start it if it is not running. Any other command does so too.

    agyctl daemon start
    """
    _report(describe(), json)


@app.command()
def stop(json: Json = False) -> None:
    """Stop it. Running turns go on, and the next daemon picks them up.

    agyctl daemon stop
    """
    from agyd import starter

    pid = starter.stop(Paths.of(os.environ), for_good=True)
    said = f"Stopped agyd (pid {pid})" if pid else "agyd was not running"
    print(json_line({"running": False, "pid": pid}) if json else said)


@app.command()
def restart(json: Json = False) -> None:
    """Restart it, as after an upgrade or a change of settings. Nothing is lost.

    agyctl daemon restart
    """
    from agyd import starter
    from agyd.core.settings import load_settings

    paths = Paths.of(os.environ)
    load_settings(paths.config)  # A daemon that could not start again is better left running.
    starter.stop(paths, for_good=False)
    _report(describe(), json)


@app.command()
def status(json: Json = False) -> None:
    """Say whether it is running, and exit 1 if it is not.

    agyctl daemon status
    """
    if is_running(Paths.of(os.environ)):
        _report(describe(), json)
    else:
        print(json_line({"running": False, "pid": None}) if json else "agyd is not running")
        sys.exit(1)


@app.command()
def salvage(file: Path, json: Json = False) -> None:
    """Copy what can be read of a corrupt ledger that was kept aside into a sound one beside it.

    agyctl daemon salvage ledger.sqlite3.corrupt-1798353079
    """
    from agyd.ledger.salvage import salvage

    sound = Path(f"{file.absolute()}.salvaged")
    harmed = salvage(file.absolute(), sound)
    if json:
        print(json_line({"ledger": str(sound), "incomplete": harmed}))
        return
    print(f"Salvaged all but some rows of {', '.join(harmed)}." if harmed else "Salvaged every row.")
    print("To add it to the ledger that is in use:")
    print(f"  agyctl daemon merge {shlex.quote(str(sound))}")


@app.command()
def merge(file: Path, json: Json = False) -> None:
    """Add the records of a lost ledger or a backup to the ledger in use. The daemon restarts, and running turns go on.

    agyctl daemon merge ledger.sqlite3.corrupt-1798353079
    """
    from agyd import starter
    from agyd.ledger import merging, opening

    paths, file = Paths.of(os.environ), file.absolute()
    if not file.is_file():
        raise BadInput(f"there is no file {file}. `agyctl daemon status` names the ledgers that were kept aside.")
    private_folder(paths.state)
    starter.stop(paths, for_good=True)
    try:
        merged = merging.merge(file, paths.ledger)
        file = opening.mark_as_merged(file, paths.ledger)
    finally:
        starter.stop(paths, for_good=False)  # One that another command has started meanwhile knows only half.
        describe()
    if json:
        print(json_line({**merged._asdict(), "backup": str(merged.backup), "file": str(file)}))
        return
    counts = [plural(merged.added[f"{noun}s"], noun) for noun in ("message", "worker", "turn", "board")]
    print(f"Added {', '.join(counts)} from {file}.")
    if merged.incomplete:
        print(f"Some rows of {', '.join(merged.incomplete)} could not be read.")
    if merged.stopped:
        print(f"Stopped the earlier {', '.join(merged.stopped)}, as the name or the conversation is in use again.")
    if merged.boards_left_out:
        print(f"Left out the boards {', '.join(merged.boards_left_out)}. Their branches stay; run their plans again.")
    print(f"The ledger as it was before is at {merged.backup}.")
