"""This module is the rules' only way to the world outside."""

from functools import cached_property

from agyd.agents.agy import brain, customisation, tools
from agyd.agents.agy.brain import Internal
from agyd.agents.agy.hooks import Payload
from agyd.governor import rtk
from agyd.governor.files import Files
from agyd.governor.shell.command import Script
from agyd.governor.shell.effects import Changed, Effect, SearchScope, Shown, effects
from agyd.governor.shell.reader import read_script
from agyd.governor.verdict import Session

_MOST_EFFECTS = 500


class Facts:
    """Looks up what the rules need to know about one call, each fact once and only when it is first wanted.

    Paths that come from here have their symbolic links resolved.
    """

    def __init__(self, payload: Payload, session: Session, files: Files | None = None) -> None:
        self.files = files or Files()
        self._payload = payload
        self._session = session
        self._readings: dict[tuple[str, str], tuple[Script | None, list[Effect]]] = {}
        self._ended: dict[str, bool] = {}

    @cached_property
    def brain(self) -> str:
        """The folder in which agy keeps this conversation's own files."""
        folder = brain.brain_folder(self._payload)
        return folder and self.files.real(folder)

    @cached_property
    def workspaces(self) -> list[str]:
        return list(dict.fromkeys(map(self.files.real, self.workspaces_as_spelled)))

    @property
    def workspaces_as_spelled(self) -> tuple[str, ...]:
        return tools.workspaces(self._payload)

    def script(self, run: tools.Run) -> Script | None:
        return self._read(run)[0]

    def effects(self, call: tools.Call) -> list[Effect]:
        """Return the files that the call would show or change."""
        match call:
            case tools.Run():
                return self._read(call)[1]
            case tools.Read(path):
                return [Shown(self.files.real(path))]
            case tools.Search(path, _, globs, names_only=False):
                return [Shown(self.files.real(path), SearchScope.of_globs(globs))]
            case tools.Write(path):
                return [Changed(path).resolved(self.files)]
        return []

    def internal(self, path: str) -> Internal | None:
        return brain.classify(path, self.brain)

    def task_has_ended(self, task: str) -> bool:
        if task not in self._ended:
            self._ended[task] = brain.task_has_ended(self.brain, task)
        return self._ended[task]

    @cached_property
    def rtk(self) -> str | None:
        return rtk.find(self._session, self.files)

    def rtk_rewrite(self, run: tools.Run) -> str:
        return rtk.rewrite(self.rtk, run.command, run.cwd, self._session) if self.rtk else run.command

    def rtk_excludes(self) -> list[str]:
        return rtk.excluded_commands(self._session)

    def has_rtk_plugin(self) -> bool:
        return customisation.has_plugin("rtk", self._session.home, self.workspaces)

    def has_waymark(self) -> bool:
        home = self._session.home
        return customisation.has_mcp_server("waymark-engine", "waymark_ask", home, self.brain, self.workspaces)

    def restricted_commands(self) -> list[str]:
        return customisation.restricted_commands(self._session.home, self.brain)

    def _read(self, run: tools.Run) -> tuple[Script | None, list[Effect]]:
        key = (run.command, run.cwd)
        if key not in self._readings:
            variables = brain.command_variables(self._payload)
            if self._session.home:
                variables["HOME"] = self._session.home
            script = read_script(run.command, self.files.real(run.cwd), variables, self.files)
            found = list(dict.fromkeys(effects(script, self.files)))[:_MOST_EFFECTS] if script else []
            self._readings[key] = script, [effect.resolved(self.files) for effect in found]
        return self._readings[key]
