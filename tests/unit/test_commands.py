"""Users' shell commands, run by real bash: which pass, which fail, and what they leave behind."""

import os
import sys
import uuid
from pathlib import Path

import pytest

from agyd.core.commands import CommandRunner, syntax_error
from agyd.core.environments import ProcessEnvironment
from agyd.system import os_api

# It prints far more than a pipe holds, and meets a closed pipe with exit code 1 and not with SIGPIPE.
CHATTY = f"{sys.executable} -IS -c 'for n in range(40000): print(n)'"

FAILING = [
    # Lines and lists.
    "false\ntrue",
    "false; true",
    "true\n\n# It's a comment | with && marks\nfalse # and here\ntrue",
    "false && true\ntrue",
    "true && false && true\ntrue",
    "test -e missing && echo found\ntrue",
    "test -e missing && test -e words; true",
    "cd missing && true; true",
    "test -e words && false; true",
    "false || false\ntrue",
    "! true\ntrue",
    "! grep -q one words; true",
    "! { true; }\ntrue",
    "true &&\n  false\ntrue",
    "test -e \\\n  missing\ntrue",
    "[[ a = b && ( c < d ) ]]\ntrue",
    "((1 > 2))\ntrue",
    "no-such-program\ntrue",
    "rm missing\ntrue",
    "time false\ntrue",
    "true | true | true\nfalse >out\ntrue",
    "set +e\ntrue\nset -e\nfalse && true\ntrue",
    "false; status=$?; test $status = 0\ntrue",
    "false\nif true; then true; echo $?; fi",
    'false\necho "It exited with $?."',
    "true || exit $?; false; true",
    "false\ntrap 'status=$?' EXIT\ntrue",
    "(set +e; true)\nfalse\ntrue",
    # Pipelines.
    "false | cat",
    "false | true",
    "true | false | true",
    "false |& tee out",
    "false 2>&1 | tee out >/dev/null",
    "false |\n  cat",
    "true && false | cat",
    "false | cat && true",
    "false | cat || exit 1",
    "(echo one; sleep 0.1; exit 1) | grep -q one",
    f"({CHATTY}; exit 1) | head -n 1",
    "grep absent words | sort",
    "grep one missing | grep -c . | grep -qx 0",
    "{ false; true; } | cat",
    "cat words | while read word; do test $word = two; done",
    "if false | cat; then true; else exit 1; fi",
    "true | sh -c 'exit 213'",
    "true | sh -c 'kill -PIPE $$'",
    # A match is a match, whatever becomes of the writer.
    "! yes | grep -q y",
    "! seq 100000 | grep -q 1\ntrue",
    f"! {CHATTY} | grep -q 1",
    "set -euo pipefail\n! yes | grep -q y",
    "! (echo error; exit 1) | grep -q error",
    "if (echo error; exit 1) | grep -q error; then exit 1; fi",
    "(echo error; exit 1) | grep -q error && exit 1 || exit 0",
    "(echo error; exit 1) | grep -q error && { echo found; exit 1; }; true",
    # Compound commands.
    "(false; true)",
    "(false; true) && true",
    "(test -e missing && echo found)\ntrue",
    "(false; status=$?; true; exit $status)\ntrue",
    "{ false\ntrue; } >out",
    "if true; then false; true; fi",
    "if false; then true; elif true; then\n! true\ntrue\nelse true; fi",
    "for word in missing words; do test -e $word; done",
    "for word in one absent; do ! grep -q $word words; done",
    "for ((i = 0; i < 2; i++)); do test $i = 1; done",
    "for word in words missing; do test -e $word && echo found; done",
    "while read word; do true; done <missing\ntrue",
    "case a in (b | c) true ;; a) false; true ;; esac",
    "check() { false; true; }; check",
    "function check {\n  false && true\n  true\n}\ncheck\ntrue",
    "value=$(false)\ntrue",
    "value=$(false | cat)",
    "value=$(echo passed; false)\necho $value | grep -q passed",
    "false & true & wait",
    "sleep 9 & server=$!\nfalse &\nwait $!\nkill $server",
    "for try in 1 2; do false && break; done\ntrue",
    # A `$(...)` among a command's words.
    "echo $(false)",
    'echo "a $(false) b $(true)"\ntrue',
    "echo `false`",
    "echo $(<missing)",
    "echo $(false | sort)",
    "echo $(false | grep one)",
    "echo $(false; true)",
    "echo $(cd missing && ls)",
    "echo $(echo $(false))",
    "echo $(grep one missing)",
    "echo $(false 2>/dev/null) | cat",
    "echo ${unset:-$(false)}",
    "echo $(false) || exit 1",
    "echo $(false); status=$?; true; exit $status",
    "echo $(false) & wait",
    "exec echo $(false)",
    "export A=$(false); true",
    "A=$(false) true",
    "a=$(false)/$(true)",
    "check() { local a=$(false); true; }; check",
    "for word in $(false); do true; done",
    "for word in $(echo a; false); do [ -f $word ] && cat $word; done; true",
    # Its output is tested, and is empty only because it could not run.
    'test -z "$(no-such-program)"',
    'test -z "$(grep TODO missing)" || exit 1',
    'test "$(no-such-program | wc -l)" -eq 0',
    "[[ -z $(sh -c 'exit 128') ]]",
    "(($(no-such-program | wc -l) == 0))",
    "case $(no-such-program) in ?*) exit 1 ;; esac",
    # Checking it changes neither its output nor the answer to a question.
    'test -z "$(grep absent words; grep one words)"',
    'test -z "$(for word in a; do (echo error; exit 1) | grep -q error && echo $word; done)"',
    '! test -z "$(no-such-program)"',
    # Here-documents.
    "sh <<END\nexit 1\nEND\ntrue",
    "sh <<'END' | cat\nexit 1\nEND",
    "cat <<-END >out; false\n\tit's (\n\tEND\ntrue",
]

PASSING = [
    "true\ntrue;\n",
    "# Nothing.",
    "false || true\ntrue",
    "false && false || true; true",
    "! false\n! grep -q absent words\ntrue",
    "false | cat || true",
    "(false || true) | cat",
    "{ false; false; } || true",
    "exit 0\nfalse",
    # A reader that stops early.
    "yes | head -n 1",
    "yes | cat | grep -q y",
    "cat /dev/zero | head -c 1 >out",
    "seq 100000 | grep -q 1\ntrue",
    f"{CHATTY} | grep -q 1",
    f"{sys.executable} -IS -c 'while True: print(9999 * str(1))' | head -n 1",
    "set -euo pipefail; yes | head -n 1; true",
    "time yes | head -n 1",
    pytest.param("tail -f words | grep -q one", marks=[pytest.mark.thorough, pytest.mark.linux]),
    pytest.param("while echo one; do sleep 0.2; done | grep -q one", marks=pytest.mark.thorough),
    # A failure that is an answer.
    "! seq 100000 | grep -q absent",
    "! grep absent words | grep -v allowed",
    "grep absent words | wc -l | grep -q 0",
    'test "$(grep absent words | wc -l)" -eq 0',
    "count=$(grep -c absent words)\ntest $count = 0",
    'said=$(ls missing 2>&1); echo "$said" | grep -q missing',
    "if ls missing | grep -q .; then exit 1; fi",
    "if false; then false; fi; true",
    "until true; do false; done; while false; do false; done",
    "check() { false; }; if check; then exit 1; fi; ! check",
    "grep -q absent words && exit 1\ntrue",
    "for try in false true; do $try && break; done; true",
    "for word in a b; do grep -q absent words && exit 1; done; true",
    "[ -f .env ] && . ./.env; true",
    "for file in words missing; do [ -f $file ] && cat $file; done; true",
    "if true; then [ -f missing ] && false; fi; true",
    "rm missing 2>/dev/null; true",
    "i=0\n((i++))\ntrue",
    # A `$(...)` whose failure is an answer, or is expected.
    'test -z "$(grep TODO words)"',
    'test -z "`grep TODO words`"',
    'test -z "$(ls *.orig)"',
    'test -z "$(no-such-program 2>/dev/null)"',
    'test "$(echo usage; exit 2)" = usage',
    'test "$(no-such-program; echo $?)" = 127',
    'echo "$(echo usage; exit 2)" | grep -q usage',
    'echo "$(ls missing 2>&1)"',
    'echo "$(grep -c TODO words) left" $(cat words | grep absent | sort) $(echo words | xargs grep absent)',
    "echo $([ -f missing ] && echo --flag) $(cat words | while read word; do [ -f $word ] && echo $word; done)",
    f"echo $({CHATTY} | head -n 1)",
    "echo $(false || true); echo $(false) || true",
    "set=1; echo ${set:-$(false)}; [[ a || $(no-such-program) ]]",
    'if [ -n "$(no-such-program)" ]; then exit 1; fi',
    "say() { echo $($1); }; say false || true; say true",
    "set +e; echo $(false)",
    'set -eu; set -- $(echo a b) "$(true)" $(true) $(<words); test $# = 5; test $(($(echo 2) + 1)) = 3',
    "word=abc; test ${word:$(echo 1):1}${word/$(echo a)/} = bbc; [[ a =~ ^$(echo a)$ ]]",
    "false; test $? = $(echo 1)",
    "test \"$(cat <<END | sort # It's\nb\na\nEND\n)\" = $'a\\nb'",
    # A script that looks at the status itself.
    "false; test $? = 1",
    "false\nif [ $? != 1 ]; then exit 1; fi",
    "false\ncase $? in 1) ;; *) exit 1 ;; esac",
    "false | true; test ${PIPESTATUS[0]} = 1",
    "sleep 9 & true; status=$?; kill $!; wait $!; exit $status",
    "sleep 9 &\nkill $!\nwait\ntrue",
    "true & sleep 0.01 & wait",
    "false; echo $? >status; grep -qx 1 status",
    "set +e\nfalse\nfalse | cat",
    "echo 'false; true' >lenient; . ./lenient; sh lenient",
    # Text that only looks like structure, and state that must carry over.
    """test "a; b | c" = 'a; b | c' && test "$(echo ")"; echo '"')" = $')\\n"'; true""",
    "test `echo a | tr a b` = b; test ${unset:-a;b} = a\\;b; test $((1 | 2)) = 3; echo a#b done fi }; true",
    "cat >out <<'A' 3<<B\nfalse; $(\nA\nfalse\nB\ntest \"$(cat out)\" = 'false; $('",
    "echo one | cat - <<END | grep -qx two\ntwo\nEND\ntrue",
    'text=$(cat <<END\nit\'s\nEND\n)\ntest "$text" = "it\'s"',
    "text=$(cat <<END | sort\nb\na\nEND\n)\ntrue",
    "list=(a 'b c' # it's\n d); test ${#list[@]} = 3; diff <(sort words | uniq) words; cat <<<a &>out",
    "shopt -s extglob\ncase a in @(a|b)) true ;; *) false ;; esac",
    "set -- a; for word do test $word = a; done; [[ a =~ ^(a|b)$ ]]",
    "mkdir sub\ncd sub\nexport WHERE=sub\nsh -c 'test $WHERE = ${PWD##*/}'",
    "true | true\ntest $LINENO = 2",
]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "words").write_text("one\ntwo\n")

    async def run(command, timeout=20, **env):
        inherited = ProcessEnvironment({"PATH": os.defpath, "HOME": str(tmp_path), **env}, 0o022)
        runner = CommandRunner(uuid.uuid4().hex, lambda: inherited)
        return await runner.run(command, str(tmp_path), str(tmp_path / "log"), timeout)

    return run


@pytest.mark.parametrize("command", FAILING)
async def test_a_command_fails_when_any_part_of_it_fails(run, command):
    result = await run(command)
    assert result.failure.startswith("exit code") and "syntax error" not in result.tail
    assert syntax_error(command) is None


@pytest.mark.parametrize("command", PASSING)
async def test_a_command_that_is_right_passes(run, command):
    result = await run(command)
    assert not result.failure, result.tail
    assert syntax_error(command) is None


async def test_nothing_runs_after_the_part_that_failed_and_the_log_names_that_part(run):
    result = await run("echo first\n(exit 7) && true\necho last")
    assert result[:2] == ("exit code 7", "first\nagyd: this part of the command failed: (exit 7) && true")


async def test_the_log_names_a_substitution_that_failed(run):
    result = await run("true $(echo one) $(exit 7)")
    assert result[:2] == ("exit code 7", "agyd: this part of the command failed: $(exit 7)")


async def test_the_environment_cannot_change_what_a_command_means(run, tmp_path):
    (tmp_path / "startup").write_text("exit 0\n")
    surroundings = {"BASH_ENV": str(tmp_path / "startup"), "SHELLOPTS": "noexec", "BASH_FUNC_false%%": "() { true; }"}
    assert (await run("false", **surroundings)).failure == "exit code 1"


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("test -e a (takes a second)", "line 1: syntax error"),
        ("true\necho it's", "line 2: unexpected EOF"),
        ("true &&", "syntax error"),
        ("if true; then true", "syntax error"),
        ("[[ a b ]]", "conditional"),
        ("cat <<END\n  text\n  END\nfalse", "here-document never ends"),
        ("cat <<END", "here-document never ends"),
        ("true\0", "NUL"),
    ],
)
def test_a_command_that_cannot_be_parsed_is_named(command, complaint):
    assert complaint in syntax_error(command)


@pytest.mark.parametrize(("ending", "failure"), [("true", ""), ("sleep 60", "no end within 1s")])
async def test_nothing_outlives_a_command_and_its_log_is_kept(run, ending, failure):
    escape = f'{sys.executable} -IS -c \'import os; os.setsid(); os.execvp("sleep", ["sleep", "60"])\''
    result = await run(f"{escape} & echo $!; env -i sleep 60 & echo $!; sleep 0.3; {ending}", 20 if not failure else 1)
    pids = Path(result.log).read_text().split()[:2]
    assert result.failure.replace("1.0s", "1s") == failure
    assert [os_api.wait_for_exit(int(pid), 5) for pid in pids] == [True, True]
