"""This module makes requests to a forge's REST interface, with its paging, its cache validators and its rate limits.

Every address is built here from the login's own. None is taken from a reply, but for a redirect, which httpx2 follows
without the token if it leads to another host.
"""

import contextlib
import email.utils
import itertools
import logging
import ssl
import time
import urllib.request
from collections.abc import AsyncGenerator, Iterator
from typing import TypeVar

import anyio
import httpx2
import msgspec

from agyd import __version__
from agyd.forge.logins import Login
from agyd.protocol.errors import ForgeError
from agyd.system.environment import Env
from agyd.text import duration, one_line

T = TypeVar("T")

_SECONDS_TO_ANSWER = 60
_LONGEST_PAUSE = 60  # Seconds. If the forge wants a longer one, the caller decides whether to wait.
_TRIES = 3
_MOST_PAGES = 200
_LOG_BYTES = 256 * 1024
_PAGE_SIZES = {"github": ("per_page", 100), "gitea": ("limit", 50)}

logging.getLogger("httpx2").setLevel(logging.WARNING)  # It logs each address, and that of a CI log is signed.


class Refused(ForgeError):
    """The forge has answered no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _GraphError(msgspec.Struct):
    type: str = ""


class _GraphAnswer(msgspec.Struct):
    data: msgspec.Raw = msgspec.Raw(b"null")
    errors: list[_GraphError] = []


class Transport:
    """Sends one login's requests. A path that does not begin with a slash is below the login's repository."""

    def __init__(self, login: Login, env: Env) -> None:
        self._login = login
        self._unchanged: dict[str, httpx2.Response] = {}  # By address. GitHub does not charge for confirming these.
        headers = {"Authorization": f"Bearer {login.token}", "User-Agent": f"agyd/{__version__}"}
        try:
            self._client = httpx2.AsyncClient(
                headers={**headers, "Accept": "application/json"},
                timeout=_SECONDS_TO_ANSWER,
                follow_redirects=True,
                trust_env=False,  # That would be the daemon's environment, and not the user's.
                proxy=_proxy_for(login.api, env),
                verify=_certificates(env),
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise ForgeError(f"cannot use HTTPS_PROXY or SSL_CERT_FILE ({type(error).__name__}). Correct it.") from None

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._client.aclose()

    async def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return self._decoded((await self._send("GET", self.url(path), query)).content, kind)

    async def write(self, method: str, path: str, kind: type[T], **fields: str) -> T:
        return self._decoded((await self._send(method, self.url(path), {}, fields)).content, kind)

    async def graphql(self, query: str, kind: type[T], **variables: str | int | None) -> T | None:
        """Return the data of a query to GitHub, or None if it finds fault with the query."""
        url = f"{self._login.api.removesuffix('/v3')}/graphql"
        response = await self._send("POST", url, {}, {"query": query, "variables": variables})
        answer = self._decoded(response.content, _GraphAnswer)
        if any(each.type.startswith("RATE_LIMIT") for each in answer.errors):  # Its status is 200 all the same.
            raise self._pause_error(_LONGEST_PAUSE)
        return None if answer.errors else self._decoded(bytes(answer.data), kind)

    async def list_of(self, path: str, kind: type[T], within: str = "", **query: str | int) -> list[T]:
        """Return the items of every page. `within` is the field that has them, if a page is an object."""
        return [item async for page in self.pages(path, kind, within, **query) for item in page]

    async def pages(self, path: str, kind: type[T], within: str = "", **query: str | int) -> AsyncGenerator[list[T]]:
        size_name, size = _PAGE_SIZES[self._login.kind]
        seen = 0
        for number in range(1, _MOST_PAGES + 1):
            response = await self._send("GET", self.url(path), {**query, size_name: size, "page": number})
            content = response.content.strip()
            if within:
                content = bytes(self._decoded(content, dict[str, msgspec.Raw]).get(within, b"null"))
            items = [] if content == b"null" else self._decoded(content, list[kind])  # type: ignore[valid-type]
            yield items
            seen += len(items)
            # Gitea leaves `Link` off some lists, and a full page that GitHub confirms may have gained a successor.
            total = response.headers.get("X-Total-Count", "")
            has_more = seen < int(total) if total.isdecimal() else "next" in response.links or len(items) == size
            if not (items and has_more):
                return
        raise ForgeError(f"{self._login.url} has over {seen:,} entries in {path}, which is more than agyd reads.")

    async def end_of(self, url: str) -> str:
        """Return the end of a text of any length, or nothing if the forge does not give it."""
        end = b""
        with self._explaining_network_errors(), anyio.fail_after(5 * _SECONDS_TO_ANSWER), _unless_redirect_fails(url):
            async with self._client.stream("GET", url) as response:
                if _pause_asked_by(response) is not None:
                    raise self._failure(response, "")
                is_login_page = "html" in response.headers.get("Content-Type", "")
                if response.is_success and not is_login_page:
                    async for piece in response.aiter_bytes():
                        end = (end + piece)[-_LOG_BYTES:]
        return end.decode(errors="replace")

    def url(self, path: str) -> str:
        whole = path if path.startswith("/") else f"/repos/{self._login.repository}/{path}"
        return self._login.api + whole

    async def _send(self, method: str, url: str, query: dict[str, str | int], body: object = None) -> httpx2.Response:
        url = str(httpx2.URL(url, params=query))
        known = self._unchanged.get(url) if method == "GET" else None
        headers = {"If-None-Match": known.headers["ETag"]} if known else {}
        for tries in itertools.count(1):
            with self._explaining_network_errors(), anyio.fail_after(_SECONDS_TO_ANSWER):
                response = await self._client.request(method, url, json=body, headers=headers)
            pause = _pause_asked_by(response)
            if pause is None or pause > _LONGEST_PAUSE or tries == _TRIES:
                break
            await anyio.sleep(pause)
        if known and response.status_code == 304:
            return known
        if not response.is_success:
            raise self._failure(response, _message_in(response))
        if method == "GET" and "ETag" in response.headers:
            self._unchanged[url] = response
        return response

    @contextlib.contextmanager
    def _explaining_network_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            cause = self._quoted(str(error)) or "no answer"
            raise ForgeError(f"{self._login.server} cannot be reached ({cause}). Try again.", retry_after=0) from None

    def _failure(self, response: httpx2.Response, message: str) -> ForgeError:
        login, status = self._login, response.status_code
        said = f"{status} {self._quoted(message) or response.reason_phrase}"
        if (pause := _pause_asked_by(response)) is not None:
            return self._pause_error(pause)
        if response.is_server_error:
            return ForgeError(f"{login.server} has failed ({said}). Try again.", retry_after=0)
        remedies = {
            401: f" Renew {login.source}.",
            403: f" Check what {login.source} is allowed to do.",
            404: f" Check that it exists, and that {login.source} may read it.",
        }
        request = f"{response.request.method} {response.request.url.path}"
        return Refused(f"{login.server} refused {request} ({said}).{remedies.get(status, '')}", status)

    def _pause_error(self, seconds: float) -> ForgeError:
        message = f"{self._login.server} asks for a pause. Try again in {duration(seconds)}."
        return ForgeError(message, retry_after=seconds)

    def _quoted(self, text: str) -> str:
        return one_line(text.replace(self._login.token, "[token]"), 300)

    def _decoded(self, content: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError as error:
            raise ForgeError(
                f"{self._login.api} does not answer as a forge does ({self._quoted(str(error))}). Check its address."
            ) from None


@contextlib.contextmanager
def _unless_redirect_fails(url: str) -> Iterator[None]:
    """Leave the block if a redirect leads to a host that cannot be reached. A firewall may bar that one for good."""
    try:
        yield
    except httpx2.TransportError as error:
        if error.request.url.netloc == httpx2.URL(url).netloc:
            raise


def _pause_asked_by(response: httpx2.Response) -> float | None:
    """Return the seconds after which a request that was turned away may be made again, or None if it was not."""
    if response.status_code not in (403, 429, 503):
        return None
    headers = response.headers
    with contextlib.suppress(ValueError):
        if after := headers.get("Retry-After"):
            if after.isdecimal():
                return float(after)
            return max(email.utils.parsedate_to_datetime(after).timestamp() - time.time(), 1)
        if headers.get("X-RateLimit-Remaining") == "0":
            return max(int(headers.get("X-RateLimit-Reset", "")) - time.time(), 1)
    is_limited = response.status_code == 429 or (response.is_closed and "rate limit" in _message_in(response))
    return _LONGEST_PAUSE if is_limited else None


def _message_in(response: httpx2.Response) -> str:
    """Return the forge's own words for a failure. GitHub puts the useful ones in a list."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        said = response.json()
        details = [each.get("message") if isinstance(each, dict) else each for each in dict(said).get("errors") or []]
        return ": ".join(filter(None, [said["message"], *details]))
    return ""


def _proxy_for(url: str, env: Env) -> str | None:
    address = httpx2.URL(url)
    names = (address.scheme, "all", "no")
    proxies = {name: value for name in names if (value := env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY"))}
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(address.netloc.decode(), proxies):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _certificates(env: Env) -> ssl.SSLContext | bool:
    file, folder = env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else True
