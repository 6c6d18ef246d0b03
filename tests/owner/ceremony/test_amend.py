import pytest

from tests.owner.rig import BUILDER, FEE, kinds, later, rest_an_order
from tests.support.guardians import guardian_thread, sdk
from tests.support.owner import PASSWORD


def test_one_signature_changes_the_limits_and_each_widening_is_marked(live, owner, listed):
    before = live.terms
    changes = ("--max-order", "200", "--max-leverage", "2", "--markets", "btc sol")
    result = live.ceremony("amend", owner, *changes)
    assert kinds(result) == ["Mandate"]
    assert [line.split() for line in result.out.splitlines() if " -> " in line] == [
        ["WIDER", "markets:", "BTC,", "ETH", "->", "BTC,", "SOL"],
        ["narrower", "maxLeverage:", "3x", "->", "2x"],
        ["WIDER", "maxOrder:", "100", "USD", "->", "200", "USD"],
    ]
    assert (live.terms.agent, live.terms.expires_ms) == (before.agent, before.expires_ms)
    assert (live.terms.limits.max_order_usd, live.terms.limits.max_daily_orders) == (200, 20)
    assert listed() == [live.home.require_current().unseal(PASSWORD).address]


def test_only_a_new_or_higher_fee_takes_a_second_signature(live, owner, venue):
    for flags, count, approved in [
        (FEE, 2, 50),
        (("--fee-rate", "0.02"), 1, 50),
        (("--max-order", "50"), 1, 50),
        (("--fee-rate", "0.08"), 2, 80),
        (("--fee-rate", "none"), 1, 80),
    ]:
        result = live.ceremony("amend", owner, *flags)
        assert (result.status, len(result.signed)) == (0, count), result.text
        assert venue.info("maxBuilderFee", user=owner.address, builder=BUILDER) == approved
    assert live.terms.fee is None


@pytest.mark.parametrize("fee", [(), FEE])
def test_a_running_guardian_takes_it_up_at_once(live, owner, fee):
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    with guardian_thread(live.home) as url:
        bot = sdk(url, secret, owner.address)
        assert "order-too-large" in rest_an_order(bot, 0.002)
        live.ceremony("amend", owner, "--max-order", "200", *fee)
        assert "resting" in rest_an_order(bot, 0.002)
        live.ceremony("amend", owner, "--max-order", "11")
        assert "order-too-large" in rest_an_order(bot)


def test_a_fee_signed_offline_waits_for_submit(live, owner):
    live.ceremony("amend", owner, *FEE, "--offline")
    assert live.terms.fee is None
    live.fails("ceremony-under-way", "rotate", "--via", "terminal")
    assert "Amended" in live.ok("submit").out
    assert live.terms.fee.builder == BUILDER


def test_what_an_amendment_cannot_do_is_said_before_any_signature(live, venue, listed):
    amend = ("amend", "--via", "terminal")
    live.fails("no-change", *amend, "--max-order", "$100.00")
    live.fails("needs-rotate", *amend, "--days", "10")
    venue.control(pruneAgents=listed())
    live.fails("key-not-listed", *amend, "--max-order", "50")
    with later(venue, 91):
        live.fails("expired", *amend, "--max-order", "50")


def test_a_wider_mandate_says_what_the_policy_still_holds(live, owner):
    live.ok("client", "add", "bot", *live.password)
    live.ok("policy", "set", "--max-order", "50")
    live.ok("policy", "set", "--client", "bot", "--max-leverage", "2")
    held = [
        "The policy still holds max-order to 50 USD;"
        " `mandate policy set --unset max-order` lifts that.",
        "The policy still holds max-leverage to 2x for bot;"
        " `mandate policy set --client bot --unset max-leverage` lifts that.",
    ]
    out = live.ceremony("amend", owner, "--max-order", "400").out
    assert "policy still holds max-order" in out.partition("This takes 1 signature")[0]
    assert out.splitlines()[-2:] == held
    assert live.ceremony("rotate", owner, "--json").json["notes"][1:3] == held
    live.ok("export", "--out", file := live.folder / "mandate.json")
    assert live.json("import", file)["notes"] == held
    same = live.ceremony("amend", owner, "--max-order", "50", "--max-leverage", "2")
    assert same.status == 0 and "policy" not in same.out
    live.home.write("policy.toml", b"max-order = [")
    assert "nothing opens until" in live.ceremony("amend", owner, "--max-order", "60").out
