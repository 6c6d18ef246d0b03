"""Local narrowing, clients and the freeze, as the owner uses them."""

import json
from decimal import Decimal

import pytest

from agentkey.clients import CLIENTS, add_client, read_removed, remove_client
from agentkey.policy import POLICY, POLICY_COPY, edit_policy, read_policy
from journal.entries import EventEntry
from mandate import MandateError
from tests.support.owner import PASSWORD
from tests.support.trading import CLOSE, ETH, LONG, eventually, order, place, stop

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


def findings(bot):
    shown = json.loads(bot.command("status", "--json").stdout)["findings"]
    return {each["code"]: f"{each['message']}; {each['fix']}" for each in shown}


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("saved", "cause", "way_out"),
    [
        (b"[clients.bto]\nmax-order = 50", "[clients.bto], which names no", "clear --client bto"),
        (
            b'[clients.bot]\nmarkets = "ETH."',
            "'ETH.', which the venue",
            "set --client bot --markets eth",
        ),
        (b'markets = "BTC, all xzy perps"', "'all xzy perps'", "set --markets eth"),
        (None, "policy.toml has vanished", "clear"),
    ],
    ids=["section", "market", "dex", "vanished"],
)
def test_a_slip_in_the_policy_is_damage(account, saved, cause, way_out, is_running):
    bot, in_eth = account(), place(order("4000", "0.01", asset=ETH, tif="Ioc"))
    bot.home.write(POLICY, b"max-order = 60")
    assert bot.start().tries(in_eth) == "filled"
    if not is_running:
        bot.stop()
    bot.home.write(POLICY, saved) if saved else bot.home.remove(POLICY)
    if not is_running:
        found = findings(bot)["state-unreadable"]
        assert cause in found and ("$EDITOR" if saved else "mandate policy clear") in found
        bot.start()
    refusal = bot.send(in_eth)["response"]
    assert refusal.startswith("state-unreadable") and cause in refusal
    assert "`mandate" not in refusal + str(bot.api("/v1/journal"))  # Only the owner is told how.
    assert bot.tries(place(order("3900", "1", asset=ETH, buy=False, exit=True))) == "filled"
    assert bot.tries(place()) == "order-too-large"  # The last sound policy is still in force.
    assert bot.command("policy", *way_out.split()).returncode == 0
    assert bot.tries(in_eth) == "filled"


def test_a_vanished_policy_is_not_replaced_by_accident(account):
    bot = account()
    edit_policy(bot.home, None, {"max_order_usd": Decimal(50)})
    bot.home.remove(POLICY)  # No guardian ever read it.
    run = bot.command("policy", "set", "--max-leverage", "2")
    assert run.returncode == 1 and "has vanished" in run.stderr
    assert bot.start().tries(place(order(size="0.0002"))) == "state-unreadable"
    bot.home.write(POLICY, bot.home.read(POLICY_COPY))
    assert [bot.tries(place()), bot.tries(place(order(size="0.0002")))] == [
        "order-too-large",
        "resting",
    ]
    bot.stop()
    for name in (POLICY, POLICY_COPY):  # The ledger still knows of it.
        bot.home.remove(name)
    assert bot.start().tries(place(order(size="0.0002"))) == "state-unreadable"
    assert read_policy(bot.home, POLICY_COPY).account.max_order_usd == 50


def test_a_removed_client_keeps_its_section_and_damages_nothing(bot):
    add_client(bot.home, "llm")
    edit_policy(bot.home, "llm", {"max_order_usd": Decimal(50)})
    remove_client(bot.home, "llm")
    assert bot.tries(LONG) == "filled"
    assert bot.tries(LONG, secret=add_client(bot.home, "llm")) == "order-too-large"


def test_a_stored_list_of_removed_clients_opens(account):
    home = account().home
    home.write(CLIENTS, b'{"format": "agent-mandate-clients/1", "clients": [], "removed": ["llm"]}')
    assert read_removed(home) == ["llm"]


def test_a_ninth_client_is_refused_and_a_home_with_more_still_opens(account, monkeypatch):
    bot = account()
    for number in range(7):
        add_client(bot.home, f"bot{number}")
    with pytest.raises(MandateError, match="exits are promised for 8"):
        add_client(bot.home, "ninth")
    with monkeypatch.context() as earlier:
        earlier.setattr("agentkey.clients.MAX_CLIENTS", 100)
        *_, tenth = (add_client(bot.home, name) for name in ("ninth", "tenth"))
    remove_client(bot.home, "bot0")
    assert bot.start().tries(LONG, secret=tenth) == "filled"


def test_under_all_perps_a_market_is_checked_before_it_is_set(account):
    bot = account(markets="all perps")
    run = bot.command("policy", "set", "--markets", "ETH.")
    assert run.returncode == 1 and "did you mean ETH?" in run.stderr
    assert not bot.home.has(POLICY)


def test_a_start_with_no_readable_clients_says_that_exits_have_no_caller(account):
    bot = account()
    for name in ("clients.json", "clients-copy.json"):
        bot.home.write(name, b"{")
    bot.start()
    assert "no caller is known, even for exits" in bot.command("status").stdout


def test_a_policy_widens_nothing(bot):
    bot.home.write(POLICY, saved := b'# Mine.\nmarkets = "all perps"\nmax-order = 5000\n')
    for flag, value in (("--max-order", "100.01"), ("--markets", "BTC, SOL")):
        run = bot.command("policy", "set", flag, value)
        assert run.returncode == 1 and "`mandate amend`" in run.stderr
    assert bot.home.read(POLICY) == saved
    run = bot.command("policy", "set", "--max-position", "500")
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
    bot.home.remove(POLICY)  # No policy was ever in force here, so none has vanished.
    assert bot.tries(LONG) == "filled"


def test_a_freeze_pulls_our_openings_only_and_lasts_until_the_password(account, tmp_path):
    bot = account(shared=True).start()  # Or the owner's order would freeze the home again.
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
        # The guardian has only just started, and may still be reading.
        assert eventually(lambda: (word := bot.tries(LONG)) != "stale-data" and word) == then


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
