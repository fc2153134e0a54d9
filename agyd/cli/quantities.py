"""These functions declare options and arguments that take a duration, such as 5m, or a count, such as 500k."""

from collections.abc import Callable
from typing import Any

import typer

from agyd.text import parse_count, parse_duration


def _checked(parse: Callable[[str], float], least: int = 0) -> Callable[[Any], float]:
    def read(given: Any) -> float:
        try:
            if (value := parse(str(given))) < least:
                raise ValueError(f"it must be at least {least}.")
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        return value

    return read


def duration_option(*names: str, help: str, metavar: str = "TIME") -> Any:
    return typer.Option(*names, metavar=metavar, parser=_checked(parse_duration), help=help)


def duration_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, parser=_checked(parse_duration), help=help)


def count_option(*names: str, help: str, metavar: str = "N", least: int = 0) -> Any:
    return typer.Option(*names, metavar=metavar, parser=_checked(parse_count, least), help=help)


def count_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, parser=_checked(parse_count), help=help)
