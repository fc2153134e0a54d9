"""`governor report`, `explain` and `reset`."""

import re
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from agyd.agents.agy import hooks, tools
from agyd.core.calls import Call
from agyd.governor.service import Governor
from agyd.governor.verdict import Session
from agyd.ledger import Ledger, Reader
from agyd.protocol import governor as wire
from agyd.protocol.base import USER
from agyd.protocol.errors import BadInput, NotFound
from agyd.protocol.policy import Profile
from agyd.text import one_line

_FOR_TARGET = "(?1 IS NULL OR session = ?1 OR conversation = ?1)"


class _Sum(wire.Tally, frozen=True):
    held_seconds: float
    denial_bytes: int


def session_in(env: Mapping[str, str], profile: Profile) -> Session:
    """An interactive session with this environment."""
    return Session(
        profile=profile,
        path=env.get("PATH", ""),
        home=env.get("HOME", ""),
        config_home=env.get("XDG_CONFIG_HOME", ""),
    )


def recent_decisions(reader: Reader, count: int, target: str | None = None) -> list[wire.Decision]:
    """Plain passes are left out."""
    of_note = "(reason != '' OR observed != '[]')"
    sql = f"SELECT * FROM decisions WHERE {of_note} AND {_FOR_TARGET} ORDER BY id DESC LIMIT ?2"
    return reader.all(wire.Decision, sql, target, count)[::-1]


class Reports:
    def __init__(self, ledger: Ledger, governor: Governor, is_known: Callable[[str], bool]) -> None:
        self._ledger = ledger
        self._governor = governor
        self._is_known = is_known

    async def _conversations(self, target: str | None) -> list[str]:
        sql = f"SELECT DISTINCT conversation FROM decisions WHERE {_FOR_TARGET}"
        found = await self._ledger.scan(lambda reader: reader.column(sql, target))
        if target and not found and not self._is_known(target):
            raise NotFound(
                f"no session or conversation is called {one_line(target, 80)!r}. `agyctl list` has the names."
            )
        return found

    async def report(self, request: wire.ReportGovernor, call: Call) -> wire.GovernorReport:
        def read(reader: Reader) -> tuple[list[_Sum], list[wire.Decision]]:
            sql = (
                "SELECT decision, rules, observed, count(*) AS calls, sum(saved_bytes) AS saved_bytes,"
                " sum(held_seconds) AS held_seconds, sum(denial_bytes) AS denial_bytes"
                f" FROM decisions WHERE {_FOR_TARGET} GROUP BY decision, rules, observed ORDER BY calls DESC"
            )
            return reader.all(_Sum, sql, request.target), recent_decisions(reader, request.last, request.target)

        await self._conversations(request.target)
        sums, recent = await self._ledger.scan(read)

        def calls(*decisions: str) -> int:
            return sum(each.calls for each in sums if each.decision in decisions)

        return wire.GovernorReport(
            passed=calls("pass"),
            rewritten=calls("rewrite"),
            held=calls("hold"),
            denied=calls("deny", "ask"),
            held_seconds=sum(each.held_seconds for each in sums),
            saved_bytes=sum(each.saved_bytes for each in sums),
            denial_bytes=sum(each.denial_bytes for each in sums),
            tallies=msgspec.convert(msgspec.to_builtins(sums), list[wire.Tally]),
            recent=recent,
        )

    async def explain(self, request: wire.Explain, call: Call) -> wire.Explanation:
        if not request.text.strip():
            raise BadInput("there is nothing to explain. Give a shell command, or a hook payload as JSON.")
        payload: hooks.Payload | None = tools.payload_for_command(request.text, call.caller.cwd)
        if re.match(r'\s*{\s*"\w+"\s*:', request.text):
            payload = hooks.decode_payload(request.text.encode())
        if payload is None or payload.tool_call is None:
            raise BadInput("that is not a PreToolUse payload. It must be JSON with conversationId and toolCall.")
        session = session_in(call.caller.env, request.profile or self._governor.settings.profile)
        session = replace(session, worker=request.worker, skips_permissions=request.worker)
        verdict, _ = await self._governor.consider(payload, session)
        return wire.Explanation(
            verdict.decision,
            session.profile,
            [*verdict.rules],
            [*verdict.observed],
            verdict.reason,
            verdict.changes,
        )

    async def reset(self, request: wire.ResetGovernor, call: Call) -> wire.StrikesCleared:
        """With no target: the caller's own strikes or, for a person, everyone's."""
        conversations = await self._conversations(request.target or (None if call.session == USER else call.session))
        before = [await self._governor.update(each, lambda state: replace(state, strikes=0)) for each in conversations]
        await self._ledger.synced()
        return wire.StrikesCleared(sum(state.strikes > 0 for state in before), sum(state.strikes for state in before))
