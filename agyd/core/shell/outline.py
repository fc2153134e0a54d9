"""This module finds the parts of a bash script: its statements, their pipelines, and the stages of those.

An outline says where each part begins and ends, and does not look into words. tree-sitter-bash would not do, because
it misreads valid scripts in silence: it joins some lines that follow a pipeline, and splits `! { a; b; }`.
"""

import dataclasses
import os
import re
import shlex
from typing import Literal

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|&(?!>)|[;|()\n]")
_PLAIN_WORD = re.compile(r"[^ \t\n;&|()<>]+")
_REDIRECTION = re.compile(r"\d*(?:<<<|<<-?|&>>?|[<>]&|>\||>>|<>|[<>](?!\())")
_FUNCTION_HEAD = re.compile(r"function[ \t]+[^\s(]+(?:[ \t]*\([ \t]*\))?|[\w:.-]+[ \t]*\([ \t]*\)")
_LITERAL = re.compile(r"'[^']*'|\$'(?:\\.|[^'\\])*'", re.DOTALL)
_ESCAPE_OR_BACKTICKS = re.compile(r"\\.|`(?:\\.|[^`\\])*`", re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+\+?=")
# `$(<file)` prints the file only if that is all it has. After a here-document in a `$(...)`, bash 5.2 loses a `;`.
_FRAGILE_SUBSTITUTION = re.compile(r"^\$\(\s*<|(?<!<)<<(?!<)")
_ENDLESS_HEREDOC = "a here-document never ends. Put its closing word alone on a line, unindented"
_ENDS_OF_A_CASE = (";;", ";&", ";;&", "esac")


@dataclasses.dataclass
class Substitution:
    """A `$(...)`, or a command between backticks."""

    start: int
    end: int
    statements: list["Statement"] | None  # None where nothing can be inserted, as between backticks.


@dataclasses.dataclass
class Stage:
    """One command of a pipeline: a simple one, or a compound one such as a loop."""

    kind: Literal["simple", "compound", "function"]
    start: int
    end: int
    words: list[str]  # Of a compound command, only its keyword.
    bodies: list[list["Statement"]]  # What a compound command or a function runs.
    conditions: list[list["Statement"]]  # What an `if`, `while` or `until` asks.
    substitutions: list[Substitution]  # Those among its own words, such as the list of a `for`.

    @property
    def command(self) -> list[str]:
        """Its words, without assignments."""
        return [word for word in self.words if not _ASSIGNMENT.match(word)]

    @property
    def name(self) -> str:
        """The program or keyword that it runs. An assignment has none, and `git grep` counts as `grep`."""
        words = self.command
        if words[:2] == ["git", "grep"]:
            return "grep"
        return os.path.basename(words[0]) if words else ""


@dataclasses.dataclass
class Pipeline:
    """Stages that are joined by `|`."""

    joined_by: str  # The `&&` or `||` before it. The first pipeline of a statement has none.
    start: int
    is_negated: bool
    stages: list[Stage]


@dataclasses.dataclass
class Statement:
    """Pipelines that are joined by `&&` and `||`."""

    pipelines: list[Pipeline]
    ends_line: bool
    after_ampersand: int | None  # Where its `&` ends, if it runs in the background.

    @property
    def start(self) -> int:
        return self.pipelines[0].start

    @property
    def end(self) -> int:
        return self.pipelines[-1].stages[-1].end


def outline(script: str) -> list[Statement]:
    """Return the script's statements, or raise ValueError with the line that cannot be read."""
    try:
        return _Reader(script).script()
    except RecursionError:
        raise ValueError("the command is nested too deeply") from None


class _Reader:
    """Reads a script from left to right. Each method consumes the construct that it is named after."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._at = 0
        self._open_heredocs: list[re.Pattern[str]] = []  # For each, what its last line looks like.
        self._substitutions: list[Substitution] = []  # Of the stage that is being read.

    def script(self) -> list[Statement]:
        statements = self._block("")
        if self._open_heredocs:
            raise self._error(_ENDLESS_HEREDOC)
        return statements

    def _block(self, *closers: str) -> list[Statement]:
        """Read statements up to one of `closers`, which is left unread."""
        statements = []
        while self._peek_past_newlines() not in closers:
            statements.append(self._statement())
        return statements

    def _statement(self) -> Statement:
        pipelines = [self._pipeline("")]
        while joined_by := self._take("&&", "||"):
            pipelines.append(self._pipeline(joined_by))
        after_ampersand = self._at if self._take(";", "&") == "&" else None
        return Statement(pipelines, self._peek() == "\n", after_ampersand)

    def _pipeline(self, joined_by: str) -> Pipeline:
        self._peek_past_newlines()
        start, is_negated = self._at, False
        while prefix := self._take("!", "time"):
            if prefix == "!":
                is_negated = not is_negated
            else:
                self._take("-p")
        stages = [self._stage()]
        while self._take("|", "|&"):
            stages.append(self._stage())
        return Pipeline(joined_by, start, is_negated, stages)

    def _stage(self) -> Stage:
        keyword, start = self._peek_past_newlines(), self._at
        if head := _FUNCTION_HEAD.match(self._script, start):
            self._at = head.end()
            body = self._stage()
            return Stage("function", start, body.end, [], body.bodies, body.conditions, [])
        outer, self._substitutions = self._substitutions, []
        if keyword in ("[[", "(", "{", "if", "while", "until", "for", "select", "case"):
            if self._script.startswith("((", start):
                keyword = "(("
            bodies, conditions = self._compound(keyword)
            _, end = self._words()  # Its redirections.
            stage = Stage("compound", start, end, [keyword], bodies, conditions, self._substitutions)
        else:
            words, end = self._words()
            if not words:
                raise self._error(f"`{keyword}` is not expected here" if keyword else "the command ends too early")
            stage = Stage("simple", start, end, words, [], [], self._substitutions)
        self._substitutions = outer
        return stage

    def _compound(self, keyword: str) -> tuple[list[list[Statement]], list[list[Statement]]]:
        """Return its bodies and its conditions."""
        if keyword == "((":
            self._brackets()
            return [], []
        self._take(keyword)
        match keyword:
            case "[[":
                while not self._take("]]"):
                    self._token()
                return [], []
            case "(" | "{":
                return [self._closed_block(")" if keyword == "(" else "}")], []
            case "if":
                return self._branches()
            case "while" | "until":
                condition = self._closed_block("do")
                return [self._closed_block("done")], [condition]
            case "case":
                return self._cases(), []
        self._loop_head()
        return [self._closed_block("done")], []

    def _closed_block(self, closer: str) -> list[Statement]:
        statements = self._block(closer)
        self._take(closer)
        return statements

    def _branches(self) -> tuple[list[list[Statement]], list[list[Statement]]]:
        bodies, conditions, keyword = [], [], "if"
        while keyword != "fi":
            if keyword != "else":
                conditions.append(self._closed_block("then"))
            bodies.append(self._block("elif", "else", "fi"))
            keyword = self._take("elif", "else", "fi")
        return bodies, conditions

    def _loop_head(self) -> None:
        if self._peek() == "(":
            self._brackets()
        else:
            self._word()
        if self._peek_past_newlines() == "in":
            self._words()
        self._take(";")
        self._peek_past_newlines()
        if not self._take("do"):
            raise self._error("the loop has no `do`")

    def _cases(self) -> list[list[Statement]]:
        bodies = []
        while not self._take("in"):
            self._token()
        while self._peek_past_newlines() != "esac":
            while not self._take(")"):
                self._token()
            bodies.append(self._block(*_ENDS_OF_A_CASE))
            self._take(";;", ";&", ";;&")
        self._take("esac")
        return bodies

    def _words(self) -> tuple[list[str], int]:
        """Read words and redirections up to the next operator. Return them, and where the last one ends."""
        words, end = [], self._at
        while self._peek() and not _OPERATOR.match(self._script, self._at):
            words.append(self._redirection() or self._word())
            end = self._at
        return words, end

    def _redirection(self) -> str:
        if not (found := _REDIRECTION.match(self._script, self._at)):
            return ""
        self._at = found.end()
        self._peek()
        operator, target = found[0].lstrip("0123456789"), self._word()
        if operator in ("<<", "<<-"):
            indent = r"\t*" if operator == "<<-" else ""
            delimiter = re.escape("".join(shlex.split(target)))
            self._open_heredocs.append(re.compile(rf"^{indent}{delimiter}(\n|\Z)", re.MULTILINE))
        return found[0] + target

    def _word(self) -> str:
        start = self._at
        while self._at < len(self._script):
            character = self._script[self._at]
            if self._script.startswith(("<(", ">("), self._at):
                self._at += 2
                self._closed_block(")")
            elif character == "(" and self._at > start and self._script[self._at - 1] in "=?*+@!":
                self._brackets()  # An array, or an extended pattern.
            elif _PLAIN_WORD.match(character):
                self._piece()
            else:
                break
        return self._script[start : self._at]

    def _piece(self, *, is_quoted: bool = False) -> None:
        """Read one character of a word, or all of the quotation or expansion that begins with it."""
        script, at = self._script, self._at
        if at >= len(script):
            raise self._error("a quotation or a bracket is never closed")
        if found := _ESCAPE_OR_BACKTICKS.match(script, at) or (not is_quoted and _LITERAL.match(script, at)):
            self._at = found.end()
            if script[at] == "`":
                self._substitutions.append(Substitution(at, self._at, None))
        elif script[at] == '"':
            self._at += 1
            while not script.startswith('"', self._at):
                self._piece(is_quoted=True)
            self._at += 1
        elif script.startswith("$((", at):
            self._at += 1
            self._brackets()
        elif script.startswith("$(", at):
            self._at += 2
            statements = self._closed_block(")")
            is_fragile = _FRAGILE_SUBSTITUTION.search(script[at : self._at])
            self._substitutions.append(Substitution(at, self._at, None if is_fragile else statements))
        elif script.startswith("${", at):
            self._at += 2
            while not script.startswith("}", self._at):
                self._piece()
            self._at += 1
        else:
            self._at += 1

    def _brackets(self) -> None:
        self._at += 1
        while not self._script.startswith(")", self._at):
            if self._script.startswith("(", self._at):
                self._brackets()
            elif self._script.startswith((" #", "\t#", "\n#"), self._at):
                self._at += 1
                self._peek()  # A comment in an array.
            else:
                self._piece()
        self._at += 1

    def _token(self) -> None:
        """Read one word or one operator, whichever is next."""
        if not self._peek_past_newlines():
            raise self._error("the command ends too early")
        if not self._word():
            self._at += 1

    def _take(self, *wanted: str) -> str:
        """Read the next token and return it, but only if it is one of these."""
        if (token := self._peek()) not in wanted:
            return ""
        self._at += len(token)
        return token

    def _peek(self) -> str:
        """Pass over blanks and a comment, and return the next operator or the start of the next word."""
        if blanks := _BLANKS.match(self._script, self._at):
            self._at = blanks.end()
        found = _OPERATOR.match(self._script, self._at) or _PLAIN_WORD.match(self._script, self._at)
        return found[0] if found else self._script[self._at : self._at + 1]

    def _peek_past_newlines(self) -> str:
        while self._take("\n"):
            while self._open_heredocs:
                if not (last_line := self._open_heredocs.pop(0).search(self._script, self._at)):
                    raise self._error(_ENDLESS_HEREDOC)
                self._at = last_line.end()
        return self._peek()

    def _error(self, problem: str) -> ValueError:
        line = self._script.count("\n", 0, self._at) + 1
        return ValueError(f"line {line}: {problem}")
