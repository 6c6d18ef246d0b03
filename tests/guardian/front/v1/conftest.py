import pytest

from tests.guardian.front.v1.rig import running


@pytest.fixture
def rig(tmp_path):
    with running(tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    """For tests that send nothing to the venue."""
    with running(tmp_path_factory.mktemp("shared")) as rig:
        yield rig
        assert rig.sent() == 0
