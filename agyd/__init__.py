"""agyd is one daemon that runs a team of coding agents, and turns a plan into tested commits."""

import sys

__version__ = "0.3.0"

if sys.platform == "win32":
    raise SystemExit("agyd does not run on Windows itself. Install it, and your agents, in WSL: `wsl --install`.")
