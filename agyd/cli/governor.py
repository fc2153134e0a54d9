"""This module declares the commands for the governor, and shows their replies as text."""

import time
from typing import Annotated

import typer

from agyd.cli.invocation import File, Invocation, Json, Screen, Shown, json_line, table, text_source
from agyd.cli.show_turns import word_for
from agyd.protocol import governor as wire
from agyd.protocol.policy import Profile
from agyd.text import duration, one_line, plural, printable

app = typer.Typer(help="See what the governor did, and what it would do.", no_args_is_help=True)

Target = Annotated[str | None, typer.Argument(metavar="TARGET", help="A name or a conversation id.")]


@app.command()
def report(
    target: Target = None,
    last: Annotated[int, typer.Option(metavar="N", min=0, help="How many recent decisions to show.")] = 5,
    json: Json = False,
) -> Invocation:
    """Show what was passed, rewritten, delayed and denied, and an estimate of the net saving.

    agyctl governor report auth
    """
    return Invocation(wire.ReportGovernor(target, last), _show_report, json)


@app.command()
def explain(
    text: Annotated[
        str | None, typer.Argument(metavar="COMMAND", help="A shell command or a hook payload; - for stdin.")
    ] = None,
    profile: Annotated[Profile | None, typer.Option(help="Judge by this profile.")] = None,
    worker: Annotated[bool, typer.Option("--worker", help="Judge it as a worker's call.")] = False,
    file: File = None,
    json: Json = False,
) -> Invocation:
    """Show the rule, decision and reason for a call, and change nothing.

    agyctl governor explain 'rm -r benchmarks' --worker
    """
    given, source = text_source(text, file)
    return Invocation(wire.Explain(given, profile, worker), _show_explanation, json, text_from=source)


@app.command()
def reset(target: Target = None, json: Json = False) -> Invocation:
    """Clear a conversation's strikes. With no target: the caller's own or, for a person, everyone's.

    agyctl governor reset auth
    """
    return Invocation(wire.ResetGovernor(target), _show_reset, json)


def rules_of(each: wire.Tally | wire.Decision | wire.Explanation) -> str:
    return ", ".join([*each.rules, *(f"{rule} (observed)" for rule in each.observed)]) or "none"


def decision_of(each: wire.Tally | wire.Decision | wire.Explanation) -> str:
    decision = word_for(each.decision)
    return f"{decision} (would {word_for(each.would)})" if each.would else decision


def counts_of(tallies: list[wire.Tally], delayed_for: str = "") -> str:
    def calls(*decisions: str) -> str:
        return f"{sum(each.calls for each in tallies if each.decision in decisions):,}"

    return (
        f"{calls('pass')} passed, {calls('rewrite')} rewritten, "
        f"{calls('hold')} delayed{delayed_for}, {calls('deny', 'ask')} denied"
    )


def tally_table(tallies: list[wire.Tally], screen: Screen) -> str:
    of_note = [each for each in tallies if each.rules or each.observed]
    rows = [(rules_of(each), decision_of(each), f"{each.calls:,}", _net(each)) for each in of_note]
    return table(("RULE", "DECISION", "CALLS", "NET BYTES SAVED"), rows, screen) if rows else ""


def _saves(size: int, saved: str, cost: str) -> str:
    return f"{saved if size >= 0 else cost} about {abs(size):,} bytes"


def _show_report(report: wire.GovernorReport, screen: Screen) -> Shown:
    summary = counts_of(report.tallies, f" (for {duration(report.held_seconds)})") + (
        f"\n{_saves(report.net_bytes, 'Saved', 'Cost')}, net: "
        f"{plural(report.spared_requests, 'model request')} spared and {report.caused_requests:,} caused."
    )
    if any(each.observed for each in report.tallies):
        summary += f"\nThe rules that only observe would have {_saves(report.would_net_bytes, 'saved', 'cost')}."
    parts = [summary, tally_table(report.tallies, screen)]
    if recent := [
        (
            time.strftime("%H:%M:%S", time.localtime(each.at)),
            each.session,
            each.tool,
            decision_of(each),
            one_line(each.reason, 100),
        )
        for each in report.recent
    ]:
        parts.append(table(("TIME", "SESSION", "TOOL", "DECISION", "REASON"), recent, screen))
    return Shown("\n\n".join(filter(None, parts)))


def _net(tally: wire.Tally) -> str:
    return f"{tally.net_bytes:,}" + (f" (would {tally.would_net_bytes:,})" if tally.would else "")


def _show_explanation(reply: wire.Explanation, screen: Screen) -> Shown:
    facts = {
        "decision": decision_of(reply),
        "rule": rules_of(reply),
        "profile": reply.profile,
        "changes": json_line(reply.changes) if reply.changes else "",
        "reason": reply.reason or ("no rule objects" if reply.decision == "pass" else ""),
    }
    return Shown(printable("\n".join(f"{name + ':':10}{value}" for name, value in facts.items() if value)))


def _show_reset(reply: wire.StrikesCleared, screen: Screen) -> Shown:
    return Shown(f"Cleared {plural(reply.strikes, 'strike')} in {plural(reply.conversations, 'conversation')}")
