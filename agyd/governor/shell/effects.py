"""This module finds which files a command shows and changes. A program that is not known here does neither."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agyd.governor.files import Files
from agyd.governor.shell import inline, output
from agyd.governor.shell.command import Arguments, Command, Script, glob_matches, parse, resolve
from agyd.governor.tables import word_set


@dataclass(frozen=True)
class SearchScope:
    """Says which files a recursive search opens."""

    hidden: bool = True
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of_globs(cls, globs: tuple[str, ...], *, hidden: bool = True) -> "SearchScope":
        exclude = tuple(glob[1:] for glob in globs if glob.startswith("!"))
        return cls(hidden, tuple(glob for glob in globs if not glob.startswith("!")), exclude)

    def reaches(self, relative: str) -> bool:
        parts = relative.split("/")
        if not self.hidden and any(part.startswith(".") for part in parts):
            return False
        if any(glob_matches(part, _last_name(glob)) for glob in self.exclude for part in parts):
            return False
        return not self.include or any(glob_matches(parts[-1], _last_name(glob)) for glob in self.include)


@dataclass(frozen=True)
class Shown:
    """Names a file whose content reaches the model."""

    path: str
    scope: SearchScope | None = None
    forever: bool = False
    through_rtk: bool = False

    def resolved(self, files: Files) -> "Shown":
        return replace(self, path=files.real(self.path))


@dataclass(frozen=True)
class Changed:
    """Names a file that is changed, and how.

    `clear` removes a folder with its contents, and `touch` leaves content as it is.
    """

    path: str
    how: Literal["write", "remove", "clear", "touch"] = "write"
    spelled: str = ""  # The path before its links were resolved.

    def resolved(self, files: Files) -> "Changed":
        if self.how in ("remove", "clear"):  # These act on a link, and not on what it leads to.
            folder, name = os.path.split(self.path)
            return replace(self, path=os.path.join(files.real(folder), name), spelled=self.path)
        return replace(self, path=files.real(self.path), spelled=self.path)


Effect = Shown | Changed

# Programs that print their operands, with their options that take a value.
_PRINTERS = {
    **dict.fromkeys(word_set("cat tac rev nl less more most bat batcat zcat zless strings pr expand"), ""),
    **dict.fromkeys(word_set("od xxd hexdump hd base64 base32 diff sdiff comm join gron view"), ""),
    **dict.fromkeys(("head", "tail"), "-n -c -s --lines --bytes --pid"),
    **dict.fromkeys(("cut", "paste"), "-d -f -c -b"),
    **dict.fromkeys(("fold", "fmt", "column"), "-w -s -c"),
    **dict.fromkeys(("sort", "shuf", "uniq", "iconv"), "-o --output -k -t -S -T"),
}
_GREP = (
    "-e --regexp -f --file -m --max-count -A --after-context -B --before-context -C --context -d --label "
    "--include --exclude --exclude-dir --exclude-from"
)
_RIPGREP = f"{_GREP} -g --glob --iglob -t --type -T -r -M -j --max-depth"
# Programs whose first operand is a pattern or a script, unless an option gives one.
_FILTERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), _GREP),
    **dict.fromkeys(("rg", "ag", "ack"), _RIPGREP),
    **dict.fromkeys(("sed", "gsed"), "-e --expression -f --file"),
    **dict.fromkeys(("awk", "gawk", "mawk"), "-f -e -v -F -i"),
    **dict.fromkeys(("jq", "yq", "jaq", "gojq"), "-f --from-file --indent --arg --argjson"),
    **dict.fromkeys(("perl", "ruby"), "-e -E -I -M -m -r"),
}
_SEARCHERS = [name for name, valued in _FILTERS.items() if valued in (_GREP, _RIPGREP)]
_SUMMARISERS = ("wc", "cksum", "md5sum", "sha1sum", "sha256sum", "sha512sum", "shasum", "b2sum", "cmp")
_QUIET = "-c --count --count-matches -l --files-with-matches --files-without-match -q --quiet --files"
_COUNTS_LINES = re.compile(r"\$=|END *\{ *print F?NR;? *\}")  # As a script for sed -n, or for awk.
_PATCHED = re.compile(r"^--- (?:a/)?([^\t\n]+)(?:\t.*)?\n\+\+\+ ", re.MULTILINE)
_STDIN_PRINTERS = ("tr", "tee", "dd", "read", "mapfile", "readarray")
_DOWNLOAD_TARGETS = {"curl": "-o --output", "wget": "-O --output-document"}


def effects(script: Script, files: Files) -> list[Effect]:
    """Return every file that the script shows or changes."""
    found: list[Effect] = [Changed(path) for path in script.redirected_to]
    copies: dict[str, str] = {}  # To show a copy made on the same line is to show the original.
    for command in script.commands:
        files.budget.spend()
        found += _changed(command, files)
        if command.program in ("cp", "ln", "rsync"):
            copies.update({target: origin for origin, target in _transfers(command, files)})
        visible = _is_visible(command, files)
        for shown in _shown(command):
            shown = replace(shown, path=copies.get(shown.path, shown.path))
            forever = (
                shown.forever or command.surroundings.times == math.inf
            ) and command.surroundings.time_limit is None
            if visible or forever:
                found.append(replace(shown, forever=forever, through_rtk="rtk" in command.surroundings.wrappers))
            elif command.surroundings.stdout_file and not _summarises(command):
                copies[command.surroundings.stdout_file] = shown.path
    return found


def _is_visible(command: Command | None, files: Files) -> bool:
    """Return whether what a command prints gets to the end of its pipe, and from there to the terminal."""
    while command:
        files.budget.spend()
        if command.surroundings.stdout_file or _summarises(command):
            return False
        command = command.piped_to
    return True


def _summarises(command: Command) -> bool:
    if command.program not in _FILTERS:
        return command.program in _SUMMARISERS
    given = _inputs(command)[0]
    if command.program in _SEARCHERS:
        return given.has(_QUIET) or (given.has("-L") and command.program != "rg")
    echoes_input = command.program.endswith("sed") and not given.has("-n")
    return not echoes_input and any(map(_COUNTS_LINES.fullmatch, given.operands[:1]))


def _inputs(command: Command) -> tuple[Arguments, list[str]]:
    """Return a printer's or filter's arguments, and those of its operands that are files."""
    if command.program in _PRINTERS:
        given = parse(command.args, _PRINTERS[command.program])
        return given, given.operands
    given = parse(command.args, _FILTERS[command.program])
    is_jq = "--arg" in _FILTERS[command.program]
    has_script = given.has("-f --file --from-file") or bool(given.values("-e -E --regexp --expression"))
    skipped = len(given.values("--arg --argjson")) if is_jq else 0
    return given, given.operands[skipped + (not has_script) :]


def _in_place(program: str, given: Arguments) -> bool:
    if program.endswith("awk"):
        return "inplace" in given.values("-i")
    return program in ("sed", "gsed", "perl", "ruby", "yq") and given.has("-i --in-place --inplace")


def _shown(command: Command) -> Iterator[Shown]:
    program, stdin = command.program, command.surroundings.stdin_file
    words: list[str] = []
    scope, forever = None, False
    if program in _PRINTERS or program in _FILTERS:
        given, words = _inputs(command)
        if _in_place(program, given) or (program == "sort" and given.has("-o --output")):
            return
        scope = _search_scope(program, given)
        if scope and not (words or stdin or command.surroundings.stdin_from):
            words = ["."]
        follows = program == "tail" and given.has("-f -F --follow") and not given.has("--pid")
        forever = follows or (program == "less" and "+F" in words)
    elif program == "dd" and not _dd(command, "of"):
        words = _dd(command, "if")
    elif program == "cp" and command.args[-1:] in (["/dev/stdout"], ["/dev/stderr"], ["/dev/tty"]):
        words = command.args[:-1]
    elif program == "git" and "--no-index" in command.args and "diff" in command.args:
        words = parse(command.args).operands[-2:]
    elif program == "python" and command.args[:2] == ["-m", "json.tool"]:
        words = parse(command.args[2:]).operands[:1]
    elif program not in _STDIN_PRINTERS and inline.code(command) is None:
        return
    for path in command.paths([*words, *inline.files(command).read, stdin or ""]):
        yield Shown(path, scope, forever)


def _search_scope(program: str, given: Arguments) -> SearchScope | None:
    if program in ("rg", "ag", "ack"):
        types = tuple(f"*.{kind}*" for kind in given.values("-t --type"))
        hidden = given.has("--hidden -. -u --unrestricted")
        return SearchScope.of_globs((*given.values("-g --glob --iglob"), *types), hidden=hidden)
    if program in _SEARCHERS and (given.has("-r -R --recursive") or "recurse" in given.values("-d")):
        include, exclude = given.values("--include"), given.values("--exclude --exclude-dir")
        return SearchScope(include=tuple(include), exclude=tuple(exclude))
    return None


def _changed(command: Command, files: Files) -> Iterator[Changed]:
    program = command.program
    given = parse(command.args)
    written: list[str] = []
    match program:
        case "rm" | "unlink" | "shred" | "trash" | "trash-put":
            clears = given.has("-r -R --recursive") or program.startswith("trash")
            yield from (Changed(p, "clear" if clears else "remove") for p in command.paths(given.operands))
        case "gzip" | "bzip2" | "xz" if not given.has("-k --keep -c --stdout -l -t"):
            yield from (Changed(path, "remove") for path in command.paths(given.operands))
        case "touch" | "mkdir" | "rmdir" | "chmod" | "chown":
            operands = parse(command.args, "-r --reference").operands
            yield from (Changed(path, "touch") for path in command.paths(operands))
        case "cp" | "mv" | "ln" | "install" | "rsync" if not given.has("-n --no-clobber --dry-run"):
            for origin, target in _transfers(command, files):
                yield Changed(target)
                if program == "mv":
                    yield Changed(origin, "clear")
            if program == "rsync" and given.has("--delete") and any(word[-1:] == "/" for word in given.operands[:-1]):
                yield from (Changed(path) for path in command.paths(given.operands[-1:]))
        case "tee" | "sponge" | "ed" | "ex" | "vi" | "vim" | "nano" | "dos2unix":
            written = given.operands
        case "truncate":
            written = parse(command.args, "-s --size -r --reference").operands
        case "patch" if not given.has("--dry-run"):
            written = parse(command.args, "-p -i -d -o").operands[:1] or _patched(command, files)
        case "dd":
            written = _dd(command, "of")
        case "curl" | "wget":
            written = parse(command.args, _DOWNLOAD_TARGETS[program]).values(_DOWNLOAD_TARGETS[program])
        case "git":
            yield from _git_changes(command, files)
        case _ if program in _PRINTERS or program in _FILTERS:
            given, inputs = _inputs(command)
            written = inputs if _in_place(program, given) else given.values("-o --output")
    code = inline.files(command)
    yield from (Changed(path) for path in command.paths([*written, *code.written]))
    yield from (Changed(path, "clear") for path in command.paths(code.removed))


def _transfers(command: Command, files: Files) -> Iterator[tuple[str, str]]:
    """Yield each source of a copy or move, with the path that it lands on."""
    valued = "--exclude --include -e" if command.program == "rsync" else "-t --target-directory -m -o -g -S"
    given = parse(command.args, valued)
    words = given.operands + given.values("-t --target-directory")
    for target in command.paths(words[1:][-1:]):
        into = files.is_folder(target) and not given.has("-T --no-target-directory")
        for word in words[:-1]:
            origin = resolve(command.cwd, word)
            if into and (word.endswith("/.") or (command.program == "rsync" and word.endswith("/"))):
                yield from ((f"{origin}/{name}", f"{target}/{name}") for name in files.names(origin))
            else:
                yield origin, resolve(target, os.path.basename(word.rstrip("/"))) if into else target


def _git_changes(command: Command, files: Files) -> Iterator[Changed]:
    outer = parse(command.args, "-C -c --git-dir --work-tree", in_order=True)
    command = replace(command, cwd=resolve(command.cwd, os.path.join(".", *outer.values("-C"))))
    action, *args = outer.operands or [""]
    given = parse(args, "-s --source -b -B -e")
    if given.has("-n --dry-run --cached") or (given.has("-S --staged") and not given.has("-W --worktree")):
        return
    if action in ("rm", "mv"):
        operands = given.operands[:-1] if action == "mv" else given.operands
        yield from (Changed(path, "clear") for path in command.paths(operands))
    if action == "mv":
        yield from (Changed(path, "remove") for path in command.paths(given.operands[-1:]))
    elif action in ("restore", "clean") or (action == "checkout" and "--" in args):
        yield from (Changed(path) for path in command.paths(given.operands))
    elif action == "apply" and not given.has("--check --stat"):
        yield from (Changed(path) for path in command.paths(_patched(command, files)))
    elif action == "checkout":  # A folder's name may as well be a branch's.
        yield from (Changed(path, "remove") for path in command.paths(given.operands))


def _patched(command: Command, files: Files) -> list[str]:
    """Return the files named by a diff that is written on the command line."""
    return _PATCHED.findall(output.read_stdin(command, files))


def _dd(command: Command, key: str) -> list[str]:
    return [arg.removeprefix(f"{key}=") for arg in command.args if arg.startswith(f"{key}=")]


def _last_name(glob: str) -> str:
    return glob.rstrip("/").removesuffix("/**").rpartition("/")[2]
