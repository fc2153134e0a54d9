"""This module has the records from which `writer.py` makes a plan, and helpers for their text."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence


@dataclasses.dataclass
class Task:
    """Holds a task as its source gives it. The writer makes its id and its text fit for a plan."""

    id: str
    title: str
    body: str = ""
    after: list[str] = dataclasses.field(default_factory=list)
    done: bool = False
    manual: str = ""  # Why no worker should start on it.


@dataclasses.dataclass
class TaskList:
    """Holds all that goes into a plan, and what its reader has to tell the user."""

    tasks: list[Task]  # Finished ones too, so that an edge to one is not taken for a mistake.
    brief: str = ""
    checks: list[str] = dataclasses.field(default_factory=list)  # Together they become the gate.
    notes: list[str] = dataclasses.field(default_factory=list)  # For the person, not for the plan.


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty, with a blank line between them."""
    return "\n\n".join(text.strip("\n").rstrip() for text in texts if text.strip())


def titled(title: str, text: str | Sequence[str]) -> str:
    """Return a part of a task's text, or nothing if it is empty. Several texts become a list."""
    text = text if isinstance(text, str) else "\n".join(f"- {each}" for each in text)
    return paragraphs(f"### {title}", text) if text.strip() else ""


def one_after_another(tasks: Iterable[Task]) -> None:
    """Make each open task wait for the open one before it."""
    for earlier, later in itertools.pairwise(task for task in tasks if not task.done):
        later.after.append(earlier.id)
