"""This module runs `agyctl governor replay`, which needs no daemon and changes nothing."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from agyctl.transcript.render import size
from agyd.agents.agy.transcript import store
from agyd.agents.agy.transcript.log import open_log
from agyd.cli.governor import counts_of, tally_table
from agyd.cli.invocation import Screen, table
from agyd.core.paths import Paths
from agyd.core.settings import load_settings
from agyd.governor.replay.playback import Replay, Replayed
from agyd.governor.replay.recording import RecordedWorld, Unjudged, exchanges
from agyd.governor.replay.traffic import Traffic
from agyd.governor.verdict import session_in
from agyd.protocol.policy import Profile
from agyd.text import one_line, plural


def replay(paths: Sequence[Path], profile: Profile | None, roll_over: int | None, *, worker: bool) -> Replayed:
    settings = load_settings(Paths.of(os.environ).config).governor
    session = replace(session_in(os.environ, profile or settings.profile), worker=worker, skips_permissions=worker)
    replaying, summaries = Replay(session, settings, roll_over), store.summaries(Path.home())
    for path in dict.fromkeys(paths):
        conversation = store.conversation_id_of(path)
        summary = summaries.get(conversation or "")
        with open_log(path) as log:
            name = conversation or os.fsencode(os.path.relpath(path)).decode(errors="replace")
            past = RecordedWorld(log, summary.workspaces if summary else [])
            replaying.add(name, past, exchanges(log, replaying.found.unjudged))
    return replaying.result()


def render_replay(found: Replayed, last: int) -> str:
    screen, ways = Screen(), {"as recorded": found.recorded, found.profile: found.governed}
    if found.roll_over:
        ways[f"and {plural(found.rolled_over.roll_overs, 'roll-over')} at {found.roll_over:,}"] = found.rolled_over
    rows = [(way, *_figures(traffic, found.recorded)) for way, traffic in ways.items()]
    parts = [
        f"{plural(found.transcripts, 'transcript')}: {counts_of(found.tallies)}",
        _not_judged(found.unjudged),
        table(("", "REQUESTS", "SENT", "NOT CACHED", "SAVED"), rows, screen),
        tally_table(found.tallies, screen),
    ]
    unlisted = max(len(found.refusals) - last, 0)
    if denied := [
        (each.transcript, each.step, each.tool, each.rule, one_line(each.reason, 80))
        for each in found.refusals[unlisted:]
    ]:
        parts.append(table(("DENIED IN", "STEP", "TOOL", "RULE", "REASON"), denied, screen))
    if unlisted:
        parts.append(f"To list the other {unlisted:,} as well, add --last {len(found.refusals)}.")
    parts.append("These are estimates, for a model that otherwise does as it did.")
    return "\n\n".join(filter(None, parts))


def _not_judged(unjudged: Unjudged) -> str:
    reasons = {
        "denied by a hook at the time": unjudged.denied_by_hook,
        "with no readable result": unjudged.no_result,
        "of which only the result can be read": unjudged.result_only,
        "in steps that were rewound or written again": unjudged.superseded,
    }
    lines = []
    if total := sum(reasons.values()):
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        lines.append(f"{plural(total, 'more call')} could not be judged: {counts}.")
    if unjudged.damaged_lines:
        lines.append(f"{plural(unjudged.damaged_lines, 'damaged line')} could not be read.")
    return "\n".join(lines)


def _figures(traffic: Traffic, recorded: Traffic) -> tuple[str, ...]:
    saved = "" if traffic is recorded else f"{1 - traffic.bytes / recorded.bytes if recorded.bytes else 0:z.1%}"
    return f"{traffic.requests:,}", size(traffic.bytes), size(traffic.bytes - traffic.cached_bytes), saved
