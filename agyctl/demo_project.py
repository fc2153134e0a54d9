"""This module holds what the demo works on: a tiny repository, a goal for it, and the stand-in's script."""

import json

import tomlkit

GOAL = "Give each post a readable link made from its title, and add a licence. Ask me which one when you get to it."

_PLAN = """\
+++
gate = "python3 -m unittest"
+++

### Criteria

1. The link to "Hello, World!" is /posts/hello-world.
2. A title with accents gives a readable link.
3. LICENSE names the licence that the user chose.

## slug: Turn a title into a slug
meets: 2
touches: slug.py
check: python3 -m unittest checks.slug

Write `slug(title)` in slug.py.

## link: Link to a post
after: slug
meets: 1
touches: link.py
check: python3 -m unittest checks.link

Write `link(title)` in link.py, using `slug`.

## licence: Add a licence
meets: 3
touches: LICENSE
check: test -s LICENSE

Ask the user which one, and name it in LICENSE.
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
}

# Left alone, agy would put this command in the background, and need one more model request to hear of its end.
_RUN_TESTS = 'tool run_command {"CommandLine": "sleep 0.3; python3 -m unittest", "WaitMsBeforeAsync": 100}'
_CONTEXT = "tokens 12000"

_TRY_LINKS = """run python3 -c "from link import link; print(link('Hello, World!'), link('Café'))"; cat LICENSE"""
_SLUG_WITH_ACCENTS = """\
import re
import unicodedata

def slug(title):
    plain = unicodedata.normalize('NFKD', title).encode('ascii', 'ignore').decode()
    return '-'.join(re.findall('[a-z0-9]+', plain.lower()))"""
_TEST_OF_ACCENTS = _test("slug", "slug('Café')", "cafe")
_TEST_OF_NO_TITLE = _test("link", "link('')", "/posts/untitled")


def _verdicts(on_accents: str, link: str) -> str:
    seen = [
        ("met", "link('Hello, World!') gave /posts/hello-world."),
        (on_accents, f"link('Café') gave {link}."),
        ("met", "LICENSE says MIT."),
    ]
    entries = [{"criterion": n, "verdict": verdict, "evidence": text} for n, (verdict, text) in enumerate(seen, 1)]
    return f"say <verdicts>{json.dumps(entries)}</verdicts>"


_RULES = {
    "Write a plan for the goal": ["read blog.py", f"say <plan>\n{_PLAN}</plan>"],
    "An earlier try saw": [_TRY_LINKS, _verdicts("met", "/posts/cafe")],
    "The criteria to try": [_TRY_LINKS, _verdicts("unmet", "/posts/caf")],
    "Task repair-2:": [
        f"write slug.py {_SLUG_WITH_ACCENTS}",
        f"write test_slug.py {_TEST_OF_ACCENTS}",
        "say SUBJECT: repair: Keep the letters of accents\nslug(title) now drops only the accent.",
    ],
    "Task slug has not landed": [
        "write slug.py import re\n\ndef slug(title):\n    return '-'.join(re.findall('[a-z0-9]+', title.lower()))",
        _RUN_TESTS,
        "say slug(title) now drops punctuation too.",
    ],
    "asks for changes to task link": [
        "write link.py from slug import slug\n\ndef link(title):\n    return '/posts/' + (slug(title) or 'untitled')",
        f"write test_link.py {_TEST_OF_NO_TITLE}",
        "say SUBJECT: link: Give an empty title a link\nIt is now /posts/untitled.",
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
