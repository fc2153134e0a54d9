"""These functions declare options and arguments that take a duration such as 5m, a count such as 500k, or a budget."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from agyd.protocol.spending import Budget
from agyd.text import parse_budget, parse_count, parse_duration


def _checked(parse: Callable[[str], float], least: int = 0) -> Callable[[Any], float]:
    def read(given: Any) -> float:
        try:
            if (value := parse(str(given))) < least:
                raise ValueError(f"it must be at least {least}.")
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        return value

    return read


def _budget(given: Any, *, may_be_zero: bool = False) -> Budget:
    try:
        if not (budget := parse_budget(str(given))) and not may_be_zero:
            raise ValueError("it must be at least 1. Put money in single quotes, as in '$20'.")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return budget


def budget_option(help: str = "Halt it at this many tokens, or at an amount such as '$5'.") -> Any:
    """Annotate its parameter as `Any`, since typer takes no union."""
    return typer.Option(metavar="LIMIT", parser=_budget, help=help)


def budget_argument(help: str) -> Any:
    return typer.Argument(metavar="LIMIT", parser=functools.partial(_budget, may_be_zero=True), help=help)


def duration_option(*names: str, help: str, metavar: str = "TIME") -> Any:
    return typer.Option(*names, metavar=metavar, parser=_checked(parse_duration), help=help)


def duration_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, parser=_checked(parse_duration), help=help)


def count_option(*names: str, help: str, metavar: str = "N", least: int = 0) -> Any:
    return typer.Option(*names, metavar=metavar, parser=_checked(parse_count, least), help=help)
