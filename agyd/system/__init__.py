"""This package holds all that agyd asks of the operating system.

Start with `os_api`, which chooses among `linux`, `darwin` and `portable`. `programs` runs a short-lived program,
`markers` finds processes by their environment, and `sockets` and `files` are small helpers.
The keeper imports from here and on Linux loads no third-party package, so this file loads none.
"""

import os
import sys

SWITCH = "AGYD_PORTABLE"  # Has Linux do without what only Linux has.
PORTABLE = sys.platform != "linux" or os.environ.get(SWITCH, "") not in ("", "0")
