"""Decides who may use the review page. Any process on this machine can reach its port, a confined worker included.

The address carries a token after its `#`, which the page's script exchanges once for a credential. The script sends
that in a header. It is never a cookie, since a browser would send a cookie to a worker's server on another port.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
SIGN_IN = "/sign-in"

# The empty page and what it loads are the same for everyone, and a browser cannot add a header to ask for them.
_PUBLIC = re.compile(r"/|/static/[a-z]+\.[a-z]+")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Credentials:
    """Keeps the one token that is unused, and the credentials that earlier ones were exchanged for.

    They live only in memory, and as hashes, so that the time of a comparison tells nothing.
    """

    def __init__(self) -> None:
        self._unused: bytes | None = None
        self._given: set[bytes] = set()

    def new_token(self) -> str:
        """Return a token, which replaces any that is unused."""
        token = secrets.token_urlsafe(24)
        self._unused = _hash(token)
        return token

    def exchange(self, token: str) -> str | None:
        """Use up the token and return a credential, or return None if it is not the unused one."""
        if _hash(token) != self._unused:
            return None
        self._unused, credential = None, secrets.token_urlsafe(32)
        self._given.add(_hash(credential))
        return credential

    def admits(self, credential: str) -> bool:
        return _hash(credential) in self._given


class Guard:
    """Checks each request's `Host`, `Origin` and credential, and gives each response the content policy."""

    def __init__(self, app: ASGIApp, credentials: Credentials, other_names: Iterable[str]) -> None:
        self._app = app
        self._credentials = credentials
        self._names = {LOOPBACK, "localhost", *other_names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_policy)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if re.sub(r":\d+$", "", host) not in self._names:  # A tunnel may have another port at its far end.
            return PlainTextResponse("agyd does not answer to this name. Use `agyctl web --allow-host NAME`.", 403)
        if (origin is not None or scope["method"] != "GET") and origin not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Only the review page itself may ask this.", 403)
        if scope["path"] == SIGN_IN or _PUBLIC.fullmatch(scope["path"]) or self._credentials.admits(bearer(headers)):
            return None
        return PlainTextResponse("Open the address that `agyctl web` printed.", 401)


def bearer(headers: Headers) -> str:
    """Return the token or credential that a request carries."""
    return headers.get("authorization", "").removeprefix("Bearer ")


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
