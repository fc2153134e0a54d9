"""These functions show other people's text safely and briefly, and read the quantities that people write."""

import datetime
import difflib
import itertools
import re
import time
from collections.abc import Iterable, Iterator

# Controls but tab and newline, Unicode's own line breaks, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_SPAN = re.compile(rf"{_NUMBER} ?(ms|s|m|h|d) ?")
_DURATION = re.compile(rf"{_NUMBER}(e[+-]?\d\d?)?|(?:{_SPAN.pattern}){{1,5}}")
_COUNT = re.compile(rf"{_NUMBER} ?([km]?)")
_DOLLARS = re.compile(r"\$(?=.*[1-9])\d{1,9}(\.\d{1,6})?", re.ASCII)


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on instead of showing."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    """Return the text as one printable line of at most `width` characters."""
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def quoted(text: str) -> str:
    """Quote the text, so that no line of it passes for one of ours."""
    return "\n".join(f"> {line}" for line in printable(text).removesuffix("\n").split("\n")) if text else ""


def backticks_around(text: str, fewest: int) -> str:
    """Return the backticks that mark the text as code in Markdown, which are more than any run within it."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def clip(text: str, size: int) -> str:
    """Return the start of `text`, at most `size` bytes of UTF-8, cut between characters."""
    return text[:size].encode()[:size].decode(errors="ignore")


def listed(items: list[str], most: int = 10) -> str:
    """Join the first few items with commas, each on one line, and say how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(one_line(item, 160) for item in items[:most]) + rest


def numbered(name: str, stem: str | None = None) -> Iterator[str]:
    """Yield the name, and then `name-2`, `name-3` and so on. A `stem` takes its place in those."""
    yield name
    yield from (f"{stem or name}-{number}" for number in itertools.count(2))


def plural(count: int, noun: str) -> str:
    """Return the count with its noun, such as `1 task` or `2 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Write a number of seconds briefly, such as `4.2s` or `1h05m`."""
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def clock(at: float) -> str:
    """Write a local time, with its date unless that is today."""
    is_today = time.localtime(at)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if is_today else "%b %d %H:%M", time.localtime(at))


def is_duration(text: str) -> bool:
    """Return whether `parse_duration` can read the text."""
    return _DURATION.fullmatch(text.strip().lower()) is not None


def parse_duration(text: str) -> float:
    """Return the seconds in `90`, `90s`, `5m`, `1h30m` or `2d`. Anything else is a ValueError."""
    if not is_duration(text):
        raise ValueError(f"{text[:40]!r} is not a duration. Write it as 90s, 5m, 2h or 1d.")
    spans = _SPAN.findall(text.lower())
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in spans) if spans else float(text)


def parse_count(text: str) -> int:
    """Return the whole number in `1500`, `500k` or `1.5M`. Anything else is a ValueError."""
    if found := _COUNT.fullmatch(re.sub(r"(?<=\d)[,_](?=\d{3})", "", text.strip().lower())):
        whole, _, fraction = found[1].partition(".")
        count, rest = divmod(int(whole + fraction) * {"": 1, "k": 10**3, "m": 10**6}[found[2]], 10 ** len(fraction))
        if not rest:
            return int(count)
    raise ValueError(f"{text[:40]!r} is not a count. Write it as 1500, 500k or 2M.")


def parse_budget(text: str) -> int | str:
    """Return the tokens in `500k`, or the amount in `$20` as text. Anything else is a ValueError."""
    amount = re.sub(r"(?<=\d),(?=\d{3})", "", text.strip())
    try:
        return amount if _DOLLARS.fullmatch(amount) else parse_count(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a count or an amount. Write it as 500k, 2M or '$20'.") from None


def parse_deadline(text: str) -> datetime.time | float:
    """Return the time of day in `07:00`, or the seconds in `8h`. Anything else is a ValueError, even a bare number."""
    if found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip()):
        return datetime.time(int(found[1]), int(found[2]))
    if is_duration(text) and _SPAN.search(text.lower()) and 0 < (seconds := parse_duration(text)) <= 365 * 86_400:
        return seconds
    raise ValueError(f"{text[:40]!r} is not a deadline. Write a time of day as 07:00, or a duration as 8h.")


def parse_percentage(text: str) -> float:
    """Return the fraction in `20%`, which must be less than the whole. Anything else is a ValueError."""
    if found := re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]{1,3})?) ?%", text.strip()):
        return round(float(found[1]) / 100, 6)
    raise ValueError(f"{text[:40]!r} is not a share. Write it as 20%, up to 99%.")


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known names, with a leading space, or nothing if none is near."""
    names = {name.lower(): name for name in known}
    wanted = wanted.lower()[:100]
    near = difflib.get_close_matches(wanted, names) or [name for name in names if wanted in name][:3]
    return f" Did you mean {' or '.join(names[name] for name in near)}?" if near else ""
