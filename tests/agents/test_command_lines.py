"""The command line and environment with which each agent is started."""

import json

import pytest

from agyd.agents.base import Start
from agyd.agents.claude.command import headless
from agyd.agents.codex import threads
from agyd.agents.dialogue import Options, PromptContext
from agyd.agents.registry import agent_named
from agyd.protocol.errors import BadInput


@pytest.fixture
def start(tmp_path):
    def make(program=("agent",), env=None, **options):
        return Start(program, Options(str(tmp_path), **options), None, {"HOME": str(tmp_path), **(env or {})}, tmp_path)

    return make


def settings_in(command):
    return json.loads(next(each for each in command.argv if each.startswith("--settings=")).partition("=")[2])


@pytest.mark.parametrize("as_root", [False, True])
def test_claude_code_skips_prompts_by_its_own_mode_and_agyd_approves_nothing(start, as_root):
    command = headless(start(), as_root=as_root)
    assert "--permission-mode=bypassPermissions" in command.argv and ("IS_SANDBOX" in command.env) == as_root
    assert "PermissionRequest" not in settings_in(command)["hooks"]
    asking = headless(start(skips_permissions=False), as_root=as_root)
    assert "bypass" not in str(asking.argv) and "IS_SANDBOX" not in asking.env


def test_claude_code_is_kept_inside_its_turn_and_its_folder(start):
    command = headless(start(turn_timeout=900), as_root=False)
    settings = settings_in(command)
    assert {"Monitor", "ScheduleWakeup", "CronCreate", "EnterWorktree"} <= set(settings["permissions"]["deny"])
    assert "WorktreeCreate" in settings["hooks"] and settings["crossSessionInbound"] == "refuse"
    assert (command.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"], command.env["BASH_MAX_TIMEOUT_MS"]) == ("1", "900000")
    assert command.env["CLAUDE_CODE_HARBOR_KITE"] == "0"
    lenient = headless(start(env={"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"}), as_root=False)
    denied = settings_in(lenient)["permissions"]["deny"]
    assert "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS" not in lenient.env
    assert "Monitor" not in denied and "EnterWorktree" in denied


@pytest.mark.parametrize(("theirs", "override"), [({}, False), ({"hooks": {"Stop": [{}]}}, None)])
def test_hooks_that_the_user_disabled_are_not_started_by_agyds(start, tmp_path, theirs, override):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"disableAllHooks": true}', encoding="utf-8-sig")
    (tmp_path / ".claude/settings.local.json").write_text(json.dumps(theirs))
    assert settings_in(headless(start(), as_root=False)).get("disableAllHooks") is override


@pytest.mark.parametrize("flag", ["--settings={}", "--worktree"])
def test_claude_code_is_refused_a_flag_that_would_undo_agyds(start, flag):
    with pytest.raises(BadInput, match="Leave it out"):
        headless(start(extra=[flag]), as_root=False)


def test_codex_has_no_goals_and_gets_its_options(start):
    argv = agent_named("codex").command(start(extra=["-c", "a=b"])).argv
    assert "features.goals=false" in argv and argv[-2:] == ["-c", "a=b"]
    given = threads.parameters(PromptContext("1", Options("/w", model="m", effort="high", add_dirs=["/more"])), {})
    roots = {"runtimeWorkspaceRoots": ["/w", "/more"]}
    assert given == {"model": "m", "config": {"model_reasoning_effort": "high"}, **roots}  # `cwd` would be trusted.


def test_gemini_cli_is_trusted_and_in_yolo_mode_only_while_prompts_are_skipped(start):
    gemini = agent_named("gemini")
    skipping = gemini.command(start(model="m", add_dirs=["/more"])).argv
    assert {"--approval-mode=yolo", "--skip-trust", "--model=m", "--include-directories=/more"} <= set(skipping)
    assert gemini.command(start(skips_permissions=False)).argv == ["agent", "--acp"]


@pytest.mark.parametrize("program", [["opencode"], ["opencode", "acp"]])
def test_opencode_speaks_the_protocol_whether_or_not_the_settings_say_so(start, program):
    opencode = agent_named("opencode")
    assert opencode.command(start(program)).argv[:3] == ["opencode", "acp", "--print-logs"]
    assert opencode.resume_command(program, "ID") == "opencode --session ID"


@pytest.mark.parametrize(
    ("agent", "words"),
    [("agy", "--conversation"), ("claude", "--resume"), ("codex", "resume --no-daemon"), ("gemini", "--resume")],
)
def test_handoff_prints_the_command_in_the_manual(agent, words):
    assert agent_named(agent).resume_command([agent], "ID") == f"{agent} {words} ID"


def test_claude_code_and_an_added_agent_get_their_options(start):
    argv = headless(start(model="m", effort="low", persona="poet", add_dirs=["/more"]), as_root=False).argv
    assert {"--model=m", "--effort=low", "--agent=poet", "--add-dir=/more"} <= set(argv)
    assert agent_named("added").command(start(extra=["--fast"])).argv == ["agent", "--fast"]
