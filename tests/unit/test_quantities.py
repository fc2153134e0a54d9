"""Durations and counts read the same in flags, arguments and settings."""

import shlex

import pytest

from agyd.cli import parsing
from agyd.core.settings import load_settings
from agyd.protocol.errors import BadInput
from agyd.text import duration, parse_count, parse_duration


def request(line):
    plan = parsing.parse("".join(f"{word}\0" for word in shlex.split(line)).encode())
    return plan and plan.request


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_text(text)
        return load_settings(tmp_path / "config.toml")

    return load


def test_durations():
    written = {"90": 90, ".5": 0.5, "1e3": 1000, "90s": 90, "5m": 300, "1.5H": 5400, "1h 30m": 5400, "250ms": 0.25}
    assert {text: parse_duration(text) for text in written} == written
    assert [parse_duration(duration(seconds)) for seconds in (2.5, 61, 3660)] == [2.5, 61, 3660]


def test_counts():
    written = {"0": 0, "1500": 1500, "500k": 500_000, "2M": 2 * 10**6, "1.001k": 1001, "1,260,000": 1_260_000}
    assert {text: parse_count(text) for text in written} == written


@pytest.mark.parametrize("text", ["", "m", "-5", "nan", "inf", "5x", "1,5", "5 minutes of work", "1h30", "9" * 5000])
def test_other_text_is_neither(text):
    for parse in (parse_duration, parse_count):
        with pytest.raises(ValueError, match="Write it as"):
            parse(text)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("send w --await-reply 5m hello", "await_reply", 300),
        ("send w --await-reply 5m hello", "text", "hello"),
        ("send w --await-reply '5m of rest'", "text", "5m of rest"),
        ("converse w hello 2h", "timeout", 7200),
        ("converse w --file prompt.md 90s", "timeout", 90),
        ("wait-for-turn w 5m", "timeout", 300),
        ("wait-for-turn w", "timeout", 600),
        ("converse w hello --timeout 2h", "timeout", 7200),
        ("wait-for-turn w --timeout 0", "timeout", 0),
        ("roll-over w --timeout 1m", "timeout", 60),
        ("roll-over w 1m", "timeout", 60),
        ("wait --timeout 5m", "timeout", 300),
        ("thread t --timeout 5m", "timeout", 300),
        ("turns --since 8h", "since", 28_800),
        ("launch w --turn-timeout 2h", "turn_timeout", 7200),
        ("launch w --budget 2M", "budget", 2_000_000),
        ("launch w --roll-over 60k", "roll_over", 60_000),
        ("budget w 500k", "tokens", 500_000),
        ("logs -n 1k", "last", 1000),
        ("read-events w --last 1k", "last", 1000),
    ],
)
def test_flags_take_them(line, field, value):
    assert getattr(request(line), field) == value


def test_settings_take_them(load):
    settings = load(
        '[workers]\nturn_timeout = "2h"\n[mesh]\nwake_limit = "1k"\n'
        "[agents.a]\ncommand = \"run 'my agent' --acp\"\n[agents.b]\ncommand = ['x y']\n"
    )
    assert (settings.workers.turn_timeout, settings.mesh.wake_limit) == (7200, 1000)
    assert [agent.command for agent in settings.agents.values()] == [["run", "my agent", "--acp"], ["x y"]]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[workers]\nturn_timout = 5", "`workers.turn_timout`. Did you mean turn_timeout"),
        ("[worker]\nturn_timeout = 5", "Did you mean workers?"),
        ("[governor.rules]\npoling = 'off'", "`governor.rules.poling`. Did you mean polling?"),
        ("[agents.a]\ncomand = 'x'", "`agents.a.comand`. Did you mean command?"),
        ("[agents.a]\ncommand = '\"x'", "`agents.a.command`, No closing quotation"),
        ("[agents.a]\ncommand = ''", "command"),
        ("[workers]\nturn_timeout = 'soon'", "`workers.turn_timeout`, 'soon' is not a duration"),
        ("[workers]\nturn_timeout = -1", "workers.turn_timeout"),
    ],
)
def test_a_fault_in_the_settings_is_named(load, text, said):
    with pytest.raises(BadInput) as refusal:
        load(text)
    assert said in str(refusal.value)
