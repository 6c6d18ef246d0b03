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


@pytest.fixture
def impatient(monkeypatch):
    """For a test whose request stays in doubt, or whose reads all fail, however long it waits."""
    monkeypatch.setattr("guardian.signing.pipeline.SETTLE_WAIT_SECONDS", 0.1)
    monkeypatch.setattr("guardian.service._START_SECONDS", 0.3)
    monkeypatch.setattr("guardian.signing.pipeline._HOLD_SECONDS", 0.3)
    for module in ("readings.sync", "front.v1.views", "front.v1.risks", "front.v1.trading"):
        monkeypatch.setattr(f"guardian.{module}.FETCH_SECONDS", 0.5)
