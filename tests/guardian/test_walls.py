"""Walls between clients, as the owner sets them and two clients meet them."""

from contextlib import closing
from decimal import Decimal
from uuid import uuid4

import pytest

from agentkey.clients import add_client
from agentkey.frozen_clients import BY_ITSELF, freeze_client
from agentkey.policy import POLICY, parse_policy
from journal.entries import EventEntry
from journal.reading import ledger_path
from mandate import Walls
from owner.alerts.changes import policy_change
from tests.guardian.front.test_posts import Poster, errors
from tests.owner.audit.rig import entries_of, write_chain
from tests.support.cli import Cli
from tests.support.guardians import call
from tests.support.trading import (
    CLOSE,
    ETH,
    LONG,
    cancel,
    eventually,
    leverage,
    modify,
    oid_of,
    order,
    outcome,
    place,
    stop,
)

WALLED = '[clients.llm]\nmarkets = "BTC"\n[clients.bot]\nexits = "any"\n'
CLOID = "0x" + "ab" * 16
BY_CLOID = {"type": "cancelByCloid", "cancels": [{"asset": 3, "cloid": CLOID}]}
BRACKET = place(order("100000", tif="Ioc"), stop("97000", "90000"), grouping="normalTpsl")
LONG_ETH = place(order("4000", "0.02", asset=ETH, tif="Ioc"))
CLOSE_ETH = place(order("3900", "1", asset=ETH, buy=False, exit=True, tif="Ioc"))


@pytest.fixture
def two(account):
    """A running guardian with the free client `bot`, and the secret of the confined `llm`."""
    bot = account(shared=True)
    llm = add_client(bot.home, "llm")
    bot.home.write(POLICY, WALLED.encode())
    return bot.start(), llm


@pytest.fixture
def cli(venue, tmp_path):
    return Cli(tmp_path, venue.url)


def open_oids(bot):
    return {row["oid"] for row in bot.at_venue()}


def tries(bot, action, secret):
    """Like `bot.tries`, but it also names the rule that held a cancel back."""
    answer = bot.send(action, secret=secret)
    return errors(answer)[0] if outcome(answer) == "error" else outcome(answer)


def api(bot, secret, method, path, body=None):
    return call(bot.url, method, path, body, secret=secret, key=uuid4().hex)[1]


def test_a_confined_client_touches_only_its_own_orders_and_markets(two, cli):
    bot, llm = two
    theirs, own = oid_of(bot.send(place(order(c=CLOID)))), oid_of(bot.send(place(), secret=llm))
    owners = oid_of(bot.directly(place()))
    assert bot.tries(LONG_ETH) == "filled"
    for action in (
        *(cancel(theirs), cancel(owners), cancel(10**9), BY_CLOID),
        *(modify(theirs, order("98000")), modify(CLOID, stop("97000", "90000"))),
        *(CLOSE_ETH, leverage(3, ETH), place(stop("97000", "90000") | {"c": CLOID})),
    ):
        assert tries(bot, action, llm) == "not-own-exit", action
    everything = {"type": "scheduleCancel", "time": bot.now_ms() + 10_000}
    assert bot.tries(everything, secret=llm) == "action-not-allowed"
    assert "not-own-exit" in str(api(bot, llm, "DELETE", f"/v1/orders/{theirs}"))
    assert "not-own-exit" in str(api(bot, llm, "POST", "/v1/close", {"market": "ETH"}))
    assert open_oids(bot) == {theirs, own, owners}

    moved = oid_of(bot.send(modify(own, order("98000")), secret=llm))
    assert bot.tries(cancel(moved), secret=llm) == "success"
    assert bot.tries(BRACKET, secret=llm) == "filled"
    (its_stop,) = open_oids(bot) - {theirs, owners}  # The answer did not name it.
    assert bot.tries(cancel(its_stop), secret=llm) == "success"
    assert bot.tries(CLOSE, secret=llm) == "filled"
    assert bot.tries(cancel(owners)) == "success"  # A client with no walls can still do anything.
    found = {finding["code"] for finding in cli.run("audit", "--json").json["findings"]}
    assert found == {"unrecorded-order", "limit-passed"}  # Both for the owner's direct order.


def test_a_confined_client_cancels_its_attached_stop_while_the_feed_is_down(two):
    bot, llm = two
    bot.venue.control(feeds=False)
    assert bot.tries(BRACKET, secret=llm) == "filled"
    (its_stop,) = open_oids(bot)
    assert bot.tries(cancel(its_stop), secret=llm) == "success"


def test_the_audit_finds_a_wall_that_was_not_kept(two, cli, tmp_path):
    bot, llm = two
    assert bot.tries(cancel(oid_of(bot.send(place(), secret=llm))), secret=llm) == "success"
    cli.ok("journal", "--export", path := tmp_path / "journal.jsonl")

    def found(forge):
        entries = entries_of(path)
        forge(*[e for e in entries if e["kind"] == "request" and e["client"] == "llm"])
        forged = write_chain(tmp_path / "forged.jsonl", entries)
        return cli.run("audit", "--offline", "--journal", forged).text

    assert "but bot placed it" in found(lambda placed, _: placed.update(client="bot"))
    down = found(lambda _, cancelled: cancelled["situation"]["walls"].update(own_exits=False))
    assert "by another policy" in down
    frozen = found(lambda _, cancelled: cancelled["situation"].update(client_frozen=True))
    assert "as if its client was frozen" in frozen


def test_the_alert_for_a_policy_says_which_wall_was_taken_down():
    old, new = (
        f'[clients.bot]\nexits = "{e}"\nstop-within = {n}' for e, n in (("own", 5), ("any", 6))
    )
    text = policy_change(old, new).message
    assert "exits for bot from own to any" in text and "stop-within for bot from 5% to 6%" in text


def test_the_walls_stand_over_the_websocket(two, cli):
    bot, llm = two
    theirs, own = (
        oid_of(bot.send(place())),
        oid_of(bot.send(place(stop("97000", "90000")), secret=llm)),
    )
    cli.ok("policy", "set", "--client", "llm", "--stop-within", "5")
    with closing(Poster(bot)) as socket:

        def post(action):
            return socket.post(bot.request(action, secret=llm))

        assert errors(post(cancel(theirs))) == errors(post(CLOSE_ETH)) == ["not-own-exit"]
        assert errors(post(LONG)) == ["stop-required"]
        assert [outcome(post(action)) for action in (cancel(own), BRACKET)] == ["success", "filled"]
        cli.ok("freeze", "--client", "llm")
        assert (errors(post(BRACKET)), outcome(post(CLOSE))) == (["frozen"] * 2, "filled")
    assert theirs in open_oids(bot)


def test_a_builder_at_no_fee_never_reaches_the_venue(bot, cli):
    free, paid = (place(builder={"b": "0x" + "12" * 20, "f": fee}) for fee in (0, 1))
    assert outcome(bot.directly(free)) != "resting"  # The owner has not approved that builder.
    assert (bot.tries(free), bot.tries(paid)) == ("resting", "fee-not-allowed")
    assert cli.run("audit").status == 0


def test_the_walls_outlive_a_restart_and_a_damaged_policy(two, cli):
    bot, llm = two
    theirs, own = (oid_of(bot.send(place(), secret=who)) for who in (bot.secret, llm))
    assert (bot.tries(LONG, secret=llm), bot.tries(LONG_ETH)) == ("filled", "filled")
    bot.stop()
    bot.home.write(POLICY, b"[clients.llm")
    bot.start()
    tried = (place(), cancel(theirs), CLOSE_ETH, cancel(own), CLOSE)
    outcomes = [tries(bot, action, llm) for action in tried]
    assert outcomes == ["state-unreadable", "not-own-exit", "not-own-exit", "success", "filled"]
    assert cli.run("audit").status == 0


@pytest.mark.parametrize("new_ledger", [False, True])
def test_a_lost_ledger_does_not_trap_a_confined_clients_orders(two, new_ledger):
    bot, llm = two
    own, owners = oid_of(bot.send(place(), secret=llm)), oid_of(bot.directly(place()))
    assert (bot.tries(LONG, secret=llm), bot.tries(LONG_ETH)) == ("filled", "filled")
    bot.stop()
    for path in bot.home.path.glob(f"{ledger_path(bot.home).name}*"):
        path.unlink()
    bot.start(new_ledger=new_ledger)
    tried = (cancel(owners), CLOSE_ETH, cancel(own), CLOSE)
    outcomes = [tries(bot, action, llm) for action in tried]
    assert outcomes == ["not-own-exit", "filled", "success", "filled"]  # The ETH may be its own.


def test_an_opening_needs_a_stop_by_either_door(two, cli):
    bot, llm = two
    assert cli.run("policy", "set", "--client", "llm", "--stop-within", "5").status == 0
    assert bot.tries(LONG, secret=llm) == "stop-required"
    assert bot.tries(BRACKET, secret=llm) == "filled"
    buy = {"market": "BTC", "side": "buy", "usd": "50"}
    for more in ({}, {"stop_loss": "94999"}):
        assert "stop-required" in str(api(bot, llm, "POST", "/v1/orders", buy | more))
    assert api(bot, llm, "POST", "/v1/orders", buy | {"stop_loss": "95000"})["status"] == "filled"
    assert api(bot, llm, "GET", "/v1/state")["limits"]["stop-within"]["value"] == "5%"
    assert (bot.tries(CLOSE, secret=llm), bot.tries(LONG)) == ("filled", "filled")
    assert cli.run("audit").status == 0


def test_the_owner_freezes_one_client_until_the_password(two, cli):
    bot, llm = two
    theirs = oid_of(bot.send(place()))
    assert (bot.tries(BRACKET, secret=llm), bot.tries(place(), secret=llm)) == ("filled", "resting")
    frozen = cli.run("freeze", "--client", "LLM", "--json")
    assert (frozen.status, frozen.json["resting"]) == (0, 0)
    left = {row["oid"]: row["reduceOnly"] for row in bot.at_venue("frontendOpenOrders")}
    assert (left.pop(theirs), list(left.values())) == (False, [True])  # Its stop stays.
    assert (bot.tries(place(), secret=llm), bot.tries(place())) == ("frozen", "resting")
    assert bot.tries(CLOSE, secret=llm) == "filled"
    assert "client llm is frozen" in cli.run("status").text
    assert "Client llm is still frozen" in cli.run("unfreeze", *cli.password).text
    assert cli.run("unfreeze", "--client", "llm").status != 0  # No password was given.
    assert bot.tries(place(), secret=llm) == "frozen"
    assert cli.run("unfreeze", "--client", "llm", *cli.password).status == 0
    assert bot.tries(place(), secret=llm) == "resting"
    assert cli.run("freeze", "--client", "nobody").status != 0
    assert cli.run("audit").status == 0


def test_a_client_that_froze_itself_stays_frozen_after_a_restart(two, cli):
    bot, llm = two
    assert bot.tries(place(), secret=llm) == "resting"
    freeze_client(bot.home, "llm", BY_ITSELF)
    eventually(lambda: not open_oids(bot))
    bot.start()
    assert (bot.tries(place(), secret=llm), bot.tries(place())) == ("frozen", "resting")
    assert "client llm has frozen itself" in cli.run("status").text
    events = [(e.event, e.detail) for e in bot.entries(EventEntry) if "client-" in e.event]
    assert events == [("client-froze-itself", "llm")]


def test_an_unreadable_list_of_frozen_clients_stops_openings_and_is_named(bot, cli):
    assert bot.tries(LONG) == "filled"
    bot.home.write("frozen-clients", b"not a folder")
    assert (bot.tries(LONG), bot.tries(CLOSE)) == ("state-unreadable", "filled")
    report = cli.run("status", "--json").json
    assert "frozen-clients" in str(report["findings"])


def test_policy_set_and_show_cover_the_walls(account, cli):
    bot = account()
    both = ("--exits", "Any", "--stop-within", "2.5 %")
    assert "--client NAME" in cli.run("policy", "set", *both).text
    assert "own or any" in cli.run("policy", "set", "--client", "bot", "--exits", "mine").text
    cli.ok("policy", "set", "--client", "bot", *both)
    limits = cli.run("policy", "show", "--client", "bot", "--json").json["limits"]
    assert (limits["exits"]["value"], limits["stop-within"]["value"]) == ("any", "2.5%")
    assert "client bot has exits = any, stop-within = 2.5%" in cli.run("status").text
    cli.run("policy", "set", "--client", "bot", "--unset", "exits", "--stop-within", "none")
    assert parse_policy((bot.home.path / POLICY).read_text()).walls_of("bot") == Walls()


@pytest.mark.parametrize("line", ['stop-within = "5%"', "stop_within = 5", 'Stop-Within = "5 %"'])
def test_walls_are_read_as_people_type_them(line):
    policy = parse_policy(f'[clients.LLM]\nexits = " OWN"\n{line}')
    assert policy.walls_of("llm") == Walls(own_exits=True, stop_within_percent=Decimal(5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('exits = "own"', "belongs in a client's section"),
        ("[clients.llm]\nexits = true", "type own or any"),
        ('[clients.llm]\nexit = "own"', "exits, stop-within"),
        ('[clients.llm]\nstop-within = "0%"', "stop-within: "),
        ("[clients.llm]\nstop-within = 5\nstop_within = 6", "set twice"),
    ],
)
def test_a_wall_that_cannot_be_read_is_never_ignored(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_policy(text)
