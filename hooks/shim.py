"""agy's hook for every event: `python -I -S shim.py EVENT`, with the payload on stdin.

It passes the payload to the daemon and prints the answer (see agyd/protocol/frames.py). agy blocks a tool
whose hook fails, so on any fault, or 1.5 s of silence, it prints nothing and exits 0.
Where agyctl/native/client.c is compiled, that goes first, and this runs only if it finds no daemon.
"""

import _signal
import _socket
import posix
import sys

VERSION = 1
HOOK, CONFIRM, INSTRUCTION = 2, 4, 6
PRINT, KEEP_WAITING = 1, 7
PATIENCE = 1.5
if sys.platform == "darwin":
    PEER_CREDENTIALS = 0, 1, 76  # LOCAL_PEERCRED. The uid is its second word, as on Linux.
else:
    PEER_CREDENTIALS = _socket.SOL_SOCKET, _socket.SO_PEERCRED, 12


def pack(tag: int, *fields: int | bytes) -> bytes:
    parts = (bytes([f]) if isinstance(f, int) else b"\xc6" + len(f).to_bytes(4) + f for f in fields)
    body = bytes([0x91 + len(fields), tag]) + b"".join(parts)
    return len(body).to_bytes(4) + body


def socket_path(env: dict[bytes, bytes]) -> bytes:
    """Return the daemon's socket, by the same rule as agyd/core/paths.py."""
    uid, runtime = posix.getuid(), env.get(b"XDG_RUNTIME_DIR", b"").rstrip(b"/")
    parent = runtime.rpartition(b"/")[0] + b"/"
    gone = not posix.access(runtime, 0) and posix.access(parent, 0) and not posix.access(parent, posix.W_OK)
    if runtime[:1] == b"/" and not gone:
        runtime += b"/agyd"
    else:
        runtime = (b"/run/user/%d/agyd" if posix.access(b"/run/user/%d" % uid, 0) else b"/tmp/agyd-%d") % uid
    return env.get(b"AGYD_SOCKET") or runtime + b"/control.sock"


def start_daemon() -> None:
    """Start a daemon for the next hook, with none of this one's streams, which agy would wait for."""
    if posix.fork() == 0:  # Not every Python's posix_spawn can start a session.
        posix.setsid()
        quiet = posix.open("/dev/null", posix.O_RDWR)
        for stream in range(3):
            posix.dup2(quiet, stream)
        posix.execv(sys.executable, [sys.executable, "-E", "-P", "-m", "agyd", "--background", "--unattended"])


def connect(path: bytes) -> _socket.socket | None:
    """Return a connection to the user's daemon. If none is running, start one, unless the user has stopped it."""
    if posix.access(path + b".stopped", 0):
        return None
    daemon = _socket.socket(_socket.AF_UNIX)
    try:
        daemon.connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        start_daemon()
        return None
    owner = daemon.getsockopt(*PEER_CREDENTIALS)[4:8]
    return daemon if int.from_bytes(owner, sys.byteorder) == posix.getuid() else None


def main() -> None:
    _signal.signal(_signal.SIGALRM, lambda *_: posix._exit(0))
    _signal.setitimer(_signal.ITIMER_REAL, PATIENCE)
    try:
        daemon = connect(socket_path(posix.environ))  # First, so that a late payload cannot keep one from starting.
    finally:
        payload = sys.stdin.buffer.read()
    if daemon is None:
        return
    env = b"\0".join(name + b"=" + value for name, value in posix.environ.items())
    daemon.sendall(pack(HOOK, VERSION, sys.argv[1].encode(), env, payload))
    while size := int.from_bytes(daemon.recv(4, _socket.MSG_WAITALL)):
        frame = daemon.recv(size, _socket.MSG_WAITALL)
        start = 4 + (1 << frame[3] - 0xC4)
        is_whole = frame[3] <= 0xC6 and len(frame) == size == start + int.from_bytes(frame[4:start])
        if not is_whole or frame[:2] != bytes([0x93, INSTRUCTION]) or frame[2] not in (PRINT, KEEP_WAITING):
            return
        _signal.setitimer(_signal.ITIMER_REAL, PATIENCE)
        if frame[2] == PRINT:
            sys.stdout.buffer.write(frame[start:])
            sys.stdout.buffer.flush()
            daemon.sendall(pack(CONFIRM))


if __name__ == "__main__":
    try:
        main()
    finally:
        posix._exit(0)
