"""What is particular to Gitea and Forgejo: they list line comments by review, and have only statuses."""

import msgspec

from agyd.forge import visible_text
from agyd.forge.interface import Comment, FailedCheck, Place
from agyd.forge.rest import Label, RestForge, User, Written, unless_refused

_CANCELLED = "Has been cancelled"  # Gitea's own CI reports a cancelled job as a failure, with these words.


class _Review(Written):
    state: str
    dismissed: bool = False
    comments_count: int = 0


class _LineComment(Written):
    path: str
    commit_id: str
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


class _Standing(msgspec.Struct):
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
            return await self._is_no_mere_reader(user)
        return False

    async def _is_no_mere_reader(self, assignee: str) -> bool:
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
        return (await self._transport.get(f"/users/{assignee}/orgs/{self._owner}/permissions", _Standing)).is_owner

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
                for each in await self._transport.get(
                    f"pulls/{number}/reviews/{review.id}/comments", list[_LineComment]
                ):
                    place = Place(each.commit_id, each.path, each.position or None)
                    found += [] if each.resolver else [each.as_comment("line", review.id, place, each.diff_hunk)]
        return found

    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        statuses = await self._transport.list_of(f"commits/{commit}/status", _Status, "statuses")
        failed = [each for each in statuses if each.status in ("failure", "error") and each.description != _CANCELLED]
        jobs = await self._jobs(commit) if any("/actions/runs/" in each.target_url for each in failed) else {}
        return [
            FailedCheck(
                visible_text.of_plain(each.context),
                visible_text.of_plain(each.description),
                jobs.get(_page_of(each.target_url)),
            )
            for each in failed
        ]

    async def _jobs(self, commit: str) -> dict[str, int]:
        """Map the page of each job that Gitea's own CI ran on the commit to its id."""
        jobs: dict[str, int] = {}
        with unless_refused(403, 404):  # Older servers do not list them.
            for run in await self._transport.list_of("actions/runs", _Job, "workflow_runs", head_sha=commit):
                listed = await self._transport.list_of(f"actions/runs/{run.id}/jobs", _Job, "jobs")
                jobs |= {_page_of(job.html_url): job.id for job in listed if _page_of(job.html_url)}
        return jobs


def _page_of(url: str) -> str:
    return url.partition("/actions/runs/")[2]
