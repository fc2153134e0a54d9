"""These are the errors that a user can act on. Each message is one line: the cause, then the remedy."""

from typing import ClassVar


class AgydError(Exception):
    """Something that agyd refused or could not do. `code` is stable; the wording is not."""

    code: ClassVar[str] = "error"
    exit_code: ClassVar[int] = 1


class BadInput(AgydError):
    """A name, text, path or setting that cannot be used."""

    code = "bad_input"


class BadUsage(AgydError):
    """Options that make no sense together."""

    code = "usage"
    exit_code = 2


class NotFound(AgydError):
    """There is no such worker, turn, peer or thread."""

    code = "not_found"


class Conflict(AgydError):
    """The request is sound, but not in the present state."""

    code = "conflict"


class TimedOut(AgydError):
    """A wait for mail, a thread post or a board ran out."""

    code = "timed_out"


class StillRunning(TimedOut):
    """A wait ran out, and the work goes on. Clients in Python get a `TimedOut`."""

    exit_code = 124


class StorageError(AgydError):
    """The ledger or another file cannot be read or written, as on a full disk."""

    code = "storage"


class ProtocolError(AgydError):
    """A value of the wrong type or range, or a request that the running daemon is too old for."""

    code = "protocol"


class DaemonUnreachable(AgydError):
    """The daemon cannot be started, was stopped during the call, or is frozen."""

    code = "unreachable"


class HostUnreachable(AgydError):
    """Another host, or the hub between, does not answer."""

    code = "host_unreachable"


class ForgeError(AgydError):
    """GitHub, Gitea or Forgejo has refused or cannot be reached, or there is no login for it."""

    code = "forge"

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        """`retry_after` is the least pause, in seconds, after which it may work. It is None if waiting is no use."""
        super().__init__(message)
        self.retry_after = retry_after


def first_of(error: BaseException) -> BaseException:
    """Return the first error inside a task group's exception, however deeply it is wrapped."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def error_for(code: str, message: str) -> AgydError:
    """Rebuild an error that crossed the socket."""
    kinds = {kind.code: kind for kind in AgydError.__subclasses__()}
    return kinds.get(code, AgydError)(message)
