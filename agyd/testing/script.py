"""This module reads what the scripted model will do: the `!` lines of a prompt, or a rule that matches a text."""

import json
import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from agyd.testing.stand_in import record

SCRIPT_VARIABLE = "AGYD_STAND_IN_SCRIPT"
VERBS = ("say", "run", "write", "read", "tool", "until", "sleep", "tokens", "emit", "fail", "no-status")

_ESCAPE_OR_SET = re.compile(r"\\.|\[\^?]?(?:\\.|[^]])*]")
_MISPLACED_ANCHOR = re.compile(r"(?<=\w)\^|\$(?=\w(?![*?{]))")
_MOST_TASKS = 3


class Step(NamedTuple):
    verb: str
    argument: str

    @classmethod
    def parse(cls, text: str) -> "Step":
        verb, _, argument = text.partition(" ")
        return cls(verb, argument)


class Rule(NamedTuple):
    when: re.Pattern[str]
    steps: list[Step]


def steps_for_prompt(prompt: str) -> list[Step]:
    if _asks_for_plan_or_verdicts(prompt):
        return steps_by_rule(prompt) or [Step("say", _plan_or_verdicts(prompt))]
    written = [Step.parse(line) for line in re.findall(r"^!([a-z][^\r\n]*)", prompt, re.MULTILINE)]
    return written or steps_by_rule(prompt)


def steps_by_rule(text: str) -> list[Step]:
    """Return the steps of the first rule in the script that matches the text."""
    path = os.environ.get(SCRIPT_VARIABLE)
    for number, rule in enumerate(load_rules(path) if path else [], 1):
        if rule.when.search(text):
            record("rule", script=path, number=number)
            return rule.steps
    return []


def load_rules(path: str) -> list[Rule]:
    """Read a file of rules, or raise a `ValueError` that names its first fault."""
    import tomllib

    where, rules = path, []
    try:
        with open(path, encoding="utf-8-sig") as file:
            script = tomllib.loads(file.read())
        _check_words("key", script, ["rule"])
        if not isinstance(tables := script.get("rule", []), list):
            raise ValueError("begin each rule with [[rule]], in double brackets")
        for number, table in enumerate(tables, 1):
            where = f"{path}, rule {number}"
            rules.append(_rule(table))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    return rules


def _rule(table: object) -> Rule:
    if isinstance(table, dict):
        _check_words("key", table, ["when", "steps"])
    match table:
        case {"when": str(when), "steps": list(written)} if all(isinstance(step, str) for step in written):
            steps = [Step.parse(step) for step in written]
            _check_words("step", (step.verb for step in steps), VERBS)
            return Rule(_pattern(when), steps)
    raise ValueError("it needs `when`, a string, and `steps`, a list of strings")


def _pattern(when: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(when)
    except re.error as error:
        raise ValueError(f"{when!r} is not a regular expression: {error}") from None
    if "\b" in when:
        raise ValueError(f"{when!r} can match nothing, since \\b in double quotes is a backspace. Use single quotes")
    if anchor := _MISPLACED_ANCHOR.search(_ESCAPE_OR_SET.sub("-", when)):
        raise ValueError(f"{when!r} can match nothing with {anchor[0]} in mid-line. Write \\{anchor[0]} for the sign")
    return pattern


def _check_words(kind: str, words: Iterable[str], known: Collection[str]) -> None:
    for word in words:
        if word not in known:
            raise ValueError(f"no {kind} is called {word!r}. Choose from {', '.join(known)}")


def _asks_for_plan_or_verdicts(prompt: str) -> bool:
    """Return whether the prompt asks for a plan or for verdicts. Its `!` lines are then only quoted."""
    return bool(re.search(r"between a line `<(plan|verdicts)>`", prompt))


def _plan_or_verdicts(prompt: str) -> str:
    """Reply as a planner with a plan that the stand-in can carry out, or as an acceptor with `met` throughout."""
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
