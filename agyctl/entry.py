#!/bin/sh
""":"
# A #! line cannot name a Python whose path has a space, nor pass it -I -S, so sh starts it.
_self=$0; [ -L "$0" ] && _self=$(readlink -f "$0")
_python=${_self%/*}/python3; [ -x "$_python" ] || _python=python3
# Loaded as a module is, so that its bytecode is cached: compiling it took a sixth of each call.
_load='import sys,_frozen_importlib_external as i;del sys.argv[0];exec(i.SourceFileLoader("",sys.argv[0]).get_code(""))'
exec "$_python" -I -S -c "$_load" "$_self" "$@"
"""

# agyctl: sends its command line to the daemon and does as it is told (see agyd/protocol/frames.py).
# It is installed as a script and imports only built-in modules, since agents run it all day.
# Where native/client.c is compiled, that is `agyctl`, and it runs this as `agyctl-python` for all but a plain call.

import _socket
import posix
import sys
import time

VERSION = 1
COMMAND, CONFIRM, INPUT, INSTRUCTION = 1, 4, 5, 6
PRINT, PRINT_ERROR, DO_CONFIRM, SEND_INPUT, EXIT, RUN_LOCALLY, KEEP_WAITING, BOOKMARK, IF_INTERRUPTED = range(1, 10)
MAX_INPUT, MAX_DAEMON_FRAME = 2 * 1024 * 1024, 256 * 1024 * 1024
LOCAL = (
    "daemon",
    "demo",
    "doctor",
    "install",
    "join",
    "mcp",
    "rehearse",
    "top",
    "transcript",
    "uninstall",
    "web",
    "board diff",
    "board import",
    "board plan",
    "governor replay",
)
QUIET, PATIENCE, LONGEST_SILENCE = 1.0, 7.0, 60.0  # Seconds; see `probe_timing`.
START_DAEMON = [sys.executable, "-E", "-P", "-m", "agyd", "--background"]  # For whoever imports this module.
FROZEN = (
    "the daemon has stopped answering, and may still carry out this call if it wakes. "
    "Run `agyctl daemon restart`; running turns go on."
)
if sys.platform == "darwin":
    PEER_CREDENTIALS = 0, 1, 76  # LOCAL_PEERCRED. The uid is its second word, as on Linux.
else:
    PEER_CREDENTIALS = _socket.SOL_SOCKET, _socket.SO_PEERCRED, 12


class Failure(Exception):
    """Ends a call with a message for the user."""

    def __init__(self, message: str, code: str = "unreachable") -> None:
        self.message, self.code = message, code  # The code is one of agyd/protocol/errors.py.


class Progress:
    """Says how far a call has got: nowhere, or as far as the compiled client took it."""

    def __init__(self, handed_over: str = "", parting: str = "") -> None:
        self.id = time.time_ns().to_bytes(8, "big") + posix.urandom(8)
        self.began, self.bookmark, self.parting = 0.0, 0, encoded(parting)
        self.failure: Failure | None = None
        if handed_over:
            trouble, errno, id, began_ms, bookmark = handed_over.split()
            self.id, self.began, self.bookmark = bytes.fromhex(id), int(began_ms) / 1000, int(bookmark)
            self.failure = {"frozen": Failure(FROZEN), "unprinted": unprinted(int(errno))}.get(trouble)


def encoded(argument: str) -> bytes:
    return argument.encode(sys.getfilesystemencoding(), "surrogateescape")


def unprinted(errno: int) -> Failure:
    return Failure(f"cannot print: {posix.strerror(errno)}. Unread mail stays unread.", "error")


def pack(*fields: "int | bytes") -> bytes:
    """Encode a frame by hand, since importing msgspec would take longer than the call."""
    body = bytes([0x90 + len(fields)])
    for field in fields:
        if isinstance(field, int):
            body += b"\xcf" + field.to_bytes(8, "big")
        else:
            body += b"\xc6" + len(field).to_bytes(4, "big") + field
    return len(body).to_bytes(4, "big") + body


def socket_path(env: "dict[bytes, bytes]") -> bytes:
    """Return the daemon's socket, by the same rule as agyd/core/paths.py."""
    uid, runtime = posix.getuid(), env.get(b"XDG_RUNTIME_DIR", b"").rstrip(b"/")
    parent = runtime.rpartition(b"/")[0] + b"/"
    gone = not posix.access(runtime, 0) and posix.access(parent, 0) and not posix.access(parent, posix.W_OK)
    if runtime[:1] == b"/" and not gone:
        runtime += b"/agyd"
    else:
        runtime = (b"/run/user/%d/agyd" if posix.access(b"/run/user/%d" % uid, 0) else b"/tmp/agyd-%d") % uid
    return env.get(b"AGYD_SOCKET") or runtime + b"/control.sock"


def start(starter: "list[str]") -> None:
    """Run the daemon's starter, and pass on what it says, which is the cause if it fails."""
    drain, stderr = posix.pipe()
    with open(drain, "rb") as pipe:
        try:
            pid = posix.posix_spawn(
                starter[0], starter, posix.environ, file_actions=[(posix.POSIX_SPAWN_DUP2, stderr, 2)]
            )
        except OSError as error:
            raise Failure(f"cannot run {starter[0]!r}: {error.strerror}. Install agyd again.") from None
        finally:
            posix.close(stderr)
        said = pipe.read()
    if posix.waitpid(pid, 0)[1]:
        cause = said.decode(errors="replace").strip().removeprefix("agyd: ")
        raise Failure(cause or "agyd did not start. Run `agyd` in a terminal to see why.")
    write(2, said)


def connect(starter: "list[str]", again: bool) -> "tuple[_socket.socket, bytes]":
    """Return a connection and the socket's path, and start the daemon if there is none."""
    for _ in range(20):
        path = socket_path(posix.environ)
        if again and posix.access(path + b".stopped", 0):
            raise Failure("the daemon was stopped; nothing it accepted is lost. Run `agyctl daemon start`.")
        daemon = _socket.socket(_socket.AF_UNIX)
        daemon.settimeout(PATIENCE)
        try:
            daemon.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            daemon.close()
            start(starter)
            continue
        owner = daemon.getsockopt(*PEER_CREDENTIALS)[4:8]
        if int.from_bytes(owner, sys.byteorder) != posix.getuid():
            raise Failure(f"the socket {path.decode()!r} is another user's. Set AGYD_SOCKET to a path of your own.")
        return daemon, path
    raise Failure("the daemon keeps dying. Run `agyd` in a terminal to see why.")


def probe_timing(waited: float, limit: float) -> "tuple[float, float]":
    """Return how long the daemon may now be silent before it is probed, and how long it then has to answer.

    A wait with a limit sleeps through it. Any other call probes less often, and more patiently, the longer it lasts.
    """
    if limit:
        return min(max(limit - waited, 0) + QUIET, 86_400), PATIENCE
    return min(max(waited, QUIET), LONGEST_SILENCE), min(max(waited, PATIENCE), LONGEST_SILENCE)


def probe(path: bytes) -> _socket.socket:
    """Open a connection on which a live daemon of any version answers at once, by refusing version 0."""
    daemon = _socket.socket(_socket.AF_UNIX)
    daemon.setblocking(False)
    try:
        daemon.connect(path)
        daemon.send(pack(COMMAND, 0))
    except OSError as error:
        daemon.close()
        # With a full backlog it has long been deaf. With no socket, the call connects anew and so has that mended.
        raise (TimeoutError if isinstance(error, BlockingIOError) else ConnectionResetError) from None
    return daemon


def receive_within(daemon: _socket.socket, size: int, seconds: float) -> "bytes | None":
    daemon.settimeout(seconds)
    try:
        return daemon.recv(size)
    except TimeoutError:
        return None
    finally:
        daemon.settimeout(PATIENCE)


def receive_or_probe(daemon: _socket.socket, size: int, path: bytes, began: float, limit: float) -> bytes:
    """Receive up to `size` bytes, however long a live daemon takes. Raise TimeoutError if it is frozen."""
    while True:
        quiet, patience = probe_timing(time.monotonic() - began, limit)
        if (data := receive_within(daemon, size, quiet)) is not None:
            return data
        asked = probe(path)
        try:
            answer = receive_within(asked, 1, patience)
        finally:
            asked.close()
        if answer is None:
            daemon.settimeout(QUIET)  # A daemon that is out of descriptors still serves the connections it has.
            return daemon.recv(size)


def receive(daemon: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = daemon.recv(size - len(data), _socket.MSG_WAITALL)
        if not more:
            raise ConnectionResetError
        data += more
    return data


def receive_instruction(daemon: _socket.socket, head: bytes) -> "tuple[int, bytes]":
    size = int.from_bytes(head + receive(daemon, 4 - len(head)), "big")
    frame = receive(daemon, size) if size <= MAX_DAEMON_FRAME else b""
    if len(frame) >= 5 and frame[:2] == bytes([0x93, INSTRUCTION]) and 0xC4 <= frame[3] <= 0xC6:
        start = 4 + (1 << frame[3] - 0xC4)
        do, data = frame[2], frame[start:]
        is_whole = int.from_bytes(frame[4:start], "big") == len(frame) - start
        if is_whole and (data.isdigit() or do not in (KEEP_WAITING, BOOKMARK, EXIT)):
            return do, data
    raise Failure("the daemon refused the call as too large or malformed. Send less.", "protocol")


def write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            try:
                data = data[posix.write(descriptor, data) :]
            except BlockingIOError:  # Whoever shares the descriptor has made it non-blocking.
                time.sleep(0.01)
    except BrokenPipeError:
        raise SystemExit(141) from None
    except OSError as error:
        if descriptor == 1:  # A remark that is lost is no reason to give up.
            raise unprinted(error.errno or 0) from None


def working_folder() -> bytes:
    try:
        return posix.getcwdb()
    except OSError:  # Most commands do not need it.
        return posix.environ.get(b"PWD", b"/") + b" (deleted)"


def read_input(path: bytes) -> bytes:
    try:
        with open(path or 0, "rb", buffering=0, closefd=bool(path)) as source:
            data = b""
            while len(data) <= MAX_INPUT and (more := source.read(MAX_INPUT + 1 - len(data))) != b"":
                if more is None:  # Non-blocking, and there is more to come.
                    time.sleep(0.01)
                else:
                    data += more
            return data
    except OSError as error:
        raise Failure(
            "cannot read {!r}: {}. Check the path.".format(path.decode() or "stdin", error.strerror), "bad_input"
        ) from None


def relay(argv: "list[str]", starter: "list[str]", so_far: Progress) -> "int | None":
    """Make the call and follow its instructions. Return the exit code, or None for a local command."""
    if so_far.failure:
        raise so_far.failure
    umask = posix.umask(0o077)
    posix.umask(umask)
    call = (
        so_far.id,
        b"".join(encoded(each) + b"\0" for each in argv),
        working_folder(),
        b"\0".join(name + b"=" + value for name, value in posix.environ.items()),
        umask,
        sum(posix.isatty(descriptor) << descriptor for descriptor in (1, 2)),
    )
    began, bookmark, parting = so_far.began, so_far.bookmark, so_far.parting
    limit, text, losses = 0.0, None, 0
    try:
        while losses < 10:
            # After a lost connection the same id attaches to the first call, and never repeats it.
            daemon, path = connect(starter, again=bool(began))
            tried = time.monotonic()
            began = began or tried
            try:
                daemon.sendall(pack(COMMAND, VERSION, *call, int((tried - began) * 1000), bookmark))
                while True:
                    do, data = receive_instruction(daemon, receive_or_probe(daemon, 4, path, began, limit))
                    if do in (PRINT, PRINT_ERROR):
                        write(do, data)
                    elif do == DO_CONFIRM:
                        daemon.sendall(pack(CONFIRM))
                    elif do == SEND_INPUT:
                        if text is None:
                            text, began = read_input(data), time.monotonic()  # Typing is no part of the wait.
                        daemon.sendall(pack(INPUT, text))
                    elif do == KEEP_WAITING:
                        limit = int(data[:18]) / 1000
                    elif do == BOOKMARK:
                        bookmark = int(data)
                    elif do == IF_INTERRUPTED:
                        parting = data
                    elif do in (EXIT, RUN_LOCALLY):
                        return int(data) if do == EXIT else None
            except ConnectionError:
                losses = losses + 1 if time.monotonic() - tried < 0.1 else 0
            finally:
                daemon.close()
        raise Failure("the daemon keeps dropping this call. `agyctl daemon status` names its log.")
    except KeyboardInterrupt:
        write(2, parting)
        return 130


def run(argv: "list[str]", starter: "list[str]", so_far: "Progress | None" = None) -> "int | None":
    try:
        return relay(argv, starter, so_far or Progress())
    except TimeoutError:
        report(Failure(FROZEN), argv)
    except OSError as error:
        advice = "Inside an agent's sandbox, use agyd's MCP tools (`agyctl mcp`); elsewhere, check AGYD_SOCKET."
        report(Failure(f"cannot reach agyd at {socket_path(posix.environ).decode()!r}: {error}. {advice}"), argv)
    except Failure as failure:
        report(failure, argv)
    return 1


def report(failure: Failure, argv: "list[str]") -> None:
    write(2, f"agyctl: {failure.message}\n".encode())
    options = argv[: argv.index("--")] if "--" in argv else argv
    if "--json" in options or "--raw" in options:
        import contextlib
        import json

        line = {"type": "error", "error": {"code": failure.code, "message": failure.message}}
        with contextlib.suppress(Failure):
            write(1, json.dumps(line, separators=(",", ":")).encode() + b"\n")


def fill_closed_descriptors() -> None:
    """Open /dev/null on each closed standard stream, or the socket would take its place.

    Printing to a closed stdout still fails.
    """
    for descriptor, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)):
        if stream is None:
            posix.set_inheritable(posix.open("/dev/null", posix.O_WRONLY if descriptor == 2 else posix.O_RDONLY), True)


def is_local(argv: "list[str]") -> bool:
    return not argv or argv[0][:1] == "-" or "--help" in argv or argv[0] in LOCAL or " ".join(argv[:2]) in LOCAL


def main() -> None:
    fill_closed_descriptors()
    folder, argv = sys.argv[0].rpartition("/")[0] or ".", sys.argv[1:]
    so_far, argv = (Progress(*argv[1:3]), argv[3:]) if argv[:1] == ["--take-over"] else (None, argv)
    code = None if is_local(argv) else run(argv, [folder + "/agyd", "--background"], so_far)
    if code is None:
        posix.execv(folder + "/agyctl-local", ["agyctl", *argv])
    posix._exit(code)  # Tearing the interpreter down would only take time.


if __name__ == "__main__":
    main()
