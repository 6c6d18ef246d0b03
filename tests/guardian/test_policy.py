"""Local narrowing, clients and the freeze, as the owner uses them."""

import json
from decimal import Decimal

import pytest

from agentkey.clients import add_client
from agentkey.policy import POLICY, read_policy
from guardian.journal.entries import EventEntry
from mandate import MandateError
from tests.support.owner import PASSWORD
from tests.support.trading import CLOSE, LONG, eventually, order, place, stop

CLEAN = 'max-order = "1000 USD"\nmarkets = "BTC, ETH"\n\n[clients.llm]\nmax-leverage = "2x"\n'


def result(run):
    assert run.returncode == 0, run
    return json.loads(run.stdout)


def test_clients_have_their_own_totals_inside_the_accounts(account):
    bot = account(max_position_usd="5000").start()
    llm = add_client(bot.home, "llm")
    bot.command("policy", "set", "--client", "llm", "--max-daily-notional", "$200")
    shown = result(bot.command("policy", "set", "--max-daily-notional", "400", "--json"))
    assert shown["limits"]["max-daily-notional"] == {"value": "400 USD", "source": "policy"}
    assert shown["limits"]["max-order"] == {"value": "100 USD", "source": "mandate"}
    assert shown["clients"]["llm"]["max-daily-notional"] == {"value": "200 USD", "source": "client"}
    assert [bot.tries(LONG, secret=llm) for _ in range(2)] == ["filled"] * 2
    assert "200 USD (set by the client" in bot.send(LONG, secret=llm)["response"]
    assert [bot.tries(LONG) for _ in range(2)] == ["filled"] * 2
    assert "400 USD (set by the policy" in bot.send(LONG)["response"]
    edits = [each.detail for each in bot.entries(EventEntry) if each.event == "policy"]
    assert edits[-1] == bot.home.read(POLICY).decode()


def test_a_section_that_names_no_client_is_warned_of(account, caplog):
    bot = account()
    bot.home.write(POLICY, CLEAN.encode())
    bot.start()
    for said in (caplog.text, bot.command("doctor").stdout, bot.command("policy", "show").stdout):
        assert "[clients.llm] names no client" in said


def test_a_start_with_no_readable_clients_says_that_exits_have_no_caller(account):
    bot = account()
    for name in ("clients.json", "clients-copy.json"):
        bot.home.write(name, b"{")
    bot.start()
    assert "no caller is known, even for exits" in bot.command("status").stdout


def test_a_policy_widens_nothing(bot):
    bot.home.write(POLICY, b'# Mine.\nmarkets = "all perps"\n')
    run = bot.command("policy", "set", "--max-order", "5000")
    assert "max-order of 5000 USD goes beyond the mandate's 100 USD" in run.stdout
    assert "markets of all perps goes beyond the mandate's BTC, ETH" in run.stdout
    assert bot.home.read(POLICY).startswith(b"# Mine.\n")
    assert bot.tries(place(order(size="0.002"))) == "order-too-large"
    assert bot.tries(place(order("190", "0.1", asset=0))) == "market-not-allowed"


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        b'MAX_ORDER = "$1,000"\nmarkets = ["eth", "btc"]\n[clients.LLM]\nmax-leverage = 2',
        b'version = "1"\nmax-order = 1_000.00\nmarkets = "btc eth"\n'
        b'clients.llm.max-leverage = "x2"',
    ],
)
def test_a_policy_as_people_save_it(account, saved):
    home = account().home
    home.write(POLICY, saved)
    policy = read_policy(home)
    assert (policy.account.max_order_usd, str(policy.account.markets)) == (
        Decimal(1000),
        "BTC, ETH",
    )
    assert policy.of_client("llm").max_leverage == 2


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "it is empty"),
        (b"max-ordr = 5", "max-ordr is not one of"),
        (b'max-order = "1,5"', "ambiguous"),
        (b"max-order = 1.000", "ambiguous"),
        (b"max-order = 5 USD", "line 1"),
        (b"max-order = nan", "not a number"),
        (b"max-order = 5\nmax_order = 6", "set twice"),
        (b"[llm]\nmax-order = 5", "[clients.NAME]"),
        (b"version = 2", "version"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "policy.toml"),
    ],
)
def test_a_policy_that_cannot_be_read_names_the_cause(account, saved, cause):
    home = account().home
    home.write(POLICY, saved)
    with pytest.raises(MandateError) as refusal:
        read_policy(home)
    assert cause in refusal.value.message


def test_an_unreadable_policy_stops_openings_until_it_is_mended(bot):
    assert bot.tries(LONG) == "filled"
    bot.home.write(POLICY, b"max-order = ")
    assert [bot.tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    bot.home.remove(POLICY)
    (bot.home.path / POLICY).symlink_to("nowhere")
    assert bot.tries(LONG) == "state-unreadable"
    bot.home.remove(POLICY)
    assert bot.tries(LONG) == "filled"


def test_a_freeze_pulls_our_openings_only_and_lasts_until_the_password(bot, tmp_path):
    own = place(order("97000", c="0x" + "ab" * 16))
    for action in (LONG, place(), own, place(stop("80000", "76000"))):
        assert bot.tries(action) in ("filled", "resting")
    bot.directly(place(order("90000")))
    assert result(bot.command("freeze", "--json")) == {"frozen": True, "guardianRunning": True}
    eventually(lambda: sorted(each["limitPx"] for each in bot.at_venue()) == ["76000.0", "90000.0"])
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["frozen", "filled"]
    for password, status, then in (("not the password", 1, "frozen"), (PASSWORD, 0, "filled")):
        (file := tmp_path / "password").write_text(password)
        assert bot.command("unfreeze", "--password-file", file).returncode == status
        assert bot.tries(LONG) == then


def test_adding_a_client_takes_the_password_and_stores_no_secret(bot, tmp_path):
    (file := tmp_path / "password").write_text("not the password")
    assert bot.command("client", "add", "llm", "--password-file", file).returncode == 1
    file.write_text(PASSWORD)
    added = result(bot.command("client", "add", "llm", "--password-file", file, "--json"))
    assert added.keys() == {"name", "secret"}
    assert bot.tries(LONG, secret=added["secret"]) == "filled"
    assert result(bot.command("client", "remove", "llm", "--json")) == {"removed": "llm"}
    assert bot.tries(LONG, secret=added["secret"]) == "unknown-client"
    stored = b"".join(path.read_bytes() for path in bot.home.path.rglob("*") if path.is_file())
    digits = added["secret"][2:]
    assert not any(s in stored for s in (digits.encode(), bytes.fromhex(digits), PASSWORD.encode()))
