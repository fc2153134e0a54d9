"""This module sets up the daemon's process: its lock, its limits and its log."""

import contextlib
import functools
import gc
import logging
import logging.handlers
import os
import resource
import signal
import sys

import anyio

from agyd.cli import parsing
from agyd.core.paths import Paths
from agyd.server import daemon
from agyd.server.lock import Lock
from agyd.starter import LOG_BYTES, READY, REBIND_SIGNAL
from agyd.system import os_api
from agyd.text import printable


class _PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def serve(paths: Paths, *, detached: bool) -> None:
    """Run the daemon until it is stopped.

    A detached daemon logs to stderr, which its starter shows, until it is ready. Then it logs to a file.
    """
    os.umask(0o077)
    os.chdir("/")
    signal.signal(REBIND_SIGNAL, signal.SIG_IGN)
    lock = Lock(paths)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    os_api.give_back_large_blocks()
    _log_to(logging.StreamHandler(), "agyd: %(message)s")

    def ready() -> None:
        if detached:
            file = logging.handlers.RotatingFileHandler(paths.log, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
            _log_to(file, "%(asctime)s %(levelname)s %(message)s")
            with contextlib.suppress(BrokenPipeError):  # The starter has gone.
                os.write(sys.stderr.fileno(), READY)
            os.dup2(sys.stdout.fileno(), sys.stderr.fileno())

    parsing.warm_up()
    gc.freeze()  # What is loaded by now lasts, and scanning it would pause the loop.
    gc.enable()
    try:
        run = functools.partial(daemon.run, paths, lock, ready, logs_to_file=detached)
        ledger_lost = anyio.run(run, backend_options={"use_uvloop": True})
    except ExceptionGroup:
        logging.exception("agyd has crashed")
        sys.exit(1)
    if ledger_lost:  # A new daemon has to deal with the agents that this one leaves; systemd starts its own.
        if detached:
            os.execv(sys.executable, [sys.executable, "-E", "-P", "-m", "agyd", "--background", "--unattended"])
        sys.exit("agyd: the ledger was deleted or replaced while in use. Start agyd again.")


def _log_to(handler: logging.Handler, layout: str) -> None:
    handler.setFormatter(_PlainLines(layout))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
