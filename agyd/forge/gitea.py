"""This module has what is particular to Gitea and Forgejo: line comments by review, and statuses alone."""

import re

import msgspec

from agyd.forge import visible_text
from agyd.forge.interface import Comment, FailedCheck, Place
from agyd.forge.rest import Label, RestForge, User, Written, unless_refused

_CANCELLED = "Has been cancelled"  # Gitea's own CI reports a cancelled job as a failure, with these words.


class _Review(Written):
    state: str
    commit_id: str = ""
    dismissed: bool = False
    comments_count: int = 0


class _LineComment(Written):
    path: str
    diff_hunk: str = ""
    position: int = 0  # It is 0 for a line that the commit no longer has.
    resolver: User | None = None


class _Status(msgspec.Struct):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Job(msgspec.Struct):
    """A run of Gitea's own CI, or one of its jobs."""

    id: int
    html_url: str = ""


class _Team(msgspec.Struct):
    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def may_push(self) -> bool:
        levels = {self.permission} & {"admin", "owner"} or {(self.units_map or {}).get("repo.code", "")}
        return not levels.isdisjoint(("write", "admin", "owner"))


class _OrganisationRights(msgspec.Struct):
    is_owner: bool


class Gitea(RestForge):
    """A repository on Gitea or on Forgejo."""

    blockers_path = "dependencies"

    async def may_push(self, user: str) -> bool:
        # Only an admin may ask about others, and the answer overlooks a team whose rights are set unit by unit.
        with unless_refused(403):
            if await super().may_push(user):
                return True
        # The assignees are those who may push and, in an organisation, the members of teams that may only read.
        if User(user) not in await self._transport.get("assignees", list[User]):
            return False
        with unless_refused(403, 404):
            return await self._has_more_than_read_access(user)
        return False

    async def _has_more_than_read_access(self, assignee: str) -> bool:
        """Return whether an assignee is known not to owe that to a team that may only read."""
        teams = []
        with unless_refused(405):  # The repository is a person's.
            teams = await self._transport.get("teams", list[_Team])
        if all(team.may_push for team in teams):
            return True
        is_in = {team.id: await self._is_in(team, assignee) for team in teams}
        if any(is_in[team.id] for team in teams if team.may_push):
            return True
        if all(is_in[team.id] is False for team in teams if not team.may_push):
            return True
        return (
            await self._transport.get(f"/users/{assignee}/orgs/{self._owner}/permissions", _OrganisationRights)
        ).is_owner

    async def _is_in(self, team: _Team, user: str) -> bool | None:
        """Return whether the user is in the team, or None if the forge will not say."""
        with unless_refused(403, 404):
            return User(user) in await self._transport.list_of(f"/teams/{team.id}/members", User)
        return None

    async def _labels(self) -> list[str]:
        labels = await super()._labels()
        with unless_refused(403, 404):  # The owner is a person, and has no labels of their own.
            labels += [each.name for each in await self._transport.list_of(f"/orgs/{self._owner}/labels", Label)]
        return labels

    async def review_comments(self, number: int) -> list[Comment]:
        found = []
        for review in await self._transport.list_of(f"pulls/{number}/reviews", _Review):
            if review.dismissed or review.state not in ("APPROVED", "COMMENT", "REQUEST_CHANGES"):
                continue
            if review.state != "APPROVED":
                found.append(review.as_comment("review", review.id))
            if review.comments_count:
                found += await self._line_comments(number, review)
        return found

    async def _line_comments(self, number: int, review: _Review) -> list[Comment]:
        """Return a review's line comments that are not resolved."""
        # A comment's own commit is the last that changed its line. The line's number is of the review's commit.
        commit = review.commit_id
        lines = await self._transport.get(f"pulls/{number}/reviews/{review.id}/comments", list[_LineComment])
        return [
            each.as_comment("line", review.id, Place(commit, each.path, each.position or None), each.diff_hunk)
            for each in lines
            if not each.resolver
        ]

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        statuses = await self._transport.list_of(f"commits/{commit}/status", _Status, "statuses")
        failed = [each for each in statuses if each.status in ("failure", "error") and each.description != _CANCELLED]
        return [
            FailedCheck(
                visible_text.of_plain(each.context),
                visible_text.of_plain(each.description),
                await self._log_of_page(each.target_url, commit),
            )
            for each in failed
        ]

    async def _log_of_page(self, url: str, commit: str) -> str | None:
        """Return the address of a job's log, if this is the page of a job of Gitea's own CI."""
        page = re.search(rf"/{re.escape(self._login.repository)}(/actions/runs/\d+/jobs/\d+)$", url, re.IGNORECASE)
        if page is None:
            return None
        with unless_refused(403, 404):  # Only the repository's owners may list its runs.
            for run in await self._transport.list_of("actions/runs", _Job, "workflow_runs", head_sha=commit):
                for job in await self._transport.list_of(f"actions/runs/{run.id}/jobs", _Job, "jobs"):
                    if job.html_url.endswith(page[1]):
                        return self._log_url(job.id)
        return f"{self._login.url}{page[1]}/logs"  # It takes no token, so it serves only a public repository.
