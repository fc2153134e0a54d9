"""This module runs OpenCode, and reads its log and its database for what it leaves out of the protocol."""

import contextlib
import itertools
import re
import shlex
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agyd.agents import dialogue as facts
from agyd.agents import provider_errors
from agyd.agents.acp.agent import AcpAgent
from agyd.agents.acp.dialogue import AcpDialogue
from agyd.agents.acp.messages import Update
from agyd.agents.base import Command, Start
from agyd.agents.dialogue import Dialogue, Fact, Failure, PromptContext
from agyd.agents.rpc import Error
from agyd.agents.transcripts import RecordedReply, Transcript
from agyd.agents.usage import Usage
from agyd.core.paths import home_of, xdg_folder
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env

_LOG_ERRORS = ("--print-logs", "--log-level=ERROR")
# `small=true` marks a side call, such as the one for a session's title.
_MODEL_ERROR = re.compile(r'message="stream error".* small=false .*error\.error="?(?:AI_\w+: )?(.*?)"?$')
_LONGEST_QUERY = 1.0  # In seconds. The agent can write to the database, so it must not be able to stall the daemon.

_CALLS = """
WITH RECURSIVE family(id) AS (SELECT :session UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
SELECT id, session_id, data FROM message
WHERE session_id IN family AND time_created > :mark AND json_extract(data, '$.role') = 'assistant'
ORDER BY time_created, id
"""
# It gives a row even for a message with no text, so that none means that the database could not be read.
_TEXTS = """
SELECT json_extract(part.data, '$.text') FROM message LEFT JOIN part
ON message_id = message.id AND json_extract(part.data, '$.type') = 'text' AND json_extract(part.data, '$.time.end')
WHERE message.id = :message
ORDER BY part.id
"""


class OpenCode(AcpAgent):
    """Runs OpenCode as a worker's agent."""

    def command(self, start: Start) -> Command:
        program = start.program if "acp" in start.program else [*start.program, "acp"]
        return Command([*program, *_LOG_ERRORS, *start.options.extra], start.options.cwd)

    def access(self, confinement: Confinement, env: Env, folder: Path) -> AgentAccess:
        """Return the folders of OpenCode's data and settings, which it needs when it is confined."""
        data = str(_data_folder(env))
        settings = str((xdg_folder(env, "XDG_CONFIG_HOME") or home_of(env) / ".config") / "opencode")
        return AgentAccess(
            read=[settings],
            write=[data],
            made=[f"{data}/tool-output"],
            shown=[f"{data}/tool-output"],
            links={".local/share/opencode": data, ".config/opencode": settings},
        )

    def dialogue(self, prompt_context: PromptContext) -> Dialogue:
        return OpenCodeDialogue(prompt_context)

    def resume_command(self, program: Sequence[str], conversation: str) -> str:
        return shlex.join([*itertools.takewhile(lambda word: word != "acp", program), "--session", conversation])

    def transcript(self, conversation: str, env: Env) -> Transcript:
        return OpenCodeTranscript(_data_folder(env) / (env.get("OPENCODE_DB") or "opencode.db"), conversation)


def _data_folder(env: Env) -> Path:
    return (xdg_folder(env, "XDG_DATA_HOME") or home_of(env) / ".local/share") / "opencode"


class OpenCodeDialogue(AcpDialogue):
    """Follows the protocol and OpenCode's log too, since only the log shows that a failed model call is retried."""

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._used_up_quota: Failure | None = None

    def follow(self, update: Update) -> list[Fact]:
        """Leave out its report of usage, which comes only at the end of a turn and omits subagents."""
        return self.updates.take(update)

    def on_error(self, method: str, error: Error) -> list[Fact]:
        if method == "session/load" and error.data == {"service": "session"}:  # All that it says of an unknown one.
            return [facts.UnknownConversation()]
        return super().on_error(method, error)

    def take_stderr(self, line: str) -> list[Fact]:
        if not (self.prompted and (found := _MODEL_ERROR.search(line))):
            return []
        failure = provider_errors.diagnose(found[1][:2000])
        if not failure.holds:
            return [facts.Step(None, failure.words, retry=True)]
        self._used_up_quota = failure
        return [*self.interruption()]

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._used_up_quota or super().failure(stderr)


class _Cache(msgspec.Struct, frozen=True):
    read: int = 0
    write: int = 0


class _Tokens(msgspec.Struct, frozen=True):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: _Cache = _Cache()


class _Message(msgspec.Struct):
    model: str | None = msgspec.field(default=None, name="modelID")
    tokens: _Tokens = _Tokens()
    cost: float = 0
    finish: str | None = None


class OpenCodeTranscript(Transcript):
    """Reads a session's rows in OpenCode's database. A mark is the time of the latest row, in milliseconds.

    Over the protocol it gives the tokens of a turn's last call alone, runs the text of a broken stream into that of
    the retry, and calls an answer finished when it was cut off.
    """

    has_silent_subagents = True

    def __init__(self, database: Path, session: str) -> None:
        self._database = database
        self._session = session

    def mark(self) -> int:
        rows = self._query("SELECT CAST(max(time_created) AS INTEGER) FROM message WHERE session_id = :session")
        if not rows and self._database.is_file():  # It cannot be read just now, and 0 would count old calls again.
            return int(time.time() * 1000)
        return (rows and rows[0][0]) or 0

    def calls_since(self, mark: int) -> list[Usage]:
        calls = (
            Usage(
                id,
                message.model,
                input=message.tokens.input,
                cached_input=message.tokens.cache.read,
                cache_write=message.tokens.cache.write,
                output=message.tokens.output + message.tokens.reasoning,
                cost_usd=message.cost or None,  # It gives 0 for a model whose price it does not know.
                shows_context=session == self._session,
            )
            for id, session, message in self._messages_since(mark)
        )
        return [call for call in calls if call.tokens]

    def reply_since(self, mark: int) -> RecordedReply | None:
        own = [(id, message) for id, session, message in self._messages_since(mark) if session == self._session]
        if not own:
            return None
        id, last = own[-1]
        if last.finish not in ("stop", "length") or not (rows := self._query(_TEXTS, message=id)):
            return None
        return RecordedReply("".join(str(piece or "") for (piece,) in rows), is_cut_off=last.finish == "length")

    def _messages_since(self, mark: int) -> list[tuple[str, str, _Message]]:
        """Return the id, session and content of each of the model's messages, subagents' included."""
        messages = []
        for id, session, data in self._query(_CALLS, mark=mark):
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                messages.append((id, session, msgspec.json.decode(data, type=_Message)))
        return messages

    def _query(self, sql: str, **values: object) -> list[Any]:
        if not self._database.is_file():
            return []
        give_up_at = time.monotonic() + _LONGEST_QUERY
        address = f"{self._database.absolute().as_uri()}?mode=ro"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True, timeout=_LONGEST_QUERY)) as database:
                database.set_progress_handler(lambda: time.monotonic() > give_up_at, 10_000)
                return database.execute(sql, {"session": self._session, **values}).fetchall()
        except sqlite3.Error:
            return []
