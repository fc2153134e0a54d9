"""Small projects for trying changes on, each with the tests of a different runner."""

import dataclasses
import shlex
import sys
import textwrap

from tests.benchmarks.histories import DOWNLOADS, must

RUNNERS = DOWNLOADS / "runners"
PYTHON = shlex.quote(sys.executable)
NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"  # Those of agyd's own tests would make each run slow.


@dataclasses.dataclass(frozen=True)
class Project:
    name: str
    gate: str
    files: dict[str, str]
    package: str = ""  # What npm must install for its gate.

    def text(self, path):
        return textwrap.dedent(self.files.get(path, ""))

    def download(self):
        """This is the one step that needs the network."""
        if self.package and not (RUNNERS / "node_modules" / self.name).exists():
            must(["npm", "install", "--prefix", RUNNERS, "--no-audit", self.package])


CALC = """\
    def add(a, b):
        return a + b


    def size(count):
        return f"{count // 1000} kB" if count >= 1000 else f"{count} B"
    """
SHARED = {".gitignore": "__pycache__/\n.pytest_cache/\n", "checks/export.sh": "set -e\ngrep -q export NOTES\n"}

PYTEST = Project(
    "pytest",
    "sh gate.sh",
    SHARED
    | {
        "gate.sh": f"{NO_PLUGINS} {PYTHON} -m pytest -q\n",
        "pytest.ini": "[pytest]\n",
        "calc.py": CALC,
        "tests/test_add.py": """\
            from calc import add


            def test_add():
                assert add(1, 2) == 3


            def test_zero():
                assert add(0, 0) == 0
            """,
        "tests/test_size.py": """\
            import pytest

            from calc import size


            @pytest.mark.parametrize(
                ("count", "expected"),
                [
                    (5, "5 B"),
                    (70, "70 B"),
                    (2000, "2 kB"),
                ],
            )
            def test_size(count, expected):
                assert size(count) == expected
            """,
    },
)

UNITTEST = Project(
    "unittest",
    f"{PYTHON} -m unittest",
    SHARED
    | {
        "calc.py": CALC,
        "test_add.py": """\
            import unittest

            from calc import add


            class Add(unittest.TestCase):
                def test_add(self):
                    self.assertEqual(add(1, 2), 3)

                def test_zero(self):
                    self.assertEqual(add(0, 0), 0)
            """,
        "test_size.py": """\
            import unittest

            from calc import size


            class Size(unittest.TestCase):
                def test_size(self):
                    self.assertEqual(size(2000), "2 kB")
            """,
    },
)

NODE = Project(
    "node",
    "npm test",
    SHARED
    | {
        "package.json": """\
            {
              "scripts": {
                "test": "node --test",
                "check-notes": "grep -q export NOTES"
              },
              "devDependencies": {}
            }
            """,
        ".npmrc": "update-notifier=false\n",
        "calc.js": """\
            exports.add = (a, b) => a + b;
            exports.size = (count) => (count >= 1000 ? `${count / 1000} kB` : `${count} B`);
            """,
        "add.test.js": """\
            const assert = require('node:assert');
            const { describe, test } = require('node:test');
            const { add } = require('./calc');

            describe('add', () => {
              test('sums two numbers', () => {
                assert.equal(add(1, 2), 3);
              });
            });

            test('keeps zero', () => {
              assert.equal(add(0, 0), 0);
            });
            """,
        "size.test.js": """\
            const assert = require('node:assert');
            const { test } = require('node:test');
            const { size } = require('./calc');

            const rows = [
              [5, '5 B'],
              [2000, '2 kB'],
            ];
            for (const [count, expected] of rows) {
              test(`writes ${count}`, () => {
                assert.equal(size(count), expected);
              });
            }
            """,
    },
)


def with_runner(name, version, options):
    """The Node project, for a runner that has `describe` and `it` as globals."""
    files = NODE.files | {"package.json": f'{{ "scripts": {{ "test": "{name} {options}" }} }}\n'}
    for path in ("add.test.js", "size.test.js"):
        lines = [line for line in NODE.text(path).splitlines(keepends=True) if "node:test" not in line]
        files[path] = "".join(lines).replace("test(", "it(")
    gate = f"PATH={shlex.quote(str(RUNNERS))}/node_modules/.bin:$PATH npm test"
    return Project(name, gate, files, f"{name}@{version}")


JEST = with_runner("jest", 29, "--runInBand")
VITEST = with_runner("vitest", 2, "run --globals")
MOCHA = with_runner("mocha", 10, "*.test.js")

CARGO = Project(
    "cargo",
    "cargo test --offline --lib",
    {
        ".gitignore": "target/\nCargo.lock\n",
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": """\
            pub fn add(a: u32, b: u32) -> u32 {
                a + b
            }

            #[cfg(test)]
            mod tests {
                use super::add;

                #[test]
                fn sums() {
                    assert_eq!(add(1, 2), 3);
                }
            }
            """,
    },
)
