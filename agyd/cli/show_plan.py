"""These functions show a plan that has no board yet, and the findings of its trial."""

import shlex
from collections.abc import Sequence

from agyd.cli.invocation import Screen, Shown, section, table
from agyd.protocol.base import Note
from agyd.protocol.board import Finding, PlanOutline, PlanTrial
from agyd.protocol.planning import Proposal
from agyd.protocol.spending import dollars, tokens_and_cost
from agyd.text import duration, listed, one_line, plural, printable

MOST_ROWS = 50


def outline(plan: PlanOutline, screen: Screen) -> Shown:
    limits = [plural(len(plan.tasks), "task"), plural(plan.workers, "worker")]
    limits += [f"a budget of {plan.budget:,} tokens"] if plan.budget else []
    limits += [f"a budget of {dollars(plan.budget_usd)}"] if plan.budget_usd else []
    patterns = [printable(f"Protect: {text} ({plural(count, 'file')})") for text, count in plan.protect.items()]
    has_faults = bool(plan.trial and plan.trial.has_faults)
    verdict = "failed its trial" if has_faults else "can run"
    heading = "\n".join([f"{plan.name} {verdict}: {', '.join(limits)}.", *_commands(plan), *patterns])
    tried = [timing(plan.trial), findings(plan.trial.findings)] if plan.trial else []
    sections = [heading, _order(plan, screen), "\n".join(_checks(plan)), *tried]
    return Shown("\n\n".join(filter(None, sections)), warnings(plan.warnings), 3 if has_faults else 0)


def _order(plan: PlanOutline, screen: Screen) -> str:
    rows = [
        (t.wave, t.id, one_line(t.title, 50) + " (manual)" * t.manual, ", ".join(t.after) or "-") for t in plan.tasks
    ]
    return table(("STEP", "TASK", "TITLE", "AFTER"), rows, screen)


def _commands(plan: PlanOutline) -> list[str]:
    return [_command(name, text) for name, text in (("Set-up", plan.setup), ("Gate", plan.gate)) if text]


def _checks(plan: PlanOutline) -> list[str]:
    return [_command(f"Check of {task.id}", task.check) for task in plan.tasks if task.check]


def _command(name: str, command: str) -> str:
    """Show a command whole and unchanged. One of several lines begins below its name."""
    return printable(f"{name}:\n{command}" if "\n" in command else f"{name}: {command}")


def warnings(texts: Sequence[str]) -> str:
    return printable("\n".join(f"Warning: {each}" for each in texts))


def findings(found: Sequence[Finding]) -> str:
    lines = [
        f"{'Fault' if each.is_fault else 'Warning'}: {each.text}" + (f"\n  Log: {each.log}" if each.log else "")
        for each in found[:MOST_ROWS]
    ]
    return printable("\n".join(lines)) + more_than_shown(found)


def more_than_shown(items: Sequence[object]) -> str:
    """Return a further line that counts the items after the first `MOST_ROWS`, if there are any."""
    return f"\nand {len(items) - MOST_ROWS:,} more, which --json lists" if len(items) > MOST_ROWS else ""


def timing(trial: PlanTrial) -> str:
    """Say how long the gate takes, and so the least time that the whole plan can."""
    if any(each.kind in ("setup_fails", "gate_fails") for each in trial.findings):
        return ""
    chain = f"The longest chain has {plural(len(trial.chain), 'task')}: {listed(trial.chain)}."
    if not trial.gate_seconds:
        return chain
    tests = f", and {plural(trial.tests.passed, 'test')} passed" if trial.tests else ""
    return (
        f"On {trial.commit[:10]} the set-up and the gate took {duration(trial.gate_seconds)}{tests}.\n"
        f"{chain} The board needs at least {duration(trial.least_seconds)}, and its authors' time on top."
    )


def progress(news: Note, screen: Screen) -> Shown:
    return Shown(err=printable(news.text) if screen.shows_progress else "")


def proposal(made: Proposal, path: str, screen: Screen) -> Shown:
    """Show a plan that has been saved at `path`, and end with the command that comes next."""
    plan, trial, file = made.outline, made.outline.trial if made.outline else None, shlex.quote(path)
    criteria = [f"{number}. {text}" for number, text in enumerate(made.criteria, 1)]
    others = [each for each in trial.findings if each.text not in made.faults] if trial else []
    if made.faults:
        ending = f"Mend it by hand, or with `agyctl board plan {file} --revise TEXT`. Then try it with\n"
        ending += f"  agyctl board check {file} --try"
    else:
        ending = f"Read it, and then start it with\n  agyctl board run {file}"
    sections = [
        printable(f"Wrote {path}. Planning used {tokens_and_cost(made)}."),
        section("Criteria", printable("\n".join(criteria)), screen),
        *([_order(plan, screen), "\n".join([*_commands(plan), *_checks(plan)])] if plan else []),
        "\n".join(filter(None, [timing(trial), findings(others)])) if trial else "",
        section("Look at these before you run it", printable("\n".join(made.cautions)), screen),
        section("Faults", printable("\n".join(made.faults)), screen),
        printable(ending),
    ]
    return Shown("\n\n".join(filter(None, sections)), warnings(plan.warnings if plan else []), 3 if made.faults else 0)
