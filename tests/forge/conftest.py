import pytest

from tests.board.driving import Driver
from tests.forge.gitea import real_gitea
from tests.forge.github import mock_github


@pytest.fixture
def board(world):
    return Driver(world)


@pytest.fixture
def github(world, board):
    """The project's `origin` is on it, and the user has its token."""
    with mock_github(world) as github:
        world.git("push", "-q", github.bare, "main")
        world.git("remote", "add", "origin", github.remote)
        world.env |= github.env
        yield github


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with real_gitea(tmp_path_factory.mktemp("gitea")) as gitea:
        yield gitea
