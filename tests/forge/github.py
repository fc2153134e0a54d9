"""A mock of one repository on GitHub Enterprise. Every request and reply is validated against GitHub's description.

The description does not cover git, GraphQL, paging headers, ETags or rate limits. Those follow GitHub's documentation.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import re
import subprocess
import threading
import traceback
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.forge import openapi

TOKEN = "dummy-github-token"
_ROUTES = []


class Seen(NamedTuple):
    method: str
    path: str
    status: int
    has_token: bool


def route(method, tail):
    template = "/repos/{owner}/{repo}" + tail
    pattern = re.compile("/api/v3" + re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", template))
    return lambda handler: _ROUTES.append((method, template, pattern, handler)) or handler


@contextlib.contextmanager
def serving(answer):
    """Serve on loopback, and yield the address. `answer` turns a request into a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_PATCH = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def mock_github(world):
    openapi.description()
    github = GitHub(world)
    with serving(github.answer) as github.url, serving(github.answer_as_storage) as github.storage:
        yield github
    assert not github.faults, github.faults[0]


class GitHub:
    url = storage = ""

    def __init__(self, world):
        self._world = world
        self._ids = itertools.count(1000)
        self.bare = world.top / "github/team/app.git"
        self.bare.mkdir(parents=True)
        self.git("init", "-q", "--bare", "-b", "main")
        self.permissions = {"owner": "admin", "writer": "write", "reader": "read"}
        self.labels, self.issues, self.pulls, self.logs = [], {}, {}, {}
        self.comments, self.blocked_by, self.statuses, self.check_runs = (defaultdict(list) for _ in range(4))
        self.reviews, self.line_comments = [], []
        self.resolved = set()  # The ids of the first comments of the resolved threads.
        self.graphql_error = None  # The type of the error with which each query is answered.
        self.seen, self.faults = [], []
        self.refusals = []  # A status and headers for each of the next requests.
        self.after = {}  # What to do once a handler of that name has acted, and before it is answered.

    @property
    def env(self):
        return {"GITHUB_SERVER_URL": self.url, "GITHUB_TOKEN": TOKEN}

    @property
    def remote(self):
        return f"{self.url}/team/app.git"

    def git(self, *args):
        return self._world.git(*args, cwd=self.bare).strip()

    def add_issue(self, user, title, body, labels=(), **more):
        number = len(self.issues) + len(self.pulls) + 1
        self.labels += [name for name in labels if name not in self.labels]
        given = {"title": title, "labels": [{"name": name} for name in labels], "number": number, "state": "open"}
        self.issues[number] = self._written(
            user, body, html_url=f"{self.url}/team/app/issues/{number}", **given, **more
        )
        return number

    def add_comment(self, number, user, body):
        self.comments[number].append(self._written(user, body))

    def add_review(self, user, state, body="", *lines, commit="", **more):
        self.reviews.append(review := self._written(user, body, state=state))
        for path, line, text in lines:
            place = {"path": path, "original_line": line, "original_commit_id": commit, "side": "RIGHT", **more}
            self.line_comments.append(self._written(user, text, pull_request_review_id=review["id"], **place))

    def add_check_run(self, commit, name, conclusion, log=None, app="github-actions", summary=None):
        run = {"id": next(self._ids), "name": name, "conclusion": conclusion, "output": {"summary": summary}}
        self.check_runs[commit].append({**run, "app": {"slug": app}})
        self.logs[run["id"]] = log

    def squash(self, number):
        head = self._pull(number)["head"]["sha"]
        self.git("update-ref", "refs/heads/main", self.git("commit-tree", f"{head}^{{tree}}", "-pmain", "-mSquashed"))
        merged = {"merged_at": "2026-01-01T00:00:00Z", "merge_commit_sha": self.git("rev-parse", "main")}
        self.pulls[number] |= {**merged, "state": "closed"}

    def _written(self, user, body, **more):
        return {"id": next(self._ids), "user": {"login": user}, "body": body, **more}

    def _pull(self, number):
        pull = self.pulls[int(number)]
        if pull["state"] == "open" and pull["head"]["repo"] == pull["base"]["repo"]:
            if (head := self.git("rev-parse", pull["head"]["ref"])) != pull["head"].get("sha"):
                self.git("update-ref", f"refs/pull/{number}/head", head)
            pull["head"]["sha"] = head
        return pull

    def answer(self, request):
        url = urlsplit(request.path)
        has_token = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        try:
            if not url.path.startswith("/api/"):
                return self._answer_git(request, url)
            if self.refusals or not has_token:
                status, headers = self.refusals.pop(0) if self.refusals else (401, {})
                reply = status, headers, b'{"message": "Refused"}'
            elif url.path == "/api/graphql":
                reply = 200, {}, json.dumps(self._threads(**json.loads(request.body)["variables"])).encode()
            else:
                reply = self._answer_api(request, url)
        except Exception:
            self.faults.append(traceback.format_exc())
            reply = 400, {}, b""
        self.seen.append(Seen(request.command, url.path.removeprefix("/api/v3/repos/team/app"), reply[0], has_token))
        return reply

    def answer_as_storage(self, request):
        self.seen.append(Seen("GET", "storage", 200, TOKEN in str(request.headers)))
        return 200, {}, self.logs[int(request.path[1:].partition("?")[0])].encode()

    def _answer_git(self, request, url):
        given = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
        if "receive-pack" in request.path and given.partition(b":")[2] != TOKEN.encode():
            return 401, {"WWW-Authenticate": "Basic"}, b""
        cgi = {"REQUEST_METHOD": request.command, "PATH_INFO": url.path, "QUERY_STRING": url.query, "REMOTE_USER": "u"}
        cgi |= {"GIT_PROJECT_ROOT": str(self.bare.parents[1]), "GIT_HTTP_EXPORT_ALL": "1"}
        cgi |= {"CONTENT_TYPE": request.headers.get("Content-Type", "")}
        cgi |= {"HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", "")}
        env = {**self._world.env, **cgi}
        done = subprocess.run(["git", "http-backend"], env=env, input=request.body, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body

    def _threads(self, owner, name, number, after):
        """Answer the one query that agyd makes, with one thread to a page."""
        assert (owner, name) == ("team", "app") and isinstance(number, int)
        if self.graphql_error:
            return {"data": {"repository": None}, "errors": [{"type": self.graphql_error, "message": "Refused"}]}
        first, *rest = [each["id"] for each in self.line_comments if "in_reply_to_id" not in each][int(after or 0) :]
        thread = {"isResolved": first in self.resolved, "comments": {"nodes": [{"fullDatabaseId": str(first)}]}}
        page = {"hasNextPage": bool(rest), "endCursor": str(int(after or 0) + 1)}
        return {"data": {"repository": {"pullRequest": {"reviewThreads": {"nodes": [thread], "pageInfo": page}}}}}

    def _answer_api(self, request, url):
        (template, handler, found), *_ = [
            (template, handler, found)
            for method, template, pattern, handler in _ROUTES
            if method == request.command and (found := pattern.fullmatch(url.path))
        ]
        operation, query = openapi.Operation(request.command, template), dict(parse_qsl(url.query))
        parts = {name: unquote(value) for name, value in found.groupdict().items()}
        body = json.loads(request.body) if request.body else None
        operation.check_request(parts | query, body)
        assert (parts.pop("owner"), parts.pop("repo")) == ("team", "app") and request.headers["User-Agent"]
        size, page = min(int(query.pop("per_page", 30)), 100), int(query.pop("page", 1))
        answer = handler(self, *parts.values(), **query, **(body or {}))
        self.after.pop(handler.__name__, lambda: None)()
        status, given = answer if isinstance(answer, tuple) else (200, answer)
        if status == 302:
            return status, {"Location": given}, operation.reply(status, None) or b""
        headers = {}

        def paged(items):
            if len(items) > size * page:
                headers["Link"] = f'<{self.url}{url.path}?page={page + 1}>; rel="next"'
            return items[size * (page - 1) : size * page]

        if isinstance(given, list):
            given = paged(given)
        elif "total_count" in given:
            given = {name: paged(value) if isinstance(value, list) else value for name, value in given.items()}
        tag = f'W/"{hashlib.sha256(json.dumps(given).encode()).hexdigest()}"'
        if request.headers.get("If-None-Match") == tag:
            return 304, {}, b""
        return status, {**headers, "ETag": tag}, json.dumps(operation.reply(status, given)).encode()

    @route("GET", "/collaborators/{username}/permission")
    def get_permission(self, user):
        return {"permission": self.permissions[user]} if user in self.permissions else (404, {"message": "Not a user"})

    @route("GET", "/labels")
    def list_labels(self):
        return [{"name": name} for name in self.labels]

    @route("GET", "/issues")
    def list_issues(self, state, labels):
        return [each for each in self.issues.values() if each["state"] == state and {"name": labels} in each["labels"]]

    @route("GET", "/issues/{issue_number}")
    def get_issue(self, number):
        return self.issues.get(int(number)) or (404, {"message": "Not Found"})

    @route("GET", "/issues/{issue_number}/dependencies/blocked_by")
    def list_blockers(self, number):
        return [self.issues[each] for each in self.blocked_by[int(number)]]

    @route("GET", "/issues/{issue_number}/comments")
    def list_comments(self, number):
        return self.comments[int(number)]

    @route("GET", "/pulls")
    def list_pulls(self, state, head):
        pulls = map(self._pull, reversed(self.pulls))
        return [each for each in pulls if each["state"] == state and each["head"]["label"] == head]

    @route("POST", "/pulls")
    def create_pull(self, head, base, title, body):
        if self.list_pulls("open", f"team:{head}") or len(body) > 65_536:
            return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": "It exists."}]}
        number = len(self.issues) + len(self.pulls) + 1
        ends = {
            "head": {"ref": head, "label": f"team:{head}", "repo": {"id": 1}},
            "base": {"ref": base, "repo": {"id": 1}},
        }
        url = f"{self.url}/team/app/pull/{number}"
        self.pulls[number] = {"number": number, "html_url": url, "state": "open", "title": title, "body": body, **ends}
        return 201, self._pull(number)

    @route("GET", "/pulls/{pull_number}")
    def get_pull(self, number):
        return self._pull(number)

    @route("PATCH", "/pulls/{pull_number}")
    def update_pull(self, number, body):
        self.pulls[int(number)]["body"] = body
        return self._pull(number)

    @route("GET", "/pulls/{pull_number}/reviews")
    def list_reviews(self, number):
        return self.reviews

    @route("GET", "/pulls/{pull_number}/comments")
    def list_line_comments(self, number):
        return self.line_comments

    @route("GET", "/commits/{ref}/status")
    def get_status(self, commit):
        return {"total_count": len(self.statuses[commit]), "statuses": self.statuses[commit], "state": "pending"}

    @route("GET", "/commits/{ref}/check-runs")
    def list_check_runs(self, commit):
        return {"total_count": len(self.check_runs[commit]), "check_runs": self.check_runs[commit]}

    @route("GET", "/actions/jobs/{job_id}/logs")
    def get_log(self, job):
        return 302, f"{self.storage}/{job}?signature=dummy-signature"
