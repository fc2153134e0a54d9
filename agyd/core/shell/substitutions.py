"""This module makes a command fail when a `$(...)` among its words has failed, which bash itself passes over.

Not every exit code is a failure. That of `$(grep -c TODO file)` or `$([ -f x ] && echo -v)` is an answer. So is that
of `test "$(tool --wrong)" = usage`, where the script judges the output, unless it says that `tool` could not run at
all. `_highest_answer` draws that line. Up to it, a substitution runs and prints exactly as it would have.
"""

import re
import shlex
from collections.abc import Iterator

from agyd.core.shell.outline import Pipeline, Stage, Statement
from agyd.core.shell.reading import JUDGES, SEARCHES, TESTS, mentions
from agyd.text import one_line

Insertion = tuple[int, str]  # A place in the script, and the text to put there.

# __agyd_substituted follows a command. It is given a variable that has a substitution's status if that has failed,
# the substitution's text, and perhaps `exit`.
HELPERS = r"""
__agyd_empty=('');
__agyd_exit_above() { local status=$?; ((status <= $1)) || exit $status; };
__agyd_substituted() {
  local status=$? own=${!1-0};
  unset $1;
  [[ $own != 0 ]] || return $status;
  __agyd_failed "$2";
  ${3-return} $((status ? status : own));
};
"""

_HIGHEST_OWN_CODE = 125  # A higher one means that a program is missing or was killed, or is git's fatal error.
_EXPECTS_FAILURE = re.compile(r"\$\{?\?|PIPESTATUS|\bset \+e|2>&1")


def checks_for(script: str, stage: Stage, *, is_tested: bool, exits: bool = False) -> list[Insertion]:
    """Return the insertions that make the stage fail if one of its substitutions does.

    `is_tested` says that a later stage judges what this one prints. With `exits`, a failure ends the shell.
    """
    is_tested |= stage.name in JUDGES | {"case", "(("}
    insertions: list[Insertion] = []
    checks = ""
    # An assignment has the status of its last substitution, and needs no help with that one.
    for each in stage.substitutions if stage.name else stage.substitutions[:-1]:
        text = script[each.start : each.end]
        if _EXPECTS_FAILURE.search(text) or (is_tested and "2>" in text):
            continue
        if each.statements is None or (is_tested and mentions(text, {"exit", "exec"})):  # Only its end can be seen.
            has_failed = f"$?>{_HIGHEST_OWN_CODE if is_tested or mentions(text, JUDGES) else 0}"
        else:
            has_failed = "$?"
            insertions += _inside(script, each.statements, is_tested)
        # Bash sets `$?` as soon as a substitution ends. Both of these read it, and expand to nothing.
        if stage.name == "exec":  # Nothing can follow it.
            insertions.append((each.end, f"${{__agyd_empty[{has_failed}]?a substitution failed}}"))
        else:
            variable = f"__agyd_{each.start}"
            insertions.append((each.end, f"${{BASH:0:0*({has_failed}&&({variable}=$?))}}"))
            checks += f"; __agyd_substituted {variable} {shlex.quote(one_line(text))}{' exit' * exits}"
    return [(stage.start, "{ "), *insertions, (stage.end, f"{checks}; }}")] if checks else insertions


def _inside(script: str, statements: list[Statement], is_tested: bool) -> Iterator[Insertion]:
    """Make a substitution end at its first failure, and otherwise succeed."""
    for statement in statements:
        if statement.after_ampersand is not None:
            continue
        *earlier, last = statement.pipelines
        stages = [stage for pipeline in earlier for stage in pipeline.stages]
        if last.is_negated or len(last.stages) == 1:
            stages += last.stages
        if not last.is_negated:
            yield from _pipeline(script, last, is_tested)
        highest = max([int(last.is_negated), *(_highest_answer(script, stage, is_tested) for stage in stages)])
        yield statement.end, f" || __agyd_exit_above {highest}"


def _pipeline(script: str, pipeline: Pipeline, is_tested: bool) -> Iterator[Insertion]:
    """Check the substitutions of each stage. Give several stages the status of the last one that failed, or else 0."""
    first, last = pipeline.stages[0], pipeline.stages[-1]
    if first is not last:
        yield first.start, "{ ! "
    statuses = []
    for index, stage in enumerate(pipeline.stages):
        checks = checks_for(script, stage, is_tested=is_tested)
        yield from checks if stage is first else [(stage.start, "{ "), *checks, (stage.end, "; __agyd_drain; }")]
        status = f"PIPESTATUS[{index}]"
        statuses.append(f"$(({status} > {_highest_answer(script, stage, is_tested)} ? {status} : 0))")
    if first is not last:
        yield last.end, f"; __agyd_stages {' '.join(reversed(statuses))}; }}"


def _highest_answer(script: str, stage: Stage, is_tested: bool) -> int:
    """Return the highest exit code of the stage that is no failure."""
    if stage.name in SEARCHES:
        return 1
    # A loop, `xargs` or `find` passes on the answer of a search in it, with a code of its own.
    if is_tested or mentions(script[stage.start : stage.end], SEARCHES if stage.kind == "simple" else JUDGES):
        return _HIGHEST_OWN_CODE
    return int(stage.name in TESTS)
