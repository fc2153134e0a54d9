"""Install, uninstall and doctor in a home with spaces in its path. RTK, systemctl and agy are stand-ins."""

import json
import os
import shlex
import shutil
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyctl.install.systemd import exec_start
from agyd.agents.agy import allow_list
from agyd.agents.agy.customisation import parse_settings
from agyd.core.native_client import native
from agyd.core.paths import Paths
from agyd.testing import stand_in
from tests.harness import until

PLUGIN = ".gemini/config/plugins/agyd"
RTK = f"{'Library/Application Support' if sys.platform == 'darwin' else '.config'}/rtk/config.toml"
SETTINGS, UNITS = ".gemini/antigravity-cli/settings.json", ".config/systemd/user"
FOREIGN = {
    ".gemini/config/hooks.json": b'{"mine": {"Stop": [{"command": "true"}]}}',
    ".gemini/config/mcp_config.json": b'{"mcpServers": {"mine": {"command": "x"},}} // mine',
    ".gemini/config/plugins/other/plugin.json": b'{"name": "other"}',
    ".claude/settings.json": b"{}",
    SETTINGS: b'\xef\xbb\xbf{\r\n  // "allow": [\r\n  "permissions": {"allow": ["command(ls)",]},\r\n}\r\n',
    RTK: b"# mine\r\n[hooks]\r\nexclude_commands = [ 'git' ] # why\r\n\r\n[display]\r\ncolors = true",
    f"{RTK}.bak": b"an older backup",
}
SYSTEMCTL = """
echo "$*" >> "$0.log"
case $2 in
show-environment) cat "$0.env" ;;
show) [ ! -e "$0.on" ] || printf 'ActiveState=active\\nUnitFileState=enabled\\n' ;;
enable) [ ! -e "$0.broken" ] || { echo no bus >&2; exit 1; }; touch "$0.on" ;;
disable) rm "$0.on" ;;
esac
"""


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def program(world, name, script):
    put(path := world.top / "bin" / name, f"#!/bin/sh\n{script}\n".encode())
    path.chmod(0o755)


def snapshot(home, *, stamps=False):
    return {
        str(path.relative_to(home)): (path.is_file() and path.read_bytes(), stat.st_mode, stamps and stat.st_mtime_ns)
        for path in home.rglob("*")
        if (stat := path.lstat())
    }


def findings(world, level, *command, code):
    lines = world.json(*command, code=code)["lines"]
    return {line["topic"]: f"{line['text']} {line['fix']}" for line in lines if line["level"] == level}


@pytest.fixture
def home(world):
    home = world.root / "my 100% home"
    for name, content in FOREIGN.items():
        put(home / name, content)
    for name in [name for name in world.env if name.startswith("XDG_") and name.endswith("_HOME")]:
        del world.env[name]
    world.env.update(HOME=str(home), PATH=f"{world.top / 'bin'}:{world.env['PATH']}")
    world.paths = Paths.of(world.env)
    program(world, "rtk", 'echo "rtk $3"')
    program(world, "systemctl", SYSTEMCTL)
    program(world, "loginctl", "echo Linger=no")
    return home


def run_manager(world, home):
    put(world.top / "run/systemd/private", b"")
    put(world.top / "bin/systemctl.env", f"HOME=$'{home}'\nXDG_RUNTIME_DIR={world.top / 'run'}\n".encode())
    log = world.top / "bin/systemctl.log"
    return lambda: [line for line in log.read_text().splitlines() if " show" not in line]


def test_uninstall_leaves_a_home_byte_for_byte_as_it_was(world, home):
    run_manager(world, home)
    before = snapshot(home)
    world.ctl("install", "--allow-read-tools")
    after = snapshot(home)
    assert {name for name in FOREIGN if before[name] != after[name]} == {RTK, SETTINGS}
    assert (after[f"{RTK}.2.bak"][0], after[f"{SETTINGS}.bak"][0]) == (FOREIGN[RTK], FOREIGN[SETTINGS])
    assert tomllib.loads((home / RTK).read_text())["hooks"]["suppress_hook_warning"] is True
    assert b"# why\r\n" in after[RTK][0] and b'// "allow": [\r\n' in after[SETTINGS][0]
    allowed = allow_list.present((home / SETTINGS).read_text("utf-8-sig"))
    assert {"command(ls)", "mcp(agyd_team/read_transcript)"} <= set(allowed)
    assert not any(word in rule for rule in allowed for word in ("*", "send", "launch", "converse", "sync", "mail"))
    assert {".claude/skills/agyd-peers/SKILL.md", f"{PLUGIN}/skills/agyd-workers/SKILL.md"} <= set(after)
    assert 0 < len(after[f"{PLUGIN}/rules/AGENTS.md"][0]) < 1500
    world.ctl("uninstall")
    assert snapshot(home) == before
    assert "not installed" in world.out("uninstall")


def test_an_empty_home_is_empty_again_even_after_use(world, home):
    shutil.rmtree(home)
    home.mkdir()
    world.ctl("install", "--allow-read-tools")
    assert not (home / ".claude").exists()
    world.ctl("list")
    world.ctl("uninstall", "--delete-ledger")
    assert snapshot(home) == {}


def test_check_and_a_second_install_write_nothing(world, home):
    before = snapshot(home, stamps=True)
    assert set(findings(world, "pending", "install", "--check", code=1)) == {"plugin", "claude", "rtk"}
    assert snapshot(home, stamps=True) == before
    assert "starts on demand" in world.out("install")
    installed = snapshot(home, stamps=True)
    assert installed[SETTINGS] == before[SETTINGS]
    world.ctl("install")
    world.ctl("install", "--check")
    assert snapshot(home, stamps=True) == installed


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (RTK, b"[hooks", "malformed"),
        (RTK, b"hooks = 3", "Expected `object`"),
        (SETTINGS, b'{"permissions": {"allow": "all"}}', "Expected `array`"),
        (SETTINGS, "{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_malformed_file_stops_the_install_before_any_write(world, home, name, content, cause):
    put(home / name, content)
    before = snapshot(home, stamps=True)
    said = world.refused("install", "--allow-read-tools")
    assert name in said and cause in said
    assert snapshot(home, stamps=True) == before


def make_linked(path):
    path.symlink_to(path.rename(path.with_name(f"managed-{path.name}")))


def make_read_only(path):
    path.chmod(0o555 if path.is_dir() else 0o444)


@pytest.mark.parametrize("manage", [make_linked, make_read_only])
@pytest.mark.parametrize("whole_folder", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_managed_dotfile_is_left_alone_with_advice(world, home, manage, whole_folder):
    managed = [(home / name).parent if whole_folder else home / name for name in (RTK, SETTINGS)]
    for path in managed:
        manage(path)
    (home / ".claude/skills").mkdir(0o555)
    before = snapshot(home)
    notes = findings(world, "note", "install", "--allow-read-tools", code=0)
    assert "suppress_hook_warning = true under [hooks]" in notes["rtk"]
    assert '"mcp(agyd_team/read_transcript)"' in notes["allow"] and "read-only" in notes["claude"]
    assert (home / PLUGIN / "plugin.json").exists()
    assert before.items() <= snapshot(home).items()
    world.ctl("uninstall")
    assert snapshot(home) == before


def test_uninstall_goes_on_past_what_has_become_managed_since(world, home):
    world.ctl("install", "--allow-read-tools")
    make_linked(home / RTK)
    make_read_only(skill := home / ".claude/skills/agyd-peers")
    installed = (home / RTK).read_bytes()
    said = world.out("uninstall")
    assert f"Remove from {home / RTK}: suppress_hook_warning" in said and f"Remove {skill}/SKILL.md" in said
    assert ((home / RTK).read_bytes(), (home / SETTINGS).read_bytes()) == (installed, FOREIGN[SETTINGS])
    assert not (home / PLUGIN).exists()


def test_a_plugin_that_cannot_be_written_stops_the_install_before_any_write(world, home):
    make_read_only((home / PLUGIN).parent)
    before = snapshot(home, stamps=True)
    assert "plugins is read-only" in world.refused("install")
    assert snapshot(home, stamps=True) == before


@pytest.mark.thorough
def test_the_ledger_is_deleted_under_no_running_worker_and_with_nothing_else(world, home):
    world.make_repository()
    world.launch("w", "--worktree")
    world.ctl("send", "w", f"!write work.txt mine\n{(gate := world.gate()).step}")
    until(lambda: [call for call in stand_in.records(home, "model_call") if "until" in call["step"]])
    work = Path(world.json("status", "w")["cwd"], "work.txt")
    world.ctl("daemon", "stop")
    put(world.paths.config, b"[broken")  # So that no daemon can be asked.
    assert "still running" in world.refused("uninstall", "--delete-ledger")
    world.paths.config.unlink()
    gate.open()
    world.ctl("stop", "w")
    theirs = [world.paths.state / name for name in ("ledger.sqlite3.backup", "agyd.log.old", "my.lock")]
    for path in theirs:
        put(path, b"mine")
    world.ctl("uninstall", "--delete-ledger")
    assert not world.paths.ledger.exists()
    assert [path.read_text() for path in (work, *theirs)] == ["mine"] * 4


def test_later_edits_are_kept(world, home):
    world.ctl("install", "--allow-read-tools")
    edits = {RTK: (b"colors = true", b"colors = false"), SETTINGS: (b"(ls)", b"(pwd)")}
    for name, edit in edits.items():
        put(home / name, (home / name).read_bytes().replace(*edit))
    put(home / PLUGIN / "rules/AGENTS.md", b"my rules")
    assert "AGENTS.md.bak" in findings(world, "kept", "uninstall", code=0)["edit"]
    for name, edit in edits.items():
        assert (home / name).read_bytes() == FOREIGN[name].replace(*edit)
    assert [path.read_bytes() for path in (home / PLUGIN).rglob("*") if path.is_file()] == [b"my rules"]


def test_a_config_that_was_ours_and_is_now_the_users_is_backed_up_and_kept(world, home):
    (home / RTK).unlink()
    world.ctl("install")
    put(home / RTK, b"[display]\ncolors = true\n")
    world.ctl("install")
    assert (home / f"{RTK}.2.bak").read_bytes() == b"[display]\ncolors = true\n"
    world.ctl("uninstall")
    assert (home / RTK).read_bytes() == b"[display]\ncolors = true\n"


def test_a_file_broken_since_is_left_for_the_next_uninstall(world, home):
    world.ctl("install")
    sound = (home / RTK).read_bytes()
    put(home / RTK, sound + b"\n[")
    assert "malformed" in findings(world, "problem", "uninstall", code=1)["rtk"]
    assert not (home / PLUGIN).exists()
    put(home / RTK, sound)
    world.ctl("uninstall")
    assert (home / RTK).read_bytes() == FOREIGN[RTK]


@pytest.mark.thorough
def test_uninstall_ends_the_daemon_keeps_the_ledger_and_is_undone_by_install(world, home):
    world.ctl("install")
    world.launch("w")
    assert "in use by w" in world.refused("uninstall", "--delete-ledger")
    assert set(findings(world, "kept", "uninstall", code=0)) == {"workers", "ledger"}
    assert world.hook("PreInvocation", world.payload()) is None  # Of an agy that was already running.
    assert world.daemon_pid is None and world.paths.stop_marker.exists()
    world.ctl("install")
    assert not world.paths.stop_marker.exists()
    assert world.out("status", "w") == "idle"


@pytest.mark.linux
@pytest.mark.thorough
def test_units_are_enabled_once_and_disabled_again(world, home):
    changes = run_manager(world, home)
    world.ctl("list")
    world.ctl("install")
    assert world.daemon_pid is None  # It has made way for systemd's.
    world.ctl("install")
    assert changes() == ["--user daemon-reload", "--user enable --now agyd.socket"]
    # pip writes into agyctl whichever of the environment's names for Python it was run by.
    starts = {exec_start(str(python)) for python in Path(sys.executable).parent.glob("python*")}
    assert starts & set((home / UNITS / "agyd.service").read_text().splitlines())
    world.ctl("uninstall")
    assert changes()[2:] == ["--user disable --now agyd.socket agyd.service", "--user daemon-reload"]
    put(world.top / "bin/systemctl.broken", b"")
    assert "no bus" in findings(world, "problem", "install", code=1)["systemd"]
    assert (home / PLUGIN / "plugin.json").exists()


@pytest.mark.linux
def test_another_home_never_changes_the_users_manager(world, home):
    changes = run_manager(world, "/home/real")
    assert "another HOME" in findings(world, "note", "install", code=0)["systemd"]
    assert not (home / UNITS).exists()
    put(home / UNITS / "agyd.socket", b"")
    world.ctl("uninstall")
    assert changes() == []


def test_the_service_names_any_interpreter_as_systemd_reads_it():
    assert exec_start("/a b/100%/python") == 'ExecStart="/a b/100%%/python" -E -P -m agyd'
    assert exec_start("/o'b/$x/\"/python") == 'ExecStart=/usr/bin/env "/o\'b/$$x/\\"/python" -E -P -m agyd'


@pytest.mark.linux
@pytest.mark.thorough
def test_doctor_passes_with_notes_and_leaves_no_trace(world, home):
    run_manager(world, home)
    program(world, "rtk", "echo Rust Type Kit")
    world.ctl("install")
    assert (home / RTK).read_bytes() == FOREIGN[RTK]
    world.env["PATH"] = f"{world.top / 'bin'}:{os.defpath}"
    done = world.run([Path(sys.executable).with_name("agyctl"), "doctor", "--json"])
    assert done.returncode == 0, done.stdout
    found = {(line["level"], line["topic"]) for line in json.loads(done.stdout)["lines"]}
    assert {
        ("ok", "hooks"),
        ("ok", "mcp"),
        ("ok", "workers"),
        ("note", "rtk"),
        ("note", "systemd"),
        ("note", "path"),
    } <= found
    with closing(sqlite3.connect(world.paths.ledger)) as ledger:
        for table in ("identities", "decisions", "polling"):
            assert ledger.execute(f"SELECT * FROM {table}").fetchall() == []


@pytest.mark.thorough
def test_doctor_asks_nothing_for_agy_of_someone_who_has_only_another_agent(world):
    program(world, "codex", f"touch {world.root}/ran")
    (world.top / "bin/agy").unlink()
    world.env.pop("AGY_BIN", None)
    world.env["PATH"] = f"{world.top / 'bin'}:{Path(sys.executable).parent}:{os.defpath}"
    assert str(world.top / "bin/codex") in findings(world, "ok", "doctor", code=0)["codex"]
    world.configure(agents={"goose": {"command": "no-such-goose acp"}})
    assert set(findings(world, "problem", "doctor", code=1)) == {"goose"}
    program(world, "git", "echo git version 2.33.9")
    assert "2.34 or later" in findings(world, "note", "doctor", code=1)["git"]
    assert not (world.root / "ran").exists()


@pytest.mark.thorough
def test_doctor_finds_a_moved_interpreter_and_install_repairs_it(world, home):
    moved = world.root / "old python"
    moved.symlink_to(sys.prefix)
    assert world.run([moved / "bin/python", "-m", "agyctl", "install"]).returncode == 0
    assert shlex.quote(str(moved / "bin/python")) in (home / PLUGIN / "hooks.json").read_text()
    moved.unlink()
    problems = findings(world, "problem", "doctor", code=1)
    assert set(problems) == {"plugin", "mcp"} | (set() if native() else {"hooks"})  # That needs no interpreter.
    assert all("agyctl install" in problem for problem in problems.values())
    assert findings(world, "kept", "install", code=0) == {}
    world.ctl("doctor")


@pytest.mark.thorough
def test_doctor_finds_a_python_on_which_no_keeper_starts(world, home):
    prefix = world.root / "odd python"
    script = f"""#!/bin/bash
    [[ $* != *keeper* ]] || {{ echo "AttributeError: no such call" >&2; exit 1; }}
    exec -a "$0" {shlex.quote(sys.executable)} "$@"
    """
    put(prefix / "bin/python", script.encode())
    (prefix / "bin/python").chmod(0o755)
    for name in ("lib", "pyvenv.cfg"):
        (prefix / name).symlink_to(Path(sys.prefix, name))
    done = world.run([prefix / "bin/python", "-m", "agyctl", "doctor", "--json"])
    [line] = [line for line in json.loads(done.stdout)["lines"] if line["topic"] == "workers"]
    assert line["level"] == "problem" and "no such call" in line["text"]


@pytest.mark.thorough
def test_doctor_gives_the_fix_for_each_problem(world, home):
    world.ctl("install")
    put(home / ".gemini/config/config.json", b'{"plugins": {"agyd": {"enabled": false}}} // off')
    put(home / ".gemini/config/plugins/agy-context-saver/plugin.json", b"{}")
    program(world, "agy", "echo 1.0.3")
    world.ctl("daemon", "stop")
    fixes = {"plugin": "plugin enable agyd", "conflict": "plugin disable", "agy": "update", "daemon": "daemon start"}
    problems = findings(world, "problem", "doctor", code=1)
    assert set(problems) == set(fixes)
    assert all(fix in problems[topic] for topic, fix in fixes.items())


_KEYS = st.sampled_from(["permissions", "allow", "deny", "", "a//b"])
_WORDS = st.lists(st.sampled_from(["[", "}", ",", '"', "/*", "command(ls)"]), max_size=3)
_OTHERS = st.dictionaries(_KEYS, st.recursive(_WORDS, lambda inner: st.dictionaries(_KEYS, inner), max_leaves=3))


@given(_OTHERS, st.none() | _OTHERS, st.none() | _WORDS, st.sampled_from([None, 2]))
def test_the_allow_list_changes_by_our_rules_and_nothing_else(settings, permissions, allowed, indent):
    settings.pop("permissions", None)
    if permissions is not None:
        permissions.pop("allow", None)
        settings["permissions"] = permissions | ({} if allowed is None else {"allow": allowed})
    added = allow_list.add(f"/* {{ */ {json.dumps(settings, indent=indent)} // ]", ["one", "two"])
    theirs = settings.setdefault("permissions", {}).setdefault("allow", [])
    assert json.loads(allow_list.remove(added, ["two", "gone", "one"])[7:-4]) == settings
    theirs[:0] = ["one", "two"]
    assert parse_settings(added) == json.loads(added[7:-4]) == settings
