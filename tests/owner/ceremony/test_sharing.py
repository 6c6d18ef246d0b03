"""An owner who already trades in a market that the agent is to have."""

import pytest

from agentkey.sharing import shared_markets
from tests.owner.ceremony.test_guide import sign_both
from tests.owner.rig import GTC
from tests.support.browser import Wallet
from tests.support.cli import LIMITS
from tests.support.guardians import guardian_thread, sdk
from tests.support.owner import Owner

BY_FLAGS = ("--network", "testnet", "--markets", "btc eth", "--max-loss", "300")


@pytest.fixture
def by_hand(venue, owner):
    """The owner's own client, which holds 5,000 USD of BTC with a stop-loss."""
    exchange = venue.sdk(owner.secret)
    exchange.market_open("BTC", True, 0.05)
    stop = {"trigger": {"triggerPx": 80_000, "isMarket": True, "tpsl": "sl"}}
    exchange.order("BTC", False, 0.05, 79_000, stop, reduce_only=True)
    return exchange


def sub_account_of(venue, owner):
    return venue.sdk(owner.secret).create_sub_account("bot")["response"]["data"]


def shared(cli):
    return str(shared_markets(cli.home))


def test_new_stops_with_the_amounts_and_three_ways_on(cli, owner, by_hand):
    by_hand.order("ETH", True, 0.25, 3800, GTC)
    by_hand.market_open("SOL", True, 1)
    new = ("new", "--owner", owner.address, *BY_FLAGS, "--via", "terminal", *cli.password)
    line = cli.fails("market-in-use", *new)
    for part in ("long 0.05 BTC worth 5,000.00 USD", "reaches 80000", "buy 0.25 ETH at 3800"):
        assert part in line
    for way in ("leave BTC, ETH out", "--sub-account", "--share-markets"):
        assert way in line
    assert "SOL" not in line and cli.files() == {}


def test_a_sub_account_keeps_the_two_apart(cli, owner, venue, by_hand):
    cli.new(owner, "--sub-account", sub_account_of(venue, owner))
    assert shared(cli) == ""


@pytest.mark.parametrize("command", ["amend", "rotate"])
def test_only_a_market_that_is_added_is_checked(cli, owner, by_hand, command):
    cli.new(owner, "--markets", "eth")
    by_hand.order("ETH", True, 0.25, 3800, GTC)
    adds = (command, "--markets", "btc eth", "--via", "terminal", *cli.password)
    assert "leave BTC out" in cli.fails("market-in-use", *adds)
    assert cli.ceremony(command, owner, "--markets", "eth sol").status == 0


def test_sharing_by_an_amendment_takes_the_password(cli, owner, by_hand):
    cli.new(owner, "--markets", "eth")
    flags = ("--markets", "btc eth", "--share-markets")
    cli.fails("password-needed", "amend", *flags, "--via", "terminal")
    (wrong := cli.folder / "wrong").write_text("not the password")
    cli.fails("wrong-password", "amend", *flags, "--via", "terminal", "--password-file", wrong)
    assert cli.ceremony("amend", owner, *flags, patience=0).status == 130
    assert shared(cli) == ""
    card = " ".join(cli.ceremony("amend", owner).out.split())
    assert "worth 5,000.00 USD" in card and "the agent cannot add to BTC" in card
    assert shared(cli) == "BTC, ETH"
    assert "You share BTC, ETH" in cli.ceremony("rotate", owner).out


def test_a_home_that_handed_its_key_over_says_how_to_share_there(live, owner):
    live.ok("export", "--with-key", "--out", live.folder / "mandate.json")
    steps = live.ceremony("amend", owner, "--share-markets").out
    assert steps.rstrip().endswith("mandate unfreeze --share-markets")


def test_the_agents_own_position_is_not_taken_for_the_owners(live, owner):
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    with guardian_thread(live.home) as url:
        assert "filled" in str(sdk(url, secret, owner.address).market_open("BTC", True, 0.0005))
    for markets in ("eth", "btc eth"):
        assert live.ceremony("amend", owner, "--markets", markets).status == 0


def test_5000_usd_of_btc_and_a_loss_of_300_usd_leave_the_bot_room(cli, owner, by_hand):
    flags = ("--owner", owner.address, "--network", "testnet", "--via", "terminal", *cli.password)
    with cli.start("new", *flags, size=(30, 10)) as terminal:
        terminal.answer("prepared to lose", "300")
        terminal.answer("Which markets", "btc")
        terminal.answer("long 0.05 BTC worth 5,000.00 USD.*--sub-account.*Which one", "leave")
        terminal.answer("type one of stop, share.*Which one", "share")
        terminal.answer("together +6500 USD.*one opening +750 USD.*traded before", "n")
        terminal.answer("accept", "")
        card = " ".join(terminal.expect("(.*)Go on")[1].split())
        terminal.type("\n")
        sign_both(terminal, owner)
        for question in ("Add one now", "Apprise URL", "ping URL"):
            terminal.answer(question, "n")
        assert terminal.wait() == 0
    for part in ("a gain of yours hides", "worth 5,000.00 USD", "move of 6%", "1,500 USD of room"):
        assert part in card
    secret = cli.json("client", "add", "bot", *cli.password)["secret"]
    with guardian_thread(cli.home) as url:
        by_hand.market_open("BTC", True, 0.001)
        assert "filled" in str(sdk(url, secret, owner.address).market_open("BTC", True, 0.007))
    assert not cli.home.is_frozen()


@pytest.mark.parametrize(
    ("button", "markets", "is_shared"),
    [("Leave BTC out", "ETH", False), ("Share", "BTC, ETH", True)],
)
def test_the_page_asks(cli, owner, by_hand, visit, button, markets, is_shared):
    new = ("new", "--owner", owner.address, *BY_FLAGS, *cli.password)
    with cli.at_page(*new) as run, visit(run.url, Wallet.of(owner)) as person:
        assert "long 0.05 BTC worth 5,000.00 USD" in person.at("question")
        person.shoot("question")
        person.step("question", person.tab.locator("#choices button", has_text=button).click)
        assert person.terms()["markets"] == markets
        assert ("worth 5,000.00 USD" in person.tab.inner_text("#notes")) == is_shared
        person.shoot(f"card-{button.split()[0]}")
        for _ in range(2):
            person.sign_with_wallet()
        person.ending()
    assert shared(cli) == markets * is_shared


def test_stopping_on_the_page_stores_nothing(cli, owner, by_hand, visit):
    new = ("new", "--owner", owner.address, *BY_FLAGS, *cli.password)
    with cli.at_page(*new) as run, visit(run.url) as person:
        person.step("question", person.tab.locator("#choices button", has_text="Stop").click)
        assert "--sub-account" in person.ending()
    assert (run.result.status, cli.files()) == (1, {})


def test_changing_the_account_keeps_the_sub_account(cli, owner, venue, visit):
    sub_account, wallet = sub_account_of(venue, owner), Wallet.of(owner)
    new = ("new", *LIMITS, "--sub-account", sub_account, *cli.password)
    with cli.at_page(*new) as run, visit(run.url, wallet) as person:
        person.connect_wallet()
        person.step("sign", lambda: person.tab.click("#change"))
        person.switch_account(wallet, stranger := Owner())
        person.pick(stranger.address)
        person.at("pair")
        assert f"is not a sub-account of {stranger.address}" in person.warnings()
        person.switch_account(wallet, owner)
        person.pick(owner.address)
        for _ in range(2):
            person.sign_with_wallet()
        person.ending()
    assert cli.terms.account.lower() == sub_account.lower()


def test_changing_the_account_asks_for_the_loss_again(cli, owner, venue, visit):
    small, wallet = Owner(), Wallet.of(owner)
    venue.control(balances={small.address: "300"})

    def answer_10_percent(funds):
        terminal.answer(f"has {funds} USD.*prepared to lose", "10%")
        terminal.answer("Which markets", "btc")
        terminal.answer("accept", "")
        terminal.answer("Go on to the wallet", "y")
        return person.terms()["maxLoss"]

    new = ("new", "--network", "testnet", "--port", "0", *cli.password)
    with cli.start(*new) as terminal, visit(terminal.page_url(), wallet) as person:
        person.connect_wallet()
        assert answer_10_percent("100,000") == "close out at 10000 USD lost"
        person.step("sign", lambda: person.tab.click("#change"))
        person.switch_account(wallet, small)
        person.pick(small.address)
        assert answer_10_percent("300") == "close out at 30 USD lost"
