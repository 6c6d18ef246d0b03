"""A fault in any task stops openings, shows in /health, and leaves the exits open."""

import pytest

from account.in_flight import InFlight
from guardian import keeper
from guardian.signing import pipeline
from guardian.supervisor import Supervisor
from tests.support.trading import CLOSE, LONG, eventually, leverage, outcome, place


@pytest.fixture
def breaking(monkeypatch):
    """Makes a function raise the first time that it is called."""
    monkeypatch.setattr("guardian.supervisor.RETRY_SECONDS", 0.05)

    def patch(owner, name):
        real = getattr(owner, name)

        def once(*arguments, **keywords):
            monkeypatch.setattr(owner, name, real)
            raise ZeroDivisionError

        monkeypatch.setattr(owner, name, once)

    return patch


def assert_exits_only(bot, task):
    [reason] = eventually(lambda: bot.api("/health")["reasons"])
    assert reason["code"] == "state-unreadable" and reason["message"].startswith(task)
    assert "state-unreadable" in bot.command("status", "--check").stdout
    assert [bot.tries(place()), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    with pytest.raises(AssertionError, match="failed inside"):
        bot.stop()


def test_a_failure_while_settling_is_told_and_the_order_still_settles(bot, breaking, caplog):
    breaking(pipeline, "settle")
    bot.fault("drop-reply", type="order", count=1)
    request = bot.request(LONG)
    eventually(lambda: outcome(bot.post(request)) == "filled")
    assert_exits_only(bot, "settling a doubtful request")
    assert "ZeroDivisionError" in caplog.text


def test_a_failure_in_a_loop_is_told(bot, breaking):
    assert bot.tries(LONG) == "filled"
    breaking(keeper, "plan")
    assert_exits_only(bot, "acting unasked")


def test_a_failure_after_an_order_was_sent_is_told(bot, breaking):
    assert bot.tries(leverage(3)) == "ok"  # Otherwise the guardian's own cut would be sent first.
    breaking(InFlight, "land")
    with pytest.raises(ValueError):  # The answer is HTTP 500, and not JSON.
        bot.send(LONG)
    assert_exits_only(bot, "a request")


async def test_a_read_that_fails_is_told_and_not_run_again(monkeypatch):
    monkeypatch.setattr("guardian.supervisor.RETRY_SECONDS", 0)
    supervisor, runs = Supervisor(), []

    async def read():
        runs.append(1)
        raise KeyError

    await supervisor.start("reading", read, once=True)
    assert runs == [1] and supervisor.problem.startswith("reading failed")
