"""The errors of providers, as agents pass them on."""

from datetime import UTC, datetime

import pytest

from agyd.agents.provider_errors import diagnose
from agyd.agents.registry import agent_named

ERRORS = {
    "signed_out": [
        "Internal error: Incorrect API key provided: sk-1",
        "Internal error: 401 Invalid credentials",
        "invalid x-api-key",
        "API Error: 400 This organization has been disabled.",
        "unexpected status 403 Forbidden",
    ],
    "quota_exhausted": [
        "API Error: 400 You have reached your specified workspace API usage limits.",
        "Your credit balance is too low to access the API.",
        "429 You exceeded your current quota, please check your plan and billing details.",
        '{"error": {"code": "billing_hard_limit_reached"}}',
        "402 Payment Required",
    ],
    "rate_limited": [
        "API Error: 500 Internal.",
        "Internal error: 502 Bad Gateway",
        "Connection error.",
        "connect ECONNREFUSED 127.0.0.1:1",
        "You exceeded your current quota. Please retry in 31s.",
    ],
    "start_failed": ["The model `gpt-9` does not exist or you do not have access to it."],
    "agy_error": ["Prompt is too long: 500 tokens over", "API Error: 400 Bad request", "Internal error: no such file"],
}


@pytest.mark.parametrize(("reason", "words"), [(reason, each) for reason in ERRORS for each in ERRORS[reason]])
def test_only_what_the_provider_or_the_account_did_is_blamed_on_them(reason, words):
    failure = diagnose(words)
    assert (failure.reason, failure.holds) == (reason, reason == "quota_exhausted")


def test_a_spend_limit_holds_until_the_day_that_it_names():
    failure = diagnose("You have reached your API usage limits. You will regain access on 2027-02-01 at 00:00 UTC.")
    assert (failure.reset_at, failure.one_model) == (datetime(2027, 2, 1, tzinfo=UTC).timestamp(), False)
    assert diagnose("You have exhausted your daily quota on this model.").one_model


def test_models_share_a_hold_only_if_they_share_a_quota():
    agy, claude = agent_named("agy"), agent_named("claude")
    models = ["gemini-4-argon-high", "gemini-3.8-flash-low", "claude-opus-5-6"]
    others = [agent_named(name).quota_group(None) for name in ("claude", "codex", "gemini", "opencode")]
    assert len({*map(agy.quota_group, models), *others}) == 7
    assert claude.model_quota_group("opus") == claude.model_quota_group("claude-opus-5-6[1m]")
    assert claude.model_quota_group("opus") not in (claude.model_quota_group("sonnet"), claude.quota_group("opus"))
