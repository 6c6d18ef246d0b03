from tests.guardian.conftest import account, bot, guard  # noqa: F401
