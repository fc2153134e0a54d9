"""This module answers `agyctl turns`: what has been done, what has failed and what is waiting, with totals."""

import time

from msgspec.structs import replace

from agyd.ledger import Reader
from agyd.protocol.workers import History, ListTurns, Move, Turn
from agyd.workers.outcome import next_step
from agyd.workers.records import totals_of, turns_that_hold

_MOST_TURNS = 1000
_ROWS = """
    SELECT turns.id, name AS worker, origin, sender, substr(prompt, 1, 200) AS prompt, turns.state, queued_at,
        started_at, ended_at, substr(reply, 1, 200) AS reply, reason, substr(detail, 1, 500) AS detail, turns.tokens,
        turns.cost_usd, turns.known_cost_usd, changed_files, changed_files_left_out, shared_with,
        iif(ended_at, turns.agent, workers.agent) AS agent, conversation_id
    FROM turns JOIN workers ON workers.id = worker_id
"""


def read(request: ListTurns, reader: Reader) -> History:
    """Return the turns that the request asks for. This may take long, so run it through `Ledger.scan`."""
    conditions, values = ["reason IS NOT NULL" if request.failed else "1"], list[object]()
    if request.name is not None:
        conditions.append("worker_id IN (SELECT id FROM workers WHERE name = ?)")
        values.append(request.name)
    if request.since is not None:
        conditions.append("(ended_at IS NULL OR ended_at >= ?)")
        values.append(time.time() - request.since)
    condition = " AND ".join(conditions)
    sql = f"{_ROWS} WHERE {condition} ORDER BY turns.id DESC LIMIT ?"
    turns = reader.all(Turn, sql, *values, min(request.last, _MOST_TURNS))[::-1]
    moves = reader.all(Move, "SELECT * FROM moves WHERE turn >= ? ORDER BY id", turns[0].id) if turns else []
    totals, holding = totals_of(reader, condition, *values), turns_that_hold(reader)
    return History([_completed(turn, moves, holding) for turn in turns], totals, max(totals.turns - len(turns), 0))


def _completed(turn: Turn, moves: list[Move], holding: list[int]) -> Turn:
    advice = next_step(turn, holds_queue=turn.id in holding)
    return replace(turn, next_step=advice, moves=[move for move in moves if move.turn == turn.id])
