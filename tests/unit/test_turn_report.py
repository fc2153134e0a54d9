"""A turn's report is bounded, and following its hints loses nothing."""

import re

from agyd.cli.turn_report import View, markdown
from agyd.protocol.workers import Event, Move, Turn


def turn(events=(), **fields):
    numbered = [Event(0, kind, id, **rest) for id, (kind, rest) in enumerate(events, 1)]
    return Turn(7, "w", "prompt", "user", **{"prompt": "go", **fields}, state="succeeded", queued_at=0, events=numbered)


def call(step, result):
    return [
        ("pre_tool_use", {"step": step, "tool": "run", "tool_input": {"n": step}}),
        ("post_tool_use", {"step": step, "tool": "run", "text": result}),
    ]


def test_no_part_of_a_turn_makes_its_report_long_and_full_cuts_no_text():
    long = "x" * 1_000_000
    events = [("response", {"text": long}), *call(1, long), ("response", {"text": long})]
    huge = turn(events, prompt=long, reply=long, detail=long, changed_files=[f"f{n}" for n in range(9000)])
    short = markdown(huge, View())
    assert len(short) < 25_000 and short.count("see --full") == 6
    whole = markdown(huge, View(full=True))
    assert whole.count(long) == 5 and "- f8999" in whole


def test_pages_of_steps_follow_one_another_with_none_lost_or_repeated():
    events = [each for step in range(600) for each in call(step, f"result {step} " + "y" * 200)]
    whole, after, pages = turn(events, reply="Done."), "0", []
    while after:
        rest = turn(reply="Done.")
        rest.events.extend(each for each in whole.events if each.id > int(after))
        pages.append(markdown(rest, View(after=int(after))))
        after = "".join(re.findall(r"`agyctl read-turn w --turn 7 --after (\d+)`", pages[-1]))
    assert len(pages) > 5 and max(map(len, pages)) < 20_000
    assert re.findall(r"result (\d+)", "".join(pages)) == [str(step) for step in range(600)]
    assert ["Done." in page for page in pages] == [True] + [False] * (len(pages) - 1)


def test_a_call_whose_result_is_on_the_next_page_is_not_said_to_be_running():
    begun, ended = call(1, "found it")
    first = markdown(turn([begun], more_after=1), View(full=True))
    assert "running" not in first and "--after 1 --full`" in first
    assert "found it" in markdown(turn([ended]), View(after=1))


def test_a_step_of_a_later_conversation_does_not_take_an_earlier_ones_result():
    move = Move("fall_back", 0, 7, "agy", "claude", "c1", "agy --conversation c1")
    report = markdown(turn([*call(1, "before"), ("fall_back", {}), *call(1, "after")], moves=[move]), View())
    assert re.findall("before|fell back to|after", report) == ["before", "fell back to", "after"]
    assert "fell back from agy to claude, leaving `agy --conversation c1`" in report
