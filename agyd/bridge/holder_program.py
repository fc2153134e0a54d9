"""Runs a holder: the process whose pid one identity goes by. It is started with `python -I -S`.

The kernel names whoever called `listen` or `connect` as a socket's peer. So the daemon passes its sockets over
stdin, and this makes that one call: `listen` for a lone NUL, and `connect` for a path. It answers with the
errno, and ends when the daemon does. There may be hundreds of it, so it imports next to nothing.
"""

import _socket
import sys


def main() -> None:
    channel = _socket.socket(fileno=0)
    while True:
        path, passed, *_ = channel.recvmsg(4096, _socket.CMSG_SPACE(4))
        if not passed:
            return
        lent = _socket.socket(fileno=int.from_bytes(passed[0][2], sys.byteorder))
        errno = 0
        try:
            if path == b"\0":
                lent.listen(_socket.SOMAXCONN)
            else:
                lent.connect(path)
        except OSError as error:
            errno = error.errno or 36  # Only a path that is too long has none.
        lent.close()
        channel.send(bytes([errno]))


if __name__ == "__main__":
    main()
