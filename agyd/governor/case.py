"""This module defines what a rule is given, and what it may answer."""

from dataclasses import dataclass

from agyd.agents.agy.tools import Call
from agyd.governor.facts import Facts
from agyd.governor.profiles import PROFILES, Policy
from agyd.governor.shell.effects import Changed, Shown
from agyd.governor.state import State
from agyd.governor.verdict import Decision, Hold, Session
from agyd.protocol.policy import GovernorSettings, Mode, RuleName


@dataclass(frozen=True)
class Case:
    """Holds one tool call with all that a rule may know about it. `call` and `hold` are as earlier rules left them."""

    call: Call
    session: Session
    settings: GovernorSettings
    state: State
    facts: Facts
    now: float
    hold: Hold | None = None

    @property
    def policy(self) -> Policy:
        return PROFILES[self.session.profile]

    @property
    def shown(self) -> list[Shown]:
        return [effect for effect in self.facts.effects(self.call) if isinstance(effect, Shown)]

    @property
    def changed(self) -> list[Changed]:
        return [effect for effect in self.facts.effects(self.call) if isinstance(effect, Changed)]

    def mode(self, rule: RuleName) -> Mode:
        """Return whether the rule is on, off or only observing for this session."""
        if not self.session.is_agy and rule != "benchmarks":  # The others answer agy's habits.
            return "off"
        is_on = rule not in self.policy.opt_in or (rule == "rtk" and self.settings.rtk_interactive)
        return self.settings.rules.get(rule, "on" if is_on else "off")

    def has_ended(self, task: str) -> bool:
        return self.state.knows_ended(task) or self.facts.task_has_ended(task)


@dataclass(frozen=True)
class Finding:
    """Says what one rule wants done with a call, and what that is expected to save."""

    decision: Decision
    reason: str
    call: Call | None = None  # The call to make instead.
    hold: Hold | None = None
    strike: bool = False
    saved_bytes: int = 0  # Of the call's result.
    spared_requests: int = 0
    cut: bool = False  # A part of a file was kept from the model.
    guarded_file: str = ""  # The project's file that the call may not change unasked.
