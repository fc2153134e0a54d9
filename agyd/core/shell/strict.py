"""This module rewrites a bash script so that it fails when any part of it fails.

`set -eo pipefail` is both too little and too much. It passes over a failing `a && b` or `! a`. It fails `a | grep -q x`
when `a` meets the closed pipe, and so passes its negation. It fails `a; test $? = 1`, and reaches into sourced files.
So the script gets explicit checks instead, each on the line that it checks, which keeps bash's line numbers true:

- A statement that fails ends the script, or the function or subshell that it is in.
- A pipeline fails if any stage does. When a stage stops reading early, the rest of its input is read and dropped, so
  that the stages before it end with their real status. Only one that writes on and on is cut off, and is not blamed.
- A bare `wait` fails if a background job has.
- A command fails if a `$(...)` among its words has. `substitutions.py` has those rules.

A failure is let pass only where the script shows that it expects one. `_is_expected_to_fail` lists those cases.
"""

import re
import shlex
from typing import NamedTuple

from agyd.core.shell import substitutions
from agyd.core.shell.outline import Pipeline, Stage, Statement, outline
from agyd.core.shell.reading import JUDGES, SEARCHES, TESTS, mentions
from agyd.text import one_line

_JUMPS = {"exit", "return", "break", "continue"}
_HOUSEKEEPING = {"rm", "rmdir", "unlink", "mkdir", "kill", "pkill", "killall", "deactivate"}
_ASSIGNMENT = re.compile(r"(\w+)\+?=")
_READS_STATUS = re.compile(r"\$\{?\?|PIPESTATUS")
_SAVES_STATUS = re.compile(r"\w=\"?\$\{?(\?|PIPESTATUS)")
_KILLS = re.compile(r"\bp?kill(all)?\s")
_COUNTS = re.compile(r"(\(\(|let\s).*(\+\+|--|(?<![=!<>])=(?!=))")

# __agyd_drain follows a stage. It exits with 213 if it gave up on a writer, after 64 MB or 5 seconds.
# __agyd_stages is given the status of each stage, last first. 141 is death by SIGPIPE.
_HELPERS = r"""
__agyd_failed() { local status=$?; printf 'agyd: this part of the command failed: %s\n' "$1" >&2; return $status; };
__agyd_has_input() { IFS= read -r -d '' -n 1 -t 5 _; };
__agyd_drain() {
  local status=$? reader;
  [[ $status = 0 ]] || return $((status == 213 ? 1 : status));
  __agyd_has_input || return 0;
  { { read -r reader; read -r -t 5 _; }
    < <(command -p head -c 64000000 <&9 >/dev/null & echo $!; wait $!; echo); } 9<&0 ||
    { kill $reader 2>/dev/null; return 213; };
  ! __agyd_has_input || return 213;
};
__agyd_stages() {
  local status;
  [[ $1 != 141 ]] || return 141;
  for status in "$@"; do case $status in 0 | 141) ;; 213) return 0 ;; *) return $status ;; esac; done;
};
__agyd_wait() {
  local job status=0;
  for job in ${__agyd_jobs-}; do wait $job 2>/dev/null || status=$(($? == 127 ? status : $?)); done;
  __agyd_jobs=; return $status;
};
"""


def make_strict(script: str) -> str:
    """Return a script that does the same, but fails when any part fails. Raise ValueError if it cannot be read."""
    rewritten = _Rewriter(script).rewrite()
    helpers = " ".join((_HELPERS + substitutions.HELPERS).split())
    return script if rewritten == script else f"{helpers} {rewritten}"


class _Scope(NamedTuple):
    """Where a block of statements is, which decides what a failure in it does."""

    leave_by: str  # `exit` or `return`. It is empty where the script expects failures.
    is_condition: bool = False
    is_loop: bool = False
    checks_substitutions: bool = False  # In a question, a failure would only change the answer.


class _Rewriter:
    """Walks over a script's outline, and collects the text to insert."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._insertions: list[substitutions.Insertion] = []
        self._is_strict = True  # `set +e` turns it off.
        # A script that kills its background jobs, such as a server, does not expect them to succeed.
        self._checks_jobs = bool(re.search(r"\bwait\b", script)) and not _KILLS.search(script)

    def rewrite(self) -> str:
        self._block(outline(self._script), _Scope("exit"))
        pieces, done = [], 0
        for at, text in sorted(self._insertions, key=lambda insertion: insertion[0]):
            pieces += [self._script[done:at], text]
            done = at
        return "".join(pieces) + self._script[done:]

    def _insert(self, at: int, text: str) -> None:
        """Texts for the same place keep the order in which they were inserted."""
        self._insertions.append((at, text))

    def _text(self, part: Statement | Stage) -> str:
        return self._script[part.start : part.end]

    def _block(self, block: list[Statement], scope: _Scope) -> bool:
        """Check each statement. Return whether the block may end with a failure that is expected."""
        is_expected = line_saves_status = follows_kill = False
        for statement, following in zip(block, [*block[1:], None], strict=False):
            self._follow_set(statement)
            # A line that saves `$?` works out its own status, which is that of its last statement.
            is_expected = line_saves_status and not statement.ends_line and following is not None
            is_expected |= follows_kill and statement.pipelines[0].stages[0].name == "wait"
            is_expected |= self._is_expected_to_fail(statement, following)
            if statement.after_ampersand is not None:
                self._background(statement, statement.after_ampersand)
            elif is_expected or not scope.leave_by:
                self._pipelines(statement, scope._replace(leave_by=""), following)
            else:
                is_expected = self._checked(statement, following, scope)
            line_saves_status |= bool(_SAVES_STATUS.search(self._before_first_status(statement)))
            line_saves_status &= not statement.ends_line
            follows_kill = bool(_KILLS.match(self._text(statement)))
        return is_expected

    def _checked(self, statement: Statement, following: Statement | None, scope: _Scope) -> bool:
        """Make a failure of the statement leave the scope. Return whether it may still fail, as expected."""
        check = f" || {{ __agyd_failed {shlex.quote(one_line(self._text(statement)))}; {scope.leave_by}; }}"
        is_last = following is None and not scope.is_loop  # Its status is the block's, which is checked further out.
        if _is_guarded(statement):
            self._insert(statement.pipelines[1].start, "{ ")
            self._pipelines(statement, scope, following)
            self._insert(statement.end, f"{check}; }}")
            return True
        may_fail = self._pipelines(statement, scope, following) or _jumps_if_true(statement, 0)
        if not may_fail and not is_last:
            self._insert(statement.end, check)
        # A loop that ends on `pytest && break` has run out of tries.
        is_retry = statement.pipelines[-1].stages[-1].name == "break" and not _begins_with_test(statement)
        return may_fail and not is_retry

    def _background(self, statement: Statement, after_ampersand: int) -> None:
        if self._checks_jobs:
            self._pipelines(statement, _Scope("exit"), None)
            self._insert(after_ampersand, ' __agyd_jobs="${__agyd_jobs-} $!";')

    def _follow_set(self, statement: Statement) -> None:
        words = " ".join(statement.pipelines[0].stages[0].words)
        if found := re.match(r"set .*?([+-])(\w*e|\w*o errexit\b)", words):
            self._is_strict = found[1] == "-"

    def _is_expected_to_fail(self, statement: Statement, following: Statement | None) -> bool:
        """Return whether the script shows that it does not take a failure of this statement for its own."""
        text, first = self._text(statement), statement.pipelines[0].stages[0]
        after = self._text(following) if following else ""
        if not self._is_strict or _COUNTS.match(text):  # `set +e`, and `((count++))`.
            return True
        if following and _READS_STATUS.search(self._before_first_status(following)):  # `a; test $? = 1`
            return True
        if len(statement.pipelines) > 1:
            return False
        if first.name in _HOUSEKEEPING:  # `rm old.log; make`
            return not statement.ends_line and following is not None
        if not first.name and (assigned := _ASSIGNMENT.match(text)):  # `count=$(grep -c x file); test $count = 0`
            is_judged = re.search(rf"\$\{{?{assigned[1]}\b", after) and mentions(after, JUDGES | {"case"})
            return bool(is_judged) and (not statement.ends_line or mentions(text, SEARCHES))
        return False

    def _before_first_status(self, statement: Statement) -> str:
        """Return the start of the statement, where it may act on `$?`, the status of the one before."""
        first = statement.pipelines[0].stages[0]
        only_prints = first.name in ("echo", "printf") and len(statement.pipelines[0].stages) == 1
        if first.kind == "function" or first.name == "trap" or (only_prints and ">" not in self._text(first)):
            return ""
        if first.words == ["case"]:
            return self._text(first).partition(" in")[0]
        inner = [block[0] for block in (*first.conditions, *first.bodies) if block]
        return self._before_first_status(inner[0]) if inner else self._text(first)

    def _pipelines(self, statement: Statement, scope: _Scope, following: Statement | None) -> bool:
        """Check the statement's pipelines. Return whether it may end with a failure that is expected."""
        # Such a script judges the stages itself, and needs their statuses as they are.
        is_left_alone = not self._is_strict or (following is not None and "PIPESTATUS" in self._text(following))
        may_fail = False
        for index, pipeline in enumerate(statement.pipelines):
            joins = [later.joined_by for later in statement.pipelines[index + 1 :]]
            is_question = scope.is_condition or pipeline.is_negated or _jumps_if_true(statement, index)
            is_question |= joins[:1] == ["&&"] and "||" in joins
            leave_by = "" if is_question or "||" in joins else scope.leave_by
            inner = _Scope(leave_by, checks_substitutions=not is_question and not is_left_alone)
            if len(pipeline.stages) == 1 or is_left_alone:
                for stage in pipeline.stages:
                    may_fail = self._stage(stage, inner)
            else:
                self._pipe(pipeline, inner, is_question)
        return may_fail and len(statement.pipelines) == 1

    def _pipe(self, pipeline: Pipeline, scope: _Scope, is_question: bool) -> None:
        """Give a pipeline of several stages the status of the last one that failed."""
        first, last = pipeline.stages[0], pipeline.stages[-1]
        # `! lint | grep -q error` asks what lint printed. If lint's failure counted, the negation would pass.
        only_last_counts = is_question and last.name in JUDGES
        statuses: list[str] = []
        self._insert(first.start, "{ ! ")  # The `!` keeps a script's own `set -e` from acting before we do.
        for index, stage in enumerate(pipeline.stages):
            drains = stage is not first and not only_last_counts
            if drains:
                self._insert(stage.start, "{ ")
            may_fail = self._stage(stage, scope, is_tested=stage is not last and last.name in JUDGES)
            if drains:
                self._insert(stage.end, "; __agyd_drain; }")
            status = f"PIPESTATUS[{index}]"
            if stage is not last and (may_fail or (stage.name in SEARCHES and last.name in JUDGES)):
                status = f"{status} == 1 ? 0 : {status}"  # `grep TODO *.py | wc -l | grep -qx 0`
            statuses.insert(0, f"$(({status}))")
        self._insert(last.end, f"; __agyd_stages {' '.join(statuses[:1] if only_last_counts else statuses)}; }}")

    def _stage(self, stage: Stage, scope: _Scope, *, is_tested: bool = False) -> bool:
        """Check what is inside the stage. Return whether it may end with a failure that is expected."""
        was_strict = self._is_strict
        if stage.words == ["wait"] and self._checks_jobs:
            self._insert(stage.start, "__agyd_")
        if not stage.name and scope.leave_by:  # An assignment has the status of its last `$(...)`.
            for substitution in stage.substitutions[-1:]:
                self._block(substitution.statements or [], _Scope("exit"))
        for block in stage.conditions:
            self._block(block, _Scope("", is_condition=True))
        leave_by = "return" if stage.kind == "function" else scope.leave_by
        is_loop = stage.words[:1] in (["for"], ["select"], ["while"], ["until"])
        endings = [self._block(block, _Scope(leave_by, is_loop=is_loop)) for block in stage.bodies]
        may_fail = any(endings) and (is_loop or stage.words in (["if"], ["case"]))
        if scope.checks_substitutions:
            exits = may_fail and leave_by == "exit"  # Nothing further out will look at its status.
            self._insertions += substitutions.checks_for(self._script, stage, is_tested=is_tested, exits=exits)
        if stage.kind != "compound" or stage.words == ["("]:  # A `set +e` in there does not reach what follows.
            self._is_strict = was_strict
        return may_fail


def _begins_with_test(statement: Statement) -> bool:
    return statement.pipelines[0].stages[-1].name in TESTS


def _is_guarded(statement: Statement) -> bool:
    """Return whether a test in the middle of a line only decides what runs, as in `[ -f .env ] && . .env; make`."""
    rest = statement.pipelines[1:]
    if statement.ends_line or not rest or any(pipeline.joined_by != "&&" for pipeline in rest):
        return False
    return _begins_with_test(statement) and rest[-1].stages[-1].name not in TESTS


def _jumps_if_true(statement: Statement, index: int) -> bool:
    """Return whether the pipeline at `index` is the condition of a jump, as in `grep -q TODO file && exit 1`."""
    rest = statement.pipelines[index + 1 :]
    if not rest or any(pipeline.joined_by != "&&" for pipeline in rest):
        return False
    last = rest[-1].stages[-1]
    if last.words == ["{"] and last.bodies[0]:
        last = last.bodies[0][-1].pipelines[-1].stages[-1]
    return last.name in _JUMPS
