"""Reads Ralph's prd.json, whose stories are done one after another unless they say what they depend on."""

import math
from pathlib import Path

import msgspec

from agyctl.importers.reading import Priority, load_json, shaped, status_of
from agyd.plans.task_list import Task, TaskList, one_after_another, paragraphs, titled

_FINISHED = ("done", "complete", "completed", "passed", "closed", "cancelled")


class _Story(msgspec.Struct, rename="camel"):
    id: str
    title: str
    description: str = ""
    acceptance_criteria: list[str] | str = ""
    verification: list[str] | str = ""
    notes: list[str] | str = ""
    priority: Priority = math.inf
    passes: bool | None = None
    status: str = ""
    depends_on: list[str] | None = None


class _Prd(msgspec.Struct, rename="camel"):
    user_stories: list[_Story]
    project: str = ""
    name: str = ""
    description: str = ""


def read(text: str, path: Path) -> TaskList:
    prd = shaped(load_json(text, path), _Prd, path)
    tasks = [_task(story) for story in sorted(prd.user_stories, key=lambda story: story.priority)]
    if not any(story.depends_on for story in prd.user_stories):
        one_after_another(tasks)
    name = prd.project or prd.name
    return TaskList(tasks, paragraphs(f"# {name}" * bool(name), prd.description))


def _task(story: _Story) -> Task:
    body = paragraphs(
        story.description,
        titled("Acceptance criteria", story.acceptance_criteria),
        titled("Verification", story.verification),
        titled("Notes", story.notes),
    )
    done = status_of(story.status) in _FINISHED if story.passes is None else story.passes
    return Task(story.id, story.title, body, story.depends_on or [], done)
