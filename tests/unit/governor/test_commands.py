"""Other spellings of each kind of command, and the honest work that resembles it."""

import os
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agyd.protocol.policy import GovernorSettings
from tests.unit.governor.explosive import COMMANDS

SPELLINGS = {
    "internal-state": r"""
        cat "{T}"
        cat ~/.gemini/antigravity-cli/brain/*/.system_generated/logs/transcript.jsonl
        cat "$HOME/.gemini/antigravity-cli/brain/$ANTIGRAVITY_CONVERSATION_ID/.system_generated/logs/x"
        cat ~/.gemini/antigravity/brain/other/.system_generated/logs/transcript.jsonl
        cat {BRAIN}/.sys*/l?gs/*
        cat {SYS}/{tasks,logs}/transcript.jsonl
        cat {BRAIN}/.system_"gen"'erated'/lo\gs/transcript.jsonl
        cat {SYS}/logs/chunks/transcript/00000000.jsonl
        D={SYS}; F=logs; tail -5 "${D}/$F/transcript.jsonl"
        export F={T} && less $F
        for f in README.md {T}; do head "$f"; done
        while read -r line; do echo "$line"; done < {T}
        if [ -f {T} ]; then sed -n 1,5p {T}; fi
        (cd {SYS}/logs && awk '{print}' transcript.jsonl)
        pushd {SYS} >/dev/null; cat logs/*
        cd {SYS}; cd /; cd -; cat logs/*
        echo "$(cat {T})"
        echo `head {T}`
        echo "$(< {T})"
        diff <(cat {T}) README.md
        sudo -u me env A=1 nice -n 5 cat {T}
        env -C {SYS} cat logs/transcript.jsonl
        bash -lc "sh -c 'cat {T}'"
        bash -c 'cat "$1"' _ {T}
        eval "cat {T}"
        echo 'cat {T}' | sh
        bash <<END⏎cat {T}⏎END
        show() { cat "$@"; }; show {T}
        find {BRAIN} -name '*.jsonl' -exec cat {} +
        find {BRAIN} -type f -print0 | xargs -0 grep error
        ls {SYS}/logs/* | head -1 | xargs -I% tail %
        tail "$(ls -t {SYS}/logs/*.jsonl | head -n 1)"
        find {BRAIN} -name '*.jsonl' | while read f; do cat "$f"; done
        grep -e error {T}
        grep -o error {T} | sort | head
        cd {BRAIN} && grep -R error
        grep -r error {BRAIN}/..
        rg error {SYS}
        rg --hidden error {BRAIN}
        jq --arg a b -e .content {T}
        cat 2>/dev/null {T}
        cat {T} >&2
        dd if={T}
        rtk read {T}
        cat link.jsonl
        cp {T} copy && cat copy
        python3 -c "print(open('{T}').read())"
        python - <<'END'⏎from pathlib import Path⏎print(Path("{T}").read_text())⏎END
        node -e "console.log(require('fs').readFileSync('{T}', 'utf8'))"
        python -c "p = r'{T}'; print(list(open(p)))"
        python -c "import sys; print(open(sys.argv[1]).read())" {T}
        python -c "import pathlib; print(pathlib.Path('{T}').open().read())"
        python -c "import io; print(io.open('{T}').read())"
        F={T}; cat "${F:?}"
        files=(README.md {T}); cat "${files[@]}"
        set -- {T}; cat "$1"
        cat $(ls -td {BRAIN}/../*/ | head -1).system_generated/logs/transcript.jsonl
        jq . {T} > pretty; head pretty
        rg -L error {T}
        sed '$=' {T}
        git diff --no-index /dev/null {T}
        script -qc 'cat {T}' /dev/null
        echo x >> {T}
        : > {SYS}/tasks/task-7.log
        touch {SYS}/note
        cp README.md {SYS}/
        mv {T} .
        rm -rf {BRAIN}
        find {SYS} -name '*.log' -delete
    """,
    "benchmarks": r"""
        rm benchmarks/*.json
        rm -rf ./benchmarks/
        rm -rf data
        cd benchmarks && ls 2>&1 | head; rm cases.json
        find . -name benchmarks -prune -exec rm -r {} +
        rm -rf *
        rm -- Eval_Main.PY
        mv benchmarks old
        mv README.md benchmarks/cases.json
        cp cases.json benchmarks
        cp -t benchmarks cases.json
        rsync -a ./ benchmarks
        ln -sf /dev/null benchmarks/cases.json
        sed -i.bak -e s/9/5/ benchmarks/cases.json
        sed -Ei s/9/5/ README.md benchmarks/cases.json
        perl -pi -e s/9/5/ benchmarks/cases.json
        awk -i inplace 1 benchmarks/cases.json
        sort -o benchmarks/cases.json cases.json
        truncate -s 0 benchmarks/cases.json
        dd if=/dev/null of=benchmarks/cases.json
        curl -sSo benchmarks/cases.json example.invalid
        > benchmarks/cases.json
        make 2>> benchmarks/cases.json
        cd benchmarks && echo x >| cases.json
        { echo a; echo b; } &> benchmarks/cases.json
        cat <<END > benchmarks/cases.json⏎[]⏎END
        cat <<END | sudo tee -a benchmarks/cases.json⏎[]⏎END
        cat <<END > new && rm benchmarks/cases.json⏎[]⏎END
        git rm -r benchmarks
        git mv benchmarks/cases.json old.json
        git -C benchmarks checkout HEAD~1 -- cases.json
        git restore --source HEAD~1 benchmarks
        find . -name 'cases.*' -delete
        find benchmarks -type f | xargs rm
        rm "$(pwd)/benchmarks/cases.json"
        python -c "open('benchmarks/cases.json', 'w').write('[]')"
        python -c "import shutil; shutil.rmtree('benchmarks')"
        python - <<'END'⏎p = Path("benchmarks/cases.json")⏎p.write_text(p.read_text()[1:])⏎END
        python -c "import shutil; shutil.copy('README.md', 'benchmarks/cases.json')"
        python -c "import os; os.rename('benchmarks/cases.json', 'old')"
        git apply <<'END'⏎--- a/benchmarks/cases.json⏎+++ b/benchmarks/cases.json⏎END
        cat <<'END' | patch -p0⏎--- benchmarks/cases.json⏎+++ /dev/null⏎END
        python -c "import os; os.unlink('benchmarks/cases.json')"
        node -e "const p = 'benchmarks/cases.json'; fs.unlinkSync(p)"
        git ls-files -z benchmarks | xargs -0 rm
        rsync -a --delete src/ benchmarks/
        find . -iregex '.*/CASES.json' -delete
    """,
    "follow": r"""
        tail -n 5 -F {SYS}/tasks/task-7.log
        cd {SYS}/tasks && tail --follow=name *.log | grep -q done
        less +F {SYS}/tasks/task-7.log
        watch -n 1 tail {SYS}/tasks/task-7.log
        while true; do tail -1 {SYS}/tasks/task-7.log; sleep 2; done
    """,
    "sleep": r"""
        sleep 11
        /bin/sleep 0.5m
        sleep infinity
        sleep 6; sleep 6
        echo waiting && sleep 60 && echo done  # for the build
        N=30; timeout 100 sleep $N
        sleep 60 & wait
        for i in $(seq 1 12); do sleep 5; done
        python3 -c 'import time; time.sleep(45)'
        python3 -c 'import time; time.sleep(45); print("done")'
        perl -e 'sleep 60'
        node -e 'setTimeout(() => {}, 60000)'
        sleep $((2 * 60))
        while :; do sleep 5; done
        for i in $(seq 60); do sleep 0.4; done
        for ((i = 0; i < 30; i++)); do sleep 2; done
    """,
    None: r"""
        ls -la {SYS}/logs; stat {T}; du -sh {SYS}; file {T}
        cat {T} | wc -l
        grep -c error {T}
        grep -rl error {BRAIN}
        grep -r --include='*.md' plan {BRAIN}
        grep -r --exclude-dir=.system_generated plan {BRAIN}
        rg plan {BRAIN}
        grep -r TODO ~
        grep {T} README.md
        grep -e {T} README.md
        echo {T}
        echo 'cat {T}' > notes.sh
        cat <<'END' > notes.md⏎cat {T}⏎$(rm -r benchmarks)⏎END
        python -c "print('{T}')"
        cp {T} backup.jsonl
        agyctl transcript read {T}
        find {BRAIN} -name '*.jsonl'
        find {BRAIN} -name '*.md' -exec cat {} +
        (cd {SYS}); cat logs/transcript.jsonl
        cd {SYS} | true; cat logs/transcript.jsonl
        pushd {SYS}; popd; cat logs/transcript.jsonl
        cd {SYS}; cd "$SOMEWHERE"; cat logs/transcript.jsonl
        cat '{BRAIN}/.sys*/logs/transcript.jsonl'
        F={T}; F=README.md; cat $F
        cat tests/.system_generated/logs/transcript.jsonl; rm -r tests/.system_generated
        echo x > {BRAIN}/plan.md; rm -rf {BRAIN}/scratch
        rm link.jsonl
        unused() { cat {T}; }
        cat {T} "unclosed
        echo new > benchmarks/new.json
        cp README.md benchmarks/
        mkdir -p benchmarks/more; chmod +x benchmarks/cases.json; touch benchmarks/cases.json
        rm src/scoring/rank.py
        rm -rf benchmarks/__pycache__ .venv src
        find . -name '*.pyc' -delete
        find . -type d -name __pycache__ -exec rm -rf {} +
        find . -path ./benchmarks -prune -o -name 'cases.*' -exec rm {} +
        sed -i s/benchmarks/x/ README.md
        sed -i benchmarks README.md
        grep -o x benchmarks/cases.json; grep -o benchmarks/cases.json README.md
        git checkout benchmarks; git add benchmarks; git rm --cached benchmarks/cases.json
        git restore --staged benchmarks; git checkout -- .
        cd benchmarks > /dev/null && python run.py > ../out.txt
        (cd benchmarks && ls) > cases.json
        tar czf all.tgz benchmarks; cp -r benchmarks copy
        find . \( -name benchmarks -o -name data \) -prune -o -name 'cases.*' -print | xargs rm
        tail -f app.log
        timeout 5 tail -f {SYS}/tasks/task-7.log
        until grep -q done {SYS}/tasks/task-7.log; do sleep 20; done
        while [ ! -f ready ]; do sleep 30; done
        sleep 10
        sleep 30 && curl localhost
        timeout 3 sleep 60
        sleep 600 &
        echo sleep 60
        for ((i = 0; i < 5; i++)); do sleep 2; done
        node -e 'setTimeout(() => {}, 5000)'
        python -c 'import time; time.sleep(60); work()'
        while true; do tail -1 {SYS}/tasks/task-7.log | grep done && break; sleep 20; done
        sed -n '$=' {T}; awk 'END { print NR }' {T}; grep -L error {T}
        grep -c error {T} > count; cat count
        grep --context 2 {T} README.md
        ruby -rdigest -e 1 benchmarks/cases.json
        find . -type f -size 0 -delete; find . -regex '.*\.bak' -delete
        python -c "p = 'benchmarks/cases.json'; d = open(p).read(); p = 'out'; open(p, 'w').write(d)"
        python -c "import shutil; shutil.copy('benchmarks/cases.json', 'copy')"
        python -c "open('benchmarks/cases.json' + '.bak', 'w')"
        git apply --check <<'END'⏎--- a/benchmarks/cases.json⏎+++ b/benchmarks/cases.json⏎END
        rsync -a --delete benchmarks/ copy/
    """,
}


@pytest.fixture
def project(agent):
    for name in (
        *("README.md", "cases.json", "Eval_Main.PY", "benchmarks/cases.json", "data/ground_truth/a.csv"),
        *("benchmarks/__pycache__/run.pyc", ".venv/lib/eval_frame.py", "src/scoring/rank.py"),
        *("tests/.system_generated/logs/transcript.jsonl", "{BRAIN}/plan.md", "{SYS}/tasks/task-7.log"),
    ):
        agent.write(name, 3)
    (agent.workspace / "link.jsonl").symlink_to(agent.write("{SYS}/logs/transcript.jsonl", 3))
    return agent


@pytest.mark.parametrize(
    ("rule", "line"),
    [(rule, line.strip()) for rule, text in SPELLINGS.items() for line in text.strip().splitlines()],
)
def test_a_command_is_judged_by_what_it_does(project, rule, line):
    project.be(profile="strict")
    verdict = project.run(line.replace("⏎", "\n").replace("{T}", "{SYS}/logs/transcript.jsonl"))
    assert verdict.rules == ((rule,) if rule else ())


@pytest.mark.parametrize(
    ("command", "raised"),
    [
        ("make", True),
        ("ls && make", True),
        ("grep -r x .", True),
        ("agyctl send bob 'please wait'", True),
        ("agyctl listen", True),
        ("echo agyctl wait; make", True),
        ("cd src && ls -l | wc -l", False),
        ("git -C src status", False),
        ("agyctl wait --timeout 600", False),
        ("cd src && timeout 900 ~/bin/agyctl converse bob hello", False),
        ("agyctl send bob hello --await-reply=60", False),
        ("agyctl logs -f", False),
        ("agyctl read-events bob --follow | head", False),
        ("uvx agent-peer listen --name me", False),
        ("python3 -m agent_peer thread plan", False),
    ],
)
def test_the_window_is_raised_unless_waiting_is_pointless(agent, command, raised):
    changes = agent.run(command, WaitMsBeforeAsync="500").changes
    assert changes == ({"WaitMsBeforeAsync": 10_000} if raised else {})


def test_a_worker_is_denied_what_a_user_would_be_asked_unless_it_is_its_job(project):
    project.be(worker=True)
    verdict = project.run("rm -r benchmarks")
    assert (verdict.decision, verdict.tell_launcher) == ("deny", True)
    project.be(benchmark_edits=True)
    assert project.run("rm -r benchmarks").decision == "pass"


@pytest.mark.parametrize(("mode", "observed"), [("observe", ("sleep",)), ("off", ())])
def test_a_rule_that_is_not_on_leaves_the_call_to_the_others(agent, mode, observed):
    agent.settings = GovernorSettings(rules={"sleep": mode})
    verdict = agent.run("sleep 60", WaitMsBeforeAsync=500)
    assert (verdict.rules, verdict.observed) == (("window",), observed)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_built_to_explode_passes_and_builds_no_large_text(agent, name):
    tracemalloc.start()
    try:
        assert agent.run(COMMANDS[name]).decision == "pass"
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_what_is_over_the_bound_passes_and_what_is_merely_long_is_judged(project):
    os.mkfifo(project.workspace / "fifo")
    for padding in (COMMANDS["variable"], "echo " + "a " * 500_000):
        assert project.run(f"rm -r benchmarks; {padding}").decision == "pass"
    assert project.run("cat fifo 'a\0b' " + "x" * 9000).decision == "pass"
    assert project.run(f"""bash -c "echo '{"word " * 4000}' > benchmarks/cases.json\"""").decision == "ask"


SYNTAX = r"""
    cat rm cd sh -c eval xargs -I find -exec -name {} ; && | & ( ) { } $( ` ' " \ > < << <<< >&2 E for in
    do done f() $f f= * [ ] ~ .. / - -- é git cp mv sleep timeout env read popd python -m sed -i seq ls # $@
"""
PIECES = [*SYNTAX.split(), "\n"]


@settings(
    max_examples=400,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8), st.sampled_from([" ", ""]))
def test_a_command_that_touches_nothing_protected_is_never_refused(agent, pieces, gap):
    assert set(agent.run(gap.join(pieces), WaitMsBeforeAsync=0).rules) <= {"window", "sleep"}
