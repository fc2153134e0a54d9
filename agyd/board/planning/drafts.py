"""Taking a plan or questions out of a planner's reply, and the lines that agyd itself adds to a plan."""

import json
import re
from collections.abc import Sequence

from agyd.board.model.replies import tagged
from agyd.plans.labels import LIST_MARK
from agyd.plans.markdown import lines_of
from agyd.protocol.planning import MOST_QUESTIONS
from agyd.text import one_line, printable

_FAULTS = "# This plan has faults. Mend them, and try it with `agyctl board check --try`."
_FAULT_BLOCK = re.compile(rf"\n\+\+\+\n{re.escape(_FAULTS)}\n(#.*\n)*\+\+\+\n")


def plan_in(reply: str) -> str | None:
    """Return the text of the plan in a reply, if it has one."""
    return f"{printable(text)}\n" if (text := tagged(reply, "plan")) else None


def questions_in(reply: str) -> list[str]:
    """Return the first few questions in a reply, each on one line."""
    items = re.split(r"(?m)^(?=\d+[.)] )", tagged(reply, "questions") or "")
    numbered = [item for item in items if LIST_MARK.match(item)] or items
    return [one_line(LIST_MARK.sub("", item, count=1), 600) for item in numbered if item.strip()][:MOST_QUESTIONS]


def with_options(text: str, options: dict[str, str]) -> str:
    """Add options at the end of those that open the plan, but for any that it sets already."""
    found = re.match(r"(?s)((?:# [^\n]*\n+)?\+\+\+\n(?:.*?\n)??)(\+\+\+\n.*)", text)
    opening, rest = found.groups() if found else ("+++\n", f"+++\n\n{text}")
    lines = (
        f"{key} = {json.dumps(value)}\n" for key, value in options.items() if not re.search(rf"(?m)^{key} *=", opening)
    )
    return opening + "".join(lines) + rest


def closing(text: str, issues: Sequence[int]) -> str:
    """End the brief with the line by which `board pr` closes these issues, unless it has that line."""
    lines, closes = text.split("\n"), f"Closes {', '.join(f'#{number}' for number in issues)}."
    first_task = next((at for at, line in enumerate(lines_of(text)) if line.level == 2), None)
    if not issues or first_task is None or closes in lines[:first_task]:
        return text
    return "\n\n".join(["\n".join(lines[:first_task]).rstrip(), closes, "\n".join(lines[first_task:])])


def with_faults(text: str, faults: Sequence[str]) -> str:
    """Name the faults in comments, which no author is shown. They go last, so that their line numbers stay true."""
    comments = "".join(f"# - {one_line(fault, 500)}\n" for fault in faults)
    return f"{text}\n+++\n{_FAULTS}\n{comments}+++\n" if faults else text


def without_faults(text: str) -> str:
    """Remove what `with_faults` added."""
    return _FAULT_BLOCK.sub("", text)
