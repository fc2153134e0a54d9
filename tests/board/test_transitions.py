"""The task state machine: every pair of position and event, and what must hold along any path."""

import itertools
from pathlib import Path

import hypothesis
import msgspec
import pytest
from hypothesis import strategies as st
from msgspec.structs import replace

from agyd.board.model.events import authoring, landing, resources, scheduling, steering
from agyd.board.model.events.base import Event
from agyd.board.model.states import (
    Change,
    Collecting,
    Dropped,
    Landed,
    Landing,
    Parked,
    Preparing,
    Prompting,
    Queued,
    Revert,
    Reviewing,
    Waiting,
    Working,
    Writing,
)
from agyd.board.model.task import Briefing, Folder, Task, WorkerRef
from agyd.board.model.transitions import POSITIONS, TABLE, apply, position_of
from agyd.plans.model import TaskSpec
from agyd.protocol.errors import Conflict
from agyd.protocol.spending import Spend
from tests.board.diagram import diagram
from tests.board.samples import STATE_NAMED, task

SPEC = task().spec
STEPS = [Preparing(), Prompting("0a", "Go."), Writing(1), Collecting(), Collecting(True), Reviewing(), Reviewing(2)]
STATES = [
    *(state for step in STEPS for state in (Waiting(step), Working(step), Dropped("why", step))),
    *(Parked(cause, "why", step) for step in STEPS for cause in ("question", "attempts")),
    *(kind(request, 1) for kind in (Queued, Landing) for request in (Change(), Change(True))),
    Landing(Change(), 1, "new"),
    Landed(),
]
HAS_WORK = {"folder": Folder(path="/work"), "briefing": Briefing(SPEC.text_hash)}
SURROUNDINGS = [{}, HAS_WORK, {"removed": True}, {"spec": replace(SPEC, manual=True)}]
TASKS = [replace(task(state=state), **facts) for state in STATES for facts in SURROUNDINGS]
REVERTS = [Queued(Revert(), 1), Landing(Revert(), 1), Landing(Revert(), 1, "new")]
TASKS += [task(state=state, commits=["old"]) for state in (*STATES, *REVERTS) if not isinstance(state, Dropped)]
TASKS += [task(state=Working(Writing(1)), briefing=Briefing(was_asked_for_status=True))]
EVENTS = [
    scheduling.WarmUpBegan(),
    scheduling.WarmUpEnded(),
    scheduling.Started("here"),
    scheduling.Started("box"),
    scheduling.Delayed("a quota"),
    scheduling.Paused(),
    scheduling.Blocked("trouble", "why"),
    scheduling.BoardHalted("why"),
    scheduling.Interrupted(False),
    scheduling.Interrupted(True),
    scheduling.HostLost(),
    authoring.Prompted("0b", "Go."),
    authoring.TurnStarted(3),
    authoring.Asked("Which?", "conversation"),
    authoring.TurnSucceeded("Done.", "conversation"),
    *(authoring.TurnFailed("why", limit) for limit in (0, 9)),
    *(authoring.TurnCutShort("why", by_a_person) for by_a_person in (False, True)),
    authoring.StatusMissing("Done?", "conversation"),
    authoring.LeftUnfinished("blocked", "No key.", "conversation"),
    authoring.EditsDenied(["benchmarks/run.py"]),
    authoring.TurnAbandoned(),
    authoring.WrappedUp("Half of it.", "c1"),
    authoring.Collected("work"),
    authoring.ReviewStarted(4),
    authoring.ReviewApproved("Good."),
    *(authoring.ReviewRejected("Bad.", "Mend it.", limit) for limit in (0, 9)),
    authoring.ReviewFailed("why"),
    landing.LandingBegan(),
    landing.Requeued(),
    *(landing.SentBack("why", "Mend it.", limit) for limit in (0, 9)),
    landing.Referred("hold", "why"),
    landing.Objected("trouble", "why", "Undo it."),
    *(landing.BrokeEarlierWork(["u"], "why", "Mend it.", limit) for limit in (0, 9)),
    landing.ReviewWanted(),
    landing.FoundEmpty(),
    landing.BuildFailed("why"),
    landing.Passed("new"),
    landing.BranchMoved(),
    steering.Answered("user", "This one."),
    steering.AnsweredDirectly(5),
    steering.Revised("user", "Change it."),
    steering.Added("why"),
    steering.QuestionLapsed(),
    steering.OverBudgetWhileAsking(),
    steering.Retried(),
    steering.Approved(),
    steering.GivenUp("why"),
    steering.RevertRequested(),
    *(steering.Edited(replace(SPEC, **edit)) for edit in ({}, {"body": "New."}, {"after": ["u"]}, {"manual": True})),
    steering.Removed(),
    resources.WorkerAssigned("author", WorkerRef(0, "w@box", host="box", key="k")),
    resources.WorkerSeen("author", WorkerRef(1, "w")),
    resources.WorkerReleased("author", Spend(10)),
    resources.FolderPrepared("/work", ["a.py"]),
    resources.WorkFetched("work"),
    resources.RemoteWorkspaceClosed("k"),
    resources.ConversationLost(),
    resources.CleanedUp(),
]


def after(given, *events):
    for event in events:
        given = apply(given, event, 1)
    return given


def outcome(given, event):
    """The task after the event, or None if that is refused."""
    try:
        return after(given, event)
    except Conflict:
        return None


def test_every_event_is_in_the_table_and_is_tried_here():
    assert set(Event.__subclasses__()) == set(TABLE) == {type(event) for event in EVENTS}
    assert {position_of(each) for each in TASKS} == set(POSITIONS)


@pytest.mark.parametrize("kind", TABLE, ids=lambda kind: kind.__name__)
def test_from_every_position_an_event_leads_exactly_where_the_table_says_and_is_otherwise_refused(kind):
    reached = {}
    for given, event in itertools.product(TASKS, [each for each in EVENTS if type(each) is kind]):
        if changed := outcome(given, event):
            reached.setdefault(position_of(given), set()).add(position_of(changed))
            assert msgspec.json.decode(msgspec.json.encode(changed), type=Task) == changed
    assert reached == {source: set(targets) for source, targets in TABLE[kind].items()}


@pytest.mark.parametrize("state", STATE_NAMED)
def test_a_person_may_steer_a_task_in_some_states_and_is_told_why_not_in_the_rest(state):
    commands = {
        "answer": steering.Answered("user", "This one."),
        "approve": steering.Approved(),
        "retry": steering.Retried(),
        "drop": steering.GivenUp("why"),
        "revert": steering.RevertRequested(),
        "revise": steering.Revised("user", "Change it."),
    }
    allowed = {"parked": "answer approve retry drop revise", "dropped": "retry drop", "landed": "revert revise"}.get(
        state, "drop"
    )
    for name, event in commands.items():
        if name in allowed.split():
            expected = {"drop": "dropped", "revert": "queued"}.get(name, "waiting")
            assert after(task(state=state, **HAS_WORK), event).state.name == expected
        else:
            with pytest.raises(Conflict, match="agyctl board"):
                after(task(state=state, **HAS_WORK), event)


def test_only_the_merge_queue_takes_a_task_out_of_landing_once_its_commit_has_passed():
    passed = [each for each in TASKS if each.passed_commit]
    outside = [event for event in EVENTS if type(event).__module__ != landing.__name__]
    for given, event in itertools.product(passed, outside):
        assert (outcome(given, event) or given).state == given.state, event


def test_only_the_merge_queue_changes_which_commits_a_task_has_and_one_that_has_any_is_never_dropped():
    for given, event in itertools.product(TASKS, EVENTS):
        changed = outcome(given, event) or given
        assert changed.commits == given.commits or isinstance(event, landing.BranchMoved | landing.FoundEmpty)
        assert not (changed.commits and isinstance(changed.state, Dropped)), (given, event)


@hypothesis.settings(max_examples=200)
@hypothesis.given(st.randoms(use_true_random=False))
def test_an_approval_or_a_review_never_covers_work_that_an_author_wrote_after_it(chance):
    given, is_approved, is_reviewed = task(state="parked", **HAS_WORK), False, False
    for _ in range(40):
        event = chance.choice([event for event in EVENTS if position_of(given) in TABLE[type(event)]])
        if (changed := outcome(given, event)) is None:
            continue
        if isinstance(event, authoring.Prompted):
            is_approved = is_reviewed = False
        is_approved |= isinstance(event, steering.Approved) or (
            isinstance(event, steering.Answered) and given.spec.manual
        )
        is_reviewed |= isinstance(event, authoring.ReviewApproved)
        given = changed
        if given.is_in_queue and not given.is_reverting:
            assert given.state.request.is_approved <= is_approved and given.state.request.is_reviewed <= is_reviewed


WRITE = [
    scheduling.Started("here"),
    authoring.Prompted("0a", "Go."),
    authoring.TurnStarted(1),
    authoring.TurnSucceeded("Done.", "conversation"),
    authoring.Collected("work"),
]


def test_work_that_was_approved_and_then_sent_back_needs_a_new_approval():
    approving = [
        steering.Approved(),
        scheduling.Interrupted(),
        scheduling.Started("here"),
        authoring.Collected("first"),
    ]
    approved = after(task(state="parked", **HAS_WORK), *approving)
    rewritten = after(approved, landing.LandingBegan(), landing.SentBack("why", "Mend it.", 9), *WRITE)
    assert (approved.state.request, rewritten.state.request) == (Change(True, ["attempts"]), Change())


def test_an_objection_sends_the_author_back_once_and_an_approval_waives_only_those_that_were_seen():
    def objecting(cause):
        return [landing.LandingBegan(), landing.Objected(cause, "why", "Undo it.")]

    approving = [steering.Approved(), scheduling.Interrupted(), scheduling.Started("here"), authoring.Collected("work")]
    sent_back = after(task(**HAS_WORK), *WRITE, *objecting("budget"))
    parked = after(sent_back, *WRITE, *objecting("budget"))
    parked_again = after(parked, *approving, *objecting("trouble"))
    assert (sent_back.state.name, parked.cause, parked_again.cause) == ("waiting", "budget", "trouble")
    assert after(parked, *approving).state.request.waived == ["budget"]
    assert after(parked_again, *approving).state.request.waived == ["budget", "trouble"]
    assert after(parked_again, steering.Retried(), *WRITE).state.request == Change()


def test_an_approval_does_not_outlive_the_text_that_it_was_for():
    approved = after(task(state="parked", **HAS_WORK), steering.Approved())
    assert after(approved, steering.Edited(TaskSpec("t", "t", "New."))).step == Preparing()


def test_work_on_an_older_text_of_the_task_is_not_queued():
    edited = after(task(), *WRITE[:3], steering.Edited(TaskSpec("t", "t", "New.")), *WRITE[3:])
    assert (edited.state, edited.attempts.made) == (Working(Preparing()), 1)


def test_turns_that_are_cut_short_cost_no_attempt_but_do_not_go_on_for_ever():
    given, turns = after(task(), WRITE[0]), 0
    while not given.cause:
        given, turns = after(given, *WRITE[1:3], authoring.TurnCutShort("a quota")), turns + 1
    assert (given.cause, turns, given.attempts.made) == ("trouble", 10, 1)


def test_a_retry_gives_a_whole_new_set_of_attempts():
    fail = [*WRITE, landing.LandingBegan(), landing.SentBack("why", "Mend it.", 2)]
    parked = after(task(), *fail, *fail)
    once_more = after(parked, steering.Retried(), *fail)
    assert (parked.cause, once_more.cause, after(once_more, *fail).cause) == ("attempts", None, "attempts")


def test_an_author_whose_host_is_lost_before_its_work_came_back_is_prompted_again():
    remote = resources.WorkerAssigned("author", WorkerRef(0, "w@box", host="box", key="k"))
    lost = after(task(), scheduling.Started("box"), remote, *WRITE[1:4], scheduling.HostLost())
    assert (lost.state, lost.workers.author, lost.attempts.is_open) == (Waiting(Preparing()), None, True)
    assert lost.cleanup.workspaces_to_close == [remote.worker]


def test_the_architecture_page_has_the_diagram_of_this_table():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    assert f"```mermaid\n{diagram()}```" in page, "paste in what `python -m tests.board.diagram` prints"
