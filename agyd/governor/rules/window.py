"""This rule lets a command finish in the foreground, where it needs no checking on."""

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.governor.case import Case, Finding
from agyd.governor.shell.command import Command, parse
from agyd.governor.tables import word_set

_INSTANT = word_set(
    "[ : basename cat cd chmod cut date dirname echo env false file head hostname id ln ls mkdir mv nl popd "
    "printenv printf pushd pwd readlink realpath rmdir sed stat tail test touch tr true type uname wc which "
    "whoami command"
)
_INSTANT_GIT = ("status", "diff", "log", "show", "branch", "rev-parse", "ls-files", "add")
_MESH_PROGRAMS = ("agyctl", "agent-peer", "agent_peer")
_WAITERS = ("wait", "thread", "converse", "wait-for-turn", "watch", "join")
_WAITS_WITH = {
    "send": "--await-reply",
    "logs": "-f -w --follow --watch",
    "log": "-f -w --follow --watch",
    "read-events": "-f --follow",
}


def window(case: Case) -> Finding | None:
    """Give a command the longest wait that agy allows before it goes to the background."""
    call = case.call
    if not isinstance(call, tools.Run) or call.daemon or (call.wait_ms or 0) >= tools.LONGEST_WAIT_MS:
        return None
    script = case.facts.script(call)
    if script is None or all(map(is_instant, script.commands)) or any(map(_waits_on_mesh, script.commands)):
        return None
    reason = f"The command has {tools.LONGEST_WAIT_MS // 1000} s to finish before it goes to the background."
    return Finding("rewrite", reason, replace(call, wait_ms=tools.LONGEST_WAIT_MS))


def spared_a_request(call: tools.Call, took: float) -> bool:
    """Return whether only the raised window kept a command in the foreground, and so spared the model a request."""
    return (
        isinstance(call, tools.Run) and call.wait_ms is not None and call.wait_ms < took * 1000 < tools.LONGEST_WAIT_MS
    )


def is_instant(command: Command) -> bool:
    if command.program == "git":
        return "".join(parse(command.args, "-C -c", in_order=True).operands[:1]) in _INSTANT_GIT
    if command.program in ("grep", "rm"):
        return not parse(command.args).has("-r -R --recursive")
    return command.program in _INSTANT


def _waits_on_mesh(command: Command) -> bool:
    """Return whether the command blocks for mail or a turn. Agents send such commands to the background on purpose."""
    program, args = command.program, command.args
    if program == "python" and args[:1] == ["-m"] and args[1:]:
        program, args = args[1].partition(".")[0], args[2:]
    if program not in _MESH_PROGRAMS:
        return False
    given = parse(args)
    action = "".join(given.operands[:1])
    listens = program != "agyctl" and action in ("listen", "telegram")  # agyctl's listen returns at once.
    return listens or action in _WAITERS or given.has(_WAITS_WITH.get(action, ""))
