"""This module is `agyctl install`. Everything is read and checked before anything is written."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agyctl.install import record, rtk_config, third_party_files
from agyctl.install.manager import manager
from agyctl.install.record import Record, backup_name, content_of, digest, why_untouchable
from agyctl.install.report import Level, Line
from agyd.agents.agy import allow_list, plugin
from agyd.agents.claude import user_settings
from agyd.core.paths import Paths, home_of, shipped
from agyd.protocol.errors import AgydError, StorageError
from agyd.system.files import write_atomically


class Part(NamedTuple):
    """Holds the files of agyd's own that go into one folder."""

    topic: str
    folder: Path
    files: dict[Path, bytes]

    def stale(self) -> dict[Path, bytes]:
        return {path: content for path, content in self.files.items() if content_of(path) != content}

    def obstacle(self) -> str:
        return next(filter(None, map(why_untouchable, self.stale())), "")

    def left_alone(self) -> Line:
        source = {"systemd": shipped("systemd"), "claude": shipped("hooks") / "skills"}.get(self.topic)
        fix = f"Copy what is in {source} to {self.folder} yourself, if you want it." if source else ""
        return Line("note", self.topic, f"{self.obstacle()}, so {self.folder} is left alone", fix)


def parts(env: Mapping[str, str], *, with_units: bool) -> list[Part]:
    folder, claude = plugin.plugin_folder(home_of(env)), user_settings.data_folder(env).absolute()
    found = [Part("plugin", folder, {folder / name: content for name, content in plugin.plugin_files().items()})]
    if claude.is_dir():
        found.append(Part("claude", claude / "skills", {claude / name: text for name, text in plugin.skills().items()}))
    if with_units:
        found.append(Part(manager.NAME, manager.folder(env), manager.files(env)))
    return found


def install(env: Mapping[str, str], *, check: bool = False, allowed_tools: Sequence[str] = ()) -> list[Line]:
    try:
        with record.one_at_a_time(home_of(env)):
            plan = _Plan(env, allowed_tools)
            return plan.describe("pending") if check else plan.carry_out()
    except OSError as error:
        raise StorageError(f"cannot install: {error}. Correct that, then run `agyctl install` again.") from None


class _Plan:
    """Works out what an install has to change, and can then describe that or carry it out."""

    def __init__(self, env: Mapping[str, str], allowed_tools: Sequence[str]) -> None:
        self._env, self._paths = env, Paths.of(env)
        self._record = record.load(self._paths)
        self._unmanaged = manager.why_unusable(env)
        own, *optional = parts(env, with_units=not self._unmanaged)
        if why := own.obstacle():
            raise _refusal(why)
        self._parts = [own, *(part for part in optional if not part.obstacle())]
        self._advice = [part.left_alone() for part in optional if part not in self._parts]
        self._stale = {part.topic: part.stale() for part in self._parts}
        self._enable = manager.NAME in self._stale and (bool(self._stale[manager.NAME]) or not manager.is_enabled(env))
        self._dropped = [
            path
            for path in map(Path, self._record.files)
            if any(path.is_relative_to(part.folder) and path not in part.files for part in self._parts)
            and not why_untouchable(path)
        ]
        edits = []
        if rtk_config.find_rtk(env):
            edits.append(third_party_files.plan("rtk", rtk_config.config_file(env), [rtk_config.QUIET]))
        if allowed_tools:
            rules = [allow_list.rule_for(tool) for tool in allowed_tools]
            edits.append(third_party_files.plan("allow", allow_list.settings_file(home_of(env)), rules))
        self._edits = [edit for edit in edits if isinstance(edit, third_party_files.Edit)]
        self._advice += [advice for advice in edits if isinstance(advice, Line)]

    def describe(self, level: Level) -> list[Line]:
        lines = []
        for part in self._parts:
            names = ", ".join(str(path.relative_to(part.folder)) for path in self._stale[part.topic])
            if names:
                lines.append(Line(level, part.topic, f"write {names} in {part.folder}"))
            else:
                lines.append(Line("ok", part.topic, f"up to date in {part.folder}"))
        if self._enable:
            lines.append(Line(level, manager.NAME, f"enable and start {manager.JOB}"))
        elif self._unmanaged:
            lines.append(Line("note", manager.NAME, f"{self._unmanaged}, so the daemon starts on demand"))
        lines += [Line(level, "plugin", f"remove {path}, of another version") for path in self._dropped]
        lines += [Line(level, each.topic, f"add {', '.join(each.added)} to {each.path}") for each in self._edits]
        return lines + self._advice

    def carry_out(self) -> list[Line]:
        lines = self.describe("done")
        writes = {path: content for stale in self._stale.values() for path, content in stale.items()}
        if not (writes or self._edits or self._dropped or self._enable):
            return lines
        if why := why_untouchable(record.record_file(self._paths)):
            raise _refusal(why)
        known, notes = self._record, self._record.edits
        self._make_folders([*writes, *(edit.path for edit in self._edits)])
        for path in writes:
            lines += set_aside(path, known)
        for path in self._dropped:
            lines += set_aside(path, known)
            path.unlink(missing_ok=True)
            del known.files[str(path)]
        notes |= {edit.topic: edit.note(notes.get(edit.topic)) for edit in self._edits}
        known.files |= {str(path): digest(content) for part in self._parts for path, content in part.files.items()}
        record.save(self._paths, known)  # First, so that an install that is cut short can be taken back.
        for path, content in writes.items():
            write_atomically(path, content)
        for edit in self._edits:
            edit.apply(notes[edit.topic])
        if self._enable:
            lines += self._hand_to_manager()
        if self._stale["plugin"]:
            self._paths.stop_marker.unlink(missing_ok=True)  # An uninstall leaves one, which silences the hooks.
            lines.append(Line("note", "agy", "restart agy to load the plugin; `agyctl doctor` checks that it works"))
        return lines

    def _make_folders(self, files: list[Path]) -> None:
        files = [record.record_file(self._paths), *files, *manager.links(self._env) * self._enable]
        missing = sorted({folder for path in files for folder in path.parents if not os.path.lexists(folder)})
        for folder in missing:
            folder.mkdir(0o700)
        self._record.folders = sorted({*self._record.folders, *map(str, missing)})

    def _hand_to_manager(self) -> list[Line]:
        try:
            manager.enable(self._env)
        except AgydError as error:
            return [Line("problem", manager.NAME, str(error), "Until that is put right, the daemon starts on demand.")]
        return []


def _refusal(why: str) -> StorageError:
    return StorageError(f"cannot install, and nothing was changed: {why}. Correct that, then try again.")


def set_aside(path: Path, known: Record) -> list[Line]:
    """Keep a copy of one of our files, if someone else has written to it."""
    if (content := content_of(path)) is None or digest(content) == known.files.get(str(path)):
        return []
    write_atomically(backup := backup_name(path), content)
    return [Line("kept", "edit", f"your version of {path.name}, as {backup}")]
