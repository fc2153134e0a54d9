"""A real Gitea on loopback, with throwaway users. `.ci/run` installs it in the virtual environment."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.harness import free_port, until

PROGRAM = Path(sys.prefix, "conda/bin/gitea")
SLOW = 180  # Seconds. Gitea makes over a hundred tables as it starts, and runs its own program in each hook of a push.
_PASSWORD = "dummy-password"
_DOCUMENTED_SCOPES = ["write:repository", "read:issue", "read:organization", "read:user"]
_SETTINGS = """
WORK_PATH = {folder}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 2  ; So that nearly every list has pages.
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


@contextlib.contextmanager
def real_gitea(folder):
    if not PROGRAM.exists():
        pytest.skip(f"Gitea is not installed at {PROGRAM}")
    port = free_port()
    (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
    gitea = [PROGRAM, "--config", folder / "app.ini"]
    how = {"env": {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}, "cwd": folder}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*gitea, "web"], stdout=log, stderr=log, **how) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):

        def is_up():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            until(is_up, "Gitea to start", SLOW)
            admin = ["--username=root", f"--password={_PASSWORD}", "--email=root@example.invalid", "--admin"]
            subprocess.run([*gitea, "admin", "user", "create", *admin], check=True, stdout=log, **how)
            yield Gitea(http)
        finally:
            server.kill()


class Gitea:
    """`human` owns each repository, `bot` may push to it and is no admin, and `stranger` may only read it."""

    def __init__(self, http):
        self._http = http
        self.url = str(http.base_url).rstrip("/")
        self.tokens = {}
        for name in ("human", "bot", "stranger"):
            self.add_user(name)

    @property
    def env(self):
        return {"GITEA_URL": self.url, "GITEA_TOKEN": self.tokens["bot"]}

    def add_user(self, name):
        user = {"username": name, "email": f"{name}@example.invalid", "password": _PASSWORD}
        self._send("POST", "/api/v1/admin/users", {**user, "must_change_password": False}, auth=("root", _PASSWORD))
        asked = {"name": "tests", "scopes": _DOCUMENTED_SCOPES if name == "bot" else ["all"]}
        self.tokens[name] = self._send("POST", f"/api/v1/users/{name}/tokens", asked, auth=(name, _PASSWORD))["sha1"]

    def __call__(self, user, method, path, /, **fields):
        return self._send(method, f"/api/v1{path}", fields, headers={"Authorization": f"token {self.tokens[user]}"})

    def _send(self, method, path, fields, **how):
        response = self._http.request(method, path, json=None if method == "GET" else fields, **how)
        assert response.is_success, (path, response.status_code, response.text)
        return response.json() if response.content else None

    def add_repository(self, name):
        """Return its path in the API."""
        self("human", "POST", "/user/repos", name=name, default_branch="main")
        self("human", "PUT", f"/repos/human/{name}/collaborators/bot", permission="write")
        return f"/repos/human/{name}"

    def merge(self, path, how):
        """Gitea refuses for some seconds after a push, while it looks for conflicts."""
        headers = {"Authorization": f"token {self.tokens['human']}"}
        until(lambda: self._http.post(f"/api/v1{path}/merge", json={"Do": how}, headers=headers).is_success, "a merge")

    def fail_next_job(self, repository, lines):
        """Be a runner of Gitea's own CI, take a job that is waiting, and have it fail with this log."""
        token = self("human", "POST", f"{repository}/actions/runners/registration-token")["token"]
        service = "/api/actions/runner.v1.RunnerService"
        runner = self._send("POST", f"{service}/Register", {"name": "r", "token": token, "labels": ["any"]})["runner"]
        headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        job = until(lambda: self._send("POST", f"{service}/FetchTask", {}, headers=headers).get("task"), "a job")["id"]
        rows = [{"time": "2026-01-01T00:00:00Z", "content": line} for line in lines]
        self._send("POST", f"{service}/UpdateLog", {"taskId": job, "rows": rows, "noMore": True}, headers=headers)
        self._send("POST", f"{service}/UpdateTask", {"state": {"id": job, "result": "RESULT_FAILURE"}}, headers=headers)
