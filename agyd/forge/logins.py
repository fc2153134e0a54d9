"""This module finds the forge behind a git remote, and the user's token for it.

Each token belongs to one server, which the user has named. The remote only chooses among them, so no repository can
have a token sent anywhere else.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agyd.protocol.errors import ForgeError
from agyd.system import programs
from agyd.system.environment import Env, without_forge_tokens

Kind = Literal["github", "gitea"]

GITHUB = "https://github.com"
_USUAL_PORTS = {"http": 80, "https": 443}
_LIKE_SCP = re.compile(r"([^/:]+):(?!//)/?(.*)")
_REPOSITORY = re.compile(r"(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+", re.ASCII)
_TOKEN = re.compile(r"[!-~]+")
_SECONDS_FOR_GH = 30


@dataclass(frozen=True)
class Login:
    """A repository on a forge, and the token for that forge."""

    kind: Kind
    server: str  # The address of its front page.
    repository: str  # OWNER/NAME.
    source: str  # Where the token came from, for messages.
    token: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"{self.server}/{self.repository}"

    @property
    def api(self) -> str:
        """The address under which the forge's REST interface is."""
        if self.kind == "gitea":
            return f"{self.server}/api/v1"
        has_own_host = self.server == GITHUB or self.server.endswith(".ghe.com")
        return self.server.replace("://", "://api.") if has_own_host else f"{self.server}/api/v3"


class _Address(NamedTuple):
    scheme: str
    host: str
    port: int | None
    path: str


async def find(remote_url: str, env: Env) -> Login:
    """Return the user's login for the repository at a git remote's address, or raise `ForgeError`."""
    if (remote := _address(remote_url)) is None:
        raise ForgeError("the git remote is on no forge. It must be an https or ssh address on GitHub or Gitea.")
    for kind, variable, server in _servers(env):
        if (token := env.get(variable, "").strip()) and (repository := _repository_on(server, remote)):
            return _checked(Login(kind, server, repository, variable, token))
    # Given an enterprise token in its environment, gh would answer with that for any host at all.
    host = f"{remote.host}:{remote.port}" if remote.scheme == "https" and remote.port != 443 else remote.host
    stored = await programs.run(
        ["gh", "auth", "token", f"--hostname={host}"], without_forge_tokens(env), _SECONDS_FOR_GH
    )
    if stored.returncode == 0 and (repository := _repository_on(f"https://{host}", remote)):
        return _checked(Login("github", f"https://{host}", repository, "gh's login", stored.stdout.strip()))
    if host == "github.com":
        raise ForgeError("there is no login for github.com. Run `gh auth login`, or set GH_TOKEN.")
    raise ForgeError(
        f"there is no login for {host}. For Gitea or Forgejo, set GITEA_TOKEN, and GITEA_URL to the address of that "
        f"server's front page. For GitHub Enterprise, run `gh auth login --hostname {host}`."
    )


def _servers(env: Env) -> Iterator[tuple[Kind, str, str]]:
    """Yield each variable that may have a token, with the one server that it is for."""

    def named_by(variable: str) -> str:
        given = env.get(variable, "").strip().rstrip("/")
        return f"https://{given}" if given and "://" not in given else given

    yield "gitea", "GITEA_TOKEN", named_by("GITEA_URL")
    yield "gitea", "FORGEJO_TOKEN", named_by("FORGEJO_URL")
    yield "github", "GH_TOKEN", GITHUB
    yield "github", "GITHUB_TOKEN", named_by("GITHUB_SERVER_URL") or GITHUB
    if (enterprise := named_by("GH_HOST")) != GITHUB:
        yield "github", "GH_ENTERPRISE_TOKEN", enterprise
        yield "github", "GITHUB_ENTERPRISE_TOKEN", enterprise


def _address(url: str) -> _Address | None:
    if short := _LIKE_SCP.fullmatch(url):
        url = f"ssh://{short[1]}/{short[2]}"
    try:
        parts = urlsplit(url)
        port = parts.port or _USUAL_PORTS.get(parts.scheme)
    except ValueError:
        return None
    host = "github.com" if parts.hostname in ("ssh.github.com", "www.github.com") else parts.hostname
    return _Address(parts.scheme, host, port, parts.path.rstrip("/")) if host else None


def _repository_on(server_url: str, remote: _Address) -> str | None:
    """Return OWNER/NAME if the remote is a repository on that server."""
    server = _address(server_url)
    if server is None or server.scheme not in _USUAL_PORTS or server.host != remote.host:
        return None
    is_web = remote.scheme in _USUAL_PORTS
    prefix = f"{server.path}/" if is_web else "/"
    if not remote.path.startswith(prefix) or (is_web and (remote.scheme, remote.port) != (server.scheme, server.port)):
        return None
    name = remote.path.removeprefix(prefix).removesuffix(".git")
    return name if _REPOSITORY.fullmatch(name) else None


def _checked(login: Login) -> Login:
    """Refuse a token that no header can carry, since the HTTP library's own error would quote it."""
    if not _TOKEN.fullmatch(login.token):
        raise ForgeError(
            f"{login.source} is not a token: it is empty, or has spaces or unusual characters. Correct it."
        )
    return login
