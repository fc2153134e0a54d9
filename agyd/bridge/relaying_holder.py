"""Runs a holder on macOS, whose kernel names as a socket's peer whoever used it last. No other process may use it.

It is asked as `holder_program` is, but keeps the listener. With each `accept` or `connect` it is passed one end of a
pair. There it writes who the peer is, and then copies the bytes, which flow one way only.
"""

import contextlib
import errno
import socket
import struct
import threading

from agyd.system import os_api

LISTEN, ACCEPT = b"\0", b"\1"
PEER = struct.Struct("iI")
WRITTEN = b"!"
_SILENCE = 60


def _copy(source: socket.socket, sink: socket.socket) -> None:
    while data := source.recv(65_536):
        sink.sendall(data)


def _take_in(listener: socket.socket, daemon: socket.socket) -> None:
    with contextlib.suppress(OSError), daemon, listener.accept()[0] as peer:
        daemon.sendall(PEER.pack(*os_api.peer_of(peer)))
        peer.settimeout(_SILENCE)
        _copy(peer, daemon)
        daemon.shutdown(socket.SHUT_WR)
        daemon.recv(1)  # A sender may take our closing to mean that all has been read.


def _give_out(peer: socket.socket, daemon: socket.socket) -> None:
    with contextlib.suppress(OSError), daemon, peer:
        daemon.sendall(PEER.pack(*os_api.peer_of(peer)))
        peer.settimeout(_SILENCE)
        _copy(daemon, peer)
        daemon.sendall(WRITTEN)


def _connected(path: bytes) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as peer:
        peer.setblocking(False)
        peer.connect(path)
        return peer.dup()


def main() -> None:
    channel = socket.socket(fileno=0)
    while True:
        request, passed, *_ = socket.recv_fds(channel, 4096, 1)
        if not passed:
            return
        lent, code = socket.socket(fileno=passed[0]), 0
        lent.setblocking(True)
        try:
            if request == LISTEN:
                (listener := lent).listen(socket.SOMAXCONN)
            elif request == ACCEPT:
                threading.Thread(target=_take_in, args=(listener, lent), daemon=True).start()
            else:
                threading.Thread(target=_give_out, args=(_connected(request), lent), daemon=True).start()
        except OSError as error:
            lent.close()
            code = error.errno or errno.ENAMETOOLONG
        channel.send(bytes([code]))


if __name__ == "__main__":
    main()
