"""`agyctl mcp`. The SDK is imported only when it runs."""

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

    anyio.run(serve, page_bytes)
