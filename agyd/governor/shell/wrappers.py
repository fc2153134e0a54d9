"""This module sees through programs that run another program, such as `sudo` and `timeout`."""

import math
from dataclasses import replace

from agyd.governor.shell.command import Command, parse, resolve, seconds

# Each wrapper's options that take a value, and how many operands of its own come before the command.
_WRAPPERS = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "command": ("", 0),
    "doas": ("-u", 0),
    "env": ("-u --unset -C --chdir", 0),
    "exec": ("-a", 0),
    "flock": ("-w --timeout -E", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u --user -g --group -p -D --chdir", 0),
    "taskset": ("", 1),
    "time": ("-f --format -o --output", 0),
    "timeout": ("-k --kill-after -s --signal", 1),
    "unbuffer": ("", 0),
    "watch": ("-n --interval", 0),
    "rtk": ("", 0),
    "npx": ("-p --package", 0),
    "uvx": ("--from --with -p --python", 0),
    "uv run": ("--with -p --python --project --extra --group --directory", 0),
    "poetry run": ("", 0),
}
# Wrappers that can be given the command as shell text, in one of these options.
_TEXT_OPTIONS = {"env": "-S --split-string", "script": "-c --command", "su": "-c --command"}
_RTK_RUNNERS = ("run", "proxy", "bypass", "err", "summary")


def unwrap(command: Command) -> Command | None:
    """Return the command that this one runs, or None if it is no wrapper."""
    name, args = command.program, command.args
    if args[:1] == ["run"] and f"{name} run" in _WRAPPERS:
        name, args = f"{name} run", args[1:]
    if (options := _TEXT_OPTIONS.get(name)) and (texts := parse(args, options, in_order=True).values(options)):
        return Command(["sh", "-c", texts[0]], command.cwd, command.surroundings)
    if name not in _WRAPPERS:
        return None
    valued, own = _WRAPPERS[name]
    given = parse(args, valued, in_order=True)
    argv = given.operands[own:]
    while argv and name in ("env", "sudo") and "=" in argv[0]:
        argv = argv[1:]
    if not argv or (name == "command" and given.has("-v -V")):
        return None
    surroundings = replace(command.surroundings, wrappers=(*command.surroundings.wrappers, name))
    if name == "timeout":
        surroundings = replace(surroundings, time_limit=seconds(given.operands[0]) or None)
    elif name == "watch":
        surroundings, argv = replace(surroundings, times=math.inf), ["sh", "-c", " ".join(argv)]
    elif name == "rtk" and argv[1:] and argv[0] in _RTK_RUNNERS:
        argv = argv[1:]
    elif name == "rtk" and argv[0] in ("read", "json", "log"):
        argv = ["cat", *argv[1:]]
    folders = given.values("-C -D --chdir --directory")
    return Command(argv, resolve(command.cwd, folders[-1]) if folders else command.cwd, surroundings)
