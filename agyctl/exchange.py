"""This module follows one call to the daemon across however many connections it takes. It reads only the clock."""

import os
import time
from collections.abc import Iterator, Mapping

import msgspec

from agyd.core.paths import Paths
from agyd.protocol import frames
from agyd.protocol.base import Reply, Request, time_limit
from agyd.protocol.errors import BadInput, DaemonUnreachable, error_for
from agyd.system import environment, os_api

CONFIRM = frames.encode(frames.Confirm())
_MAX_QUICK_LOSSES = 10


class ClientContext:
    """Holds what a client sends with each call, and which daemon it calls."""

    def __init__(
        self,
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        conversation: str | None,
        for_agent: bool = False,
    ) -> None:
        self.env = dict(os.environ if env is None else env)
        self.paths = Paths.of(self.env)
        self.packed_env = environment.pack(self.env)
        self.cwd = os.fsencode(os.path.abspath(cwd or os.curdir))
        self.umask = os_api.umask()
        self.conversation = conversation
        self.for_agent = for_agent


class Exchange:
    """Turns one request into bytes to send, and the bytes received into replies."""

    def __init__(self, context: ClientContext, request: Request[Reply]) -> None:
        self._context = context
        self._request = request
        self._id = time.time_ns().to_bytes(8) + os.urandom(8)
        self._began = self._tried = 0.0
        self._bookmark = 0
        self._quick_losses = 0
        self._buffer = frames.FrameBuffer(frames.MAX_DAEMON_FRAME)
        self.ended = False

    def opening(self) -> bytes:
        """Return the opening frame. It has the same id each time, so the daemon attaches a retry to the first try."""
        context, self._tried = self._context, time.monotonic()
        self._began = self._began or self._tried
        self._buffer = frames.FrameBuffer(frames.MAX_DAEMON_FRAME)
        call = frames.Call(
            frames.CALL_VERSION,
            self._id,
            self._request,
            context.cwd,
            context.packed_env,
            context.umask,
            context.conversation,
            int((self._tried - self._began) * 1000),
            self._bookmark,
            context.for_agent,
        )
        try:
            frame = frames.encode(call)
        except (TypeError, UnicodeEncodeError, OverflowError, msgspec.EncodeError) as error:
            raise BadInput(f"cannot send this request: {error}. Use str for text and paths.") from None
        if len(frame) > frames.MAX_CLIENT_FRAME:
            raise BadInput("the request is over the limit of 4 MiB. Put the text in a file and send the path.")
        return frame

    @property
    def timing(self) -> tuple[float, float]:
        """The time when the call began, and its limit. A limit that the daemon will refuse counts as none."""
        limit = time_limit(self._request)
        return self._began, limit if isinstance(limit, int | float) and limit > 0 else 0

    def feed(self, data: bytes) -> Iterator[frames.Item]:
        """Yield the replies that these bytes complete, and raise the daemon's error if the call failed."""
        if not data:
            raise ConnectionResetError
        self._buffer.feed(data)
        while (body := self._buffer.pop()) is not None:
            frame = frames.decode(frames.from_daemon, body)
            if isinstance(frame, frames.End):
                self.ended = True
                if frame.error:
                    raise error_for(frame.error, frame.message)
                return
            self._bookmark = frame.bookmark or self._bookmark
            yield frame

    def note_loss(self, *, was_idle: bool) -> None:
        """Count a lost connection, and raise if the call should not be tried again.

        `was_idle` is for a connection that was kept from an earlier call.
        """
        quick = time.monotonic() - self._tried < 0.1
        self._quick_losses = self._quick_losses + 1 if quick else 0
        if self._context.paths.stop_marker.exists() and not (was_idle and quick):
            raise DaemonUnreachable("the daemon was stopped; nothing it accepted is lost. Run `agyctl daemon start`.")
        if self._quick_losses >= _MAX_QUICK_LOSSES:
            raise DaemonUnreachable("the daemon keeps dropping this call. `agyctl daemon status` names its log.")
