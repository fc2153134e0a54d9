"""Pricing a call, and choosing between that and an agent's own total."""

from types import SimpleNamespace

import pytest

from agyd.agents.claude.dialogue import ClaudeDialogue
from agyd.agents.dialogue import Ended, Options, PromptContext
from agyd.agents.prices import Prices
from agyd.agents.usage import Usage
from agyd.core.settings import Price
from agyd.text import parse_budget
from agyd.workers.billing import bill_for
from agyd.workers.progress import Progress

LISTED = Prices({})
SONNET = "claude-sonnet-4-6"  # A million tokens: $3 in, $0.30 from the cache, $3.75 or $6 into it, and $15 out.


def cost(model, prices=LISTED, **counts):
    return prices.cost_of(Usage("1", model, **counts or {"input": 1000, "output": 100}))


def test_each_kind_of_token_has_its_own_price():
    counts = {"input": 1000, "cached_input": 10_000, "cache_write": 3000, "cache_write_1h": 1000, "output": 100}
    assert cost(SONNET, **counts) == pytest.approx(0.003 + 0.003 + 0.0075 + 0.006 + 0.0015)


def test_the_names_that_agents_use_are_priced_as_their_models():
    for used, listed in {
        "gemini-3.8-flash-low": "gemini-3.8-flash",
        "gemini-3.5-flash-extra-low": "gemini-3.5-flash",
        "gemini-3.1-pro-high": "gemini-3.1-pro-preview",
        "Gemini 3.1 Pro (High)": "gemini-3.1-pro-preview",
        "gpt-oss-120b-medium": "gpt-oss-120b",
        "claude-sonnet-5[1m]": "claude-sonnet-5",
        "us.anthropic.claude-sonnet-4-6": SONNET,
        "anthropic/claude-sonnet-4-6": SONNET,
    }.items():
        assert cost(used) == cost(listed) > 0, used
    assert 0 < cost("haiku") < cost("sonnet") == cost("sonnet[1m]") < cost("opus")
    assert [cost(each) for each in ("auto", "gemini-stand-in", "", None)] == [None] * 4


def test_the_settings_give_a_price_or_correct_one():
    prices = Prices({"Mine": Price(1, 10), SONNET: Price(2, 2, cached_input=0)})
    assert cost("mine-high", prices, input=1000, cached_input=1000, output=100) == pytest.approx(0.003)
    assert cost(SONNET, prices, input=1000, cached_input=1000, cost_usd=9) == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("model", "before", "reported", "expected"),
    [
        (SONNET, (500, 1.0), (1500, 1.25), 0.25),
        ("unlisted", (500, 1.0), (1500, 1.25), 0.25),
        (SONNET, (None, None), (9000, 7.0), 0.003),  # The conversation was adopted, with a past.
        (SONNET, (500, 1.0), (1200, 1.001), 0.003),  # The agent was killed, and forgot a part of its total.
        (SONNET, (500, 1.0), (2500, None), 0.006),  # Only the total shows some of the tokens.
        ("unlisted", (500, 0), (1500, 0), None),
    ],
)
def test_an_agents_own_total_is_used_where_it_covers_the_turn(model, before, reported, expected):
    progress = Progress("claude", ClaudeDialogue(PromptContext("1", Options("/"))), 1, model=model)
    progress.in_stream.add(Usage("1", input=1000))
    progress.ended, progress.total_cost_usd = Ended(total=reported[0]), reported[1]
    worker = SimpleNamespace(
        agy_total=before[0], reported_cost_usd=before[1], reported_model=None, options=Options("/")
    )
    assert bill_for(progress, worker, LISTED).spend.cost_usd == expected


def test_a_budget_is_tokens_or_dollars():
    assert [parse_budget(each) for each in ("2M", " $20", "$1,000.50")] == [2_000_000, "$20", "$1000.50"]
    for wrong in ("$", "$0.00", "$-1", "20$", "$5k", "€5", "$1e9"):
        with pytest.raises(ValueError, match="or '\\$20'"):
            parse_budget(wrong)
