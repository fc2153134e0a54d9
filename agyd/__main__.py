"""This is the `agyd` command, which runs the daemon, in the foreground unless told otherwise."""

import argparse
import gc
import os
import sys

from agyd import __version__
from agyd.core.paths import Paths
from agyd.protocol.errors import AgydError


def main() -> None:
    gc.disable()  # Loading makes no garbage, and looking for some took a quarter of the start.
    parser = argparse.ArgumentParser(prog="agyd", description="Run the daemon. agyctl starts it when needed.")
    parser.add_argument("--version", action="version", version=f"agyd {__version__}")
    parser.add_argument("--background", action="store_true", help="return once a daemon is running")
    parser.add_argument("--detached", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--unattended", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        if options.background:
            from agyd.starter import start

            sys.stderr.write(start(os.environ, unattended=options.unattended))
        else:
            from agyd.server.process import serve

            serve(Paths.of(os.environ), detached=options.detached)
    except (AgydError, OSError) as error:
        sys.exit(f"agyd: {error}")


if __name__ == "__main__":
    main()
