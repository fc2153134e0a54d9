"""These checks tell what they can about an installation without starting any of it."""

import os
import shutil
import sysconfig
from collections.abc import Iterator, Mapping

from agyctl.install import installer, rtk_config
from agyctl.install.manager import manager
from agyctl.install.report import Level, Line
from agyd.agents.agy import customisation, plugin
from agyd.core import native_client
from agyd.core.paths import home_of
from agyd.protocol.errors import AgydError

REINSTALL = "Run `agyctl install`."
_NO_PLUGIN = Line("note", "plugin", "it is not installed. Workers need none", "For your own agy, run `agyctl install`.")


def installation(env: Mapping[str, str], *, for_agy: bool = True, with_files: bool = True) -> list[Line]:
    """Return what can be told by looking. `with_files` says whether to expect what `install` writes."""
    files = _files(env) if with_files else [_NO_PLUGIN]
    about_agy = [*files, *_plugins(env), _rtk(env)] if for_agy else []
    return [*about_agy, _path(env), _client(), *_manager(env)]


def _files(env: Mapping[str, str]) -> Iterator[Line]:
    try:
        lines = installer.install(env, check=True)
    except AgydError as error:
        yield Line("problem", "install", str(error))
        return
    for line in lines:
        if line.level == "pending":
            level: Level = "note" if line.topic == "rtk" else "problem"
            yield Line(level, line.topic, f"install has yet to {line.text}", REINSTALL)
        else:
            yield line


def _plugins(env: Mapping[str, str]) -> Iterator[Line]:
    home = home_of(env)
    if plugin.plugin_folder(home).is_dir() and not customisation.has_plugin(plugin.PLUGIN_NAME, str(home), []):
        yield Line("problem", "plugin", "it is switched off in agy", f"Run `agy plugin enable {plugin.PLUGIN_NAME}`.")
    for clash in plugin.clashes(home):
        yield Line("problem", "conflict", clash.what, clash.fix)
    if customisation.has_plugin("rtk", str(home), []):
        text = "RTK's own plugin does the rewriting, also of commands that agyd would leave alone"
        yield Line("note", "conflict", text, "`agy plugin disable rtk` leaves it to agyd.")


def _rtk(env: Mapping[str, str]) -> Line:
    if program := rtk_config.find_rtk(env):
        return Line("ok", "rtk", f"{program} can rewrite commands, in `strict` or with the `rtk` rule on")
    other = shutil.which("rtk", path=env.get("PATH", ""))
    why = f"{other} is not the RTK that rewrites commands" if other else "not on PATH"
    return Line("note", "rtk", f"{why}, so the output of commands is not shortened")


def _path(env: Mapping[str, str]) -> Line:
    scripts = sysconfig.get_path("scripts")
    found, fix = shutil.which("agyctl", path=env.get("PATH", "")), f"Put {scripts} on PATH, or link agyctl into it."
    if not found:
        return Line("note", "path", "agyctl is not on PATH, and agents are told to run it by name", fix)
    if os.path.realpath(found) != os.path.realpath(os.path.join(scripts, "agyctl")):
        return Line("note", "path", f"agents will run {found}, which may belong to another installation", fix)
    return Line("ok", "path", found)


def _client() -> Line:
    if program := native_client.native():
        return Line("ok", "client", f"agyctl and the hooks use the compiled client, {program}")
    fix = "On Linux, install agyd from its source with a C compiler (`cc`) on PATH for a quicker one."
    return Line("note", "client", "agyctl and the hooks run on Python, which is slower to start", fix)


def _manager(env: Mapping[str, str]) -> list[Line]:
    return [] if manager.why_unusable(env) else manager.caveats(env)
