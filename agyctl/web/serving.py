"""Runs the review page's server, and gives the user its address."""

import contextlib
import html
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from agyctl.client import Client
from agyctl.web import highlighting, rendering
from agyctl.web.access import LOOPBACK, Credentials, Guard
from agyctl.web.notes import NoteStore
from agyctl.web.routes import build_app
from agyd.core.paths import Paths, private_folder
from agyd.protocol.board import WatchBoard
from agyd.protocol.errors import BadInput, Conflict, NotFound
from agyd.text import one_line

_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


def serve(port: int, other_names: list[str], *, opens_browser: bool) -> None:
    """Serve the page until the user ends the command."""
    names, paths = list(map(_checked_name, other_names)), Paths.of(os.environ)
    if paths.has_worker_socket:
        raise Conflict("a confined worker cannot open the review page. Ask the user to run `agyctl web`.")
    with Client() as agyd, contextlib.suppress(NotFound, Conflict):  # This starts the daemon. The page never does.
        agyd.call(WatchBoard())
    listener, credentials = _listen(port), Credentials()
    rendering.warm_up()
    highlighting.lexer_for("warm-up.py")  # The first search for a lexer is slow.
    app = Guard(build_app(Client(autostart=False), NoteStore(paths.reviews), credentials), credentials, names)
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", proxy_headers=False, server_header=False)
    # All that it stores is written atomically, so it need not finish its requests, some of which wait for long.
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()

    def print_addresses() -> str:
        fragment = f"/#token={credentials.new_token()}"
        local = f"http://{LOOPBACK}:{listener.getsockname()[1]}{fragment}"
        print(local, *(f"https://{name}{fragment}" for name in names), sep="\n", flush=True)
        return local

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        address = print_addresses()
        for_another = "Press Enter for another, or Ctrl-C" if os.isatty(0) else "Press Ctrl-C"
        print(f"The address works once. {for_another} to end. Boards go on either way.", file=sys.stderr)
        if opens_browser and _has_browser():
            page = stack.enter_context(_page_that_leads_to(address, paths.reviews))
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        for _ in _presses_of_enter():
            print_addresses()
        threading.Event().wait()


def _checked_name(name: str) -> str:
    if not _HOST_NAME.fullmatch(name.lower()):
        raise BadInput(
            f"{one_line(name, 80)!r} is no host's name. Give one such as desk.tail1234.ts.net, with no scheme or port."
        )
    return name.lower()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise BadInput(f"cannot listen on port {port}: {cause}. Choose another, or leave out --port.") from None


def _has_browser() -> bool:
    """Return whether a window can be opened. Otherwise a text browser would take over the terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


@contextlib.contextmanager
def _page_that_leads_to(address: str, folder: Path) -> Iterator[Path]:
    """Keep the address in a file that no confined worker can read, as any can read a browser's arguments."""
    with tempfile.NamedTemporaryFile("w", prefix="open-", suffix=".html", dir=private_folder(folder)) as file:
        file.write(f'<!doctype html><title>agyd</title><meta http-equiv="refresh" content="0;{html.escape(address)}">')
        file.flush()
        yield Path(file.name)


def _presses_of_enter() -> Iterator[str]:
    """Yield each line that is typed at the terminal, for as long as there is one to read."""
    if os.isatty(0):
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In a background job, reading then fails and does not stop it.
        with contextlib.suppress(OSError):
            yield from sys.stdin
