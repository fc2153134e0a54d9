"""The operating system. Use it through `kernel`, which chooses among `linux`, `darwin` and `portable`.

The keeper imports from here and on Linux loads no third-party package, so this file loads none.
"""

import os
import sys

SWITCH = "AGYD_PORTABLE"  # Has Linux do without what only Linux has.
PORTABLE = sys.platform != "linux" or os.environ.get(SWITCH, "") not in ("", "0")
