"""This check tries confinement on this machine, and names what stays open here."""

import tempfile
from collections.abc import Iterator

from agyctl.install.report import Line
from agyd.core import sandbox
from agyd.core.paths import Paths
from agyd.core.sandbox import trial, wrapping
from agyd.core.settings import WorkerSettings, load_settings
from agyd.protocol.errors import AgydError
from agyd.system.environment import Env

_TOPIC = "confined"


def examine(env: Env) -> Iterator[Line]:
    """Yield the verdict first. It is `ok` only if new workers will be confined."""
    if not sandbox.is_wanted(_settings(env), env, unconfined=False):
        cause = "AGYD_UNCONFINED is set" if sandbox.is_switched_off(env) else "workers.confine is false"
        yield Line("note", _TOPIC, f"{cause}, so workers and gates can do all that you can")
    elif why := _why_not(env):
        fix = "To let them do all that you can, add --unconfined, or set `workers.confine = false`."
        yield Line("problem", _TOPIC, f"workers cannot be confined here: {why}", fix)
    else:
        yield Line("ok", _TOPIC, "workers and gates can write only their own folders")
        for gap in wrapping.mechanism.what_stays_open():
            yield Line("note", _TOPIC, f"on this system a confined worker can still {gap}")
        if Paths.of(env).runtime_is_in_tmp:
            text = "agyd's sockets are in /tmp, where a confined worker can remove them"
            yield Line("note", _TOPIC, text, "Set XDG_RUNTIME_DIR to a private folder.")


def _settings(env: Env) -> WorkerSettings:
    try:
        return load_settings(Paths.of(env).config).workers
    except AgydError:  # The daemon's line names the fault.
        return WorkerSettings()


def _why_not(env: Env) -> str:
    with tempfile.TemporaryDirectory() as state, tempfile.TemporaryDirectory() as folder:
        paths = Paths.of({**env, "XDG_STATE_HOME": state})
        try:
            return trial.why_not(sandbox.confine(folder, env, paths), env)
        finally:
            sandbox.remove_all(paths)
