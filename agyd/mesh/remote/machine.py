"""What a member of a hub is built on. A machine that is alone loads this, and nothing else of the package."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agyd.core.bells import Bells
from agyd.core.calls import Call, Routes
from agyd.ledger import Ledger
from agyd.mesh.direct import Stored
from agyd.mesh.service import Mesh
from agyd.protocol.mesh import Receipt, Send

HOSTS = "hosts"  # The bell for any change in who belongs, or is up.
Accept = Callable[[Send, Call], Receipt | Stored]  # Stores a text as a prompt or as mail.


class Machine(NamedTuple):
    ledger: Ledger
    bells: Bells
    mesh: Mesh
    accept: Accept
    files: Path
    local: Routes  # The handlers of a machine that is alone.
    guests: Routes  # Further requests, which only other hosts make, and only where workers are allowed.
