"""This module declares the commands for the mesh. They take agent-peer's flags."""

import functools
from typing import Annotated

import typer

from agyd.cli import show_mesh
from agyd.cli.invocation import File, Invocation, Json, text_source
from agyd.cli.quantities import count_option, duration_option
from agyd.core import message_text
from agyd.protocol import mesh as wire
from agyd.protocol.errors import BadInput, BadUsage

app = typer.Typer()

As = Annotated[str | None, typer.Option("--name", "--session", metavar="NAME", help="Act as this session.")]
Timeout = Annotated[float, duration_option(help="Give up after this long; 0 for never.")]
Force = Annotated[bool, typer.Option("--force", help="No effect; accepted for agent-peer's scripts.")]
Everything = Annotated[bool, typer.Option("-a", "--all", help="The whole history.")]
Limit = Annotated[int, count_option("-n", "--limit", help="Begin with the last N.")]
Query = Annotated[str | None, typer.Option("-q", "--query", "--grep", metavar="TEXT", help="Only with this text.")]
Session = Annotated[str | None, typer.Option("-s", "--session", "--name", metavar="NAME", help="Only to or from.")]
InThread = Annotated[str | None, typer.Option("--thread", metavar="ID", help="Only this thread.")]
Viewer = Annotated[str | None, typer.Option("--as", metavar="NAME", help="Mark this session's own messages.")]
Raw = Annotated[bool, typer.Option("--json", "--raw", help="Print JSON lines.")]
NoColor = Annotated[bool, typer.Option("--no-color", help="No colour, even on a terminal.")]


@app.command()
def listen(
    name: Annotated[str | None, typer.Option(help="The name to go by.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="The folder to show in `list`.")] = None,
    codex_thread: Annotated[str | None, typer.Option(metavar="ID", help="Default: $CODEX_THREAD_ID.")] = None,
    force: Force = False,
    json: Json = False,
) -> Invocation:
    """Put the calling session on the mesh, and return.

    agyctl listen --name reviewer
    """
    return Invocation(wire.Listen(name, cwd, codex_thread), show_mesh.listening, json)


@app.command("list")
def list_peers(
    cwd: Annotated[str | None, typer.Option(metavar="SUBSTRING", help="Only in folders with this.")] = None,
    json: Json = False,
) -> Invocation:
    """Show who is on the mesh.

    agyctl list
    """
    return Invocation(wire.ListPeers(cwd), show_mesh.peers, json)


@app.command()
def prune(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this stopped worker's worktree.")] = None,
    discard: Annotated[
        bool, typer.Option("--discard", help="Also delete worktrees that contain unmerged work.")
    ] = False,
    force: Force = False,
    json: Json = False,
) -> Invocation:
    """Forget dead sessions with no unread mail, and clear the worktrees that stopped workers left.

    agyctl prune
    agyctl prune auth --discard
    """
    return Invocation(wire.Prune(discard, name), show_mesh.pruned, json)


@app.command()
def send(
    to: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A worker, a peer, a pid, `user`, or a worker's `launcher`.")
    ] = None,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="The text, or - for stdin.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Post here, with no NAME.")] = None,
    sender: Annotated[str | None, typer.Option(metavar="NAME", help="Send mail as this session.")] = None,
    priority: Annotated[wire.Priority, typer.Option(help="`later` waits for the turn's end.")] = "next",
    reply_to: Annotated[int | None, typer.Option(metavar="ID", help="The message that this answers.")] = None,
    await_reply: Annotated[
        float | None, duration_option(metavar="[TIME]", help="Wait for the answer, and print it.")
    ] = None,
    notify: Annotated[bool, typer.Option("--notify", help="Get a message when the worker's turn ends.")] = False,
    file: File = None,
    json: Json = False,
) -> Invocation:
    """Prompt or answer a worker, message a peer, or post in a thread.

    agyctl send auth 'Now update the docs'
    agyctl send user 'Which port?' --await-reply 5m
    agyctl send --thread release '@auth is it ready?'
    """
    if thread is not None:
        if text is not None or reply_to is not None or await_reply is not None or notify:
            raise BadInput("a post takes only its text. Mention people in it as @name.")
        body, source = text_source(to, file)
        return Invocation(wire.Post(thread, body, sender), show_mesh.receipt, json, text_from=source)
    if to is None:
        raise BadUsage("say who it is for: `agyctl send NAME TEXT`, or `agyctl send --thread ID TEXT`.")
    body, source = text_source(text, file)
    request = wire.Send(to, body, sender, priority, reply_to, await_reply, notify)
    return Invocation(request, show_mesh.receipt, json, show_mesh.awaiting, source)


@app.command()
def wait(name: As = None, timeout: Timeout = 0, json: Json = False) -> Invocation:
    """Print your unread mail, or block until there is some.

    agyctl wait --timeout 5m
    """
    return Invocation(wire.Wait(name, timeout, fit=0 if json else message_text.ROOM), show_mesh.mail, json)


@app.command()
def inbox(
    name: Annotated[str | None, typer.Option("--name", "--session", metavar="NAME", help="Only its mail.")] = None,
    limit: Limit = 20,
    clear: Annotated[bool, typer.Option("--clear", help="Empty the caller's inbox, or NAME's.")] = False,
    id: Annotated[int | None, typer.Option("--id", metavar="ID", help="Print this one message.")] = None,
    offset: Annotated[int, count_option(help="With --id, begin at this character.")] = 0,
    json: Json = False,
) -> Invocation:
    """Show mail, read or not, without taking it.

    agyctl inbox --name user
    agyctl inbox --id 42
    """
    if (offset and id is None) or (clear and id is not None):
        raise BadUsage("--offset goes with --id, and --clear does not.")
    if clear:
        return Invocation(wire.ClearInbox(name), show_mesh.cleared, json)
    show = show_mesh.inbox if id is None else functools.partial(show_mesh.one_message, offset)
    return Invocation(wire.Inbox(name, limit, id), show, json)


@app.command()
def thread(
    id: Annotated[str, typer.Argument(metavar="ID", help="The thread.")],
    name: As = None,
    timeout: Annotated[float, duration_option(help="Only peek; mentions are pushed afterwards.")] = 0,
    leave: Annotated[bool, typer.Option("--leave", help="Step out. Mentions are still pushed.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Have every post pushed, until --leave.")] = False,
    mention_only: Annotated[bool, typer.Option("--mention-only", help="Return only for a mention.")] = False,
    match: Annotated[str | None, typer.Option(metavar="RE", help="Or for a post that matches.")] = None,
    context: Annotated[bool, typer.Option("--context", help="Then print the other unread posts too.")] = False,
    interactive: Annotated[bool, typer.Option("-i", "--interactive", help="The same as `join`.")] = False,
    invite: Annotated[bool, typer.Option("-I", "--invite", help="As for `join`.")] = False,
    everywhere: Annotated[bool, typer.Option("-a", "--all", help="As for `join`.")] = False,
    json: Json = False,
) -> Invocation | list[str]:
    """Print a thread's unread posts, or block until there is one.

    agyctl thread release --timeout 30s
    """
    if interactive:
        flags = ["--invite"] * invite + ["--all"] * everywhere + ([f"--name={name}"] if name else [])
        return ["join", *flags, "--", id]
    if leave:
        return Invocation(wire.LeaveThread(id, name), show_mesh.left, json)
    request = wire.ReadThread(
        id, name, timeout, follow, mention_only, match, context, fit=0 if json else message_text.ROOM
    )
    return Invocation(request, functools.partial(show_mesh.posts, id), json)


@app.command()
@app.command("log", hidden=True)
def logs(
    limit: Limit = 20,
    everything: Everything = False,
    follow: Annotated[bool, typer.Option("-f", "-w", "--follow", "--watch", help="Go on as more come.")] = False,
    query: Query = None,
    session: Session = None,
    thread: InThread = None,
    viewer: Viewer = None,
    raw: Raw = False,
    no_color: NoColor = False,
) -> Invocation:
    """Show the history of messages and posts.

    agyctl logs --session auth -n 50
    """
    show = show_mesh.log_lines if raw else functools.partial(show_mesh.log, viewer, no_color)
    return Invocation(wire.Logs(None if everything else limit, query, session, thread, follow), show)


@app.command()
def watch(
    limit: Limit = 10,
    everything: Everything = False,
    query: Query = None,
    session: Session = None,
    thread: InThread = None,
    viewer: Viewer = None,
    raw: Raw = False,
    no_color: NoColor = False,
) -> Invocation:
    """Follow messages and posts as they are sent.

    agyctl watch --thread release
    """
    return logs(limit, everything, True, query, session, thread, viewer, raw, no_color)
