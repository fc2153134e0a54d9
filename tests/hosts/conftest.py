import pytest

from tests.hosts.fleet import Fleet, nats_server


@pytest.fixture
def fleet():
    if not nats_server():
        pytest.skip("nats-server is not installed")
    with Fleet() as machines:
        yield machines
