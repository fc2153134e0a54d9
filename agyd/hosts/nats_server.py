"""Configures the hub's own nats-server, makes its certificate, and keeps it running."""

import contextlib
import datetime
import json
import logging
import os
import signal
import subprocess
import time
from pathlib import Path

import anyio
import anyio.abc
from anyio.streams.buffered import BufferedByteReceiveStream

from agyd.core.backoff import Backoff
from agyd.core.paths import private_folder
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.hosts import broker
from agyd.hosts.membership import Hub
from agyd.system import os_api
from agyd.system.files import write_atomically
from agyd.text import one_line

log = logging.getLogger(__name__)

_PATIENCE = 15
_FIRST_RETRY, _LAST_RETRY = 0.1, 30
_LIMITS = 'max_payload: 2MB\nping_interval: "10s"'


def make_certificate(folder: Path) -> str:
    """Make the server's key and certificate, and return the certificate.

    Members trust it alone, so it needs no authority and no end.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, broker.CERTIFICATE_NAME)])
    first, last = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), first, last)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(broker.CERTIFICATE_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    private_folder(folder)
    write_atomically(folder / "key.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    write_atomically(folder / "cert.pem", certificate)
    return certificate.decode()


def shared_config(hub: Hub) -> str:
    """Return the configuration that any server needs, beside JetStream itself."""
    account = broker.account(hub.admin_password, hub.passwords).replace("\n", "\n  ")
    return f"{_LIMITS}\naccounts {{\n  {account}\n}}"


class Server:
    """Runs nats-server, starts it again when it ends, and has it reload when the members change."""

    def __init__(self, folder: Path, hub: Hub) -> None:
        self.problem = ""  # Why it is not running.
        self._folder = folder
        self._hub = hub
        self._config = folder / "nats.conf"
        self._ready: anyio.abc.Process | None = None
        self._wakeups = Wakeups()

    def _configure(self) -> None:
        def path(name: str) -> str:
            return json.dumps(str(self._folder / name), ensure_ascii=False)

        lines = [
            f'listen: "{self._hub.listen}"',
            f"jetstream {{store_dir: {path('store')}}}",
            f"tls {{cert_file: {path('cert.pem')}, key_file: {path('key.pem')}, timeout: 10}}",
            "authorization {timeout: 10}",
            shared_config(self._hub),
        ]
        write_atomically(self._config, os.fsencode("\n".join([*lines, ""])))

    async def started(self) -> bool:
        """Return whether the server is ready, after waiting for a start that is under way."""
        if not (self._ready or self.problem):
            with self._wakeups.listen("started") as wakeup:
                await wakeup.wait(_PATIENCE)
        return self._ready is not None

    async def reload(self, hub: Hub) -> None:
        """Apply new settings, and return once new hosts can connect and revoked ones are cut off."""
        self._hub = hub
        self._configure()
        if await self.started() and (process := self._ready):
            with self._wakeups.listen("reloaded") as wakeup, contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGHUP)
                if not await wakeup.wait(_PATIENCE):
                    process.kill()  # The next reads it for certain.

    async def run(self) -> None:
        await in_thread(os_api.end_all, self._left_running)
        backoff = Backoff(_FIRST_RETRY, _LAST_RETRY)
        while True:
            began = time.monotonic()
            try:
                self._configure()
                said = await self._run_once()
            except OSError as error:
                said = str(error)
            self._ready, self.problem = None, f"nats-server has ended: {one_line(said, 300)}"
            log.warning("%s", self.problem)
            self._wakeups.notify("started", "reloaded")
            if time.monotonic() - began > 1:
                backoff.reset()
            await anyio.sleep(backoff.failed())

    def _left_running(self) -> list[os_api.Process]:
        """Return the servers that a killed daemon has left running."""
        return [
            each for each in os_api.processes() if os_api.arguments(each.pid)[-2:] == ["--config", str(self._config)]
        ]

    async def _run_once(self) -> str:
        """Run the server until it ends, and return its last complaint."""
        argv, complaint = [self._hub.program or "", "--config", str(self._config)], ""
        quiet = subprocess.DEVNULL
        process = await anyio.open_process(argv, stdin=quiet, stdout=quiet, start_new_session=True)
        assert process.stderr
        lines = BufferedByteReceiveStream(process.stderr)
        try:
            with contextlib.suppress(anyio.IncompleteRead, anyio.DelimiterNotFound):
                while True:
                    line = (await lines.receive_until(b"\n", 1 << 20)).decode(errors="replace")
                    if line.endswith("[INF] Server is ready"):
                        self._ready, self.problem = process, ""
                        self._wakeups.notify("started")
                    elif "[INF] Reloaded server configuration" in line:
                        self._wakeups.notify("reloaded")
                    elif "[FTL] " in line or not line.startswith("["):
                        complaint = line.rpartition("[FTL] ")[2]
        finally:
            with anyio.move_on_after(3, shield=True):
                with contextlib.suppress(ProcessLookupError):
                    process.terminate()
                await process.aclose()
        return complaint or f"exit status {process.returncode}"
