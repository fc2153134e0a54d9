"""This module declares the `[governor]` table of the settings file."""

import re
from typing import Annotated, Literal

import msgspec

Profile = Literal["balanced", "strict"]
Mode = Literal["on", "observe", "off"]
RuleName = Literal[
    "internal-state",
    "benchmarks",
    "follow",
    "sleep",
    "polling",
    "repeats",
    "timers",
    "reads",
    "native-tools",
    "rtk",
    "window",
    "breaker",
]

# Names such as `scoring` and `evaluator` are left out, because ordinary source code has them too.
BENCHMARK_PATTERNS = (
    "/benchmark/",
    "/benchmarks/",
    "ground_truth/",
    *(f"{stem}_*.{suffix}" for stem in ("eval", "bench") for suffix in ("py", "json", "toml")),
)


class GovernorSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    profile: Profile = "balanced"
    rules: dict[RuleName, Mode] = {}  # A rule that is not named is as the profile has it.
    benchmark_patterns: tuple[str, ...] = BENCHMARK_PATTERNS  # As in .gitignore, in any letter case.
    rtk_interactive: bool = False  # Use RTK, also in sessions that ask permission, at the cost of prompts.
    context_notice: Annotated[int, msgspec.Meta(ge=0)] = 100_000  # Tokens; 0 for never.

    def __post_init__(self) -> None:
        for pattern in self.benchmark_patterns:
            if re.search(r"\\|\{.*,.*\}|\$\{?[A-Z_]+\}?/|^!?\^|\[[^]]*$", pattern):
                raise ValueError(
                    f"`benchmark_patterns` cannot use {pattern!r}: "
                    "write it as in .gitignore, with no backslash, braces, variable, leading ^ or unclosed ["
                )
