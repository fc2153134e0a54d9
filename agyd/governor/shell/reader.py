"""This module walks a command line as bash would run it. It takes every branch, and runs nothing."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agyd.governor.files import Files
from agyd.governor.shell import output
from agyd.governor.shell.command import UNKNOWN, Command, Script, Surroundings, parse, resolve
from agyd.governor.shell.words import Expander, source
from agyd.governor.shell.wrappers import unwrap

_MOST_BYTES = 1 << 16  # Of source, nested scripts included.
_MOST_WORK = 20_000  # Roughly, nodes visited plus words made.
_MOST_ROUNDS = 20  # Of one loop.
_MOST_STAGES = 50  # Of one pipeline.
_DEEPEST = 100
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash")
_TERMINAL = ("/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2")
_ENDLESS = re.compile(r"(?:while\s+(?:true|:)|until\s+false)\s*[;\n]")
_LEAVES = re.compile(r"\b(?:break|exit|return)\b")
_COUNTED = re.compile(r"for *\(\( *\w+ *= *(\d{1,9}) *; *\w+ *<(=?) *(\d{1,9}) *; *\w*\+\+\w* *\)\)")
_FOLDER_STACK = "(folders)"  # Kept among the variables, so that a subshell has its own.
_BASH = Language(tree_sitter_bash.language())
_PARSE_CPU_SECONDS = 0.1
_MOST_PIPES = 400  # A broken pipeline costs the square of its length, in one step that cannot be cancelled.


class _Unreadable(Exception):
    """The text is not valid bash, or is more than is worth reading."""


def read_script(text: str, cwd: str, variables: Mapping[str, str], files: Files) -> Script | None:
    """Return what `text` runs, or None if it cannot be read."""
    reader = _Reader({**variables, "PWD": cwd}, files)
    try:
        reader.read(text, Surroundings())
    except (_Unreadable, RecursionError):
        return None
    return reader.script


def _repeated(surroundings: Surroundings, times: float) -> Surroundings:
    return replace(surroundings, times=surroundings.times * max(times, 1))


class _Reader:
    """Walks bash's syntax tree and collects commands in `script`.

    It tracks variables, functions and the working folder.
    """

    def __init__(self, variables: dict[str, str], files: Files) -> None:
        self.script = Script()
        self._variables = variables
        self._functions: dict[str, Node] = {}
        self._files = files
        self._expander = Expander(variables, files, self._substitute)
        self._bytes = self._work = self._depth = 0

    def read(self, text: str, surroundings: Surroundings) -> None:
        self._bytes += len(text)
        if self._bytes > _MOST_BYTES:
            raise _Unreadable
        # An unknown part of a nested script stays unknown, as a variable that nothing sets.
        root = _parse_bash(text.replace(UNKNOWN, "${_0}"))
        if root is None:
            raise _Unreadable
        self._walk(root, surroundings)

    def _spend(self, work: int) -> None:
        self._files.budget.spend()
        self._work += work
        if self._work > _MOST_WORK or self._depth > _DEEPEST:
            raise _Unreadable

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        saved = dict(self._variables)
        yield
        self._variables.clear()
        self._variables.update(saved)

    def _words(self, nodes: Sequence[Node]) -> list[str]:
        words = []
        for node in nodes:
            words += (made := self._expander.words(node))
            self._spend(1 + len(made))
        return words

    def _walk(self, node: Node, surroundings: Surroundings, redirects: Sequence[Node] = ()) -> None:
        """Read one node.

        The grammar hangs the redirects of a list's last command on the list, so they are handed down.
        """
        self._depth += 1
        self._spend(1)
        children = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "redirected_statement" if body := node.child_by_field_name("body"):
                self._redirected(body, [*children[1:], *redirects], surroundings)
            case "redirected_statement":
                self._redirect(children, surroundings)
            case "command":
                self._command(node, redirects, surroundings)
            case "pipeline":
                self._pipeline(
                    [(stage, () if stage != children[-1] else redirects) for stage in children], surroundings
                )
            case "program" | "list" | "negated_command":
                self._sequence(children, surroundings, redirects)
            case _:
                self._compound(node, children, replace(self._redirect(redirects, surroundings)[0], plain=False))
        self._depth -= 1

    def _sequence(self, nodes: list[Node], surroundings: Surroundings, redirects: Sequence[Node] = ()) -> None:
        for node in nodes:
            if node.next_sibling and node.next_sibling.type == "&":
                with self._subshell():
                    self._walk(node, replace(surroundings, background=True, plain=False))
            else:
                self._walk(node, surroundings, redirects if node == nodes[-1] else ())

    def _compound(self, node: Node, children: list[Node], surroundings: Surroundings) -> None:
        match node.type:
            case "variable_assignment":
                given = node.child_by_field_name("value")
                self._assign(source(children[0]), self._value(given) if given else "")
            case "function_definition":
                self._functions[source(children[0])] = children[1]
            case "subshell" | "command_substitution" | "process_substitution":
                with self._subshell():
                    self._sequence(children, surroundings)
            case "file_redirect":  # $(< file)
                self._run(Command(["cat"], self._variables["PWD"], self._redirect([node], surroundings)[0]))
            case "for_statement":
                values = self._words(node.children_by_field_name("value"))
                for value in values[:_MOST_ROUNDS] or [UNKNOWN]:
                    self._assign(source(children[0]), value)
                    self._walk(children[-1], _repeated(surroundings, len(values) / _MOST_ROUNDS))
            case "c_style_for_statement" if counted := _COUNTED.match(source(node)):
                self._walk(children[-1], _repeated(surroundings, int(counted[3]) - int(counted[1]) + len(counted[2])))
            case "while_statement" if _ENDLESS.match(source(node)) and not _LEAVES.search(source(node)):
                self._walk(children[-1], _repeated(surroundings, math.inf))
            case _:
                if node.type == "test_command" or (node.child_count and node.children[0].type == "(("):
                    self._run(Command(["test"], self._variables["PWD"], surroundings))
                self._sequence(children, surroundings)

    def _redirected(self, body: Node, redirects: list[Node], surroundings: Surroundings) -> None:
        """Read a redirected statement.

        The grammar takes the rest of a line that opens a here-document as a part of that redirect.
        """
        heredocs = [redirect for redirect in redirects if redirect.type == "heredoc_redirect"]
        after = [node for heredoc in heredocs for node in heredoc.children_by_field_name("right")]
        inner = [node for heredoc in heredocs for node in heredoc.named_children if node not in after]
        stages = [stage for node in inner if node.type == "pipeline" for stage in node.named_children]
        if stages:
            self._pipeline([(body, redirects), *((stage, ()) for stage in stages)], surroundings)
        else:
            self._walk(body, surroundings, redirects)
        self._sequence(after, replace(surroundings, plain=False))

    def _pipeline(self, stages: Sequence[tuple[Node, Sequence[Node]]], surroundings: Surroundings) -> None:
        if len(stages) > _MOST_STAGES:
            raise _Unreadable
        head = stages[0][0]
        if head.type == "redirected_statement" and head.children[0].type == "list":
            # The grammar reads `a && b 2>&1 | c` as if all of `a && b` were piped.
            *before, last = head.children[0].named_children
            self._sequence(before, surroundings)
            stages = [(last, head.named_children[1:]), *stages[1:]]
        writers: list[Command] = []
        for index, (stage, redirects) in enumerate(stages, start=1):
            piped = replace(
                surroundings, plain=False, stdout_file=surroundings.stdout_file if index == len(stages) else None
            )
            if writers:
                piped = replace(piped, stdin_file=None, stdin_text=None, stdin_from=writers[-1])
            first = len(self.script.commands)
            with self._subshell():
                self._walk(stage, piped, redirects)
            ran = self.script.commands[first:]
            for writer in writers:
                writer.piped_to = writer.piped_to or (ran[-1] if ran else None)
            writers = ran

    def _redirect(self, redirects: Sequence[Node], surroundings: Surroundings) -> tuple[Surroundings, list[str]]:
        """Return the surroundings after `redirects`, and the arguments that stood among them."""
        args: list[str] = []
        for node in redirects:
            if node.type == "herestring_redirect":
                surroundings = replace(surroundings, stdin_text=self._expander.text(node.named_children[-1]))
            elif node.type == "heredoc_redirect":
                bodies = [child for child in node.children if child.type == "heredoc_body"]
                self._sequence(bodies, Surroundings(plain=False, stdout_file=UNKNOWN))
                surroundings, more = self._redirect(node.children_by_field_name("redirect"), surroundings)
                surroundings = replace(surroundings, stdin_text="".join(map(source, bodies)))
                args += more + self._words(node.children_by_field_name("argument"))
            elif words := self._words(node.children_by_field_name("destination")):
                surroundings = self._redirect_to(words[0], node, surroundings)
                args += words[1:]
        return surroundings, args

    def _redirect_to(self, word: str, node: Node, surroundings: Surroundings) -> Surroundings:
        operator = next(child.type for child in node.children if not child.is_named)
        path = resolve(self._variables["PWD"], word)
        if operator == "<":
            return replace(surroundings, stdin_file=path, plain=False)
        if (operator.endswith("&") and (word.isdigit() or word == "-")) or path in _TERMINAL:
            return surroundings
        if path != UNKNOWN:
            self.script.redirected_to.append(path)
        descriptor = node.child_by_field_name("descriptor")
        is_stdout = descriptor is None or source(descriptor) == "1"
        return replace(surroundings, stdout_file=path if is_stdout else surroundings.stdout_file, plain=False)

    def _substitute(self, node: Node) -> str:
        first = len(self.script.commands)
        self._walk(node, Surroundings(plain=False))
        ran = self.script.commands[first:]
        if node.type != "command_substitution" or not ran:
            return UNKNOWN
        return output.predict_output(ran[-1], self._files)

    def _value(self, node: Node) -> str:
        return " ".join(self._words(node.named_children)) if node.type == "array" else self._expander.text(node)

    def _assign(self, name: str, value: str) -> None:
        self._variables[name] = value
        self.script.assigned.add(name)

    def _command(self, node: Node, redirects: Sequence[Node], surroundings: Surroundings) -> None:
        names = node.children_by_field_name("name")
        argv = self._words(names + node.children_by_field_name("argument"))
        surroundings, more = self._redirect([*node.children_by_field_name("redirect"), *redirects], surroundings)
        if not argv:
            return
        bare = surroundings.plain and source(names[0]) == argv[0]
        command = Command(argv + more, self._variables["PWD"], surroundings, names[0].start_byte if bare else None)
        prefixes = [child for child in node.children if child.type == "variable_assignment"]
        if not prefixes or command.program == "read":
            self._run(command)
            return
        with self._subshell():
            self._sequence(prefixes, surroundings)
            self._run(command)

    def _run(self, command: Command) -> None:
        self._spend(1 + len(command.argv))
        if inner := unwrap(command):
            self._run(inner)
        elif not self._run_nested(command, replace(command.surroundings, plain=False)):
            self.script.commands.append(command)
            self._run_builtin(command)

    def _run_nested(self, command: Command, surroundings: Surroundings) -> bool:
        """Follow a command that runs shell code or builds commands, and return False for any other."""
        if command.argv[0] in self._functions:
            self._set_parameters(command.argv)
            self._walk(self._functions[command.argv[0]], surroundings)
        elif command.program == "eval":
            self.read(" ".join(command.args), surroundings)
        elif command.program in _SHELLS:
            given = parse(command.args, "-o -O --rcfile", in_order=True)
            if given.has("-n") or bool(given.operands) != given.has("-c"):
                return False
            with self._subshell():
                self._variables["PWD"] = command.cwd
                self._set_parameters(given.operands[1:])
                self.read(
                    given.operands[0] if given.operands else output.read_stdin(command, self._files), surroundings
                )
        elif command.program == "xargs":
            given = parse(command.args, "-I -n -P -d -L -s -a -E", in_order=True)
            marker = "".join(given.values("-I")[-1:])
            template = (given.operands or ["echo"]) + ([] if marker else ["{}"])
            names = output.read_stdin(command, self._files).split()
            self._run_each(template, marker or "{}", names, command)
        elif command.program == "find" and (template := output.find_runs(command)):
            self.script.commands.append(command)
            self._run_each(template, "{}", output.find_matches(command, self._files), command)
        else:
            return False
        return True

    def _run_each(self, template: list[str], marker: str, names: list[str], parent: Command) -> None:
        surroundings = replace(parent.surroundings, plain=False, stdin_file=None, stdin_text=None, stdin_from=None)
        for name in names[: _MOST_ROUNDS * 10]:
            self._files.budget.spend(sum(len(word) + word.count(marker) * len(name) for word in template))
            self._run(Command([word.replace(marker, name) for word in template], parent.cwd, surroundings))

    def _set_parameters(self, words: list[str]) -> None:
        self._variables.update({str(number): word for number, word in enumerate(words[:10])})
        self._variables["@"] = self._variables["*"] = " ".join(words[1:])

    def _run_builtin(self, command: Command) -> None:
        variables = self._variables
        operands = parse(command.args, "-d -n -p -t -u" if command.program == "read" else "").operands
        match command.program:
            case "read":
                first = output.read_stdin(command, self._files).partition("\n")[0]
                variables.update(dict.fromkeys(operands, first if len(operands) == 1 else UNKNOWN))
                return
            case "set" if command.args[:1] == ["--"]:
                self._set_parameters(command.args)
                return
            case "cd" if operands == ["-"]:
                target = variables.get("OLDPWD", UNKNOWN)
            case "cd":
                target = operands[0] if operands else variables.get("HOME", UNKNOWN)
            case "pushd":
                self._files.budget.spend(len(command.cwd))
                variables[_FOLDER_STACK] = f"{command.cwd}\n{variables.get(_FOLDER_STACK, '')}"
                target = operands[0] if operands else UNKNOWN
            case "popd":
                target, _, variables[_FOLDER_STACK] = variables.get(_FOLDER_STACK, "").partition("\n")
            case _:
                return
        # `cd` first tries to take a `..` back along the link that it came by.
        back = os.path.normpath(os.path.join(command.cwd, target))
        folder = back if ".." in target and self._files.is_folder(back) else resolve(command.cwd, target or ".")
        variables["OLDPWD"], variables["PWD"] = command.cwd, folder


def _parse_bash(text: str) -> Node | None:
    """Return the syntax tree, or None if `text` is not valid or is too costly to parse.

    On some inputs tree-sitter-bash takes minutes and gigabytes.
    """
    if text.count("|") > _MOST_PIPES:
        return None
    raw = text.encode(errors="replace")
    deadline = time.thread_time() + _PARSE_CPU_SECONDS
    try:
        # Only a parse that reads through a function can be cancelled.
        tree = Parser(_BASH).parse(
            lambda offset, _: raw[offset:], progress_callback=lambda *_: time.thread_time() > deadline
        )
    except ValueError:
        return None
    # That tree's nodes are slow to give their text, so input that has proved harmless is parsed again.
    return None if tree.root_node.has_error else Parser(_BASH).parse(raw).root_node
