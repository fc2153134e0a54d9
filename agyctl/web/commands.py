"""This is the command `agyctl web`. Its libraries are imported only when it runs."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def web(
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, on 127.0.0.1. Default: a free one.")] = 0,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also answer to this name, such as Tailscale's.")
    ] = None,
) -> None:
    """Review a board in your browser: see the proof, read the diffs, and ask for changes.

    agyctl web
    agyctl web --no-open --port 8377 --allow-host desk.tail1234.ts.net
    """
    from agyctl.web.serving import serve

    serve(port, allow_host or [], opens_browser=not no_open)
