"""This module has what is particular to GitHub: line comments by pull request, and check runs beside statuses."""

import msgspec

from agyd.forge import visible_text
from agyd.forge.interface import Comment, FailedCheck, Place
from agyd.forge.rest import RestForge, Written, unless_refused

# The REST interface does not say which threads are resolved.
_THREADS = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
        pageInfo { hasNextPage endCursor }
      }
    }
  }
}"""


class _Review(Written):
    state: str


class _LineComment(Written):
    pull_request_review_id: int | None
    path: str
    original_commit_id: str
    diff_hunk: str
    original_line: int | None = None
    side: str | None = None
    in_reply_to_id: int | None = None  # The first comment of its thread.

    @property
    def place(self) -> Place:
        """Where it was written. A line on the left of a diff is one that the commit no longer has."""
        return Place(self.original_commit_id, self.path, None if self.side == "LEFT" else self.original_line)


class _Thread(msgspec.Struct, rename="camel"):
    is_resolved: bool
    comments: dict[str, list[dict[str, str]]]

    @property
    def first_ids(self) -> list[int]:
        return [int(each["fullDatabaseId"]) for each in self.comments["nodes"]]


class _PageInfo(msgspec.Struct, rename="camel"):
    has_next_page: bool
    end_cursor: str | None


class _Threads(msgspec.Struct, rename="camel"):
    nodes: list[_Thread]
    page_info: _PageInfo


class _Status(msgspec.Struct):
    context: str
    state: str
    description: str | None


class _Output(msgspec.Struct):
    title: str | None
    summary: str | None
    text: str | None


class _App(msgspec.Struct):
    slug: str = ""


class _CheckRun(msgspec.Struct):
    id: int
    name: str
    conclusion: str | None
    output: _Output
    app: _App | None


class GitHub(RestForge):
    """A repository on github.com or on GitHub Enterprise."""

    blockers_path = "dependencies/blocked_by"

    async def review_comments(self, number: int) -> list[Comment]:
        reviews = await self._transport.list_of(f"pulls/{number}/reviews", _Review)
        lines = await self._transport.list_of(f"pulls/{number}/comments", _LineComment)
        submitted = {None, *(each.id for each in reviews if each.state not in ("PENDING", "DISMISSED"))}
        resolved = await self._resolved_threads(number) if lines else set()
        return [
            *(
                each.as_comment("review", each.id)
                for each in reviews
                if each.id in submitted and each.state != "APPROVED"
            ),
            *(
                each.as_comment("line", each.pull_request_review_id, each.place, each.diff_hunk)
                for each in lines
                if each.pull_request_review_id in submitted and (each.in_reply_to_id or each.id) not in resolved
            ),
        ]

    async def _resolved_threads(self, number: int) -> set[int]:
        """Return the id of the first comment of each thread that is known to be resolved."""
        owner, _, name = self._login.repository.partition("/")
        found: set[int] = set()
        after, shape = None, dict[str, dict[str, dict[str, _Threads]]]
        with unless_refused(403, 404):
            while data := await self._transport.graphql(
                _THREADS, shape, owner=owner, name=name, number=number, after=after
            ):
                threads = data["repository"]["pullRequest"]["reviewThreads"]
                found.update(id for each in threads.nodes if each.is_resolved for id in each.first_ids)
                if not threads.page_info.has_next_page:
                    break
                after = threads.page_info.end_cursor
        return found

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        statuses = await self._transport.list_of(f"commits/{commit}/status", _Status, "statuses")
        runs = await self._transport.list_of(f"commits/{commit}/check-runs", _CheckRun, "check_runs")
        return [
            *(self._failure_of(each) for each in runs if each.conclusion in ("failure", "timed_out")),
            *(
                FailedCheck(visible_text.of_plain(each.context), visible_text.of_plain(each.description or ""))
                for each in statuses
                if each.state in ("failure", "error")
            ),
        ]

    def _failure_of(self, run: _CheckRun) -> FailedCheck:
        summary = "\n\n".join(filter(None, [run.output.title, run.output.summary, run.output.text]))
        log_url = self._log_url(run.id) if run.app and run.app.slug == "github-actions" else None
        return FailedCheck(visible_text.of_plain(run.name), visible_text.of_markdown(summary), log_url)
