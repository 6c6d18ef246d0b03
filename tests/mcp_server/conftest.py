from tests.guardian.front.v1.conftest import rig, shared_rig  # noqa: F401
