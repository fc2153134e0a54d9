"""docs/tutorial.md, typed as it stands."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
STEPS = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE, re.MULTILINE | re.DOTALL)
NEXT = "=== next step ==="


def shape_of(text):
    """Without what differs from run to run: ids, times, counts and the width of columns."""
    return " ".join(re.sub(r"\b[0-9a-f]{7,}\b|\d[\d.,:]*( ?m?s\b)?", "0", text).split())


def test_each_step_prints_what_the_page_shows(world):
    (begin, _), *steps = STEPS
    typed = f"echo '{NEXT}'\n".join(commands for commands, _ in steps)
    done = world.run(["sh", "-c", begin], {"SHELL": "sh"}, input=f"exec 2>&1\n{typed}", timeout=110)
    assert done.returncode == 0 and "agyctl:" not in done.stdout + done.stderr, done.stdout + done.stderr
    for (commands, shown), printed in zip(steps, done.stdout.split(NEXT), strict=True):
        for part in shown.split("…"):
            assert shape_of(part) in shape_of(printed), f"{commands}\n{printed}"
