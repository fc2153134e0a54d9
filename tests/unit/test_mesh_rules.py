"""Mentions, the loop breaker and message frames."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyd.coordination.deadlocks import Deadlocks, Need
from agyd.core import message_text
from agyd.mesh.breaker import LoopBreaker
from agyd.mesh.mentions import Member, mentions_in, pushes
from agyd.protocol.errors import Conflict
from agyd.protocol.mesh import Mail, Message

prose = st.text(st.sampled_from("@bob al`~\n.[stop]é"))


@pytest.mark.parametrize(
    "text",
    [
        "@bob",
        "hi @Bob.",
        "(@bob)",
        "@al,@bob:",
        "@bob/ and",
        "`a` @bob `b`",
        "a ` b @bob",
        "```\nx\n```\n@bob",
        "見て@bobさん",
        "@all",
        "a [stop]",
    ],
)
def test_these_call_for_bob(text):
    assert mentions_in(text).include("bob")


@pytest.mark.parametrize(
    "text",
    [
        "bob",
        "@bobby",
        "@bob-2",
        "me@bob",
        "a.b+c@bob.org",
        "`@bob`",
        "``a ` @bob``",
        "```\n@bob",
        "~~~\n@all\n~~~",
        "`[stop]`",
        "x.org/@bob",
        "@bob/client",
        "@bob@box",
        "@bob.x/client",
    ],
)
def test_these_do_not(text):
    assert not mentions_in(text).include("bob")


@given(prose)
def test_nothing_inside_a_fence_is_a_mention(text):
    fence = "`" * (len(text) + 3)
    assert mentions_in(f"{fence}\n{text}\n{fence}") == (frozenset(), False)
    assert mentions_in(f"@carol {text}").include("carol")


def test_an_active_members_reader_gets_time_to_come_back():
    members = [
        Member("here", active=True, seen_at=90),
        Member("gone", active=True, seen_at=10),
        Member("gated"),
        Member("me"),
    ]
    found = pushes(mentions_in("@all"), "Me", members, now=100, knock_after=30)
    assert found == {"all": 0, "here": 120, "gone": 0, "gated": 0}


def test_the_breaker_holds_wake_ups_until_the_rate_falls():
    breaker = LoopBreaker(limit=2, window=100)
    times = [breaker.wake_at("pair", "a", ["b"], now, asked=False) for now in (0, 10, 20, 30, 105, 500)]
    assert times == [0, 10, 100, 100, 110, 500]


@given(st.lists(st.tuples(st.text(), st.integers(1, 3000)), min_size=1, max_size=6), st.text())
def test_a_delivery_fits_and_only_its_frames_are_unquoted(bodies, cwd):
    messages = [
        Message(2**40, 0, "s" * 64, text * times, sender_cwd=cwd * 50, reply_to=2**40) for text, times in bodies
    ]
    fitting = message_text.those_that_fit(messages, message_text.ROOM)
    text = message_text.pushed(Mail(fitting, remaining=10**6))
    assert len(text.encode()) + text.count("\n") < 8192
    assert sum(line.startswith("[") for line in text.splitlines()) == len(fitting)


def held_after(route, laps=10):
    """Whether any message is held back, when each pair in turn ends the other's `wait`."""
    breaker = LoopBreaker(limit=3, window=100)
    return any(breaker.wake_at(frozenset((a, b)), a, [b], 0, asked=True) for _ in range(laps) for a, b in route)


@pytest.mark.parametrize("names", ["ab", "abc", "abcdefgh"])
def test_a_ring_of_any_length_is_held_and_a_pipeline_is_not(names):
    pipeline = list(itertools.pairwise(names))
    assert held_after([*pipeline, (names[-1], "a")]) and not held_after(pipeline)


def test_one_old_answer_does_not_make_a_stream_a_loop():
    assert not held_after([("c", "a"), *[("a", "b"), ("b", "c")] * 10], laps=1)


def test_a_wait_is_refused_only_if_it_could_never_end():
    turns = {"a": 1, "b": 2, "c": 3}
    deadlocks = Deadlocks(turns.get)
    with deadlocks.call_by("a") as a_waits, deadlocks.call_by("b") as b_waits:
        a_waits(Need(lambda: ["b"]))
        b_waits(Need(lambda: ["a", "c"], one_will_do=True))
        with deadlocks.call_by("c") as c_waits, pytest.raises(Conflict, match="c would wait for b, which is waiting"):
            c_waits(Need(lambda: ["b"]))
        with pytest.raises(Conflict):
            b_waits(Need(lambda: ["a", "c"]))
        turns["a"] = 4  # Its call is in the background now.
        b_waits(Need(lambda: ["a"]))
