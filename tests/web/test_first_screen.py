"""The order of the review page's first screen, its timeline, and what it says of cost and criteria."""

from collections import Counter

from markupsafe import Markup

from agyctl.web.notes import Notes
from agyctl.web.reading_order import sections_of
from agyctl.web.rendering import render
from agyctl.web.timeline import Bar, chart_of
from agyd.protocol.board import Board, BoardName, BoardStamp, BoardTask, Criterion, Phase

TASKS = [
    BoardTask("plain", "", "landed", proof="proven", commit="1", commits=["1"], cost_usd=1.25),
    BoardTask("unproven", "", "landed", proof="unproven"),
    BoardTask("read", "", "landed", attention=64, commits=["2"]),
    BoardTask("revised", "", "landed", attention=1, commits=["3", "4"]),
    BoardTask("caveat", "", "landed", attention=16, concerns=["caveat"], warnings=["its author warns: slow"]),
    BoardTask("later", "", "waiting"),
    BoardTask("asks", "", "parked", cause="question"),
]
NOTES = {"read": Notes(read_commits=["2"]), "revised": Notes(read_commits=["3"])}


def board_of(**fields):
    return Board("plan", "/shop", "plan.md", "agyd-board/plan", "ended", "", False, False, TASKS, "0", **fields)


def words_of(board):
    values = {"watched": BoardStamp(BoardName("k", "plan", "/shop"), "", []), "counts": Counter(landed=5)}
    values |= {"sections": sections_of(board, NOTES), "chart": chart_of({}, None, 50), "started": 0, "rows": 50}
    return Markup(render("board", board=board, **values)).striptags()


def test_the_gravest_unread_work_comes_first_and_next_goes_round_all_that_is_left():
    sections = sections_of(board_of(), NOTES)
    assert [each.task.id for each in sections.landed] == ["caveat", "revised", "unproven", "plain", "read"]
    following = [sections.after(id).id for id in ("asks", "caveat", "plain", "read")]
    assert following == ["caveat", "revised", "asks", "caveat"]


def test_it_gives_reasons_verdicts_and_costs_and_an_unknown_cost_is_never_zero():
    words = words_of(board_of(criteria=[Criterion(1, "It greets.", "unmet", "It printed **nothing**.", ["plain"])]))
    for expected in ("Its author warns: slow", "It greets. unmet It printed nothing.", "$1.25", "board merge plan"):
        assert expected in words
    assert "5 of 7 landed. 1 criterion needs a look." in words
    assert "cost unknown" in words and "$0" not in words
    assert "$3.00+" in words_of(board_of(known_cost_usd=3))


def test_the_timeline_ends_with_the_last_event_unless_the_board_is_moving():
    phases = {
        "a": [Phase("writing", 100), Phase("testing", 150), Phase("finished", 200)],
        "b": [Phase("writing", 150), Phase("parked", 175)],
    }
    assert chart_of(phases, None, 50).rows == {
        "a": [Bar("writing", 0, 50, 50), Bar("testing", 50, 50, 50)],
        "b": [Bar("writing", 50, 25, 25), Bar("parked", 75, 25, 25)],
    }
    assert chart_of(phases, 300, 50).rows["b"][-1] == Bar("parked", 37.5, 62.5, 125)
    assert list(chart_of(phases, None, 1).rows) == ["a"]
