"""This module is what the stand-in says as a planner or an acceptor, where no rule of its script says otherwise."""

import json
import re

_MOST_TASKS = 3


def is_asked_for(prompt: str) -> bool:
    """Return whether the prompt asks for a plan or for verdicts. Its `!` lines are then only quoted."""
    return bool(re.search(r"between a line `<(plan|verdicts)>`", prompt))


def reply_to(prompt: str) -> str:
    """Return a plan that the stand-in can itself carry out, or a verdict of `met` on each criterion."""
    if criteria := prompt.partition("\nThe criteria to try:\n")[2]:
        evidence = "The stand-in tried nothing, and calls every criterion met."
        numbers = re.findall(r"^(\d+)\. ", criteria, re.MULTILINE)
        verdicts = [{"criterion": int(number), "verdict": "met", "evidence": evidence} for number in numbers]
        return f"<verdicts>\n{json.dumps(verdicts)}\n</verdicts>"
    if current := _between(prompt, "current-plan"):
        number = 1 + len(re.findall(r"^## ", current, re.MULTILINE))
        return f"<plan>\n{current}\n\n{_task(number, _between(prompt, 'change'))}\n</plan>"
    wishes = re.split(r"(?<=[.!?])\s+", _between(prompt, "goal") or "Rehearse a task.")[:_MOST_TASKS]
    criteria = "\n".join(f"{number}. {_plain(wish)}" for number, wish in enumerate(wishes, 1))
    tasks = "\n\n".join(_task(number, wish, f"meets: {number}\n") for number, wish in enumerate(wishes, 1))
    brief = "The stand-in wrote this plan. Each task only writes a note."
    return f"<plan>\n{brief}\n\n### Criteria\n\n{criteria}\n\n{tasks}\n</plan>"


def _task(number: int, wish: str, keys: str = "") -> str:
    note = f"rehearsal/{number}.md"
    return (
        f"## part-{number}: {_plain(wish)}\n{keys}touches: {note}\ncheck: `test -s {note}`\n\n"
        f"!write {note} {_plain(wish)}\n!say I have written the note."
    )


def _between(prompt: str, tag: str) -> str:
    return prompt.partition(f"\n<{tag}>\n")[2].rpartition(f"\n</{tag}>")[0].strip()


def _plain(text: str) -> str:
    """Keep only the first words of a text, so that nothing in it can be taken for a key or a path."""
    return " ".join(re.findall(r"[\w'-]+", text)[:12]) or "Rehearse a task"
