"""This rule runs commands through RTK, which shortens their output."""

import re

from msgspec.structs import replace

from agyd.agents.agy import customisation, tools
from agyd.governor.case import Case, Finding
from agyd.governor.shell.command import UNKNOWN, Command, Script

# Commands whose results and failures survive `rtk`, and the options known not to change that. Even these lose
# their warnings, which is why `balanced` does not use RTK unless it is asked to.
_SAFE_OPTIONS = {
    "git status": r"-b|--branch|-u\w*|--untracked-files|--long",
    "mypy": r"-[pm]|--(strict|ignore-missing-imports|config-file|python-version|check-untyped-defs)",
}


def rtk(case: Case) -> Finding | None:
    """Rewrite a command to run through RTK, where that changes neither its meaning nor the permission that it needs."""
    call, session, facts = case.call, case.session, case.facts
    # agy checks permissions after a rewrite, and a grant for `git status` does not cover `rtk git status`.
    wanted = session.skips_permissions if session.worker else case.settings.rtk_interactive
    if not isinstance(call, tools.Run) or call.daemon or not (wanted or case.policy.rtk_decides):
        return None
    script = facts.script(call)
    if script is None or script.assigned & {"PATH", "RTK_DISABLED"}:
        return None
    candidates = script.commands if case.policy.rtk_decides else list(filter(_keeps_meaning, script.commands))
    if not candidates or not facts.rtk or facts.has_rtk_plugin() or _is_restricted(case, script):
        return None
    if case.policy.rtk_decides:
        rewritten = facts.rtk_rewrite(call)
    else:
        excludes = facts.rtk_excludes()
        rewritten = _prefixed(call.command, [each for each in candidates if not _is_excluded(each, excludes)])
    if rewritten == call.command.strip() or rewritten == call.command:
        return None
    return Finding("rewrite", "Run through RTK, for shorter output.", replace(call, command=rewritten))


def _keeps_meaning(command: Command) -> bool:
    safe = _SAFE_OPTIONS.get(command.argv[0]) or _SAFE_OPTIONS.get(" ".join(command.argv[:2]))
    options = [arg.partition("=")[0] for arg in command.args if arg.startswith("-")]
    return (
        safe is not None
        and command.offset is not None
        and not any(UNKNOWN in arg for arg in command.args)
        and all(re.fullmatch(safe, option) for option in options)
    )


def _is_restricted(case: Case, script: Script) -> bool:
    """Return whether one of the user's permission rules names the command, as it is or as it would be rewritten."""
    forms = [
        form
        for command in script.commands
        for form in (
            [command.program, *command.args],
            ["rtk", *command.argv],
            *([wrapper, *command.argv] for wrapper in command.surroundings.wrappers),
        )
    ]
    return any(customisation.rule_names(rule, form) for rule in case.facts.restricted_commands() for form in forms)


def _is_excluded(command: Command, excludes: list[str]) -> bool:
    """Return whether RTK's settings exclude the command.

    An entry is a command's first words, or an expression if it starts with `^`.
    """
    line = " ".join(command.argv)
    return any(
        customisation.matches(f"(?:{entry}).*", line) if entry.startswith("^") else f"{line} ".startswith(f"{entry} ")
        for entry in excludes
    )


def _prefixed(text: str, commands: list[Command]) -> str:
    raw = text.encode()
    for offset in sorted((command.offset or 0 for command in commands), reverse=True):
        raw = raw[:offset] + b"rtk " + raw[offset:]
    return raw.decode()
