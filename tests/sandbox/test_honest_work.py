"""Ordinary tools work confined, against registries on loopback, and a login is renewed for the user."""

import base64
import functools
import http.server
import json
import shlex
import shutil
import sys
import threading
import time
import zipfile
from pathlib import Path

import pytest

from agyd.core.sandbox import policy, seatbelt
from agyd.protocol.confinement import Confinement
from tests.harness import until

SERVERS = """
import multiprocessing, os, pty, socket, tempfile
with tempfile.TemporaryDirectory() as folder:
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, f"{folder}/socket")):
        server, client = socket.socket(family), socket.socket(family)
        server.bind(address), server.listen(), client.connect(server.getsockname())
pty.openpty(), multiprocessing.Lock()
"""


@pytest.fixture
def serve():
    servers = []

    def start(handler):
        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown(), server.server_close()


def succeeds(world, name, script):
    (world.root / "work.sh").write_text(script)
    turn = world.json("converse", name, f"!run bash -e {world.root}/work.sh >log 2>&1 && touch done")
    folder = Path(world.json("status", name)["cwd"])
    assert (folder / "done").exists(), (turn, (folder / "log").read_text())


@pytest.mark.linux
@pytest.mark.thorough
def test_installers_and_test_servers_work_and_the_next_worker_finds_the_caches_warm(world, serve):
    if not all(shutil.which(tool, path=world.env["PATH"]) for tool in ("uv", "npm")):
        pytest.skip("needs uv and npm")
    (served := world.root / "served").mkdir()
    with zipfile.ZipFile(served / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    (served / "package").mkdir()
    (served / "package/package.json").write_text('{"name": "tiny", "version": "1.0.0"}')
    shutil.make_archive(served / "tiny", "gztar", served, "package")
    url = serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=served))
    python, wheel = shlex.quote(sys.executable), f"{url}/tiny-1-py3-none-any.whl"

    def installing(flag):
        return f"""uv venv -q -p {python} .venv; uv pip install {flag} -p .venv {wheel}
            .venv/bin/python -c 'import tiny'
            echo {{}} >package.json; npm install {flag} --no-audit --no-update-notifier {url}/tiny.tar.gz
            test -e node_modules/tiny/package.json
        """

    world.make_repository()
    for name in ("first", "second"):
        world.launch(name, "--worktree")
    pip = f"{python} -m pip install -q --disable-pip-version-check --target libs {wheel}"
    succeeds(world, "first", f"{installing('')}\n{pip}\n{python} -c {shlex.quote(SERVERS)}")
    shutil.rmtree(served)
    succeeds(world, "second", installing("--offline"))
    assert not (world.home / ".npm").exists() and not (world.home / ".cache/uv").exists()


@pytest.mark.linux
@pytest.mark.thorough
def test_cargo_builds_with_the_users_toolchain(world):
    cargo = shutil.which("cargo") or ""
    if not (toolchains := Path(cargo.removesuffix(".cargo/bin/cargo"), ".rustup")).is_dir():
        pytest.skip("needs rustup")
    (world.home / ".rustup").symlink_to(toolchains)
    world.launch()
    succeeds(world, "w", "cargo new -q --vcs none tiny; cd tiny; cargo run -q --offline")


@pytest.mark.linux
def test_a_worker_can_end_a_server_that_its_earlier_agent_left_and_no_other_process(world):
    world.configure(workers={"idle_timeout": 0})
    bystander = world.spawn(["sleep", "600"])
    world.launch()
    world.ctl("converse", "w", "!run setsid sleep 600 >/dev/null 2>&1 & echo $! >pid")
    until(lambda: world.json("status", "w")["pid"] is None, "the agent to be closed")
    succeeds(world, "w", f"! agyctl kill {bystander.pid} || exit; agyctl kill $(cat pid)")
    assert bystander.poll() is None and not Path(f"/proc/{(world.project / 'pid').read_text().strip()}/cwd").exists()


def token(expires):
    claims = {"exp": int(expires), "email": "a@example.com", "https://api.openai.com/auth": {"chatgpt_account_id": "a"}}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.linux
@pytest.mark.thorough
def test_codex_renews_its_login_once_and_the_user_has_the_new_one(rig, world, serve):
    renewals, fresh = [], token(time.time() + 86_400)

    class Renewing(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            renewals.append(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps({"id_token": fresh, "access_token": fresh, "refresh_token": "second"}).encode()
            self.send_response(200), self.send_header("Content-Length", len(body)), self.end_headers()
            self.wfile.write(body)

    rig.use("codex")
    url, config, login = serve(Renewing), world.home / ".codex/config.toml", world.home / ".codex/auth.json"
    settings = config.read_text().replace('env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true")
    config.write_text(f'chatgpt_base_url = "{url}/backend"\n{settings}')
    stale = {"id_token": token(1), "access_token": token(1), "refresh_token": "first", "account_id": "a"}
    login.write_text(json.dumps({"tokens": stale, "last_refresh": "2020-01-01T00:00:00Z"}))
    rig.launch("codex", env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{url}/token"})
    world.ctl("converse", "w", "!run true\n!say Done.")
    assert len([body for body in renewals if b"refresh_token" in body]) == 1
    assert json.loads(login.read_text())["tokens"]["refresh_token"] == "second"


def test_in_the_profile_for_macos_each_rule_follows_those_that_it_overrides():
    state = "/Users/a/.local/state/agyd"
    confinement = Confinement(
        '/Users/a/my "app"', f"{state}/p", f"{state}/c", "/T", "/Users/a/code", "/Users/a", [state]
    )
    rules = seatbelt.profile(policy.for_commands(confinement, ["/Users/a/.local", "/Users/a/code"])).splitlines()
    reading = [("deny", "/Users/a"), ("allow", "/Users/a/.local"), ("deny", state), ("allow", f"{state}/p/given")]
    places = [rules.index(f'({verdict} file-read-data (subpath "{path}"))') for verdict, path in reading]
    [writing] = [
        rule for rule in rules[rules.index("(deny file-write*)") :] if "allow file-read-data file-write*" in rule
    ]
    assert places == sorted(places) and r'(subpath "/Users/a/my \"app\"")' in writing and "/code" not in writing
