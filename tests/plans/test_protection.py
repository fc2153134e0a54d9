"""`protect` covers what the same line of a .gitignore would, and all that git's pathspecs do."""

import pytest

from agyd.plans.protection import count_matches, protected
from tests.board.driving import Driver, task

FILES = [
    *("conftest.py", "api/conftest.py", "tests/a.py", "tests/unit/b.py", "tests/data.json", "api/tests/c.py"),
    *("uv.lock", "web/yarn.lock", ".github/workflows/ci.yml", "app/[id]/page.tsx", "app/i/page.tsx", "build/v1.txt"),
    *("Makefile", "docs/my notes.md", "src/tests", "vendor", "a*b"),
]
PATTERNS = [
    *(
        "conftest.py",
        "/conftest.py",
        "./conftest.py",
        "tests",
        "tests/",
        "/tests/",
        "tests/**",
        "tests/*",
        "tests/*.py",
    ),
    *("**/tests", "**/tests/**", "*.lock", "**/*.lock", ".github/**", "app/[id]", "app/[id]/page.tsx", "app/\\[id\\]"),
    *("build", "build/v[[:digit:]].txt", "[^a-z]*", "docs/my notes.md", "*/conftest.py", "tests/**/b.py", "vendor/"),
    *("a\\*b", "t?sts", "*", "**", "/", "api/*.py", "nothing"),
]


def test_a_pattern_covers_all_that_git_would(world):
    world.make_repository()
    for name in FILES:
        (world.project / name).parent.mkdir(parents=True, exist_ok=True)
        (world.project / name).touch()
    world.git("add", "-A")
    for pattern in PATTERNS:
        pathspecs = [f":({magic}){pattern.removeprefix('./').strip('/')}" for magic in ("top", "top,glob")]
        ignored = world.git("ls-files", "-z", "--cached", "--ignored", f"--exclude={pattern}")
        by_git = {*ignored.split("\0"), *world.git("ls-files", "-z", "--", *pathspecs).split("\0")}
        assert set(protected(FILES, [pattern])) == by_git.intersection(FILES), pattern


@pytest.mark.parametrize(
    ("patterns", "covered"),
    [
        (["tests/", "!*.json", "!/api/", "!tests/unit"], ["tests/a.py"]),
        (["!tests/a.py", "/tests/a.py"], ["tests/a.py"]),
        (["/tests/", "!tests/*.py"], ["tests/unit/b.py", "tests/data.json"]),
        (["makefile"], ["Makefile"]),
        ([], []),
    ],
)
def test_the_last_pattern_to_match_decides_in_any_letter_case(patterns, covered):
    assert protected(FILES, patterns) == covered


def test_each_pattern_is_counted_by_itself():
    assert count_matches(FILES, ["*.lock", "!uv.lock", "spec/"]) == {"*.lock": 2, "!uv.lock": 1, "spec/": 0}


def test_the_board_counts_and_applies_each_pattern_from_the_top_folder(world):
    board = Driver(world)
    board.commit({"api/tests/conftest.py": "strict", "api/tests/a.py": "strict"})
    board.plan(task("a", "!write api/tests/conftest.py lax"), protect=["conftest.py", "tests/**"])
    shown = world.ctl("board", "check", board.path, cwd=world.project / "api")
    assert "Protect: conftest.py (1 file)\nProtect: tests/** (0 files)" in shown.stdout
    assert "tests/**, which matches no" in shown.stderr and "conftest.py" not in shown.stderr
    report = board.run(code=3)
    assert report.a["cause"] == "protected" and "tests/**" in report["warnings"][0]
