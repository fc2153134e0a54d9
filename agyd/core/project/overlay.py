"""This module builds a private virtual environment on top of the user's Python environment.

The overlay has no packages of its own at first. It puts the user's package folders on `sys.path` as plain folders, so
Python does not run their `.pth` files. It has a redirected twin of each of those files instead, and so every editable
install leads into the copy. Installers write to the overlay, and leave alone what they find outside it.
"""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core.project.private_folder import PrivateFolder
from agyd.core.project.python import PythonEnvironment, changed_at, installed_copies, read
from agyd.core.project.python_programs import Program, programs_of
from agyd.core.project.redirection import Redirection

# Python reads `.pth` files in the order of their names, and what a set-up has installed must come first.
_OURS = "zzz-agyd"
_SITE_OF_THE_PTH_FILE = "sys._getframe(1).f_locals['sitedir']"  # As setuptools writes it for namespace packages.


class Overlay:
    """A virtual environment at `prefix` that has the packages and programs of `python`, redirected."""

    def __init__(
        self, prefix: Path, python: PythonEnvironment, redirection: Redirection, private: PrivateFolder
    ) -> None:
        self.prefix = prefix
        self.bin = prefix / "bin"
        self._site = prefix / "lib" / python.library / "site-packages"
        self._python = python
        self._redirection = redirection
        self._private = private

    def update(self, env: Mapping[str, str]) -> None:
        """Build it, or catch up with what the user has installed since. What was installed into it stays."""
        python, stamp_file = self._python, self.prefix / "agyd-stamp"
        changes = changed_at(*python.sites, *python.script_folders)
        stamp = f"{python} {self._redirection.copy} {env.get('PATH')} {changes}"
        if read(stamp_file) == stamp:
            return
        self._add_interpreter()
        self._add_packages()
        self._add_programs(env)
        self._private.write(stamp_file, stamp)

    def _add_interpreter(self) -> None:
        python = self._python
        settings = [f"home = {os.path.dirname(python.base)}", "include-system-site-packages = false"]
        self._private.write(self.prefix / "pyvenv.cfg", "\n".join([*settings, f"version = {python.version}\n"]))
        for name in {"python", "python3", f"python{python.version.rpartition('.')[0]}"}:
            self._private.link(self.bin / name, python.base)
        activate = f'export VIRTUAL_ENV={shlex.quote(str(self.prefix))}\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n'
        self._private.write(self.bin / "activate", activate)

    def _add_packages(self) -> None:
        for earlier in self._site.glob(f"{_OURS}-*.pth"):
            self._private.make_room(earlier)
        copies = installed_copies(self._python, self._redirection.checkout)
        sources = [self._redirection.code(copy.source) or "" for copy in copies if copy.source]
        contents = ["\n".join(sources)]
        for site in map(Path, self._python.sites):
            contents.append(str(site))
            # Each gets a file of its own, because an error in one ends the reading of that file.
            contents += ["\n".join(self._redirected_lines(file)) for file in sorted(site.glob("[!.]*.pth"))]
            self._add_links(site)
        for number, content in enumerate(contents):
            self._private.write(self._site / f"{_OURS}-{number:04}.pth", f"{content}\n")

    def _redirected_lines(self, pth_file: Path) -> Iterator[str]:
        site = pth_file.parent
        for line in read(pth_file).splitlines():
            if line.startswith(("import ", "import\t")):
                self._add_finders(line, site)
                yield self._redirection.source(line).replace(_SITE_OF_THE_PTH_FILE, repr(str(site)))
            elif line.strip() and not line.startswith("#"):
                for folder in _import_roots(site / line.rstrip()):
                    yield from self._redirection.search_entries(str(folder))

    def _add_finders(self, line: str, site: Path) -> None:
        """Shadow each module that the line imports, if that maps packages to the checkout."""
        for module in re.findall(r"\bimport\s+(\w+)", line):
            source = read(site / f"{module}.py")
            if (redirected := self._redirection.source(source)) != source:
                self._private.write(self._site / f"{module}.py", redirected)

    def _add_links(self, site: Path) -> None:
        """Shadow what `flit install --symlink` and `setup.py develop` leave in a package folder."""
        for entry in _links_in(site, changed_at(site)):
            if entry.is_symlink() and (moved := self._redirection.code(entry)):
                self._private.link(self._site / entry.name, moved)
            elif entry.suffix == ".egg-link":
                # Its metadata is in the checkout, where git ignores it, so the copy has none.
                for metadata in (site / read(entry).partition("\n")[0]).glob("*.egg-info"):
                    for file in metadata.iterdir():
                        self._private.write(self._site / metadata.name / file.name, read(file))

    def _add_programs(self, env: Mapping[str, str]) -> None:
        present = set(os.listdir(self.bin))
        for program in programs_of(self._python, self._redirection.checkout, env):
            if program.path.name in present:
                continue
            present.add(program.path.name)
            if program.is_script:
                self._add_script(program)
            else:
                self._private.link(self.bin / program.path.name, program.path)

    def _add_script(self, program: Program) -> None:
        script = program.path
        if program.names_checkout:
            script = self.prefix / "scripts" / script.name
            self._private.write(script, self._redirection.source(read(program.path)))
        command = shlex.join([f"{self.bin}/python", str(script)])
        self._private.write(self.bin / script.name, f'#!/bin/sh\nexec {command} "$@"\n', 0o700)


@functools.lru_cache(maxsize=64)
def _links_in(site: Path, _changed_at: str) -> list[Path]:
    return [entry for entry in site.glob("*") if entry.is_symlink() or entry.suffix == ".egg-link"]


def _import_roots(folder: Path) -> list[Path]:
    """Return the folders whose modules `folder` offers: itself, unless it is setuptools' tree of links to them."""
    if not folder.name.startswith("__editable__."):
        return [folder]
    links = [file for file in folder.rglob("*.py") if file.is_symlink()]
    return sorted({link.resolve().parents[len(link.relative_to(folder).parts) - 1] for link in links}) or [folder]
