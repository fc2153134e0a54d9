"""A board is seen and steered from `top` and over MCP."""

import pytest

from agyctl.screens.top import Top
from tests.e2e.mcp_pipe import Pipe
from tests.e2e.screens import HOSTILE, SPELLED_OUT, opened

PLAN = f"""+++
gate = "true"
+++
## first: {HOSTILE}

!write first.txt one

## port: Choose a port

!run agyctl send user 'Which port?'

## sign: Sign it
manual: yes

## last: Finish
after: port

!write last.txt three
"""
ANSWER = "!write port.txt 8080"


def plan_in(world):
    world.make_repository()
    (path := world.root / "night.md").write_text(PLAN)
    return str(path)


def landed(world):
    return world.git("ls-tree", "--name-only", "agyd-board/night").split()


@pytest.mark.thorough
async def test_top_shows_a_board_from_any_folder_and_steers_its_parked_tasks(world):
    agyd = world.client()
    agyd.run_board(plan_in(world))
    async with opened(Top(world.env, world.root)) as person:
        await person.sees("night/ ", "board", "ended", "1 of 4 landed")
        await person.sees(f"✓ first: {SPELLED_OUT}")
        await person.sees("○ last", "it waits for port")
        await person.sees("night/port", "task", "asking")
        assert "agy worker" not in person.screen()
        await person.sees("r Run", "s Stop")
        await person.press("down", "down")
        await person.sees("sign: Sign it")
        await person.sees("p Answer", "r Retry", "s Drop")
        await person.press("s")
        await person.sees("Drop night/sign?")
        await person.press("y")
        await person.sees("sign is dropped")
        await person.no_longer_sees("night/sign")
        await person.press("ctrl+home", "down")
        await person.sees("? ", "Which port?")
        await person.press("p")
        await person.sees("Answer night/port")
        person.types(f"{ANSWER}\r")
        await person.sees("night/ ", "ended", "3 of 4 landed")
    assert landed(world) == ["first.txt", "last.txt", "port.txt", "tracked.txt"]


@pytest.mark.thorough
async def test_top_stops_a_board_after_asking_and_runs_it_again(world):
    world.make_repository()
    gate, plan = world.gate(), world.root / "night.md"
    plan.write_text(f"## slow: Take a while\ncheck: true\n\n!write slow.txt x\n{gate.step}\n")
    world.client().run_board(str(plan), detach=True)
    gate.reached()
    async with opened(Top(world.env, world.root)) as person:
        await person.sees("● slow: Take a while", "working")
        await person.press("s")
        await person.sees("Stop the board night?")
        await person.press("y")
        await person.sees("Board night is stopped")
        gate.open()
        await person.press("r")
        await person.sees("night/ ", "ended", "1 of 1 landed")
    assert "slow.txt" in landed(world)


@pytest.mark.thorough
def test_an_agent_runs_a_plan_and_follows_what_it_is_told(world):
    pipe, plan = Pipe(world), plan_in(world)
    assert "absolute" in pipe.call("run_board", plan="night.md", cwd=str(world.project), fails=True)
    assert "4 tasks" in pipe.call("check_plan", plan=plan)
    started = pipe.call("run_board", plan=plan, cwd=str(world.project))
    assert "is parked" in pipe.call("read_mail", timeout=60)
    report = pipe.follow(started, "read_board")
    assert "Which port?" in report and 'answer_task(task="night/port"' in report
    assert "agyctl board" not in report.replace("`agyctl board merge night`", "")  # Only the user may merge.
    pipe.call("answer_task", task="night/port", text=ANSWER)
    assert "sign is dropped" in pipe.call("drop_task", task="sign")
    assert "3 of 4 landed" in pipe.call("read_board", timeout=60)
    assert landed(world) == ["first.txt", "last.txt", "port.txt", "tracked.txt"]
    assert not any("The user answers" in prompt for prompt in world.prompts())
    assert "port.txt" in pipe.call("show_task", task="port")
    pipe.call("revise_task", task="port", text="!write more.txt 8081"), pipe.call("read_board", timeout=60)
    assert "more.txt" in landed(world)
    assert "dropped" not in pipe.call("retry_task", task="sign")
    assert "Board night" in pipe.call("stop_board")
