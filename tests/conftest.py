import functools
import os

import pytest
from hypothesis import settings

from agyd.core import native_client
from agyd.system import PORTABLE
from agyd.testing.scratch import scratch
from tests import failure_report, thin_clients
from tests.agents.rig import rigged
from tests.harness import World

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # Tests spend part of their time waiting.


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not os.environ.get("AGYD_THOROUGH"):
        pytest.skip("slow: set AGYD_THOROUGH=1 to run it")
    if item.get_closest_marker("linux") and PORTABLE:
        pytest.skip("needs what only Linux has")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and report.failed:
        used = getattr(item, "funcargs", {})
        for world in [used["world"]] if "world" in used else getattr(used.get("fleet"), "machines", []):
            report.sections += failure_report.sections(world)
    return report


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("each_client") and "thin_client" in metafunc.fixturenames:
        metafunc.parametrize("thin_client", thin_clients.BUILDS, indirect=True)


@pytest.fixture(scope="session")
def laid_out(tmp_path_factory):
    return functools.cache(lambda build: (to := tmp_path_factory.mktemp("bin"), thin_clients.lay_out(build, to)))


@pytest.fixture
def thin_client(request, laid_out, monkeypatch):
    """The folder of the `agyctl` to use, if that is not the installed one."""
    if build := getattr(request, "param", os.environ.get("AGYD_TEST_CLIENT")):
        folder, native = laid_out(build)
        monkeypatch.setenv(native_client.CHOICE, native)
        return folder
    return None


@pytest.fixture
def world(thin_client):
    """Its daemon starts on first use. A test also fails if that daemon logged a traceback, or a sanitizer a fault."""
    with scratch() as place:
        world = World(place)
        if thin_client:
            world.env["PATH"] = f"{thin_client}:{world.env['PATH']}"
        faults = thin_clients.watch(world)
        yield world
        world.close()
        place.end_everything()
        assert not faults(), faults()
        log = world.paths.log.read_text() if world.paths.log.exists() else ""
    assert "Traceback" not in log, log


@pytest.fixture
def rig(world):
    with rigged(world) as rig:
        yield rig
