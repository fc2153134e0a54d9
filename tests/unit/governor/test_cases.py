import pytest

from tests.unit.governor.cases import GENERATIONS, OPT_IN, load_cases, outcome


@pytest.mark.parametrize("rtk", [False, True], ids=["plain", "rtk"])
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.id)
def test_each_labelled_case_gets_its_decision(agent, request, case, generation, rtk):
    if rtk:
        request.getfixturevalue("with_rtk")
    agent.turn_on(*OPT_IN)
    agent.be(profile=case.profile)
    verdict = agent.judge(case.prepare(agent, generation))
    assert outcome(verdict.answer()) == case.expected(rtk=rtk), case.why
    assert (verdict.decision == "ask" or verdict.tell_launcher) == ("force_ask" in case.why)
    assert rtk or "rtk" not in verdict.reason.lower()
