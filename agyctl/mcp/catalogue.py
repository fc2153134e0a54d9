"""Collects every tool from its module, and declares those that concern agyd itself."""

import os
import sys
from types import ModuleType

import anyio.to_thread

from agyctl.install import checks, installer
from agyctl.install.report import render
from agyctl.mcp import board, mesh, transcripts, workers
from agyctl.mcp.tool import READS, REPLACES, Session, Tool, name_of


class GetInstallationStatus(Tool):
    """Whether agyd's plugin is installed and up to date, and the state of RTK."""

    effect = READS

    async def run(self, session: Session) -> str:
        return render(await anyio.to_thread.run_sync(checks.installation, os.environ))


class SyncInstallation(Tool):
    """Install or repair agyd's plugin, skills and systemd units. It never changes permissions."""

    effect = REPLACES
    check_only: bool = False

    async def run(self, session: Session) -> str:
        return render(await anyio.to_thread.run_sync(lambda: installer.install(os.environ, check=self.check_only)))


class NextPage(Tool):
    """More of a result that was cut."""

    effect = READS
    cursor: str

    async def run(self, session: Session) -> str:
        return session.pages.next(self.cursor)


def _tools_in(*modules: ModuleType) -> dict[str, type[Tool]]:
    declared = Tool.__subclasses__()
    return {name_of(tool): tool for module in modules for tool in declared if tool.__module__ == module.__name__}


TOOLS = _tools_in(transcripts, mesh, workers, board, sys.modules[__name__])
READ_ONLY = [name for name, tool in TOOLS.items() if tool.effect.read_only]
