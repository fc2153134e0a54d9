"""A profile is a row of settings that the rules read."""

import msgspec

from agyd.protocol.policy import Profile, RuleName


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """Holds the switches by which one profile differs from another."""

    opt_in: frozenset[RuleName]  # Rules that are off until the settings turn them on.
    shared_curve: bool  # One backoff for the conversation, in place of one for each task.
    repeats_only: bool  # A look at a task is a poll only if it repeats one, with no work or word between.
    large_transcripts_only: bool  # A transcript may be read unless that would fill the context.
    forgiving: bool  # Strikes clear when the user is asked or speaks, in place of at a permitted check.
    forget_after: float | None  # Seconds without a check or strike after which both start afresh.
    slices_only: bool  # A read is a slice or an audit of a whole small file; others are denied, not cut.
    route_to_rtk: bool  # Native search, listing and spillover reads are denied in favour of rtk's.
    rtk_decides: bool  # Every command is put to `rtk rewrite`, whoever may be prompted as a result.
    deny_empty_commands: bool


PROFILES: dict[Profile, Policy] = {
    "balanced": Policy(
        opt_in=frozenset({"sleep", "reads", "rtk"}),
        shared_curve=False,
        repeats_only=True,
        large_transcripts_only=True,
        forgiving=True,
        forget_after=None,
        slices_only=False,
        route_to_rtk=False,
        rtk_decides=False,
        deny_empty_commands=False,
    ),
    "strict": Policy(
        opt_in=frozenset(),
        shared_curve=True,
        repeats_only=False,
        large_transcripts_only=False,
        forgiving=False,
        forget_after=3600,
        slices_only=True,
        route_to_rtk=True,
        rtk_decides=True,
        deny_empty_commands=True,
    ),
}
