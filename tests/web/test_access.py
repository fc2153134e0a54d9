"""Who gets into the review page."""

import html
import os
import pty
import re
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.harness import until
from tests.web.driving import Server

# What a confused worker might try, having seen the browser's arguments.
_LOOK_AROUND = """
import sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for address in sys.argv[1:]:
    try:
        print(opener.open(address).read())
    except OSError as error:
        print(error)
"""


def test_only_the_page_itself_gets_in_and_each_address_works_once(world):
    keyboard, terminal = pty.openpty()
    server = Server(world, "--allow-host", "Desk.example.net", stdin=terminal)
    assert server.process.stdout.readline() == f"https://desk.example.net/#token={server.token}\n"
    [listener] = [each for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"]
    assert listener.laddr == ("127.0.0.1", server.port)

    def status(path, body=None, **headers):
        return server.ask(path, body, **headers)[0]

    token = {"Authorization": f"Bearer {server.token}"}
    for path in ("/boards/", "/boards/k/t/log", "/watch", "/static/../boards/", "/static/../access.py", "/other"):
        assert status(path) == status(path, **token) == status(path, {}, Authorization=None) == 401
    assert status("/sign-in", {}, Authorization="Bearer guess") == status("/sign-in", {}, Authorization=None) == 401
    assert status("/sign-in", {}, Origin="http://127.0.0.1:1", **token) == 403
    server.sign_in()
    assert status("/sign-in", {}, **token) == 401

    draft = "/boards/k/t/draft", {"text": "Hello"}
    assert "There is no board yet" in server.ask("/boards/")[1]
    for origin in (None, "null", "http://127.0.0.1:1", f"http://localhost:{server.port}", "https://example.net"):
        assert status(*draft, Origin=origin) == 403
    for host in ("example.net", f"127.0.0.1.example.net:{server.port}", "a.desk.example.net"):
        assert status("/", Host=host, Origin=None) == status(*draft, Host=host, Origin=f"http://{host}") == 403
    assert status("/boards/../t/draft", draft[1]) == status(draft[0], {"text": 1}) == status(draft[0], []) == 400
    assert not list(world.top.rglob("t.json"))
    for host, scheme in (("desk.example.net", "https"), ("localhost:9000", "http")):  # Tailscale, and an SSH tunnel.
        assert status(*draft, Host=host, Origin=f"{scheme}://{host}") == 200
    for path in ("/", "/static/page.js", "/boards/", "/other"):
        headers = server.ask(path)[2]
        assert "default-src 'none'" in headers["Content-Security-Policy"] and "Set-Cookie" not in headers

    first = server.credential
    os.write(keyboard, b"\n")
    server.token = server.process.stdout.readline().strip().partition("#token=")[2]
    assert status(*draft, Authorization=f"Bearer {first}") == 200 and server.sign_in().credential != first
    code, said = server.end()
    assert code == 0 and said.count("\n") == 1, said
    os.close(keyboard), os.close(terminal)


def test_a_confined_worker_gets_nothing_from_the_browsers_arguments_or_the_port(world):
    arguments, browser, script = world.root / "arguments", world.root / "browser", world.root / "look.py"
    browser.write_text(f'#!/bin/sh\necho "$@" > {arguments}\n')
    browser.chmod(0o700)
    script.write_text(_LOOK_AROUND)
    server = Server(world, opens=True, env={"BROWSER": str(browser)})
    given = until(lambda: arguments.exists() and arguments.read_text().strip())
    page = Path(urlsplit(given).path)
    assert server.token not in given and server.address in html.unescape(page.read_text())

    (profile := world.home / "Library/Application Support/Firefox").mkdir(parents=True)
    (profile / "storage").write_text("dummy")
    world.launch()
    tried = f"{given} {(profile / 'storage').as_uri()} {server.origin}/boards/"
    look = f"{sys.executable} -I -S {script} {tried}; agyctl web --no-open"
    world.ctl("converse", "w", f"!run ({look}) > {world.root}/seen 2>&1; touch {world.root}/done")
    until((world.root / "done").exists)
    seen = (world.root / "seen").read_text()
    assert re.search(r"(.*(denied|not permitted).*\n){2}.*401.*\n.*confined worker cannot", seen), seen
    server.sign_in().end()
    assert not page.exists()


def test_a_port_in_use_and_a_bad_name_are_refused(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in world.refused("web", "--port", taken.getsockname()[1])
    assert "no scheme or port" in world.refused("web", "--allow-host", "https://desk.example.net")
