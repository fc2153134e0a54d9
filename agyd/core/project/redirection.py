"""This module maps paths in the user's checkout to the same paths in a copy of it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

# Folders that hold other people's code. A copy may have none of its own, so the checkout's stay in use.
_DEPENDENCY_FOLDERS = {"node_modules", "site-packages", "vendor", "__pypackages__"}
# These name code, or where it is built, so they must not lead into the checkout even if the copy has nothing there yet.
_CODE_VARIABLE = re.compile(r"\w*PATH|PERL5?LIB|RUBYLIB|R_LIBS\w*|GOBIN|CARGO_TARGET_DIR")
# These belong to the user, to agyd or to an agent, wherever they are.
_OWN_VARIABLE = re.compile(r"HOME|PWD|TMPDIR|VIRTUAL_ENV|(XDG|GIT|AGYD?|AGENT_PEER|CLAUDE|CODEX|GEMINI|CONDA)_\w+")
_QUOTED_PATH = re.compile(r"""(['"])(/[^'"\n]*)\1""")


def is_python_prefix(folder: Path) -> bool:
    """Return whether the folder is a virtual environment or a conda environment."""
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def _place_in(checkout: Path, path: str | Path) -> Path | None:
    """Return where in the checkout an absolute path leads, if it leads there."""
    real, top = f"{os.path.realpath(path)}/", f"{checkout}/"
    return Path(real.removeprefix(top)) if os.path.isabs(path) and real.startswith(top) else None


def is_checkout_code(path: str | Path, checkout: Path) -> bool:
    """Return whether the path leads to the project's own files in the checkout, and not to a dependency kept there."""
    if (inside := _place_in(checkout, path)) is None:
        return False
    if not _DEPENDENCY_FOLDERS.isdisjoint(inside.parts):
        return False
    for folder in (inside, *inside.parents)[:-1]:
        is_hidden_folder = folder.name.startswith(".") and os.path.isdir(checkout / folder)  # Such as .direnv.
        if is_hidden_folder or is_python_prefix(checkout / folder):
            return False
    return True


def names_checkout_code(source: str, checkout: Path) -> bool:
    """Return whether a Python source text quotes the path of any of the project's own files."""
    return any(is_checkout_code(quoted[2], checkout) for quoted in _QUOTED_PATH.finditer(source))


class Redirection:
    """Maps the paths that lead into `checkout` to those in `copy`, and leaves all others as they are."""

    def __init__(self, checkout: str, copy: str, home: str) -> None:
        self.checkout = Path(os.path.realpath(checkout))
        self.copy = Path(os.path.realpath(copy))
        # A repository of dotfiles has all of the user's tools below it, and they are no part of the project.
        self._holds_home = Path(os.path.realpath(home)).is_relative_to(self.checkout)

    def counterpart(self, path: str | Path) -> str | None:
        """Return the same path in the copy, whether or not it exists, if this one leads into the checkout."""
        inside = _place_in(self.checkout, path)
        if inside is None or (self.checkout / inside).is_relative_to(self.copy):
            return None
        moved = self.copy / inside
        return None if self._holds_home and not os.path.exists(moved) else str(moved)

    def code(self, path: str | Path) -> str | None:
        """Return what `counterpart` does, but only for the project's own files."""
        return self.counterpart(path) if is_checkout_code(path, self.checkout) else None

    def search_entries(self, entry: str) -> list[str]:
        """Return what replaces one entry of a search path. The checkout's dependencies stay, behind the copy's."""
        if (moved := self.counterpart(entry)) is None:
            return [entry]
        if is_checkout_code(entry, self.checkout):
            return [moved]
        is_environment = any(map(is_python_prefix, Path(entry).parents))  # The overlay stands in for it.
        return [entry] if is_environment else [moved, entry]

    def source(self, text: str) -> str:
        """Redirect each quoted path in a Python source text."""

        def redirect(quoted: re.Match[str]) -> str:
            moved = self.code(quoted[2])
            return repr(moved) if moved else quoted[0]

        return _QUOTED_PATH.sub(redirect, text)

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Redirect the value of every variable."""
        return {name: self._value(name, value) for name, value in env.items()}

    def _value(self, name: str, value: str) -> str:
        if _OWN_VARIABLE.fullmatch(name) or "/" not in value:
            return value
        entries = value.split(os.pathsep)
        if _CODE_VARIABLE.fullmatch(name):
            return os.pathsep.join(each for entry in entries for each in self.search_entries(entry))
        return os.pathsep.join(map(self._mention, entries))

    def _mention(self, text: str) -> str:
        """Redirect a path, or paths among options, if the copy has them. A key that git ignores stays where it is."""

        def if_in_copy(path: str) -> str:
            moved = self.code(path)
            return moved if moved and os.path.exists(moved) else path

        if (whole := if_in_copy(text)) != text:
            return whole
        in_checkout = re.compile(rf"(?<![\w.-]){re.escape(str(self.checkout))}[^\s,;'\"]*")
        return in_checkout.sub(lambda found: if_in_copy(found[0]), text)
