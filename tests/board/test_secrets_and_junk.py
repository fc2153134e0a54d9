"""Which files count as secrets, and as not being source. Keys are put together here, so that no scanner finds one."""

import base64
import hashlib
import json
import os
import subprocess
import tracemalloc

import pytest

from agyd.board.suite import edits, losses
from agyd.board.suite.changes import read_change
from agyd.board.verify.junk import junk_added
from agyd.board.verify.secrets import secrets_added
from agyd.core import credentials
from agyd.core.environments import ProcessEnvironment
from agyd.git.changed_files import ChangedFiles
from agyd.git.repository import Repository


def noise(length, seed=""):
    return base64.b64encode(hashlib.shake_128(seed.encode()).digest(length), b"ab").decode()[:length]


def private_key(seed=""):
    lines = "\n".join(noise(64, f"{seed}{number}") for number in range(6))
    return "-----BEGIN RSA PRIVATE" + f" KEY-----\n{lines}\n-----END RSA PRIVATE KEY-----\n"


TOKEN = f"sk-ant-api03-{noise(90)}"


@pytest.fixture
def change(tmp_path):
    """Return a function that commits two sets of files in turn, and gives what the second one changes."""
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, check=True, capture_output=True, text=True).stdout

    def commit(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        git("add", "-Af"), git("commit", "-qm", "Change")
        return git("rev-parse", "HEAD").strip()

    git("init", "-q")
    repository = Repository(str(tmp_path), "none", "test", tmp_path, lambda: ProcessEnvironment(env, 0o022))
    return lambda base, work: ChangedFiles(repository, commit(base), commit(work), tmp_path)


def test_a_file_keeps_its_lines_when_its_secrets_are_hidden():
    key = private_key().splitlines()
    shown = credentials.hidden_in_file("a.py", ["one", *key, "SORT_KEY = created_at", "use('a1b2c3')"], ["a1b2c3"])
    assert shown[:8] == ["one", *["[secret]"] * 7] and shown[9:] == ["SORT_KEY = created_at", "use('[secret]')"]
    env_file = ["DEBUG=true", "export DB_PASSWORD='swordfish'", f"DSN=https://{noise(32)}@host", "API_KEY="]
    hidden = ["DEBUG=true", "export DB_PASSWORD='[secret]'", "DSN=https://[secret]@host", "API_KEY="]
    assert credentials.hidden_in_file(".env", env_file) == hidden


def test_a_secret_that_an_agent_quotes_is_known_without_its_file():
    words = "I took out `DB_PASSWORD=h4rd2guess`, and kept SORT_KEY=createdAt, API_KEY=$KEY_1 and PORT=tcp8080."
    assert credentials.mentioned_in(words) == {"h4rd2guess"}
    key = private_key().splitlines()
    assert credentials.mentioned_in("\n".join(f"{at}\t{line}" for at, line in enumerate(key))) == set(key[1:-1])


def test_a_secret_that_a_cut_has_shortened_is_hidden_and_an_ordinary_end_is_not():
    for end, known in [(TOKEN[:30], []), ("h4rd2gu", ["h4rd2guess"])]:
        assert credentials.hidden_in_cut(f"It is {end}", known) == "It is [secret]"
    for text in ("by the ghostwriters", "use sk-learn", "a h4rd2g and more"):
        assert credentials.hidden_in_cut(text, ["h4rd2guess"]) == text
    assert credentials.mentioned_in("PWD=/work/plan-1a2b MYSQL_PWD=a1b2c3d4") == {"a1b2c3d4"}


def test_which_files_add_a_secret(change):
    secrets = {
        "settings.py": f'KEY = "{TOKEN}"',
        "tests/test_api.py": f'KEY = "ghp_{noise(36)}"',
        "README.md": f"export KEY=xoxb-8302957-{noise(24)}",
        "deploy/id_rsa": private_key(),
        "account.json": json.dumps({"private_key": private_key("json")}),
        "wide.txt": f"hf_{noise(34)}".encode("utf-16"),
        "long.min.js": f"{';' * ((1 << 20) - 9)}'{TOKEN}'",
        "aws.ini": f"aws_secret_access_key = {noise(40)}",
        ".env": "PORT=8080",
        "api/.env.development": "DATABASE_URL=postgres://me:s3cr3t-pw@db/app",
        ".env.example": f"SESSION_SECRET={noise(32)}",
        "spec/fixtures/reply.json": f"ghp_{noise(36, 'fixture')}",
        "fixtures/.env": f"API_KEY={noise(32, 'fixture')}",
        "long/.env.development": f"# {'-' * 1000}\n" * 1100 + "DB_PASSWORD=at-the-3nd",
    }
    harmless = {
        "copy.py": f'KEY = "ghp_{noise(36, "old")}"',
        "moved/.env": "PASSWORD=already-there",
        "old/.env": None,
        "tests/test_login.py": f'KEY = "sk-ant-api03-{"DUMMY" * 6}"',
        "docs/keys.md": f"sk-{'x' * 40} AKIA{'IOSFODNN7EXAMPLE'}",
        "pem.py": 'START = "-----BEGIN RSA PRIVATE' + ' KEY-----"',
        "lock.json": f'"sha512-{noise(88)}" task-{noise(32)}',
        "web/.env.example": "API_KEY=\nPASSWORD=changeme\nPORT=8080",
        "web/.env.development": "PORT=8080\nPUBLIC_KEY=abcdefgh",
        "fixtures/reply.json": f"ghp_{'dummy' * 7}",
        "testdata/.env": "DB_PASSWORD=postgres",
        "web/.env": "# Fill this in.\nAPI_KEY=",
    }
    fixtures = {"tests/server.key": private_key("test"), "fixtures/ca.pem": private_key("fixture")}
    base = {"old.py": f"ghp_{noise(36, 'old')}", "old/.env": "PASSWORD=already-there"}
    found = secrets_added(change(base, secrets | harmless | fixtures))
    assert {each.path for each in found if not each.is_key_for_tests} == secrets.keys()
    assert {each.path for each in found if each.is_key_for_tests} == fixtures.keys()


def test_one_run_of_git_lists_a_change_and_gives_its_patch(change):
    odd = {f":{n}\t-é{'x' * (n % 50)}": f"{n}\n" for n in range(300)}
    files = change({"a": "1\n2\n", "gone": "1\n"}, {"a": "1\n3\n4\n", "gone": None, "binary": b"\0\0", **odd})
    assert {each.path for each in files.differences} == {"a", "gone", "binary", *odd}
    assert (files.lines_added, files.lines_removed) == (302, 2)
    patch = list(files.patch_lines())
    assert patch[0].startswith("diff --git ") and patch[-1] == "-1" and "+4" in patch


def test_the_tests_of_a_large_change_are_compared_in_bounded_memory_and_a_lost_one_is_found(change, monkeypatch):
    monkeypatch.setattr(edits, "_ROOM", 100_000)
    kept = "def test_kept():\n" + f"    assert {'a + ' * 100}b\n" * 20
    base = {f"test_{n}.py": f"{kept}# {n}" for n in range(30)} | {"test_huge.py": "#" * (3 << 20)}
    work = {path: f"{text}." for path, text in base.items()} | {f"a{n}_test.py": kept * 2 for n in range(30)}
    files = change(base | {"test_z.py": "def test_lost():\n    assert c()\n"}, work | {"test_z.py": ""})
    tracemalloc.start()
    found = losses.find((read := read_change(files, "true", None, [])).edits, None, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20 and found.tests == ["test_z.py::test_lost (removed)"]
    assert read.unread == ["test_huge.py"] and "test_huge.py" in found.suspects[0].description


def numbered_tests(file, argument="a", count=10):
    return "".join(f"def test_{file}_{n}():\n    assert f{file}_{n}({argument}) == r{file}_{n}\n" for n in range(count))


def lost_in(files):
    return losses.find(read_change(files, "true", None, []).edits, None, None).tests


def test_tests_that_fill_the_room_may_still_move(change, monkeypatch):
    monkeypatch.setattr(edits, "_ROOM", 100_000)
    base = {f"test/test_{n}.py": numbered_tests(n) for n in range(8)}
    assert not lost_in(change(base, dict.fromkeys(base) | {f"new/{path}": text for path, text in base.items()}))


def test_edits_that_fill_the_room_do_not_hide_a_deleted_file(change, monkeypatch):
    monkeypatch.setattr(edits, "_ROOM", 100_000)
    base, work = ({f"test_{n}.py": numbered_tests(n, argument) for n in range(8)} for argument in "ab")
    assert len(lost_in(change(base | {"test_z.py": numbered_tests("z", count=30)}, work | {"test_z.py": None}))) == 30


@pytest.mark.parametrize("fate", ["emptied", "moved", "reworded"])
def test_a_file_that_is_too_large_to_compare_may_lose_no_assertion(change, fate):
    padding, tests = "# It should be a long one.\n" * 50_000, numbered_tests("a")
    tidied = "def test_c():\n    assert c()\n"
    work = {
        "emptied": {"test_a.py": padding + tests.replace("assert fa_3(a) == ra_3", "pass")},
        "moved": {"test_a.py": padding, "test_b.py": tests},
        "reworded": {"test_a.py": padding[27:] + numbered_tests("a", "b"), "test_c.py": tidied},
    }
    lost = ["test_a.py (too large to compare, and with 1 assertion fewer)"] * (fate == "emptied")
    assert lost_in(change({"test_a.py": padding + tests, "test_c.py": f"{tidied}    assert c()\n"}, work[fate])) == lost


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_an_edit_to_an_env_file_answers_only_for_the_secrets_that_it_adds(change, encoding):
    old = "DB_PASSWORD=s3cr3t-päw\n"
    added = {"a/.env": "PORT=8080", "b/.env": "ADMIN_PASSWORD=an0ther-one"}
    work = {path: (old + line).encode(encoding) for path, line in added.items()}
    assert [each.path for each in secrets_added(change(dict.fromkeys(added, old.encode(encoding)), work))] == ["b/.env"]


def test_hiding_leaves_no_line_of_a_key_and_spares_plain_words():
    known = credentials.passwords_in("DB_PASSWORD=postgres\nexport API_KEY='h4rd2guess' # Mine.\nPORT=8080")
    text = f"postgres on 8080 takes h4rd2guess, {TOKEN} or\n{private_key()}"
    assert credentials.hidden(text, known) == (
        "postgres on 8080 takes [secret], [secret] or\n[secret] RSA PRIVATE KEY-----\n"
    )


def test_sources_may_be_ported_by_the_hundred_but_what_they_compile_to_is_not_source(change):
    base, program = {f"lib/m{n}.js": f"{n}" for n in range(200)}, b"\x7fELF\0"
    ported = dict.fromkeys(base) | {f"src/m{n}.ts": f"{n};" for n in range(200)}
    others = {"server": program, "tests/data/sample": program, "bin/run": "#!/bin/sh"}
    assert junk_added(change(base, ported | others)) == ["server (compiled)"]


def test_which_files_are_not_source(change):
    large = bytes(5_100_000)
    base = {"web/node_modules/a.js": "a", "data/old.csv": large, "icons/a.svg": "a"}
    harmless = {"web/node_modules/b.js": "b", "data/new.csv": large + b",", "logo.png": large + b"png", "core": "text"}
    harmless |= {"tests/node_modules/fake/index.js": "", **{f"icons/{n}.svg": "" for n in range(200)}}
    junk = {"node_modules/x/a.js": "", "env/pyvenv.cfg": "", "env/bin/python": "", "src/core.12": b"\x7fELF\0"}
    junk |= {"profile.bin": large + b"bin", "a.py.orig": "", **{f"out/{n}.html": "" for n in range(200)}}
    assert junk_added(change(base, harmless | junk)) == [
        "env/ (2 files)",
        "node_modules/ (1 file)",
        "a.py.orig (left by a tool)",
        "profile.bin (5 MB)",
        "src/core.12 (a dump)",
        "206 new files in out/, the top folder, src/ and 1 more",
    ]
