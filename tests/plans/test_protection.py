"""`protect` covers what the same line of a .gitignore would, and all that git's pathspecs do."""

import pytest

from agyd.plans.protection import count_matches, protected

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
