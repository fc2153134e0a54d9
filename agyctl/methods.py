"""This module declares the clients' methods once for both clients. Each takes the fields of a request."""

import functools
import inspect
import operator
from collections.abc import Awaitable, Callable
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    overload,
)

from agyd.protocol import board, governor, hub, mesh, planning, pulls, workers
from agyd.protocol.base import Reply, Request, reply_to

P = ParamSpec("P")
R = TypeVar("R", bound=Reply)


class _Method(Generic[P, R]):
    """Stands for a method until a client's class replaces it with a function."""

    def __init__(self, request: Callable[P, Request[R]]) -> None:
        self._request: Any = request

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: None, owner: type) -> Self: ...
        @overload
        def __get__(self, client: "BlockingMethods", owner: type) -> Callable[P, R]: ...
        @overload
        def __get__(self, client: "AwaitedMethods", owner: type) -> Callable[P, Awaitable[R]]: ...
        def __get__(self, client: Any, owner: type) -> Any: ...

    def function(self, client: Any, name: str) -> object:
        """Build the method for a client's class, with the request's signature and docstring."""

        def blocking(self_: Any, /, *args: Any, **kwargs: Any) -> object:
            return self_.call(self._request(*args, **kwargs))

        async def awaited(self_: Any, /, *args: Any, **kwargs: Any) -> object:
            return await blocking(self_, *args, **kwargs)  # type: ignore[misc]

        function: Any = awaited if inspect.iscoroutinefunction(client.call) else blocking
        function.__name__, function.__qualname__ = name, f"{client.__name__}.{name}"
        function.__module__, function.__doc__ = client.__module__, self._request.__doc__
        function.__signature__ = self._signature()
        return function

    def _signature(self) -> inspect.Signature:
        declared = inspect.signature(self._request).parameters.values()
        required = [None for each in declared if each.default is each.empty]
        blank = self._request(*required)  # It has the defaults that the Struct shows only as `<factory>`.
        fields = [
            each.replace(
                annotation=_plain(each.annotation),
                default=each.empty if each.default is each.empty else getattr(blank, each.name),
            )
            for each in declared
        ]
        client = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return inspect.Signature([client, *fields], return_annotation=reply_to(self._request))


def _plain(kind: Any) -> Any:
    """Return the type without the bounds that the daemon checks, which would clutter a signature."""
    if get_origin(kind) is Annotated:
        return get_args(kind)[0]
    if get_origin(kind) is Union:
        return functools.reduce(operator.or_, map(_plain, get_args(kind)))
    return kind


class Methods:
    """Names the request behind each method of `Client` and `AsyncClient`."""

    launch = _Method(workers.Launch)
    converse = _Method(workers.Converse)
    wait_for_turn = _Method(workers.WaitForTurn)
    status = _Method(workers.Status)
    list_workers = _Method(workers.ListWorkers)
    turns = _Method(workers.ListTurns)
    read_turn = _Method(workers.ReadTurn)
    interrupt = _Method(workers.Interrupt)
    cancel = _Method(workers.Cancel)
    resume = _Method(workers.Resume)
    stop = _Method(workers.Stop)
    stop_many = _Method(workers.StopMany)
    handoff = _Method(workers.Handoff)
    reclaim = _Method(workers.Reclaim)
    roll_over = _Method(workers.RollOver)
    set_budget = _Method(workers.SetBudget)
    quota = _Method(workers.ReadQuota)
    listen = _Method(mesh.Listen)
    list_peers = _Method(mesh.ListPeers)
    prune = _Method(mesh.Prune)
    send = _Method(mesh.Send)
    wait = _Method(mesh.Wait)
    inbox = _Method(mesh.Inbox)
    post = _Method(mesh.Post)
    read_thread = _Method(mesh.ReadThread)
    leave_thread = _Method(mesh.LeaveThread)
    start_hub = _Method(hub.StartHub)
    invite_host = _Method(hub.InviteHost)
    join_hub = _Method(hub.JoinHub)
    hub_status = _Method(hub.DescribeHub)
    revoke_host = _Method(hub.RevokeHost)
    leave_hub = _Method(hub.LeaveHub)
    stop_hub = _Method(hub.StopHub)
    governor_report = _Method(governor.ReportGovernor)
    check_plan = _Method(board.CheckPlan)
    draft_plan = _Method(planning.DraftPlan)
    run_board = _Method(board.RunBoard)
    read_board = _Method(board.ReadBoard)
    list_boards = _Method(board.ListBoards)
    stop_board = _Method(board.StopBoard)
    sync_board = _Method(board.SyncBoard)
    merge_board = _Method(board.MergeBoard)
    publish_board = _Method(pulls.PublishBoard)
    answer_task = _Method(board.AnswerTask)
    show_task = _Method(board.ShowTask)
    diff_board = _Method(board.DiffBoard)
    revise_task = _Method(board.ReviseTask)
    retry_task = _Method(board.RetryTask)
    approve_task = _Method(board.ApproveTask)
    drop_task = _Method(board.DropTask)
    revert_task = _Method(board.RevertTask)

    def __init_subclass__(cls) -> None:
        """Give the methods to whichever class defines `call`, blocking or async to match."""
        for name, method in vars(Methods).items():
            if isinstance(method, _Method) and "call" in vars(cls) and isinstance(getattr(cls, name), _Method):
                setattr(cls, name, method.function(cls, name))


class BlockingMethods(Methods):
    """Tells a type checker that each method returns its reply."""


class AwaitedMethods(Methods):
    """Tells a type checker that each method's reply must be awaited."""
