from tests.owner.conftest import cli, listed, live, other, owner  # noqa: F401
