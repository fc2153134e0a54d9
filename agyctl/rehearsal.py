"""This module runs a user's command in their folder, with the stand-in for agy and a throwaway home and daemon."""

import contextlib
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from agyctl.client import Client
from agyd.core.paths import Paths, home_of
from agyd.core.settings import load_settings
from agyd.git import worktrees
from agyd.protocol.errors import AgydError, BadInput
from agyd.protocol.workers import StopMany
from agyd.system.environment import without_session
from agyd.testing import stand_in
from agyd.testing.scratch import Scratch, scratch
from agyd.testing.script import SCRIPT_VARIABLE, Rule, load_rules
from agyd.text import printable

# What would lead out of the rehearsal: to the real daemon, a real session or a paid model.
_WITHHELD = re.compile(r"AGYD_SOCKET|AGY_WORKER_DIR|(AGENT_PEER|ANTHROPIC|ANTIGRAVITY|CLAUDE|CODEX).*|.*_API_KEY")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "fish")
_PROMPT = "(rehearsal) $ "


def run(command: Sequence[str], env: Mapping[str, str], script: Path | None, config: Path | None) -> int:
    """Rehearse the command, and return its exit code as a shell would give it."""
    given = script or env.get(SCRIPT_VARIABLE)
    path = os.path.abspath(given) if given else ""
    try:
        rules = load_rules(path) if path else []
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    with scratch(clear_up_on_signals=True) as place:
        if config:
            _configure(place, config)
        place.price_the_stand_in()
        _lend_git_settings(place, env)
        inside = environment(place, env) | {SCRIPT_VARIABLE: path}
        is_shell = os.path.basename(command[0]) in _SHELLS and all(each.startswith("-") for each in command[1:])
        if is_shell:
            inside |= mark_prompt(place)
            _say("this shell is a rehearsal, with a stand-in for agy. Changes to files are real. `exit` ends it.")
        try:
            code = _wait_for(command, inside)
            _name_unused(rules, path, place)
        finally:
            _clear_worktrees_away(place, inside)
    if is_shell:
        _say("the rehearsal has ended. Workers are real again.")
    return code


def _configure(place: Scratch, config: Path) -> None:
    if not config.is_file():
        raise BadInput(f"{config} is not a file. Check the path.")
    load_settings(config)
    place.configure(config.read_text("utf-8-sig"))


def _lend_git_settings(place: Scratch, env: Mapping[str, str]) -> None:
    """Copy the user's git settings into the throwaway home, so that commits have an author."""
    theirs = (Paths.of(env).config.parents[1] / "git/config", home_of(env) / ".gitconfig")
    (place.home / ".gitconfig").write_bytes(b"\n".join(path.read_bytes() for path in theirs if path.is_file()))


def mark_prompt(place: Scratch) -> dict[str, str]:
    """Have a shell's prompt say that it is in a rehearsal. Return the variables that this needs."""
    for name in (".profile", ".bashrc", ".zshrc"):  # These come after the system's own files, which set a prompt too.
        (place.home / name).write_text(f"PS1='{_PROMPT}'\n")
    (fish := place.home / ".config/fish").mkdir(parents=True)
    (fish / "config.fish").write_text(f"function fish_prompt; echo -n '{_PROMPT}'; end\n")
    return {"PS1": _PROMPT, "ZDOTDIR": str(place.home)}


def environment(place: Scratch, env: Mapping[str, str]) -> dict[str, str]:
    """Return the command's environment. Only stand-ins and agyctl go ahead on PATH, so `python` is the user's own."""
    programs = Path(place.env["AGY_BIN"]).parent
    if (agyctl := Path(sysconfig.get_path("scripts"), "agyctl")).exists():
        (programs / agyctl.name).symlink_to(agyctl)
    theirs = {name: value for name, value in without_session(env).items() if not _WITHHELD.fullmatch(name)}
    return theirs | place.env | {"PATH": os.pathsep.join([str(programs), str(place.power), *os.get_exec_path(env)])}


def _wait_for(command: Sequence[str], env: Mapping[str, str]) -> int:
    try:
        code = subprocess.run(command, env=env).returncode
    except OSError as error:
        _say(f"cannot run {command[0]}: {error.strerror}. For a line of shell, use `-- sh -c LINE`.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    return code if code >= 0 else 128 - code


def _name_unused(rules: Sequence[Rule], path: str, place: Scratch) -> None:
    used = {each["number"] for each in stand_in.records(place.home, "rule") if each["script"] == path}
    for number, rule in enumerate(rules, 1):
        if number not in used:
            _say(f"rule {number} of {path}, {rule.when.pattern!r}, answered no prompt or message.")


def _clear_worktrees_away(place: Scratch, env: Mapping[str, str]) -> None:
    """Remove the rehearsal's worktrees, so that the user's own repository keeps nothing for them but branches."""
    if not (place.paths.state / "boards").exists() and not any(place.paths.state.rglob(".git")):
        return
    branches = []
    with contextlib.suppress(AgydError), Client(env) as agyd:
        for board in agyd.list_boards().boards:
            branches.append(board.branch)
            if board.moving:
                with Client(env, board.repository) as there:
                    there.stop_board(board.name)
        agyd.call(StopMany(all=True))
    for branch in branches + worktrees.abandon_all(place.paths.state, place.env):
        _say(f"the rehearsal left the branch {branch}. `git branch -D {branch}` deletes it.")


def _say(text: str) -> None:
    print(f"agyctl: {printable(text)}", file=sys.stderr)
