"""This module counts and words what workers have spent, in tokens and in money, and the budgets that limit it."""

from typing import Annotated, Any, Literal, Protocol

import msgspec

from agyd.protocol.base import Number

Dollars = Annotated[str, msgspec.Meta(pattern=r"^\$(?=.*[1-9])\d{1,9}(\.\d{1,6})?$", extra={"dollars": True})]
Budget = Number | Dollars  # A number of tokens, or an amount of money such as "$20".
Unit = Literal["tokens", "money"]


class Spender(Protocol):
    """A reply that says what something has spent, such as a turn, a worker or a board."""

    @property
    def tokens(self) -> int: ...

    @property
    def cost_usd(self) -> float | None: ...

    @property
    def known_cost_usd(self) -> float: ...


class Spend(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tokens and their cost. Spends can be added up, and a sum remembers whether any part had no price."""

    tokens: int = 0
    known_cost_usd: float = 0  # The cost of all that had a price.
    unpriced: int = 0  # How many of its parts had none.

    @classmethod
    def of(cls, spender: Spender) -> "Spend":
        return cls(spender.tokens, spender.known_cost_usd, int(spender.cost_usd is None))

    @property
    def cost_usd(self) -> float | None:
        """The whole cost, or None if some of it is unknown."""
        return None if self.unpriced else round(self.known_cost_usd, 9)

    def as_fields(self) -> dict[str, Any]:
        """Return the fields by which a `Spender` says this."""
        return {"tokens": self.tokens, "cost_usd": self.cost_usd, "known_cost_usd": round(self.known_cost_usd, 9)}

    def __add__(self, other: "Spend") -> "Spend":
        known = self.known_cost_usd + other.known_cost_usd
        return Spend(self.tokens + other.tokens, known, self.unpriced + other.unpriced)

    def __sub__(self, other: "Spend") -> "Spend":
        return self + Spend(-other.tokens, -other.known_cost_usd, -other.unpriced)

    def reaches(self, budget: Budget | None) -> bool:
        """Return whether the budget is used up."""
        if limit := dollars_in(budget):
            return round(self.known_cost_usd, 9) >= limit
        return isinstance(budget, int) and self.tokens >= budget


NOTHING = Spend()


def budget_fields(budget: Budget | None) -> dict[str, Any]:
    """Return the two fields by which a reply gives a budget."""
    return {"budget": budget if isinstance(budget, int) else None, "budget_usd": dollars_in(budget)}


def unit_of(budget: Budget) -> Unit:
    return "tokens" if isinstance(budget, int) else "money"


def dollars_in(budget: Budget | None) -> float | None:
    return float(budget.removeprefix("$")) if isinstance(budget, str) else None


def in_words(budget: Budget | None) -> str:
    """Write a budget as `500,000 tokens` or `$20`."""
    return budget if isinstance(budget, str) else f"{budget or 0:,} tokens"


def dollars(amount: float) -> str:
    """Write an amount of money, with enough digits that a small one does not look like nothing."""
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${max(amount, 0.0001):.4f}"


def cost(spender: Spender) -> str:
    """Write a cost as `$1.20`, as `$1.20+` if some of it is unknown, or as `unknown`."""
    if spender.cost_usd is not None:
        return dollars(spender.cost_usd)
    return f"{dollars(spender.known_cost_usd)}+" if spender.known_cost_usd else "unknown"


def cost_of_budget(spender: Spender, budget_usd: float | None, between: str = "/") -> str:
    """Write a cost beside any budget in money, as in `$1.20/$20.00`."""
    return cost(spender) + (f"{between}{dollars(budget_usd)}" if budget_usd else "")


def at_api_prices(spender: Spender, budget_usd: float | None = None) -> str:
    """Write a total, and say that it is what the API would charge, which a subscriber does not pay."""
    if cost(spender) == "unknown":
        return "cost unknown"
    return f"{cost_of_budget(spender, budget_usd, ' of ')} at API prices"


def tokens_and_cost(spender: Spender) -> str:
    """Write what was spent for a sentence, such as `1,200 tokens, $0.02`."""
    amount = cost(spender)
    tokens = f"{spender.tokens:,} token{'' if spender.tokens == 1 else 's'}"
    return f"{tokens}, {'cost unknown' if amount == 'unknown' else amount}"
