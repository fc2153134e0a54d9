import pytest

from tests.board.driving import Driver


@pytest.fixture
def board(world):
    return Driver(world)
