"""This module lays out readings, matches and listings as Markdown that is short enough for a context window."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agyctl.transcript.blocks import COMPACT, FULL, UNCUT, Block, code, heading
from agyctl.transcript.hints import Hint
from agyctl.transcript.options import MOST_STEPS
from agyctl.transcript.source import Source
from agyd.text import one_line, plural

if TYPE_CHECKING:
    from agyctl.transcript.listing import Listing
    from agyctl.transcript.query import Match, Matches
    from agyctl.transcript.read import Detail, Reading


def size(count: int) -> str:
    if count < 1_000:
        return plural(count, "byte")
    return f"{count / 1e3:.1f} KB" if count < 1_000_000 else f"{count / 1e6:.1f} MB"


def header(title: str, source: Source) -> str:
    totals = f"Up to step {source.last_step}"
    if source.steps is not None and source.turns is not None:
        totals = f"{plural(source.turns, 'turn')}, {plural(source.steps, 'step')}"
    skipped = source.skipped
    counts = {
        f"{plural(skipped.abandoned, 'step')} abandoned by a rewind": skipped.abandoned,
        f"{plural(skipped.repeated, 'step')} written again later": skipped.repeated,
        plural(skipped.damaged, "damaged line"): skipped.damaged,
        "an unfinished last line": skipped.unfinished,
    }
    text = f"# {title}: {one_line(source.conversation or source.path, 400)}\n\n{totals}."
    if notes := [note for note, count in counts.items() if count]:
        text += f" Skipped{'' if source.steps is not None else ' in the part read'}: {', '.join(notes)}."
    return text


def render_reading(reading: "Reading", hint: Hint) -> str:
    limits = FULL if reading.mode == "full" else COMPACT
    blocks = [Block(step, limits) for step in reading.steps]
    first = _first_that_fits([block.text for block in blocks], limits.page)
    parts = [header("Transcript", reading.source)]
    if reading.last_turns and (reading.source.turns is None or reading.source.turns > reading.last_turns):
        parts[0] += f" Showing the last {plural(reading.last_turns, 'turn')}."
    if first or reading.more:
        earlier: dict[str, object] = {"roles": ("all",), "mode": reading.mode, "include_tool_calls": True}
        if reading.last_turns:
            earlier["last_turns"] = reading.last_turns
        if reading.include_thinking:
            earlier["include_thinking"] = True
        earlier |= {"max_results": MOST_STEPS, "end_step": reading.steps[first].index - 1}
        parts.append(f"Earlier steps did not fit: {code(hint(earlier))}")
    parts += [block.text for block in blocks[first:]]
    cut = [step.index for step, block in zip(reading.steps[first:], blocks[first:], strict=True) if block.cut]
    return _page(parts, cut, hint)


def render_matches(found: "Matches", hint: Hint) -> str:
    asked, matches = found.query, found.matches
    limits = COMPACT if asked.mode == "compact" else FULL
    if asked.summary_only:
        texts = [f"- {heading(match.step)}: {match.excerpt}" for match in matches]
        cut = [True] * len(matches)
    else:
        blocks = [Block(match.step, limits, asked.include_tool_calls) for match in matches]
        texts = [_with_excerpt(match, block) for match, block in zip(matches, blocks, strict=True)]
        cut = [block.cut for block in blocks]
    first = _first_that_fits(texts, limits.page if asked.mode != "auto" else limits.page // 2)
    shown = matches[first:]

    parts = [header("Query", found.source)]
    if found.not_a_regex:
        parts.append(f"The query is not an RE2 pattern ({one_line(found.not_a_regex)}), so it was taken as text.")
    tally = f"{plural(found.total, 'matching step')}."
    if len(shown) < found.total:
        earlier = asked.given() | {"end_step": shown[0].step.index - 1}
        tally += f" Showing the last {len(shown)}; for those before: {code(hint(earlier))}"
    elif not shown and "all" not in asked.roles:
        tally += f" To search every role: {code(hint(asked.given() | {'roles': ('all',)}))}"
    parts += [tally, ("\n" if asked.summary_only else "\n\n").join(texts[first:])]
    return _page(parts, [match.step.index for match, was in zip(shown, cut[first:], strict=True) if was], hint)


def _with_excerpt(match: "Match", block: Block) -> str:
    if match.field is None or (match.field == "content" and not block.cut):
        return block.text
    return f"{block.text}\n\nMatched in {match.field}: {code(match.excerpt)}"


def render_detail(detail: "Detail") -> str:
    return f"{header('Transcript', detail.source)}\n\n{Block(detail.step, UNCUT).text}"


def render_listing(listing: "Listing") -> str:
    if not listing.conversations:
        return "No conversations found."
    lines = ["| Conversation | In | Written (UTC) | Size | Workspace | Title |", "|---" * 6 + "|"]
    for row in listing.conversations:
        written = f"{row.modified:%Y-%m-%d %H:%M}"
        cells = (row.id, row.product, written, size(row.size), ", ".join(row.workspaces), row.title)
        lines.append("| " + " | ".join(one_line(cell, 60).replace("|", "\\|") for cell in cells) + " |")
    if listing.more:
        lines.append("\nThere are older ones: raise `--limit`, or name some text to look for.")
    return "\n".join(lines)


def _first_that_fits(texts: Sequence[str], room: int) -> int:
    """Return where the newest texts that fit in `room` begin. The very newest is always kept."""
    for at in reversed(range(len(texts))):
        room -= len(texts[at]) + 2
        if room < 0:
            return min(at + 1, len(texts) - 1)
    return 0


def _page(parts: list[str], cut: list[int], hint: Hint) -> str:
    footer = f"For any step in full, give its number: {code(hint({'step_index': cut[-1]}))}" if cut else ""
    return "\n\n".join(filter(None, [*parts, footer]))
