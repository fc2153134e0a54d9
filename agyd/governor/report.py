"""This module answers `agyctl governor report`, `explain` and `reset`."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from agyd.agents.agy import hooks, tools
from agyd.core.calls import Call
from agyd.governor.service import Governor
from agyd.governor.verdict import session_in
from agyd.ledger import Ledger, Reader
from agyd.protocol import governor as wire
from agyd.protocol.base import USER
from agyd.protocol.errors import BadInput, NotFound
from agyd.text import one_line

_FOR_TARGET = "(?1 IS NULL OR session = ?1 OR conversation = ?1)"
# The bytes that a decision kept out of the history count again at each later request. Each call is followed by one.
_SUMS = f"""
    SELECT decision, rules, observed, would, count(*) AS calls, total(held_seconds) AS held_seconds,
        sum(max(saved_bytes, 0)) AS saved_bytes,
        sum(saved_bytes * later + spared_requests * request_bytes) AS net_bytes,
        sum(would_save_bytes * later + would_spare_requests * request_bytes) AS would_net_bytes,
        sum(max(spared_requests, 0)) AS spared_requests,
        sum(max(-spared_requests, 0)) AS caused_requests,
        sum(max(-spared_requests, 0) * request_bytes) AS caused_bytes
    FROM (
        SELECT *, row_number() OVER (PARTITION BY conversation ORDER BY id DESC) AS later
        FROM decisions WHERE {_FOR_TARGET}
    )
    GROUP BY decision, rules, observed, would ORDER BY calls DESC
"""
_OVERVIEW_LOOKS_AT = 200
_OVERVIEW_SHOWS = 5


class _Sum(wire.Tally, frozen=True, kw_only=True):
    held_seconds: float
    spared_requests: int
    caused_requests: int
    caused_bytes: int


def recent_decisions(reader: Reader, count: int) -> list[wire.Decision]:
    """Return a few of the latest holds and refusals for an overview, with a session's like ones folded into one."""
    sql = """
        SELECT *, max(id), count(*) AS times
        FROM (SELECT * FROM decisions WHERE decision IN ('hold', 'deny', 'ask') ORDER BY id DESC LIMIT ?)
        GROUP BY session, decision, rules ORDER BY max(id) DESC LIMIT ?
    """
    return reader.all(wire.Decision, sql, _OVERVIEW_LOOKS_AT, min(count, _OVERVIEW_SHOWS))[::-1]


class Reports:
    """Handles the requests that read the governor's decisions, try a call on it, or clear its strikes."""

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
            of_note = "(reason != '' OR observed != '[]')"
            sql = f"SELECT * FROM decisions WHERE {of_note} AND {_FOR_TARGET} ORDER BY id DESC LIMIT ?2"
            recent = reader.all(wire.Decision, sql, request.target, request.last)
            return reader.all(_Sum, _SUMS, request.target), recent[::-1]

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
            denial_bytes=sum(each.caused_bytes for each in sums if each.decision in ("deny", "ask")),
            tallies=msgspec.convert(msgspec.to_builtins(sums), list[wire.Tally]),
            recent=recent,
            net_bytes=sum(each.net_bytes for each in sums),
            spared_requests=sum(each.spared_requests for each in sums),
            caused_requests=sum(each.caused_requests for each in sums),
            would_net_bytes=sum(each.would_net_bytes for each in sums),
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
            verdict.reason or (verdict.would.reason if verdict.would else ""),
            verdict.changes,
            verdict.would.decision if verdict.would else "",
        )

    async def reset(self, request: wire.ResetGovernor, call: Call) -> wire.StrikesCleared:
        """Clear the target's strikes. With no target, an agent clears its own, and a person everyone's."""
        conversations = await self._conversations(request.target or (None if call.session == USER else call.session))
        before = [await self._governor.update(each, lambda state: replace(state, strikes=0)) for each in conversations]
        await self._ledger.synced()
        return wire.StrikesCleared(sum(state.strikes > 0 for state in before), sum(state.strikes for state in before))
