"""These functions show a whole turn as Markdown, of bounded size unless all of it is asked for."""

import dataclasses
from collections.abc import Iterator, Sequence

from agyd.cli.invocation import Screen, Shown, json_line
from agyd.cli.show_turns import glance, governed, moved, outcome, refused, summary
from agyd.protocol.workers import Event, Turn
from agyd.text import backticks_around, one_line, plural, printable

_RESULT_LINES, _RESULT_CHARACTERS = 5, 600
_PROMPT_CHARACTERS, _ANSWER_CHARACTERS, _STEPS_CHARACTERS = 2000, 12_000, 16_000
_FILES_SHOWN = 30


@dataclasses.dataclass(frozen=True)
class View:
    """Says how much of a turn to show, and how the reader asks for the rest."""

    full: bool = False
    after: int = 0
    whole_answer: bool = False
    for_all: str = "--full"
    for_later: str = "`agyctl read-turn {turn.worker} --turn {turn.id} --after {after}{flags}`"


def show(view: View, turn: Turn, screen: Screen) -> Shown:
    return Shown(markdown(turn, view))


def with_outcome(turn: Turn, screen: Screen) -> Shown:
    view = View(whole_answer=True, for_all=f"`agyctl read-turn {turn.worker} --turn {turn.id} --full`")
    return outcome(turn)._replace(out=markdown(turn, view))


def markdown(turn: Turn, view: View) -> str:
    """Return one page of a turn. The first has the prompt and the outcome, and later ones have only steps."""
    parts = [f"# {summary(turn)}"]
    if not view.after:
        parts += [f"## Prompt from {turn.sender}", _cut(turn.prompt.rstrip(), _PROMPT_CHARACTERS, view)]
    if steps := list(_page_of_steps(turn, view)):
        parts += ["## Steps", *steps]
    if not view.after:
        parts += [*_ending(turn, view), *_files(turn, view), *_confinement(turn, view)]
    return printable("\n\n".join(parts))


def _ending(turn: Turn, view: View) -> Iterator[str]:
    if turn.reply:
        yield "## Answer" if turn.ok else "## Text before the failure"
        yield turn.reply if view.whole_answer else _cut(turn.reply, _ANSWER_CHARACTERS, view)
    detail = _cut(turn.detail, _PROMPT_CHARACTERS, view)
    if turn.reason:
        yield f"## Failure: {turn.reason}"
        yield f"{detail}\n\n{turn.next_step}".strip()
    elif detail:
        yield f"({detail})"
    if turn.moves:
        yield "## Earlier conversations"
        yield _listed([f"{moved(each)}, leaving `{each.command or 'none'}`" for each in turn.moves], view)


def _files(turn: Turn, view: View) -> Iterator[str]:
    if turn.changed_files is not None:
        yield "## Files changed on disk"
        yield _listed(turn.changed_files, view) or "None in its repository."
        if turn.changed_files_left_out:
            listed = len(turn.changed_files)
            yield f"In all, {listed + turn.changed_files_left_out:,} files changed. The first {listed:,} are recorded."
        if turn.shared_with:
            yield f"This repository is shared with {', '.join(turn.shared_with)}, who may have made some changes."


def _confinement(turn: Turn, view: View) -> Iterator[str]:
    if turn.refused:
        yield "## Refused by confinement"
        yield _listed([f"{refused(each)}: to allow it, launch with `{each.flag}`" for each in turn.refused], view)
    if turn.changed_settings:
        yield f"## Your settings for {turn.agent} that changed during the turn"
        yield _listed(turn.changed_settings, view)
        yield "They act on your own sessions too. If you did not change them, read them first."


def _listed(items: Sequence[str], view: View) -> str:
    shown = items if view.full else items[:_FILES_SHOWN]
    more = len(items) - len(shown)
    return "\n".join(
        [f"- {one_line(each, 500)}" for each in shown] + [f"- and {more} more; see {view.for_all}"] * bool(more)
    )


def _page_of_steps(turn: Turn, view: View) -> Iterator[str]:
    room, more_after, previous = _STEPS_CHARACTERS, turn.more_after, view.after
    for event, text in _steps(turn, view):
        if text and room < 0 and not view.full:
            more_after = previous
            break
        if text:
            yield text
        room, previous = room - len(text), event.id
    if more_after is not None:
        later = view.for_later.format(turn=turn, after=more_after, flags=" --full" * view.full)
        yield f"(More steps follow: {later})"


def _steps(turn: Turn, view: View) -> Iterator[tuple[Event, str]]:
    """Yield every event, with its text if it has one. A tool's result is shown with its call."""
    results = _results(turn.events)
    shown_with_call = {each.id for each in results.values()}
    responses = [each for each in turn.events if each.event == "response"]
    answer = responses[-1] if responses and turn.reply and turn.more_after is None else None
    for event in turn.events:
        match event.event:
            case "pre_tool_use":
                yield event, _call(event, results.get(event.id), turn, view)
            case "post_tool_use" if event.id not in shown_with_call:
                title = f"### Result of {one_line(event.tool or '')}{' (failed)' * event.failed}"
                yield event, f"{title}\n\n{_fenced(event.text, view)}"
            case "response" if event is not answer:
                yield event, _cut(event.text.rstrip(), _PROMPT_CHARACTERS, view)
            case "governor":
                yield event, f"> {one_line(governed(event), 2000)}"
            case "retry" | "fall_back" | "roll_over":
                yield event, f"> {glance(event)}"
            case _:
                yield event, ""


def _results(events: Sequence[Event]) -> dict[int, Event]:
    """Map the id of each tool call to its result.

    Step numbers begin again in each conversation, so the latest call with a number takes its result.
    """
    open_calls: dict[int | None, int] = {}
    results = {}
    for event in events:
        if event.event == "pre_tool_use":
            open_calls[event.step] = event.id
        elif event.event == "post_tool_use" and event.step in open_calls:
            results[open_calls[event.step]] = event
    return results


def _call(call: Event, result: Event | None, turn: Turn, view: View) -> str:
    if result:
        state = " (failed)" * result.failed
    else:
        state = " (running)" if turn.more_after is None else " (no result on this page)"
    parts = [f"### {one_line(call.tool or '')}{state}"]
    if call.tool_input:
        parts.append(_fenced(json_line(call.tool_input), view, "json"))
    if result and result.text.strip():
        parts.append(_fenced(result.text, view))
    return "\n\n".join(parts)


def _cut(text: str, size: int, view: View) -> str:
    if view.full or len(text) <= size:
        return text
    return f"{text[:size]}\n(cut from {plural(len(text), 'character')}; see {view.for_all})"


def _fenced(text: str, view: View, language: str = "") -> str:
    text = text.rstrip()
    kept = text if view.full else "\n".join(text[:_RESULT_CHARACTERS].split("\n")[:_RESULT_LINES])
    fence = backticks_around(kept, 3)
    lines = plural(text.count("\n") + 1, "line")
    return f"{fence}{language}\n{kept}\n{fence}" + f"\n(cut from {lines}; see {view.for_all})" * (kept != text)
