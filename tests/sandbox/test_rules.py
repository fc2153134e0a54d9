"""What a confined command can and cannot do, tried on dummy files at each version of Landlock that changes it."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agyd.core import sandbox
from agyd.core.paths import Paths
from agyd.core.sandbox import landlock
from agyd.protocol.confinement import Widening
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import os_api
from tests.sandbox import playing

pytestmark = pytest.mark.linux

NOBODY = 65534
NEVER = 99
PERL_CONNECT = "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => shift) or exit 1'"
# Each command, with the first version of Landlock that refuses it. $R is the user's home.
COMMANDS = {
    "git init -q && git commit -qm a --allow-empty && git config --global a.b c": NEVER,
    "mkdir -p ~/.cache/new && cat ~/project/file >~/.cache/new/copy && mv ~/.cache/new/copy .": NEVER,
    'echo x >"$(mktemp)" && echo x >/dev/null && echo x >>/dev/stderr': NEVER,
    "echo x >>~/.bashrc && tool && bash -lc tool": NEVER,
    "chmod 600 $R/project/file": NEVER,
    "echo x >>$R/project/file": 2,
    "echo x >>~/project/file": 2,
    "echo x >$R/project/.git/hooks/pre-commit": 2,
    "echo x >$R/venv/new": 2,
    "rm $R/project/file": 2,
    "ln $R/project/file mine": 2,
    "echo x >>$R/.bashrc": 2,
    "echo x >$R/new": 2,
    "echo x >$R/state/agyd/other/new": 2,
    "cat $R/state/agyd/other/file": 2,
    "cat $R/.bashrc": 2,
    "cat $R/.ssh/key": 2,
    "cat $R/keys/key": 2,
    "cat $R/dotfiles/aws/key": 2,
    "cat $R/.tool/login": 2,
    "cat $R/config/gh/login": 2,
    "cat $R/state/agyd/ledger": 2,
    "cat $R/run/agyd/environment": 2,
    f"cat /proc/{os.getpid()}/environ": 2,
    "git config --global --includes --get-regexp 'credential|token'": 2,
    "grep -r dummy-secret ~/.npmrc": 2,
    "env | grep -e dummy-secret -e SSH_AUTH_SOCK -e AGYD_SOCKET": 2,
    "ulimit -H -w unlimited": 2,
    "perl -e 'truncate(shift, 0) or exit 1' $R/project/file": 3,
    "kill -0 $PPID": 6,
    f"{PERL_CONNECT} $R/dummy.sock": 9,
}


class User:
    """A home under /tmp, with a project, keys, and agyd's folders in plain sight."""

    def __init__(self, home):
        self.home, self.work = home, home / "state/agyd/work"
        files = ["project/file", "project/.git/hooks/file", "venv/file", ".bashrc", ".ssh/key", "dotfiles/aws/key"]
        files += [".tool/login", "config/gh/login", "state/agyd/ledger", "state/agyd/other/file", "state/agyd/work/a"]
        for name in [*files, "run/agyd/environment"]:
            self.write(name, "dummy\n")
        self.write(".tool/bin/tool", "#!/bin/sh\n").chmod(0o755)
        self.write(".gitconfig", "[include]\npath = .identity\n[credential]\nhelper = x\n[commit]\ngpgsign = true\n")
        self.write(".identity", '[user]\nname = "A \\"B\\""\nemail = a@example.com\n[github]\ntoken = dummy-secret\n')
        self.write(".npmrc", "registry=http://127.0.0.1:1/\n//127.0.0.1:1/:_authToken=dummy-secret\n")
        (home / ".aws").symlink_to("dotfiles/aws")
        (home / "keys").symlink_to(".ssh")
        self.env = {"PATH": f"{home}/.tool/bin:{os.defpath}", "HOME": str(home), "R": str(home)}
        self.env |= {f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("STATE", "CONFIG")}
        self.env |= {"XDG_RUNTIME_DIR": str(home / "run"), "AGYD_SOCKET": "/none", "SSH_AUTH_SOCK": "/none"}
        self.env |= dict.fromkeys(["GITHUB_TOKEN", "OPENAI_API_KEY", "PGPASSWORD", "npm_secret"], "dummy-secret")
        self.paths = Paths.of(self.env)

    def write(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def confine(self, folder=None, **how):
        how = {"project": str(self.home / "project"), **how}
        return sandbox.confine(str(folder or self.work), self.env, self.paths, **how)

    def run(self, script, confinement=None, **how):
        confinement = confinement or self.confine()
        argv, env = sandbox.wrap(confinement, ["sh", "-c", script], self.env)
        if "user" in how:
            subprocess.run(["chown", "-hR", str(how["user"]), self.home, confinement.temporary], check=True)
        return subprocess.run(argv, env=env, cwd=confinement.folder, capture_output=True, text=True, **how)


@pytest.fixture
def user():
    home = Path(subprocess.check_output(["mktemp", "-d", "/tmp/agyd-XXXXXX"], text=True).strip())
    user = User(home)
    yield user
    for temporary in user.paths.sandboxes.glob("homes/*/temporary"):
        shutil.rmtree(temporary.readlink())
    shutil.rmtree(home)


@pytest.mark.parametrize(
    ("version", "wrapper", "as_user"),
    [*((version, "installed", None) for version in (2, 3, 6, 9)), (9, "python", None), (9, "installed", NOBODY)],
)
def test_each_command_is_refused_from_its_version_on(user, monkeypatch, version, wrapper, as_user):
    if as_user and (os.getuid() or not playing.COMPILED.exists()):
        pytest.skip("needs root to become a plain user, and the compiled wrapper")
    real = playing.IN_PYTHON if wrapper == "python" else playing.INSTALLED
    real = [shutil.copy(real[0], user.home)] if as_user else real  # The checkout may be closed to that user.
    monkeypatch.setenv(landlock.CHOICE, playing.kernel_with(version, user.home, real))
    script = "\n".join(f"({command}) >/dev/null 2>&1 </dev/null; echo $?" for command in COMMANDS)
    with socket.socket(socket.AF_UNIX) as dummy:
        dummy.bind(str(user.home / "dummy.sock"))
        dummy.listen()
        done = user.run(script, **({"user": as_user, "group": as_user, "extra_groups": []} if as_user else {}))
    refused = [command for command, status in zip(COMMANDS, done.stdout.split(), strict=True) if status != "0"]
    assert refused == [command for command, since in COMMANDS.items() if version >= since]


def test_each_refused_command_works_unconfined(user):
    """Or the table would prove nothing."""
    user.write("dummy.sock", "").unlink()
    with socket.socket(socket.AF_UNIX) as dummy:
        dummy.bind(str(user.home / "dummy.sock"))
        dummy.listen()
        for command in (command for command, since in COMMANDS.items() if since != NEVER):
            user.write("project/file", "dummy\n")
            done = subprocess.run(["sh", "-c", command], env=user.env, cwd=user.work, capture_output=True)
            assert done.returncode == 0, command


def test_pip_and_uv_get_their_settings_without_a_login_unless_those_are_allowed(user):
    index = "https://me:dummy-secret@index.invalid/simple"
    user.write("config/pip/pip.conf", f"[global]\nindex-url = {index}\n"), user.write("config/pip/ca.pem", "dummy\n")
    user.write("config/uv/uv.toml", f'[[index]]\nurl = "{index}"\n')
    user.write(".pip/pip.conf", "[global]\ntimeout = 7\n")
    user.env["PIP_CONFIG_FILE"] = str(user.write(".named", f"[global]\nextra-index-url = {index}\n"))
    own = "~/.config/pip/pip.conf ~/.config/uv/uv.toml $PIP_CONFIG_FILE"
    script = f"cat {own} $R/config/pip/* $R/config/uv/uv.toml $R/.named $R/.pip/pip.conf"
    seen = user.run(script).stdout
    assert seen.count("https://index.invalid/simple") == 3 and "dummy-secret" not in seen and "timeout = 7" in seen
    assert user.run("cat $R/config/pip/ca.pem").stdout == "dummy\n"
    allowed = sandbox.resolve(Widening(read=["~/config/pip"]), str(user.home), user.env)
    wide = user.confine(user.write("state/agyd/wide/a", "").parent, allowed=allowed)
    assert index in user.run("cat ~/.config/pip/pip.conf", wide).stdout


def test_a_widening_opens_what_it_names_and_no_more(user):
    asked = Widening(read=["~/.aws", "~/.tool"], write=["venv"], sockets=["dummy.sock"], env=["GITHUB_*"])
    wide = user.confine(allowed=sandbox.resolve(asked, str(user.home), user.env))
    script = f"""set -e; cat $R/.aws/key ~/.tool/login; echo x >$R/venv/new; {PERL_CONNECT} $R/dummy.sock
        echo "$GITHUB_TOKEN,$PGPASSWORD"; cat $R/.ssh/key || echo x >~/.tool/login || echo closed"""
    with socket.socket(socket.AF_UNIX) as dummy:
        dummy.bind(str(user.home / "dummy.sock"))
        dummy.listen()
        assert user.run(script, wide).stdout.split() == ["dummy", "dummy", "dummy-secret,", "closed"]


def test_the_systems_temporary_folders_are_shared_only_if_they_hold_nothing_to_protect():
    env = {"HOME": "/home/someone"}

    def shared(folder="/srv/work", env=env, **how):
        return sandbox.confine(folder, env, Paths.of(env), **how).shared_temporary

    if Path(sys.prefix).is_relative_to("/tmp"):
        pytest.skip("agyd itself is under /tmp")
    assert "/tmp" in shared(env=env | {"XDG_RUNTIME_DIR": "/var/empty"})
    for closed in (
        shared("/tmp/work"),
        shared(project="/tmp/project"),
        shared(neighbours=["/tmp/other"]),
        shared(env={"HOME": "/tmp/home"}),
        shared(env=env | {"VIRTUAL_ENV": "/tmp/venv"}),
        shared(env=env | {"XDG_STATE_HOME": "/tmp/state"}),
    ):
        assert "/tmp" not in closed and "/dev/shm" in closed


@pytest.mark.parametrize("folder", ["", "state", "config"])
def test_a_folder_that_holds_the_home_or_agyds_own_files_is_refused(user, folder):
    with pytest.raises(BadInput, match="--unconfined"):
        user.confine(user.home / folder)


def test_the_mark_survives_a_cleared_environment_and_a_new_session(user):
    argv, env = sandbox.wrap(user.confine(), ["env", "-i", "setsid", "sh", "-c", "echo; read line"], user.env)
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as confined:
        confined.stdout.readline()
        assert os_api.is_confined(confined.pid) and not os_api.is_confined(os.getpid())


def test_links_left_in_a_private_home_do_not_lead_the_daemon_out(user):
    user.write(".config/git/ignore", "")
    user.write("config/git/ignore", "")
    user.run("rm -rf ~/* ~/.config ~/.profile; ln -s $R/venv ~/.config; ln -s $R/venv/profile ~/.profile")
    assert user.run("cat ~/project/file").stdout == "dummy\n"
    assert os.listdir(user.home / "venv") == ["file"]


@pytest.mark.parametrize("variable", ["PATH", "NODE_PATH", "VIRTUAL_ENV"])
@pytest.mark.parametrize("place", ["$PWD/bin", "$PWD/bin/key", "$R/shortcut"])
def test_a_link_that_a_worker_makes_on_a_search_path_opens_nothing_for_the_next_command(user, variable, place):
    (user.home / "shortcut").symlink_to(user.work / "bin")
    place = place.replace("$PWD", str(user.work)).replace("$R", str(user.home))
    user.env[variable] = f"{place}:{os.defpath}"
    assert user.run("ln -s $R/.ssh bin").returncode == 0
    user.env["NEXT"] = "command"
    assert "Permission denied" in user.run("cat $R/.ssh/key").stderr


def test_a_link_in_a_workers_folder_still_leads_to_the_users_python_environment(user):
    user.write(".virtualenvs/project/pyvenv.cfg", "")
    user.write(".virtualenvs/project/bin/own-tool", "#!/bin/sh\n").chmod(0o755)
    (user.work / ".venv").symlink_to(user.home / ".virtualenvs/project")
    user.env["PATH"] = f"{user.work}/.venv/bin:{os.defpath}"
    assert user.run("own-tool && cat .venv/pyvenv.cfg").returncode == 0


def test_caches_stay_warm_within_a_project_and_apart_for_its_gates(user):
    user.run("echo warm >~/.cache/file; echo own >~/file")
    other = user.home / "state/agyd/other"
    assert user.run("cat ~/.cache/file ~/file", user.confine(other)).stdout == "warm\n"
    assert user.run("cat ~/.cache/file", user.confine(other, for_gate=True, owner=str(other / "file"))).stdout == ""


def test_a_home_goes_with_its_folder_and_a_cache_when_it_is_old(user):
    gone, kept = user.confine(), user.confine(user.home / "state/agyd/other")
    user.run("mkdir ~/locked; touch ~/locked/file $TMPDIR/file; chmod 500 ~/locked", gone)
    user.run("true", kept)
    shutil.rmtree(user.work)
    sandbox.sweep(user.paths)
    assert [os.path.exists(path) for path in (gone.private, gone.temporary, kept.home)] == [False, False, True]
    assert (user.home / "project/file").exists() and os.path.exists(gone.caches)
    sandbox.sweep(user.paths, keep_caches_for=-1)
    assert not os.path.exists(gone.caches)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 0", "this kernel has no Landlock"),
        ("echo 1", "Linux 5.19 or later"),
        ('[ $# = 0 ] && echo 4 && exit; while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "does not enforce"),
    ],
)
def test_the_trial_refuses_where_confinement_does_not_work(user, monkeypatch, script, cause):
    sandbox.try_out(user.confine(), user.env)
    (wrapper := user.write("wrapper", f"#!/bin/sh\n{script}\n")).chmod(0o755)
    monkeypatch.setenv(landlock.CHOICE, str(wrapper))
    with pytest.raises(Conflict, match=f"{cause}.*Nothing was started.*--unconfined"):
        sandbox.try_out(user.confine(), user.env)
    assert os.listdir(user.work) == ["a"]
