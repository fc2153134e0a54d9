"""This module reads agy's command line as strictly as agy does."""

import re
import sys
from typing import NoReturn

SWITCHES = {"dangerously-skip-permissions", "disable-slash-commands", "sandbox", "version", "help"}
VALUED = {
    *("add-dir", "agent", "conversation", "effort", "input-format", "json-schema", "log-file"),
    *("mode", "model", "output-format", "print", "print-timeout", "project", "settings"),
}
ALIASES = {"p": "print", "prompt": "print", "h": "help"}
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
DURATION_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


class Flags:
    """Holds the parsed command line. Making one exits with agy's own error if the line is wrong."""

    def __init__(self, arguments: list[str]) -> None:
        self._values: dict[str, list[str]] = {}
        words = iter(arguments)
        for word in words:
            if not word.startswith("-"):
                usage_error(f"unexpected argument {word!r}")
            name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
            name = ALIASES.get(name, name)
            if name not in SWITCHES | VALUED:
                usage_error(f"flags provided but not defined: -{name}")
            if name in VALUED and not equals:
                following = next(words, None)
                if following is None:
                    usage_error(f"flag needs an argument: -{name}")
                value = following
            self._values.setdefault(name, []).append(value)
        self.output = self.get("output-format", "text")
        self.streams_input = self.get("input-format") == "stream-json"
        self.timeout = seconds(self.get("print-timeout", "0"))
        self._check_formats()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str, default: str = "") -> str:
        return self._values.get(name, [default])[-1]

    def every(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def _check_formats(self) -> None:
        if self.output not in ("text", "json", "stream-json"):
            usage_error(f"invalid --output-format {self.output!r}")
        if self.get("input-format", "text") not in ("text", "stream-json"):
            usage_error(f"invalid --input-format {self.get('input-format')!r}")
        if self.streams_input and self.output != "stream-json":
            usage_error("--input-format stream-json requires --output-format stream-json")
        if self.streams_input and self.get("print"):
            usage_error("--input-format stream-json cannot be combined with a prompt")


def seconds(duration: str) -> float:
    """Read a Go duration, such as `1m30s`."""
    if not re.fullmatch(f"0|(?:{DURATION_PART})+", duration):
        usage_error(f"invalid value {duration!r} for flag -print-timeout")
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(DURATION_PART, duration))


def usage_error(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)
