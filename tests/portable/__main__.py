"""Runs tests on Linux as if on macOS: `python -m tests.portable [PYTEST ARGUMENTS]`, by default the chosen ones."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from agyd.system import SWITCH

HERE = Path(__file__).parent
LACKING = "lacking"  # A value of the switch that leaves other runs in this environment alone.


def main():
    chosen = (HERE / "chosen.txt").read_text().split()
    load = f"exec(open({str(HERE / 'lacking.py')!r}).read(), {{'__name__': 'lacking'}})"
    hook = Path(sysconfig.get_path("purelib"), f"agyd-lacking-{os.getpid()}.pth")
    hook.write_text(f"import os; os.environ.get({SWITCH!r}) == {LACKING!r} and {load}\n")
    try:
        argv = [sys.executable, "-m", "pytest", *(sys.argv[1:] or ["-q", "--numprocesses", "auto", *chosen])]
        # Selenium brings trio, whose plugin for Hypothesis cannot be loaded without the calls of Linux.
        env = {**os.environ, SWITCH: LACKING, "AGYD_TEST_CLIENT": "python", "HYPOTHESIS_NO_PLUGINS": "1"}
        signal.signal(signal.SIGINT, lambda *_: None)  # pytest hears it too, and has a report to finish.
        return subprocess.run(argv, cwd=HERE.parents[1], env=env).returncode
    finally:
        hook.unlink()


if __name__ == "__main__":
    sys.exit(main())
