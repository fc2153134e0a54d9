import os

import pytest
from hypothesis import settings

from agyd.testing.scratch import scratch
from tests.agents.rig import rigged
from tests.harness import World

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not os.environ.get("AGYD_THOROUGH"):
        pytest.skip("slow: set AGYD_THOROUGH=1 to run it")


@pytest.fixture
def world():
    """Its daemon starts on first use. A test also fails if that daemon logged a traceback."""
    with scratch() as place:
        world = World(place)
        yield world
        world.close()
        place.end_everything()
        log = world.places.log.read_text() if world.places.log.exists() else ""
    assert "Traceback" not in log, log


@pytest.fixture
def rig(world):
    with rigged(world) as rig:
        yield rig
