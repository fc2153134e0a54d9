"""Moves a file between hosts, a piece at a time, through calls that can each be made twice."""

import dataclasses
import hashlib
import os
from pathlib import Path

from agyd.core.calls import Call, Origin
from agyd.core.paths import private_folder
from agyd.core.threads import in_thread
from agyd.hosts.rpc_client import RpcClient
from agyd.protocol.base import Address, check_safe
from agyd.protocol.errors import Conflict, NotFound
from agyd.protocol.hub import Piece, ReadPiece, WritePiece

_PIECE_BYTES = 480 * 1024


class Files:
    """Sends and fetches files, and serves other hosts' requests for them.

    Each host has one folder here, and can read and write nothing else. Whoever uses a file deletes it.
    """

    def __init__(self, folder: Path, rpc_client: RpcClient) -> None:
        self._folder = folder
        self._rpc_client = rpc_client

    def kept_for(self, call: Call, file: str) -> Path:
        """Return where this machine has the file that the caller's host sends or fetches under that name."""
        return private_folder(self._folder / Address.of(call.session).host) / check_safe(file, "file name")

    async def send(self, source: Path, host: str, file: str, call: Origin) -> str:
        """Send a file to a host, and return its path there."""
        with source.open("rb") as reading:
            while True:
                offset, data = reading.tell(), await in_thread(reading.read, _PIECE_BYTES)
                piece = await self._rpc_client.ask(host, WritePiece(file, offset, data), _for_piece(call, offset))
                if len(data) < _PIECE_BYTES:
                    return piece.path

    async def fetch(self, host: str, file: str, target: Path, call: Origin) -> None:
        with target.open("wb") as writing:
            while True:
                offset = writing.tell()
                piece = await self._rpc_client.ask(host, ReadPiece(file, offset), _for_piece(call, offset))
                await in_thread(writing.write, piece.data)
                if len(piece.data) < _PIECE_BYTES:
                    return

    async def write_piece(self, request: WritePiece, call: Call) -> Piece:
        path = self.kept_for(call, request.file)

        def write() -> None:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                if file.seek(0, os.SEEK_END) < request.offset:
                    raise Conflict(f"the start of {request.file} has gone. Send it again.")
                file.truncate(file.seek(request.offset))
                file.write(request.data)

        await in_thread(write)
        return Piece(str(path))

    async def read_piece(self, request: ReadPiece, call: Call) -> Piece:
        if not (path := self.kept_for(call, request.file)).is_file():
            raise NotFound(f"there is no file {request.file} to fetch. Have it made first.")
        with path.open("rb") as file:
            data = await in_thread(os.pread, file.fileno(), _PIECE_BYTES, request.offset)
        return Piece(str(path), data)


def _for_piece(call: Origin, offset: int) -> Origin:
    return dataclasses.replace(call, id=hashlib.sha256(b"%d " % offset + call.id).digest()[:16])
