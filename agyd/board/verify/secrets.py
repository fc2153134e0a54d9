"""The verifier that keeps private keys, providers' tokens and filled-in `.env` files off the board's branch.

No finding is ever quoted. `board/logs.py` and `workspace/local.py` keep secrets out of logs and authors' reports.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from agyd.board.model import prompts
from agyd.board.suite.sources import is_test_file
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.core import credentials
from agyd.core.threads import in_thread
from agyd.git.changed_files import ChangedFiles
from agyd.git.index import Difference
from agyd.git.runner import readable
from agyd.protocol.board import Evidence
from agyd.text import listed

_PIECE = 1 << 20  # Bytes.
_MOST_IN_A_FILE = 1000
_FIXTURE = re.compile(r"(?:^|/)_*(?:fixtures?|test[_-]?(?:data|fixtures|certs|keys))_*/", re.IGNORECASE)
_EXAMPLE = re.compile(
    r"""(?:^|/)(?:docs?|examples?|samples?)/ | \.(?:md|mdx|rst|adoc)$
      | [._-](?:example|sample|template|tmpl|tpl|dist|defaults?|test|testing|ci)(?:\.\w+)?$
      | (?:^|/)(?:example|sample|template|test)\.env$""",
    re.IGNORECASE | re.VERBOSE,
)
_MADE_UP = re.compile(r"dummy|fake|test|sample|mock|not.?(?:a.?)?real|invalid|secret|abcdef|123456|(.)\1{7}", re.I)
_MADE_UP_KEY = re.compile(r"DUMMY|FAKE|[Dd]ummy")  # A real private key is long enough to have any shorter word in it.
_PERSONAL_ENV_FILE = re.compile(r"\.env(?:\.(?:prod|production|staging|secrets?|bak|backup|old)|.*\.local)?", re.I)
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+/=]{20,}")


class Finding(NamedTuple):
    """A secret that a commit adds."""

    path: str
    kind: str
    pieces: list[str]  # If the project has all of these already, the secret is its own.

    @property
    def is_fixture(self) -> bool:
        """Whether it lies where projects keep the keys that they make for their tests."""
        return bool(_FIXTURE.search(self.path)) or (self.kind == "a private key" and is_test_file(self.path))

    def __str__(self) -> str:
        return credentials.hidden(f"{self.kind} in {readable(self.path)}")


async def refuse_secrets(submission: Submission) -> Verdict:
    """Object to a commit that adds a secret. One among the tests' fixtures is only reported."""
    findings = await in_thread(secrets_added, await submission.files())
    if fixtures := _described([each for each in findings if each.is_fixture]):
        summary = f"it adds what is taken for a test's dummy: {listed(fixtures)}"
        submission.evidence.append(Evidence("dummy key", summary, is_warning=True))
    if not (secrets := _described([each for each in findings if not each.is_fixture])):
        return Pass()
    why = (
        f"It adds a secret: {listed(secrets, 50)}. Take that out, or have git ignore the file and run "
        "`git rm --cached` on it. Read such values from the environment. A key in a test or an example must be "
        "plainly made up, with DUMMY in it. Do not repeat a secret in your report."
    )
    return Objection("secret", f"it adds a secret: {listed(secrets)}", prompts.sent_back(submission.task.spec, why))


def _described(findings: list[Finding]) -> list[str]:
    return list(dict.fromkeys(map(str, findings)))


def secrets_added(files: ChangedFiles) -> list[Finding]:
    """Return the secrets that a change brings into the project, which leaves out those that it moves or copies."""
    findings = [each for file in files.written for each in _new_in(files, file)]
    known = files.found_in_base({piece for each in findings for piece in each.pieces})
    return [each for each in findings if not (each.pieces and known.issuperset(each.pieces))]


def _new_in(files: ChangedFiles, file: Difference) -> list[Finding]:
    with files.open_new(file) as content:
        findings = list(_credentials_in(content, file.path))
    if credentials.is_env_file(file.path) and not files.is_moved(file):
        findings += _settings_added(files, file)
    return findings


def _is_example(path: str) -> bool:
    return is_test_file(path) or bool(_EXAMPLE.search(path))


def _credentials_in(content: IO[bytes], path: str) -> Iterator[Finding]:
    """Search a file of any size, with lines of any length, a piece at a time."""
    seen, carried = set[str](), ""
    while len(seen) < _MOST_IN_A_FILE and (piece := content.read(_PIECE)):
        text = carried + piece.replace(b"\0", b"").decode("latin-1")  # Without its zeros, UTF-16 reads as ASCII.
        for each in credentials.found_in(text):
            made_up = _MADE_UP_KEY if each.kind == "a private key" else _MADE_UP
            if each.body not in seen and not (_is_example(path) and made_up.search(each.body)):
                seen.add(each.body)
                yield Finding(path, each.kind, each.pieces)
        carried = text[-credentials.LONGEST :]
    if content.read(1):  # What is not searched cannot be excused.
        yield Finding(path, "more keys than can be checked", [])


def _settings_added(files: ChangedFiles, file: Difference) -> Iterator[Finding]:
    """Yield the secrets that an `.env` file gains. In a new one of a kind that is never shared, any value counts."""
    old, new = files.texts(file)
    before = credentials.settings_in(old)
    added = [each for each in credentials.settings_in(new) if each not in before]
    secrets = [each.secret for each in added if each.secret]
    if _is_example(file.path):
        secrets = [each for each in secrets if _RANDOM_VALUE.fullmatch(each) and not _MADE_UP.search(each)]
    elif added and not file.old.exists and _PERSONAL_ENV_FILE.fullmatch(posixpath.basename(file.path)):
        yield Finding(file.path, "values", [])
        return
    for secret in secrets:
        yield Finding(file.path, "a password or key", [secret])
