"""This module opens the forge that a login is for."""

import contextlib
from collections.abc import AsyncIterator

from agyd.forge.interface import Forge
from agyd.forge.logins import Login
from agyd.system.environment import Env


@contextlib.asynccontextmanager
async def connect(login: Login, env: Env) -> AsyncIterator[Forge]:
    """Yield the forge of a login. `env` has the user's proxy and certificates."""
    # The HTTP library is slow to load, and most daemons never need it.
    from agyd.forge.gitea import Gitea
    from agyd.forge.github import GitHub
    from agyd.forge.transport import Transport

    async with contextlib.aclosing(Transport(login, env)) as transport:
        yield GitHub(transport, login) if login.kind == "github" else Gitea(transport, login)
