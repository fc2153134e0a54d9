"""This module declares the `hub` commands, and shows their replies as text."""

from typing import Annotated

import typer

from agyd import __version__
from agyd.cli.invocation import Invocation, Json, Screen, Shown, table
from agyd.protocol import hub as wire
from agyd.text import printable

app = typer.Typer(help="Join several machines into one mesh.", no_args_is_help=True)

Host = Annotated[str, typer.Argument(metavar="HOST", help="The other machine's name.")]
AllowWorkers = Annotated[
    bool, typer.Option("--allow-workers", help="Let other hosts launch and steer workers here, and so run commands.")
]


@app.command()
def start(
    name: Annotated[str | None, typer.Option(metavar="HOST", help="What this machine is to be called.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDR:PORT", help="Where its server listens. Default: 127.0.0.1:4222.")
    ] = None,
    allow_workers: AllowWorkers = False,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Use your own NATS; several as a,b,c.")
    ] = None,
    ca: Annotated[str | None, typer.Option(metavar="FILE", help="The certificates that vouch for that one.")] = None,
    replicas: Annotated[int | None, typer.Option(help="How many of its servers keep each message.")] = None,
    json: Json = False,
) -> Invocation:
    """Make this machine the hub, and a member of it.

    agyctl hub start --name desk --listen 0.0.0.0:4222
    agyctl hub start --name desk --url tls://nats.example.com
    """
    return Invocation(wire.StartHub(name, listen, allow_workers, url, ca, replicas), _changed, json)


@app.command()
def invite(
    host: Host,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Where that host finds the hub.")] = None,
    json: Json = False,
) -> Invocation:
    """Print the token with which another machine joins.

    agyctl hub invite box
    """
    return Invocation(wire.InviteHost(host, url), _invitation, json)


@app.command()
def join(
    allow_workers: AllowWorkers = False,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The hub, if not as in the token.")] = None,
    json: Json = False,
) -> Invocation:
    """Join a hub, with the token on stdin.

    agyctl hub join
    agyctl hub join --allow-workers
    """
    return Invocation(wire.JoinHub("", allow_workers, url), _changed, json, text_from="", text_field="token")


@app.command()
def status(json: Json = False) -> Invocation:
    """Show which hosts are up, and what is queued for each. Exit 1 if this one is not connected.

    agyctl hub status
    """
    return Invocation(wire.DescribeHub(), _status, json)


@app.command()
def revoke(host: Host, json: Json = False) -> Invocation:
    """Cut a host off, and void its token.

    agyctl hub revoke box
    """
    return Invocation(wire.RevokeHost(host), lambda reply, _: Shown(f"Revoked {host.lower()}", reply.note), json)


@app.command()
def leave(json: Json = False) -> Invocation:
    """Give up this machine's membership.

    agyctl hub leave
    """
    return Invocation(wire.LeaveHub(), lambda reply, _: Shown("Left the hub", reply.note), json)


@app.command()
def stop(json: Json = False) -> Invocation:
    """Stop the hub. Members are kept, and mail waits for `hub start`.

    agyctl hub stop
    """
    return Invocation(wire.StopHub(), lambda reply, _: Shown("Stopped the hub", reply.note), json)


@app.command()
def config(json: Json = False) -> Invocation:
    """Print what a NATS server of your own must include. It contains every member's password.

    agyctl hub config
    """
    return Invocation(wire.ReadServerConfig(), lambda reply, _: Shown(reply.text), json)


def _invitation(reply: wire.Invitation, screen: Screen) -> Shown:
    return Shown(reply.token, reply.note)


def _changed(reply: wire.HubStatus, screen: Screen) -> Shown:
    return _status(reply, screen)._replace(code=0)


def _status(reply: wire.HubStatus, screen: Screen) -> Shown:
    if reply.role == "none":
        return Shown(
            "This machine is in no hub.", "Make one with `agyctl hub start --name HOST`, or `hub join` one.", 1
        )
    role = "the hub" if reply.role == "hub" else "a member of the hub"
    may = "may" if reply.allows_workers else "may not"
    lines = [f"{reply.host} is {role} at {', '.join(reply.urls)}. Other hosts {may} use its workers."]
    if not reply.connected:
        lines.append(f"Not connected: {reply.problem or 'it is still trying'}.")
    rows = [
        (
            each.name,
            "up" if each.up else "down" if reply.connected else "unknown",
            each.queued,
            {True: "allowed", False: "closed", None: "-"}[each.allows_workers],
            each.problem or (f"runs agyd {each.version}" if each.version not in (None, __version__) else ""),
        )
        for each in reply.hosts
    ]
    hosts = [table(("HOST", "STATE", "QUEUED", "WORKERS", "NOTE"), rows, screen)] if rows else []
    alone = "Add a machine with `agyctl hub invite HOST`." if reply.connected and not rows else ""
    return Shown("\n".join([*map(printable, lines), *hosts]), reply.note or alone, int(not reply.connected))
