"""The verifier that keeps private keys, providers' tokens and filled-in `.env` files off the board's branch.

No finding is ever quoted. `board/logs.py` and `workspace/hiding.py` keep secrets out of logs and authors' reports.
"""

import itertools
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

_PIECE = 1 << 18  # Bytes.
_MOST_AT_ONCE = 1000  # Of the secrets in one file, and in one search of the base.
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

    @property
    def is_key_for_tests(self) -> bool:
        """Whether it is a private key among the tests. Such a key must be a real one, so it cannot look made up."""
        return self.kind == "a private key" and (is_test_file(self.path) or bool(_FIXTURE.search(self.path)))

    def __str__(self) -> str:
        return credentials.hidden(f"{self.kind} in {readable(self.path)}")


async def refuse_secrets(submission: Submission) -> Verdict:
    """Object to a commit that adds a secret. A private key among the tests is only reported."""
    findings = await in_thread(secrets_added, await submission.files())
    if for_tests := [str(each) for each in findings if each.is_key_for_tests]:
        summary = f"it adds what is taken for a test's dummy: {listed(for_tests)}"
        submission.evidence.append(Evidence("dummy key", summary, is_warning=True))
    if not (secrets := [str(each) for each in findings if not each.is_key_for_tests]):
        return Pass()
    why = (
        f"It adds a secret: {listed(secrets, 50)}. Take that out, or have git ignore the file and run "
        "`git rm --cached` on it. Read such values from the environment. A key in a test or an example must be "
        "plainly made up, with DUMMY in it. Do not repeat a secret in your report."
    )
    return Objection("secret", f"it adds a secret: {listed(secrets)}", prompts.sent_back(submission.task.spec, why))


def secrets_added(files: ChangedFiles) -> list[Finding]:
    """Return each kind of secret that each file brings into the project. One that is moved or copied is not new."""
    unchecked, new = (each for file in files.written for each in _found_in(files, file)), set[Finding]()
    while batch := list(itertools.islice(unchecked, _MOST_AT_ONCE)):
        known = files.found_in_base({piece for _, pieces in batch for piece in pieces})
        new.update(finding for finding, pieces in batch if not (pieces and known.issuperset(pieces)))
    return sorted(new)


def _found_in(files: ChangedFiles, file: Difference) -> Iterator[tuple[Finding, list[str]]]:
    """Yield a file's secrets, each with its pieces. If the project has all of those already, the secret is its own."""
    with files.open_new(file) as content:
        found = _credentials_in(content, file.path)
        if credentials.is_env_file(file.path) and not files.is_moved(file):
            found = itertools.chain(found, _secret_settings_in(content, file, _old_secrets_in(files, file)))
        yield from ((Finding(file.path, kind), pieces) for kind, pieces in itertools.islice(found, _MOST_AT_ONCE))
        if next(found, None):  # What is not searched cannot be excused.
            yield Finding(file.path, "more keys than can be checked"), []


def _is_example(path: str) -> bool:
    return is_test_file(path) or bool(_EXAMPLE.search(path) or _FIXTURE.search(path))


def _credentials_in(content: IO[bytes], path: str) -> Iterator[tuple[str, list[str]]]:
    """Search a file of any size, with lines of any length, a piece at a time."""
    seen, carried = set[str](), ""
    while piece := content.read(_PIECE):
        text = carried + piece.replace(b"\0", b"").decode("latin-1")  # Without its zeros, UTF-16 reads as ASCII.
        for each in credentials.found_in(text):
            made_up = _MADE_UP_KEY if each.kind == "a private key" else _MADE_UP
            if each.body not in seen and not (_is_example(path) and made_up.search(each.body)):
                seen.add(each.body)
                yield each.kind, each.pieces
        carried = text[-credentials.LONGEST :]


def _old_secrets_in(files: ChangedFiles, file: Difference) -> set[str]:
    """Return the secrets that an `.env` file had. A search of the base finds them only if it is in UTF-8."""
    (texts,) = files.texts([file]) if file.old.is_file else [None]
    old = texts.old.replace("\0", "").replace("\N{REPLACEMENT CHARACTER}", "") if texts else ""
    return {each.secret for each in credentials.settings_in(old)}


def _secret_settings_in(content: IO[bytes], file: Difference, old: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the new secrets of an `.env` file. In a new one of a kind that is never shared, any value counts."""
    is_example, is_personal = _is_example(file.path), _PERSONAL_ENV_FILE.fullmatch(posixpath.basename(file.path))
    content.seek(0)
    while lines := content.read(_PIECE) + content.readline(credentials.LONGEST):
        settings = credentials.settings_in(lines.replace(b"\0", b"").decode(errors="ignore"))
        if settings and is_personal and not (is_example or file.old.exists):
            yield "values", []
            return
        for secret in filter(None, (each.secret for each in settings if each.secret not in old)):
            if not is_example or (_RANDOM_VALUE.fullmatch(secret) and not _MADE_UP.search(secret)):
                yield "a password or key", [secret]
