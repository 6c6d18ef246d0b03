"""What release 00bb818 stored opens whole, and keeps its loss. The sample is never rewritten."""

import time
from decimal import Decimal

import pytest

from tests.owner.alerts.conftest import hook  # noqa: F401
from tests.promises.release import Release, actions_at, assert_holds
from tests.support.backstops import is_backstop
from tests.support.cli import Cli
from tests.support.guardians import call, guardian_process, guardian_thread
from tests.support.trading import eventually

RELEASE = Release("00bb818")
FACTS = RELEASE.read("facts")
OWNER, SECRETS = FACTS["owner"], FACTS["secrets"]


@pytest.fixture
def cli(tmp_path, venue, hook, monkeypatch):  # noqa: F811
    """A copy of the home, a minute after the release stopped, and the account as it was left."""
    wall_ns = time.time_ns
    for step in RELEASE.read("venue"):
        monkeypatch.setattr("time.time_ns", lambda step=step: step["atMs"] * 1_000_000)
        venue.post(step["path"], step["body"])
    ahead_ns = (FACTS["nowMs"] + 60_000) * 1_000_000 - wall_ns()
    monkeypatch.setattr("time.time_ns", lambda: wall_ns() + ahead_ns)
    assert_holds(venue.info("userFills", user=OWNER), FACTS["fills"])

    cli = Cli(tmp_path, venue.url)
    cli.password_file.write_text(FACTS["password"])
    RELEASE.copy_home(cli.home.path, venue.url)
    for path in (cli.home.path / "alerts.json", cli.home.path / "alerts/state.json"):
        text = path.read_text().replace(FACTS["hook"], f"127.0.0.1:{hook.server_port}")
        path.write_text(text.replace("/fail", "/mended"))
    return cli


def guarding(cli):
    return guardian_thread(cli.home, FACTS["password"])


def state(url, client="bot"):
    return call(url, "GET", "/v1/state", secret=SECRETS[client])[1]


def buy(url, client, key, market="ETH", **more):
    body = {"market": market, "side": "buy", "usd": "20", **more}
    answer = call(url, "POST", "/v1/orders", body, secret=SECRETS[client], key=key)[1]
    return answer["error"]["code"] if "error" in answer else answer["status"]


def openings_usd(state):
    openings = (order for order in state["open_orders"] if not order["reduce_only"])
    return sum(Decimal(order["price"]) * Decimal(order["size"]) for order in openings)


def venue_orders(venue):
    return venue.info("frontendOpenOrders", user=OWNER)


def positions(venue):
    held = venue.info("clearinghouseState", user=OWNER)["assetPositions"]
    return {each["position"]["coin"]: each["position"]["szi"] for each in held}


def test_the_mandate_clients_policy_alerts_and_journal_read_as_they_did(cli):
    assert_holds(cli.json("export"), FACTS["export"])
    assert_holds(cli.json("client", "list"), FACTS["clients"])
    assert_holds(cli.json("alerts", "list"), FACTS["alerts"])
    policy = {key: value for key, value in FACTS["policy"].items() if key != "notes"}
    assert_holds(cli.json("policy", "show"), policy)
    assert cli.json("journal", "--verify")["entries"] == FACTS["audit"]["journal"]["entries"]
    cli.ok("journal", "--export", exported := cli.folder / "journal.jsonl")
    assert exported.read_bytes() == RELEASE.journal.read_bytes()


def test_the_home_and_its_export_audit_clean(cli):
    expected = {key: FACTS["audit"][key] for key in ("passed", "mandates", "journal", "findings")}
    expected["venue"] = {"covered": True, "orders": 9, "fills": 4}
    assert_holds(cli.json("audit"), expected)
    assert_holds(cli.json("audit", "--journal", RELEASE.journal, "--owner", OWNER), expected)


def test_a_guardian_goes_on_with_the_same_loss_orders_walls_and_repeats(cli, venue, hook):  # noqa: F811
    """Only its resting openings go, since no stops could keep its limit with the bid at 71,000."""
    flags = ("--venue-url", venue.url)
    with guardian_process(cli.home, *flags, password=FACTS["password"]) as guardian:
        url = guardian.url
        eventually(lambda: all(each["backstop_price"] for each in state(url)["positions"]))
        eventually(lambda: all(each["reduce_only"] for each in state(url)["open_orders"]))
        eventually(lambda: state(url)["can_trade"])
        sent = actions_at(venue)
        for client, then in FACTS["states"].items():
            now = state(url, client)
            exits = [order for order in then["open_orders"] if order["reduce_only"]]
            freed_usd = Decimal(now["headroom"]["notional_usd"]) - Decimal(
                then["headroom"]["notional_usd"]
            )
            headroom = then["headroom"] | {"notional_usd": now["headroom"]["notional_usd"]}
            kept = {key: then[key] for key in ("can_trade", "profit_usd", "positions")}
            assert_holds(now, kept | {"headroom": headroom, "open_orders": exits})
            assert freed_usd in (0, openings_usd(then))
            journal = call(url, "GET", "/v1/journal?limit=100", secret=SECRETS[client])[1]
            assert_holds(journal, FACTS["journals"][client])

        for first in RELEASE.read("requests"):
            request = first["method"], first["path"], first["body"]
            status, answer = call(url, *request, secret=SECRETS[first["client"]], key=first["key"])
            assert status == first["status"], first["what"]
            assert_holds(answer, first["answer"], first["what"])
        assert actions_at(venue) == sent

        assert buy(url, "paused", "a") == buy(url, "unsure", "b") == "frozen"
        assert buy(url, "llm", "c") == "stop-required"
        assert buy(url, "llm", "d", "BTC", stop_loss="95000") == "market-not-allowed"
        assert buy(url, "llm", "e", stop_loss="3900") == "filled"

        # The release could not send this alert to one destination, and had sent it to the other.
        (told,) = eventually(lambda: hook.told("client-froze-itself"))
        assert told["path"] == "/mended"
    assert hook.told("outside-activity") == []
    assert not cli.json("policy", "show")["frozen"]
    audit = cli.json("audit")  # Old and new entries now share one chain.
    assert audit["passed"]
    assert audit["journal"]["verdicts"] > FACTS["audit"]["journal"]["verdicts"]


def test_the_close_out_comes_at_the_loss_that_the_release_was_counting(cli, venue):
    """The key bought 0.009 BTC at 99,000 and paid 0.49005 USD of fees. Its limit is 60 USD."""
    venue.control(marks={"BTC": "92500"})
    with guarding(cli) as url:
        eventually(lambda: state(url)["profit_usd"] == "-58.99005")
        assert Decimal(state(url)["headroom"]["term_loss_usd"]) == Decimal("1.00995")
        assert positions(venue) == {"BTC": "0.009", "ETH": "0.0495"}
        venue.control(marks={"BTC": "92300"})
        eventually(lambda: positions(venue) == {})
        assert buy(url, "bot", "a") == "loss-limit-reached"
    assert cli.json("audit")["passed"]


def test_the_recent_sends_stop_a_repeat_after_the_ledger_is_lost(cli, venue):
    (cli.home.path / "ledger.db").unlink()
    (stop,) = (first for first in RELEASE.read("requests") if first["what"] == "a stop")
    sent = actions_at(venue)
    with guarding(cli) as url:
        answer = call(url, "POST", "/exchange", stop["body"])[1]
        assert answer["response"].startswith("outcome-unknown: ")
        resting = venue_orders(venue)
        assert [each["triggerPx"] for each in resting if each["coin"] == "BTC"].count(
            "80000.0"
        ) == 1
        placed = [each for each in actions_at(venue)[len(sent) :] if each["type"] == "order"]
        assert len(placed) <= sum(is_backstop(each["cloid"]) for each in venue_orders(venue))
