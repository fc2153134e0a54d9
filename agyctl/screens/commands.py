"""These are the commands that open the screens. What can be refused is refused before a screen opens."""

import os
import sys
from typing import Annotated

import typer

from agyd.protocol.base import Address, check_safe
from agyd.protocol.daemon import DescribeDaemon
from agyd.protocol.errors import BadInput

app = typer.Typer()


def _require_terminal(command: str, instead: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise BadInput(f"`{command}` needs a terminal. In a script, use {instead}.")


@app.command()
def top() -> None:
    """Watch the whole team live, and prompt, interrupt or stop its workers.

    agyctl top
    """
    _require_terminal("top", "`agyctl status` or `agyctl watch`")
    from agyctl.client import Client
    from agyctl.screens.top import Top

    with Client() as agyd:
        agyd.call(DescribeDaemon())
    screen = Top()
    screen.run()
    for note in screen.parting_notes:
        print(note)
    sys.exit(screen.return_code)


@app.command()
def join(
    id: Annotated[str, typer.Argument(metavar="ID", help="The thread.")],
    name: Annotated[str | None, typer.Option(help="The name to go by. Default: user.")] = None,
    invite: Annotated[bool, typer.Option("-I", "--invite", help="Begin by picking sessions to invite.")] = False,
    everywhere: Annotated[bool, typer.Option("-a", "--all", help="Offer the sessions of every folder.")] = False,
) -> None:
    """Read and post in a thread, live.

    agyctl join release --invite
    """
    check_safe(Address.of(id).name, "thread id")
    _require_terminal("join", f"`agyctl thread {id}` and `agyctl send --thread {id} TEXT`")
    from agyctl.client import Client
    from agyctl.screens.join import Join

    with Client() as agyd:
        if name is not None:
            name = agyd.listen(name).name
        # This enrols a member who only looks in, and says whom the daemon takes the caller for.
        member = agyd.leave_thread(id, name).name
    screen = Join(id, member, invite=invite, everywhere=everywhere)
    screen.run()
    sys.exit(screen.return_code)
