"""What the owner's commands tell while no guardian runs."""

from owner.alerts.destinations import add_destination
from tests.support.cli import Cli
from tests.support.trading import LONG, Trading


def test_flatten_and_revoke_send_their_alerts_before_they_end(venue, tmp_path, hook):
    bot, cli = Trading(venue, tmp_path), Cli(tmp_path, venue.url)
    bot.start()
    assert bot.tries(LONG) == "filled"
    bot.stop()
    add_destination(bot.home, hook.url("a"), 0, is_heartbeat=False)
    cli.ok("flatten", "--yes", *cli.password)
    assert "Flattening is done" in hook.messages[-1]["title"]
    assert cli.ceremony("revoke", bot.owner).status == 0
    assert "you revoked the key" in hook.messages[-1]["title"].lower()
    assert not hook.told("no-guardian")
