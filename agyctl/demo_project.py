"""This module holds what the demo works on: a tiny repository, a plan for it, and the stand-in's script."""

import tomlkit

PLAN = """\
+++
gate = "python3 -m unittest"
protect = ["checks/**"]
+++

## slug: Turn a title into a slug
check: python3 -m unittest checks.slug

Write `slug(title)` in slug.py.

## link: Link to a post
after: slug
check: python3 -m unittest checks.link

Write `link(title)` in link.py, using `slug`.

## licence: Add a licence

Ask me which one, and name it in LICENSE.
"""


def _test(module: str, expression: str, expected: str) -> str:
    return (
        f"import unittest\n\nimport {module}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test(self):\n        self.assertEqual({module}.{expression}, {expected!r})\n"
    )


FILES = {
    ".gitignore": "__pycache__/\n",
    "blog.py": 'TITLE = "My blog"\n',
    "test_blog.py": _test("blog", "TITLE", "My blog"),
    "checks/slug.py": _test("slug", "slug('Hello, World!')", "hello-world"),
    "checks/link.py": _test("link", "link('Hello, World!')", "/posts/hello-world"),
    "plan.md": PLAN,
}

# Left alone, agy would put this command in the background, and need one more model request to hear of its end.
_RUN_TESTS = 'tool run_command {"CommandLine": "sleep 0.3; python3 -m unittest", "WaitMsBeforeAsync": 100}'
_CONTEXT = "tokens 12000"

_RULES = {
    "Task slug has not landed": [
        "write slug.py import re\n\ndef slug(title):\n    return '-'.join(re.findall('[a-z0-9]+', title.lower()))",
        _RUN_TESTS,
        "say slug(title) now drops punctuation too.",
    ],
    "Task link:": [
        "write link.py from slug import slug\n\ndef link(title):\n    return '/posts/' + slug(title)",
        _RUN_TESTS,
        "say link(title) gives the path of a post.",
    ],
    "Task slug:": ["write slug.py def slug(title):\n    return title.lower().replace(' ', '-')", "say It all works."],
    "Task licence:": ["run agyctl send user 'MIT or Apache-2.0?'", "say I have asked which licence."],
    "The user answers": ["write LICENSE SPDX-License-Identifier: MIT", "say LICENSE names the MIT licence."],
    "the worker named reviewer": ["run agyctl send reviewer 'Could you check slug.py?'", "say I have asked reviewer."],
    "from author": ["read slug.py", _RUN_TESTS, "run agyctl send author 'Looks right to me.'", "say Reviewed."],
}
SCRIPT = tomlkit.dumps({"rule": [{"when": when, "steps": [_CONTEXT, *steps]} for when, steps in _RULES.items()]})
