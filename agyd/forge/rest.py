"""This module uses the part of the REST interface that Gitea has copied from GitHub."""

import contextlib
from collections.abc import Iterator
from typing import Literal
from urllib.parse import quote

import msgspec

from agyd.forge import visible_text
from agyd.forge.interface import Comment, FailedCheck, Issue, Place, Pull
from agyd.forge.logins import Login
from agyd.forge.transport import Refused, Transport
from agyd.protocol.errors import ForgeError
from agyd.text import did_you_mean, one_line

_EXCERPT_LINES = 6


class User(msgspec.Struct):
    login: str


class Written(msgspec.Struct, kw_only=True):
    """Anything that a person wrote. One whose account is gone has no `user`."""

    id: int
    user: User | None = None
    body: str | None = None

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""

    def as_comment(self, kind: str, review: int | None = None, place: Place | None = None, hunk: str = "") -> Comment:
        excerpt = visible_text.of_plain("\n".join(hunk.splitlines()[-_EXCERPT_LINES:]))
        text = visible_text.of_markdown(self.body or "")
        return Comment(f"{kind}:{self.id}", self.author, text, review, place, excerpt)


class Label(msgspec.Struct):
    name: str


class _Repository(msgspec.Struct):
    id: int


class _Permission(msgspec.Struct):
    permission: str


class _Comment(Written):
    minimized: object = None


class _Issue(Written):
    number: int
    title: str
    state: str
    html_url: str
    labels: list[Label | str] | None = None
    pull_request: object = None

    def as_issue(self) -> Issue:
        labels = [each if isinstance(each, str) else each.name for each in self.labels or []]
        title, text = visible_text.of_plain(self.title), visible_text.of_markdown(self.body or "")
        return Issue(self.number, self.html_url, self.author, title, text, self.state == "open", labels)


class _End(msgspec.Struct):
    ref: str
    sha: str
    repo: _Repository | None = None


class _Pull(msgspec.Struct):
    number: int
    html_url: str
    state: str
    head: _End
    base: _End
    body: str | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None

    def as_pull(self) -> Pull:
        pull = Pull(self.number, self.html_url, "open", self.head.sha, self.body or "", None)
        if self.merged_at:
            return pull._replace(state="merged", merge_commit=self.merge_commit_sha)
        return pull if self.state == "open" else pull._replace(state="closed")


@contextlib.contextmanager
def unless_refused(*statuses: int) -> Iterator[None]:
    """Leave the block if the forge answers with one of these statuses."""
    try:
        yield
    except Refused as error:
        if error.status not in statuses:
            raise


class RestForge:
    """Does what GitHub and Gitea do alike. Each list is filtered again here, since Gitea ignores many filters."""

    blockers_path: str

    def __init__(self, transport: Transport, login: Login) -> None:
        self._transport = transport
        self._login = login
        self._owner = login.repository.partition("/")[0]

    async def may_push(self, user: str) -> bool:
        if user:
            with unless_refused(404):
                found = await self._transport.get(f"collaborators/{quote(user, safe='')}/permission", _Permission)
                return found.permission in ("write", "admin", "owner")
        return False

    async def issue(self, number: int) -> Issue:
        found = await self._transport.get(f"issues/{number}", _Issue)
        if found.pull_request:
            raise ForgeError(f"#{number} of {self._login.url} is a pull request. Give the number of an issue.")
        return found.as_issue()

    async def issues_labelled(self, label: str) -> list[Issue]:
        known = await self._labels()
        if (name := next((each for each in known if each.casefold() == label.casefold()), None)) is None:
            offer = did_you_mean(label, known) or " Check its spelling."
            raise ForgeError(f"{self._login.url} has no label {one_line(label, 80)!r}.{offer}")
        only = {} if "," in name else {"labels": name}  # A comma would make two labels of it.
        listed = await self._transport.list_of("issues", _Issue, "", state="open", **only)
        issues = (each.as_issue() for each in listed if not each.pull_request)
        return [each for each in issues if each.is_open and name in each.labels]

    async def _labels(self) -> list[str]:
        return [each.name for each in await self._transport.list_of("labels", Label)]

    async def blockers(self, issue: int) -> list[int]:
        with unless_refused(403, 404, 410):  # The server is too old for them, or has them switched off.
            found = await self._transport.list_of(f"issues/{issue}/{self.blockers_path}", _Issue)
            ours = f"/{self._login.repository}/issues/".lower()
            return [each.number for each in found if each.state == "open" and ours in each.html_url.lower()]
        return []

    async def comments(self, number: int) -> list[Comment]:
        found = await self._transport.list_of(f"issues/{number}/comments", _Comment)
        return [each.as_comment("comment") for each in found if not each.minimized]

    async def pull(self, number: int) -> Pull:
        return (await self._transport.get(f"pulls/{number}", _Pull)).as_pull()

    async def pull_from(self, branch: str, state: Literal["open", "closed"]) -> Pull | None:
        pages = self._transport.pages("pulls", _Pull, state=state, head=f"{self._owner}:{branch}")
        async with contextlib.aclosing(pages):
            async for page in pages:
                for each in page:
                    if each.head.ref == branch and each.head.repo == each.base.repo:  # A fork's may have that name too.
                        return each.as_pull()
        return None

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        opened = await self._transport.write("POST", "pulls", _Pull, head=branch, base=base, title=title, body=body)
        return opened.as_pull()

    async def set_body(self, number: int, body: str) -> Pull:
        return (await self._transport.write("PATCH", f"pulls/{number}", _Pull, body=body)).as_pull()

    async def log_of(self, check: FailedCheck) -> str:
        return visible_text.of_log(await self._transport.end_of(check.log_url)) if check.log_url else ""

    def _log_url(self, job: int) -> str:
        return self._transport.url(f"actions/jobs/{job}/logs")
