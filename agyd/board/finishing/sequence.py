"""The last steps of a board, in the order in which they run."""

from collections.abc import Awaitable, Callable

from agyd.board.context import BoardContext
from agyd.board.finishing import acceptor, earlier_checks, last_sync

# A step is cancelled as soon as the board has work again, even work that the step made itself, and all of them run anew
# when that is done. So each must be safe to repeat, cheap when it has nothing new to look at, and make its changes to
# the store together at its end.
LastStep = Callable[[BoardContext], Awaitable[None]]

LAST_STEPS: list[LastStep] = [last_sync.sync_with_base, earlier_checks.check_landed_tasks_again, acceptor.try_criteria]
