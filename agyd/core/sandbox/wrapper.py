"""This program applies Landlock rules to itself, and then becomes the command. agyctl/native/confine.c is its twin.

    wrapper.py                                              prints the kernel's Landlock version, or 0
    wrapper.py HANDLED SCOPES MARK RIGHTS:PATH... -- COMMAND...

`landlock.py` has decided all of the numbers. This runs before each of an agent's commands, so it imports little.
"""

import _signal
import ctypes
import os
import resource
import stat
import struct
import sys

assert sys.platform == "linux"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_FILE_RIGHTS = 0b1_1100_0000_0000_0111  # The others apply only to folders.
_RLIMIT_LOCKS = 10
_DROP_CAPABILITY, _NO_NEW_PRIVILEGES, _AMBIENT, _CLEAR_ALL = 24, 38, 47, 4
_KEPT_CAPABILITIES = (*range(8), 10)  # Those over files and users, and low ports.
_NOT_A_REAL_FILE = 77  # EBADFD, as for a pipe.

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _allow(ruleset: int, rights: int, path: str) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except OSError:
        return  # What is not there needs no rule.
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    except OSError as error:
        if error.errno != _NOT_A_REAL_FILE:
            raise
    finally:
        os.close(target)


def _restrict(handled: int, scopes: int, mark: int, rules: list[str]) -> None:
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = _system_call(_CREATE_RULESET, attributes, len(attributes), 0)
    for rule in rules:
        rights, _, path = rule.partition(":")
        _allow(ruleset, int(rights), path)
    resource.setrlimit(_RLIMIT_LOCKS, (mark, mark))
    for capability in range(64):
        if capability not in _KEPT_CAPABILITIES:
            _libc.prctl(_DROP_CAPABILITY, capability, 0, 0, 0)  # It fails for a user who has none to lose.
    _libc.prctl(_AMBIENT, _CLEAR_ALL, 0, 0, 0)
    _libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _system_call(_RESTRICT_SELF, ruleset, 0)


def main(arguments: list[str]) -> int:
    if not arguments:
        try:
            print(_system_call(_CREATE_RULESET, None, 0, _ASK_VERSION))
        except OSError:
            print(0)
        return 0
    end = arguments.index("--")
    handled, scopes, mark = map(int, arguments[:3])
    command = arguments[end + 1 :]
    try:
        _restrict(handled, scopes, mark, arguments[3:end])
    except (OSError, ValueError) as error:
        print(f"agyd cannot confine {command[0]}: {error}", file=sys.stderr)
        return 126
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the command would too.
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
