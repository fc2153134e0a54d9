"""Names what a member of a hub is built on. It loads nothing that speaks NATS."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agyd.core.calls import Origin, Routes
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.direct import StoredMessage
from agyd.mesh.service import Mesh
from agyd.protocol.mesh import Receipt, Send

HOSTS = "hosts"  # The wake-up topic for any change in who belongs, or is up.
Accept = Callable[[Send, Origin], Receipt | StoredMessage]  # Stores a text as a prompt or as mail.


class LocalServices(NamedTuple):
    ledger: Ledger
    wakeups: Wakeups
    mesh: Mesh
    accept: Accept
    files: Path
    local: Routes  # The handlers that answer on this machine, whoever asks.
