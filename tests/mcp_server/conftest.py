from tests.guardian.http.v1.conftest import rig, shared_rig  # noqa: F401
