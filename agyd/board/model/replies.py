"""Reading the words that the board asks authors, reviewers and the user to put in their replies."""

import re
from typing import Literal, NamedTuple, cast

Status = Literal["done", "partial", "blocked"]

_MARKS = r"[\s*_`\"']*"  # Emphasis and quotes, as models add them.
_LINE_START = r"(?:[#+-]+\s)?"  # A heading or a bullet.
# `done` must end the line, since "done, except..." is no such claim. The others may go on to say why.
_STATUS = re.compile(
    rf"(?:^\s*{_LINE_START}|(?<=[.!?])\s){_MARKS}status{_MARKS}:{_MARKS}"
    rf"(?:(done)\W*$|(partial|blocked)(?![a-z]){_MARKS})",
    re.IGNORECASE,
)
_VERDICT = re.compile(
    rf"{_LINE_START}{_MARKS}verdict{_MARKS}:{_MARKS}(approve|revise){_MARKS}\.?{_MARKS}", re.IGNORECASE
)
_LABELLED = r"^[ \t]*(?:[#+-]+ )?[*_`]*{}[*_`]*:(?:[*_]+ )?[ \t]*(\S.*)$"
_SUBJECT = re.compile(_LABELLED.format("subject"), re.IGNORECASE | re.MULTILINE)
_CAVEAT = re.compile(_LABELLED.format("caveats?"), re.IGNORECASE | re.MULTILINE)
_NOTHING = re.compile(r"\W*(none|n/a|no caveats?)\W*", re.IGNORECASE)
_YES = re.compile(r"\W*(yes|go ahead|allow(ed)?|i allow|you may|you can edit)\b", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(r"\b(no|not|never|dont|without|skip|leave)\b|n['\u2019]t\b", re.IGNORECASE)
_END_OF_SENTENCE = re.compile(r"[.!?]\s|\n")
_LONGEST_LAST_LINE = 2000
# The words with which GitHub, GitLab or Gitea act on an issue, and each way of naming one.
_CLOSES_AN_ISSUE = re.compile(
    r"""(\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|(?:implement|reopen)(?:s|ed|ing)?)[\s:*_]*(?:issues?\s+)?)
        ((?:(?<=[\s:*_])[\w./-]+)?[\#!]\d+ | GH-\d+ | https?://\S+/(?:issues|pulls?)/\d+)""",
    re.IGNORECASE | re.VERBOSE,
)


class Ending(NamedTuple):
    """How an author says that its turn ended."""

    status: Status | None
    report: str  # The reply without the status.


def ending_of(reply: str) -> Ending:
    """Read the status from the last line of a reply. One that is quoted, or is in mid-sentence, does not count."""
    text = reply.strip()
    before, _, last = text.removesuffix("\n```").rstrip().rpartition("\n")
    is_readable = len(last) <= _LONGEST_LAST_LINE and not last.lstrip().startswith(">")
    if not (is_readable and (found := _STATUS.search(last))):
        return Ending(None, text)
    if text.endswith("```"):  # The status has a fence of its own.
        before = before.rstrip().removesuffix("```")
    why = last[found.end() :].lstrip("-\N{EM DASH}:.,; ")
    rest = f"{last[: found.start()]} {why}".strip()
    report = f"{before}\n{rest}".strip()
    return Ending(cast(Status, (found[1] or found[2]).lower()), report)


def subject_and_body(report: str) -> tuple[str, str]:
    """Split a report into the commit subject that it proposes, which may be empty, and the rest."""
    if (found := _SUBJECT.search(report)) is None:
        return "", report
    return found[1].strip("*` \t"), (report[: found.start()] + report[found.end() :]).strip()


def closing_no_issue(text: str) -> str:
    """Turn `Fixes #9` into `Fixes (see #9)`, which a forge links to the issue and does not act on."""
    return _CLOSES_AN_ISSUE.sub(r"\1(see \2)", text)


def caveats_in(report: str) -> list[str]:
    """Return what the author has marked as a caveat."""
    return [each.strip() for each in dict.fromkeys(_CAVEAT.findall(report)) if not _NOTHING.fullmatch(each)]


def approves(reply: str) -> bool | None:
    """Return the review's verdict, or None. Only a whole last line counts, so a quotation or a denial is no verdict."""
    found = _VERDICT.fullmatch(reply.strip().rpartition("\n")[2][:200])
    return found[1].lower() == "approve" if found else None


def says_yes(answer: str) -> bool:
    """Return whether an answer begins with a yes, which the rest of that sentence does not take back."""
    sentence = _END_OF_SENTENCE.split(answer.strip(), maxsplit=1)[0]
    return bool(_YES.match(sentence)) and not _SECOND_THOUGHT.search(sentence)


def tagged(reply: str, tag: str) -> str | None:
    """Return the last text between `<tag>` and `</tag>`, without any code fence around it.

    A tag that begins a line is preferred, since the text itself may mention the tag.
    """
    body, closing, _ = reply.rpartition(f"</{tag}>")
    starts = list(re.finditer(rf"(?m)^<{tag}>", body)) or list(re.finditer(f"<{tag}>", body))
    if not (closing and starts):
        return None
    text = body[starts[-1].end() :].strip()
    return fenced[2].strip() if (fenced := re.fullmatch(r"(`{3,})\w*\n(.*)\n\1", text, re.DOTALL)) else text
