"""These run the real RTK."""

import subprocess

import pytest

from agyd.core.paths import apps_settings
from agyd.protocol.policy import GovernorSettings

SETTINGS = "{HOME}/.gemini/antigravity-cli/settings.json"
CONFIG = str(apps_settings("{HOME}", "") / "rtk/config.toml")


@pytest.fixture(autouse=True)
def opted_in(agent, with_rtk):
    agent.turn_on("rtk")


def rewritten(agent, command):
    return agent.run(command).changes.get("CommandLine")


@pytest.mark.parametrize(
    "expected",
    [
        "rtk git status",
        "echo é; CI=1 rtk git status -uno 2>&1 && rtk mypy .",
        "pytest\nrtk mypy --strict -p a || git log | tail",
    ],
)
def test_commands_that_keep_their_meaning_get_the_prefix(agent, expected):
    assert rewritten(agent, expected.replace("rtk ", "")) == expected


@pytest.mark.parametrize(
    "command",
    [
        *("git status --porcelain", "git status -s", "git diff", "mypy --verbose", "mypy $FLAGS"),
        *("mypy | tail", "mypy > out", "mypy &", "echo $(git status)", ".venv/bin/mypy"),
        *("uv run mypy", "rtk mypy", "RTK_DISABLED=1 mypy", "PATH=/x mypy", "echo mypy"),
        *("pytest", "go test", "cargo test", "ruff check", "tsc"),
    ],
)
def test_other_commands_are_left_alone(agent, command):
    assert agent.run(command).decision == "pass"


def test_only_a_session_that_cannot_be_prompted_or_that_opted_in_is_rewritten(agent):
    agent.be(worker=False, skips_permissions=False)
    assert rewritten(agent, "mypy") is None
    agent.settings = GovernorSettings(rtk_interactive=True)
    assert rewritten(agent, "mypy") == "rtk mypy"
    agent.be(worker=True)
    assert rewritten(agent, "mypy") is None


GIT = "git -c user.name=a -c user.email=a@example.com"
CONFLICT = f"""
    git init -qb main; {GIT} commit -q --allow-empty -m 0; git branch other
    echo 1 > clash; git add .; {GIT} commit -qm 1; git checkout -q other
    echo 2 > clash; git add .; {GIT} commit -qm 2; {GIT} rebase main; touch stray
"""
# A project, a command, what must be learnt from it, and whether that is a warning.
LESSONS = [
    (CONFLICT, "git status", ["rebas", "clash", "stray"], False),
    ("", "git status", ["ot a git repository"], False),
    ("git init -q; git config core.fsync nonsense", "git status", ["nonsense"], True),
    ("echo 'x: int = \"\"' > a.py", "mypy a.py", ["a.py", "Incompatible types", "assignment"], False),
    ("printf '[mypy]\\nfoo = 1' > mypy.ini; touch a.py", "mypy a.py", ["Unrecognized option"], True),
    (
        "printf '[pytest]\\naddopts = -q' > pytest.ini; echo 'def test(): ...' > test_a.py",
        "pytest",
        ["1 passed"],
        False,
    ),
    ("echo 'fix = true' > ruff.toml; echo 'import os' > a.py", "ruff check", ["1 fixed"], False),
]


@pytest.mark.thorough
@pytest.mark.parametrize("opted_in_too", [False, True], ids=["default", "opted in"])
@pytest.mark.parametrize(("project", "command", "lessons", "is_warning"), LESSONS)
def test_a_rewrite_leaves_the_model_learning_the_same(agent, project, command, lessons, is_warning, opted_in_too):
    """Warnings do not survive RTK, which is why it is off by default."""

    def run(line):
        environment = {"PATH": agent.session.path, "HOME": agent.session.home}
        done = subprocess.run(
            f"exec 2>&1; {line}", shell=True, env=environment, cwd=agent.workspace, stdout=subprocess.PIPE
        )
        return done.returncode, [lesson for lesson in lessons if lesson.encode() in done.stdout]

    if not opted_in_too:
        agent.settings = GovernorSettings()
    run(project)
    code, learnt = run(command)
    if learnt != lessons and code == 127:
        pytest.skip(f"{command} is not installed")
    assert learnt == lessons
    if command.startswith("ruff"):
        run(project)
    assert run(rewritten(agent, command) or command) == (code, [] if is_warning and opted_in_too else lessons)


@pytest.mark.parametrize("profile", ["balanced", "strict"])
@pytest.mark.parametrize(
    ("file", "text", "rewrites"),
    [
        (SETTINGS, '{"permissions": {"deny": ["command(git push)", "read_file(*)"]}}', True),
        (SETTINGS, '\ufeff{"permissions": {/* mine */ "deny": ["command(git push)",]}}', True),
        (SETTINGS, '{"permissions": {"deny": ["command(git)"]}}', False),
        (SETTINGS, '{"permissions": {"deny": ["command(git (push|status))"]}}', False),
        (SETTINGS, '{"permissions": {"deny": ["command(rtk)"]}}', False),
        (SETTINGS, '{"permissions": {"ask": ["command(*)"]}}', False),
        (SETTINGS, '{"permissions": ', False),
        (CONFIG, '[hooks]\nexclude_commands = ["git"]', False),
        (CONFIG, '[hooks]\nexclude_commands = ["^git s.*"]', False),
        (CONFIG, '[hooks]\nexclude_commands = ["git st"]', True),
        (CONFIG, "[hooks", True),
        ("{HOME}/.gemini/config/plugins/rtk/plugin.json", "{}", False),
        (".agents/plugins/rtk/plugin.json", "{}", False),
    ],
)
def test_the_users_own_setup_comes_first(agent, profile, file, text, rewrites):
    agent.be(profile=profile)
    agent.write(file, text)
    assert rewritten(agent, "git status") == ("rtk git status" if rewrites else None)


@pytest.mark.parametrize(("answer", "expected"), [("rtk git status", "rtk mypy"), ("Type Kit", None)])
def test_a_program_named_rtk_is_identified_once(agent, answer, expected):
    runs = agent.workspace / "runs"
    program = agent.write("bin/rtk", f"#!/bin/sh\necho run >> {runs}\necho {answer}\n")
    program.chmod(0o700)
    agent.be(path=str(program.parent))
    assert [rewritten(agent, "mypy") for _ in range(3)] == [expected] * 3
    assert runs.read_text() == "run\n"


def test_strict_puts_every_command_to_rtk(agent):
    agent.be(profile="strict", worker=False, skips_permissions=False)
    assert rewritten(agent, "cd . && git diff") == "cd . && rtk git diff"
    assert [agent.run(command).decision for command in ("npm test", "rtk ls", " ")] == [
        "pass",
        "pass",
        "deny",
    ]


@pytest.mark.parametrize(
    ("tool", "args", "shown"),
    [
        ("grep_search", {"SearchPath": "{WS}", "Query": "it's|here", "MatchPerLine": True}, "it's here"),
        ("grep_search", {"SearchPath": "{BRAIN}", "Query": "here"}, "plan.md"),
        (
            "grep_search",
            {"SearchPath": "{BRAIN}", "Query": "here", "MatchPerLine": True, "Includes": ["*.md"]},
            "go here",
        ),
        ("find_by_name", {"SearchDirectory": "{WS}", "Pattern": "*.py"}, "a.py"),
        ("list_dir", {"DirectoryPath": "{WS}"}, "a.py"),
        ("view_file", {"AbsolutePath": "{SYS}/steps/4/output.txt"}, "line 149"),
    ],
)
def test_strict_routes_native_tools_to_a_command_that_works(agent, tool, args, shown):
    agent.be(profile="strict")
    agent.write("a.py", "it's here\n")
    agent.write("{BRAIN}/plan.md", "go here\n")
    agent.write("{SYS}/steps/4/output.txt", 400)
    advice = agent.call(tool, **args).reason.split("`")[1]
    assert agent.run(advice).decision == "pass"
    environment = {"PATH": agent.session.path, "HOME": agent.session.home}
    assert shown in subprocess.check_output(advice, shell=True, env=environment, cwd=agent.workspace, text=True)
    agent.be(path="")
    assert "native-tools" not in agent.call(tool, **args).rules
