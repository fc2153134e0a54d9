"""This module hides keys, tokens and passwords in what a board's workers send, and in what is shown of their turns.

A board stops a task that adds a secret. Its author has still written the secret, and may repeat it. The ledger keeps
the turns as they were, since the board acts on them.
"""

from collections.abc import Iterable
from typing import Any, TypeGuard, TypeVar

import msgspec
from msgspec.structs import replace

from agyd.core import credentials
from agyd.core.calls import Call, Handler, MappedCall, Routes
from agyd.core.env_files import passwords_kept_in
from agyd.core.threads import in_thread
from agyd.protocol import workers as wire
from agyd.protocol.base import DAEMON, Reply, Request, reply_to
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.mesh import Post, Receipt, Send
from agyd.workers.records import Records, WorkerRow

T = TypeVar("T")

_WITH_WORKERS_WORDS = (wire.Turn, wire.Turns, wire.History, wire.Events, wire.Worker, wire.Workers, Overview, Receipt)
_STREAMING = (wire.ReadEvents, wire.Converse, WatchTeam)


def mail_without_secrets(text: str, sender: WorkerRow | None) -> str:
    """Return the text with what is surely a secret hidden, if a board's worker sends it. It blocks.

    Unlike what is only shown, mail is changed for good. So nothing is taken for a password because of its name alone.
    """
    if not _is_a_boards(sender):
        return text
    return credentials.hidden(text, passwords_kept_in(sender.setup.cwd))


def without_secrets(value: T, workers: Iterable[WorkerRow | None]) -> T:
    """Return a reply about these workers, with its secrets hidden if any of them is a board's. It blocks."""
    if not (folders := _boards_folders(workers)):
        return value
    fields = msgspec.to_builtins(value)
    known = credentials.mentioned_in(str(fields)).union(*map(passwords_kept_in, folders))
    return msgspec.convert(_hidden_in_json(fields, known), type(value))


def _is_a_boards(worker: WorkerRow | None) -> TypeGuard[WorkerRow]:
    return worker is not None and worker.launcher == DAEMON


def _boards_folders(workers: Iterable[WorkerRow | None]) -> set[str]:
    return {each.setup.cwd for each in workers if _is_a_boards(each)}


def _hidden_in_json(value: Any, known: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _hidden_in_json(each, known) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden_in_json(each, known) for each in value]
    return credentials.hidden_in_cut(value, known) if isinstance(value, str) else value


class BoardSecrets:
    """Wraps the handlers through which the words of a board's worker pass."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def hide_in_mail(self, routes: Routes) -> Routes:
        """Hide secrets before a message is stored, since it may go on to a phone or to another host."""

        async def send(request: Send | Post, call: Call) -> Reply | None:
            sender = call.caller.confined_as or request.sender or call.session
            if self._records.launcher_of(sender) == DAEMON:
                text = await in_thread(mail_without_secrets, request.text, self._records.named(sender))
                request = replace(request, text=text)
            return await routes[type(request)](request, call)

        return routes | dict.fromkeys((Send, Post), send)

    def hide_in_replies(self, routes: Routes) -> Routes:
        """Hide secrets in replies on the machine that has the worker, which alone can read its `.env` files."""
        return routes | {kind: self._hiding(routes[kind]) for kind in routes if reply_to(kind) in _WITH_WORKERS_WORDS}

    def _hiding(self, handler: Handler) -> Handler:
        async def handle(request: Request[Reply], call: Call) -> Reply | None:
            if isinstance(request, _STREAMING):
                call = MappedCall.of(call, lambda reply: self._shown(reply, getattr(request, "name", "")))
            shown: Reply | None = await self._shown(await handler(request, call))
            return shown

        return handle

    async def _shown(self, reply: Reply | None, asked_for: str = "") -> Any:
        """Return the reply as it may be shown. Events do not name their worker, so `asked_for` does."""
        match reply:
            case wire.Events():
                return await _hidden(reply, [self._records.last_named(asked_for)])
            case wire.Turn():
                return await _hidden(reply, [self._records.worker_of(reply)])
            case wire.Turns():
                return replace(reply, turns=[await self._shown(each) for each in reply.turns])
            case wire.History():
                return replace(reply, turns=await self._shown_at_once(reply.turns))
            case wire.Worker() if reply.draft:
                return await _hidden(reply, [self._records.named(reply.name)])
            case wire.Workers():
                return replace(reply, workers=[await self._shown(each) for each in reply.workers])
            case Overview():
                workers = [await self._shown(each) for each in reply.workers]
                return replace(reply, workers=workers, turn=await self._shown(reply.turn))
            case Receipt(answer=wire.Turn()):
                return replace(reply, answer=await self._shown(reply.answer))
        return reply

    async def _shown_at_once(self, turns: list[wire.Turn]) -> list[wire.Turn]:
        """Return many short turns as they may be shown, with one search of each folder."""
        owners = {turn.id: owner for turn in turns if _is_a_boards(owner := self._records.worker_of(turn))}
        of_boards = await _hidden(wire.Turns([turn for turn in turns if turn.id in owners]), [*owners.values()])
        shown = {turn.id: turn for turn in of_boards.turns}
        return [shown.get(turn.id, turn) for turn in turns]


async def _hidden(value: T, workers: list[WorkerRow | None]) -> T:
    return await in_thread(without_secrets, value, workers) if _boards_folders(workers) else value
