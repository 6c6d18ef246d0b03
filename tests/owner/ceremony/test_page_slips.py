"""Wrong accounts, rejections and outages at the page, in one real browser."""

import pytest

from tests.owner.ceremony.test_format_2 import lose_9_usd
from tests.owner.rig import FEE, GTC, fault
from tests.support.browser import LAPTOP, PHONE_SCREEN, Wallet
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.guardians import guardian_thread, sdk
from tests.support.owner import Owner
from tests.support.phone import Phone


@pytest.fixture
def wallet(owner):
    return Wallet.of(owner)


@pytest.fixture
def exposed(live, owner, venue):
    """`live`, with a position of 5,000 USD, its stop-loss and a resting opening."""
    by_hand = venue.sdk(owner.secret)
    by_hand.market_open("BTC", True, 0.05)
    stop = {"trigger": {"triggerPx": 95_000, "isMarket": True, "tpsl": "sl"}}
    by_hand.order("BTC", False, 0.05, 94_000, stop, reduce_only=True)
    by_hand.order("BTC", True, 0.001, 90_000, GTC)
    return live


def test_a_wrong_browser_account_can_be_changed_until_the_key_is_approved(
    cli, visit, owner, venue, listed
):
    empty, wrong = Owner(), Owner()
    venue.control(balances={empty.address: "0"})
    wallet = Wallet.of(empty)
    with cli.at_page("new", *LIMITS, *cli.password) as run, visit(run.url, wallet) as person:
        person.connect_wallet()
        assert f"{empty.address} has no funds" in person.warnings()
        person.shoot("unfunded")
        person.switch_account(wallet, wrong)
        person.pick(wrong.address)
        person.sign_with_wallet()
        person.tab.reload()
        assert wrong.address in person.at("sign")
        person.switch_account(wallet, owner)
        assert "press Change" in person.notice(owner.address.lower())
        person.step("sign", lambda: person.tab.click("#change"))
        person.pick(owner.address)
        assert person.terms()["owner"] == owner.address
        person.shoot("browser-wallet")
        person.sign_with_wallet()
        agent = person.terms()["agentAddress"].lower()
        assert f"names the agent {agent}" in person.tab.inner_text("#notes").lower()
        wallet.rejects = True
        assert "1 of the 2 signatures is saved" in person.sign_with_wallet(refused=True)
        assert person.tab.evaluate("document.activeElement.textContent") == "Sign with Test Wallet"
        wallet.rejects = False
        person.sign_with_wallet()
        assert "Done" in person.ending()
    assert (listed(), listed(wrong.address)) == ([cli.terms.agent], [])


@pytest.mark.soak
def test_a_restart_offers_the_paired_account_and_any_other_of_a_qr_wallet(cli, visit):
    sync = Phone().sync()
    first = cli.json("pair", *sync)["address"]
    cli.requests("new", *LIMITS)
    with cli.at_page("pair") as run, visit(run.url) as person:
        person.at("pair")
        person.paste(sync)
        person.tab.click("#more")
        twelfth = person.tab.locator("#accounts code").nth(11).inner_text()
        person.shoot("accounts")
        person.pick(twelfth)
        assert twelfth in person.ending()
    assert "discarded" in run.result.out
    assert twelfth != first
    cli.requests("new", *LIMITS)
    again = ("new", *LIMITS, *cli.password, "--restart", "--yes")
    with cli.at_page(*again) as run, visit(run.url, wallet := Wallet.of(Owner())) as person:
        assert twelfth in person.at("pair")
        person.connect_wallet()
        for _ in range(2):
            person.sign_with_wallet()
        person.ending()
    assert cli.terms.owner == wallet.address


def test_revoking_elsewhere_with_the_wrong_account_warns_and_offers_another(
    exposed, other, visit, owner, listed
):
    wallet = Wallet.of(wrong := Owner())
    revoke = ("revoke", "--network", "testnet", "--yes")
    with other.at_page(*revoke) as run, visit(run.url, wallet, PHONE_SCREEN) as person:
        person.connect_wallet()
        warning = person.warnings()
        assert f"Nothing was revoked, because {wrong.address}" in warning
        assert "still live" in warning
        assert other.files() == {}
        person.shoot("revoke-wrong-account")
        person.switch_account(wallet, owner)
        person.pick(owner.address)
        assert "agentAddress is all zeros" in person.at("sign")
        assert "long 0.05 BTC worth 5,000.00 USD" in person.warnings()
        assert "mandate flatten" in person.warnings()
        person.shoot("revoke-sign")
        person.sign_with_wallet()
        ending = person.ending()
        person.shoot("revoke-end")
    assert listed() == []
    for text in (ending, run.result.out):
        kept, _, unwanted = text.rpartition("Cancel them")
        assert "long 0.05 BTC worth 5,000.00 USD" in kept
        assert "sell 0.05 BTC if the mark reaches 95000" in kept
        assert "a stop-loss that protects the BTC position" in kept
        assert "buy 0.001 BTC at 90000" in unwanted
        assert "sell" not in unwanted


def test_each_slip_in_a_revocation_says_whether_the_key_is_live(
    cli, visit, wallet, owner, venue, listed
):
    cli.new(owner, *FEE)
    with cli.at_page("revoke", "--yes") as run, visit(run.url, wallet) as person:
        wallet.rejects = True
        assert "the key is still live" in person.sign_with_wallet(refused=True)
        wallet.rejects = False
        fault(venue, "/info", "status", status=503)
        person.sign_with_wallet()
        assert "still live" in person.ending() and "null" not in person.ending()
    assert (run.result.status, "still live" in run.result.err) == (3, True)
    venue.control(faults=[])
    assert listed() != []
    with cli.at_page("revoke", "--yes") as run, visit(run.url, wallet) as person:
        wallet.rejects = True
        notice = person.sign_with_wallet(refused=True)
        assert "already revoked" in notice
        assert "Nothing was signed" not in notice
        assert listed() == []
        wallet.rejects = False
        person.sign_with_wallet()
        assert "Revoked" in person.ending()


def test_what_widens_comes_first_on_a_small_screen(live, visit, wallet):
    live.ok("policy", "set", "--max-order", "50")
    amend = ("amend", "--max-order", "400", "--max-leverage", "2")
    with live.at_page(*amend) as run, visit(run.url, wallet, PHONE_SCREEN) as person:
        person.at("sign")
        person.shoot("amend")
        changes = person.tab.locator("#changes li")
        assert changes.all_inner_texts() == [
            "WIDER maxOrder: 100 USD → 400 USD",
            "narrower maxLeverage: 3x → 2x",
        ]
        box, terms = changes.last.bounding_box(), person.tab.locator("#terms").bounding_box()
        assert box["y"] + box["height"] < terms["y"] < PHONE_SCREEN["height"] * 0.6
        assert person.tab.evaluate("document.documentElement.scrollWidth") == PHONE_SCREEN["width"]
        assert person.tab.is_hidden("#code")
        person.tab.click("#use-code")
        button, code = (person.tab.wait_for_selector(part) for part in ("#wallets button", "#code"))
        assert button.bounding_box()["y"] < code.bounding_box()["y"]
        person.sign_with_wallet()
        assert "Amended" in person.ending()
        assert "The policy still holds max-order to 50 USD" in person.ending()


def test_a_rotation_in_a_frozen_home_says_that_it_is_still_frozen(live, visit, wallet):
    live.home.freeze()
    with live.at_page("rotate", *live.password) as run, visit(run.url, wallet) as person:
        for _ in range(2):
            person.sign_with_wallet()
        for text in ("Done, but still frozen", "mandate unfreeze"):
            assert text in person.ending()
        assert person.tab.inner_text("#mark") == "!"


SMALL_PHONE = {"width": 360, "height": 640}


def overlap(one, other):
    sides = (("x", "width"), ("y", "height"))
    return all(
        one[at] < other[at] + other[by] and other[at] < one[at] + one[by] for at, by in sides
    )


@pytest.mark.parametrize("screen", [SMALL_PHONE, LAPTOP], ids=["phone", "laptop"])
def test_the_gravest_comes_first_and_no_notice_covers_anything(
    cli, visit, wallet, owner, venue, screen
):
    cli.new(owner, *FORMAT_2)
    secret = cli.json("client", "add", "bot", *cli.password)["secret"]
    amend = ("amend", "--max-loss", "9", "--max-slippage", "1")
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
        with cli.at_page(*amend) as run, visit(run.url, wallet, screen) as person:
            person.at("sign")
            person.shoot(f"gravest-{screen['width']}")
            closes, slippage, worst = person.tab.locator("#warnings p").all_inner_texts()
            assert closes.startswith("Warning: signing this closes your positions.")
            assert "maxSlippage is 1%" in slippage and worst.startswith("Worst case")
            box, green = (person.tab.locator(p).bounding_box() for p in ("#warnings", "#changes"))
            assert box["y"] + box["height"] <= min(green["y"], screen["height"])
            person.tab.click("#use-code")
            wallet.rejects = True
            for number, slip in enumerate(
                (lambda: person.paste(["hello"]), lambda: person.tab.click("#wallets button"))
            ):
                slip()
                assert "`" not in person.notice(("not a picture", "rejected")[number])
                person.shoot(f"notice-{number}-{screen['width']}")
                notice = person.tab.locator("#notice").bounding_box()
                assert 0 <= notice["y"] <= screen["height"] - notice["height"]
                for part in ("#paste", "#wallets button", "#rows", "#notes", "#warnings", "#paper"):
                    assert not overlap(notice, person.tab.locator(part).bounding_box())
            wallet.rejects = False
            person.sign_with_wallet()
            person.ending()
    _, boxed, _ = " ".join(run.result.out.split()).split("=" * 78)
    assert boxed.strip().replace("`", "") == " ".join([closes, slippage, worst])


def test_full_slots_and_change_both_lead_back_to_the_list(cli, visit, venue):
    sync = Phone().sync()
    full = Owner()
    for name in "abc":
        venue.sdk(full.secret).approve_agent(name)
    wallet = Wallet.of(full)
    with cli.at_page("new", *LIMITS, *cli.password) as run, visit(run.url, wallet) as person:
        person.at("pair")
        person.paste(sync)
        by_code = person.tab.locator("#accounts code").nth(9).inner_text()
        person.connect_wallet()
        assert "Every agent slot of the account is taken" in person.warnings()
        assert "`" not in person.at("pair")
        person.pick(by_code)
        assert "the whole account is at risk" in person.warnings()
        person.switch_account(wallet, other := Owner())
        person.step("sign", lambda: person.tab.click("#change"))
        person.tab.wait_for_selector(f"#accounts >> text={other.address}")
        assert by_code in person.at("pair")
        person.pick(other.address)
        for _ in range(2):
            person.sign_with_wallet()
        person.ending()
    assert cli.terms.owner == other.address


def test_a_sub_account_is_named_as_the_one_traded_on_every_step(cli, visit, wallet, owner, venue):
    venue.control(subAccounts={(sub := Owner().address): owner.address})
    new = ("new", *LIMITS, "--sub-account", sub, *cli.password)
    with cli.at_page(*new) as run, visit(run.url, wallet, SMALL_PHONE) as person:
        steps = [("pair", person.connect_wallet), *[("sign", person.sign_with_wallet)] * 2]
        for number, (kind, act) in enumerate([*steps, ("end", person.ending)]):
            assert f"Trades the sub-account {sub}" in person.at(kind)
            person.shoot(f"sub-account-{number}")
            act()
