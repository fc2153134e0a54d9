"""This is the command `agyctl mcp`. The SDK is imported only when it runs."""

import os
from typing import Annotated

import typer

from agyd.agents.agy.mcp import PAGE_BYTES

app = typer.Typer()


@app.command()
def mcp(
    page_bytes: Annotated[int, typer.Option(metavar="N", min=2000, help="The size of one result.")] = PAGE_BYTES,
) -> None:
    """Serve agyd's tools to an agent, over MCP on stdin and stdout.

    agyctl mcp
    """
    import anyio

    from agyctl.mcp.server import serve

    _adopt_worker_socket()
    anyio.run(serve, page_bytes)


def _adopt_worker_socket() -> None:
    """Use the socket of the confined worker whose agent started this server. Codex passes on few of its variables."""
    from agyd.core.paths import Paths
    from agyd.system import environment, os_api

    if "AGYD_SOCKET" not in os.environ:
        for ancestor in os_api.lineage(os.getppid()):
            if (paths := Paths.of(environment.unpack(os_api.environment(ancestor.pid)))).has_worker_socket:
                os.environ["AGYD_SOCKET"] = str(paths.socket)
                return
