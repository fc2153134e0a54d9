import pytest

from tests.board.conftest import board  # noqa: F401
from tests.web.driving import chromium


@pytest.fixture
def browser(world):
    """A test also fails if the page's script did, or if the page broke its own content policy."""
    with chromium(world) as browser:
        yield browser
        assert browser.complaints() == []
