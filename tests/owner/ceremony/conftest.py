import pytest

from tests.support.browser import browser


@pytest.fixture(scope="session")
def visit():
    """One Chromium for all of these tests, since starting it costs more than most of them."""
    with browser() as visit:
        yield visit
