"""What `status`, `unfreeze`, the audit and a hand-over make of a trade by the owner."""

import shutil

import msgspec
import pytest

from agentkey.clients import add_client
from agentkey.home import Home
from agentkey.known_trades import known_through
from agentkey.sharing import SHARED_MARKETS, shared_markets
from guardian.outside.record import Record
from tests.support.cli import Cli
from tests.support.outside import PROJECT
from tests.support.trading import (
    CLOSE,
    ETH,
    LONG,
    Trading,
    eventually,
    oid_of,
    order,
    place,
    stop,
)

SAMPLE = PROJECT / "tests/samples/outside-1"


@pytest.fixture
def bot(venue, tmp_path):
    bot = Trading(venue, tmp_path).start()
    yield bot
    bot.stop()


def findings(cli, *command):
    return {found["code"]: found for found in cli.run(*command, "--json").json["findings"]}


def test_the_owner_is_told_why_and_unfreezing_makes_the_trades_known(bot, cli, venue):
    oid = oid_of(bot.directly(place(order(size="0.05"))))  # Far over the limits.
    eventually(bot.home.is_frozen)
    frozen = findings(cli, "status")["frozen"]
    assert "buy 0.05 BTC at 99000 for 4950.00 USD" in frozen["message"]
    assert frozen["fix"] == "mandate unfreeze"
    assert findings(cli, "audit").keys() == {"unrecorded-order", "limit-passed"}

    bot.stop()
    cli.password_file.with_name("wrong").write_text("not the password\n")
    assert cli.run("unfreeze", "--password-file", cli.folder / "wrong", "--share-markets").status
    assert (known_through(bot.home), shared_markets(bot.home).items()) == (None, [])
    assert f"  order {oid} (placed at " in cli.ok("unfreeze", *cli.password).out
    assert "frozen" not in findings(cli, "status")
    assert "known to you: 1," in cli.json("audit")["notes"]["known-trades"]

    venue.control(marks={"BTC": "98900"})  # The known order fills, which is news.
    eventually(bot.start().home.is_frozen)
    assert "bought 0.05 BTC" in findings(cli, "status")["frozen"]["message"]
    assert "unrecorded-order" in findings(cli, "audit")
    assert len(cli.json("unfreeze", *cli.password)["outsideTrades"]) == 1
    assert bot.tries(place(order("3900", "0.01", asset=ETH))) == "resting"
    bot.stop()
    cli.ok("journal", "--export", journal := cli.folder / "journal.jsonl")
    assert cli.json("audit", "--journal", journal)["findings"] == []
    assert cli.json("unfreeze", *cli.password)["outsideTrades"] == []


def test_sharing_begins_and_ends(bot, cli):
    bot.directly(LONG)
    eventually(bot.home.is_frozen)
    assert "You now share BTC, ETH" in cli.ok("unfreeze", "--share-markets", *cli.password).out
    assert "BTC, ETH: your trades there count" in cli.ok("status").out
    bot.directly(CLOSE)
    assert bot.start().tries(LONG) == "filled"
    assert cli.run("unfreeze", "--share-markets", "--client", "bot", *cli.password).status == 2

    bot.home.write(SHARED_MARKETS, b'{"format": "agent-mandate-shared-markets/1", "markets": [""]}')
    damaged = findings(cli, "status")["state-unreadable"]
    assert SHARED_MARKETS in damaged["message"] and cli.json("status")["sharedMarkets"] == []
    cli.ok(*damaged["fix"].split()[1:])
    assert "state-unreadable" not in findings(cli, "status")
    assert cli.json("status")["sharedMarkets"] == []


@pytest.mark.parametrize("owner_trades", [False, True])
def test_a_new_home_reads_on_from_where_the_old_one_stopped(bot, cli, venue, owner_trades):
    assert bot.tries(LONG) == "filled"
    assert bot.tries(place(stop("99000", "95000"))) == "resting"
    bot.stop()
    cli.ok("export", "--with-key", "--out", file := cli.folder / "key.json")
    bot.advance(120_000)
    venue.control(marks={"BTC": "98900"})
    if owner_trades:
        bot.directly(place(order("4100", "0.01", asset=ETH, tif="Ioc")))
    other = Cli(cli.folder / "other", venue.url)
    other.ok("import", file, "--owner", bot.owner.address, *other.password)
    bot.home, bot.secret = other.home, add_client(other.home, "bot")
    assert bot.start().tries(LONG) == ("frozen" if owner_trades else "filled")
    assert len(other.json("unfreeze", *other.password)["outsideTrades"]) == owner_trades


def test_the_stored_samples_still_open(tmp_path):
    """They are never rewritten."""
    home = Home(shutil.copytree(SAMPLE, tmp_path / "home"))
    assert shared_markets(home).items() == ["ETH", "all xyz perps"]
    record = msgspec.json.decode(home.read("fact.json"), type=Record)
    assert known_through(home) == record.unknown.newest_hash
    assert "sold 0.001 BTC for 100.00 USD" in str(record.unknown)
    assert [span.watches("ETH") for span in record.spans] == [True, False]
    assert [len(suspect.fills) for suspect in record.suspects.values()] == [1]
    assert (record.ours, record.others) == ([5000000002], [5000000003])
    assert list(record.unshown.values()) == [("BTC", "0x" + "ab" * 16)]
