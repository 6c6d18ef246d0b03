import json
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mandate import Fee, Limits, MandateError, Markets, Network, Terms, card, loose
from mandate.ethereum import address_from_bytes
from mandate.limits import LIMITS
from tests.support.outside import PROJECT
from tests.support.owner import limits

SAMPLE = json.loads((PROJECT / "tests/samples/mandate-1.json").read_text())
MESSAGE = SAMPLE["mandate"]["typedData"]["message"]
TERMS = Terms.from_message(MESSAGE)
LISTED = ["BTC", "ETH", "kPEPE", "KAS", "xyz:TSLA"]

addresses = st.binary(min_size=20, max_size=20).map(address_from_bytes)
dollars = st.integers(1, 10**17 - 1).map(lambda cents: Decimal(cents) / 100)
market_sets = st.lists(st.sampled_from([*LISTED, "all perps", "all xyz perps"]), min_size=1)
any_limits = st.builds(
    Limits,
    markets=market_sets.map(Markets.of),
    max_order_usd=dollars,
    max_position_usd=dollars,
    max_leverage=st.integers(1, 100),
    max_slippage_percent=st.integers(1, 9999).map(lambda steps: Decimal(steps) / 100),
    max_daily_orders=st.integers(1, 10**9),
    max_daily_notional_usd=dollars,
    max_daily_loss_usd=st.none() | dollars,
)
rates = st.integers(1, 100).map(lambda steps: Decimal(steps) / 1000)
format_2_limits = st.builds(
    lambda limits, loss, closes, total: replace(
        limits,
        max_loss_usd=loss,
        closes_at_max_loss=closes and loss is not None,
        max_position_total_usd=total,
    ),
    any_limits,
    st.none() | dollars,
    st.booleans(),
    st.none() | dollars,
)
format_1_terms = st.builds(
    Terms,
    owner=addresses,
    account=addresses,
    agent=addresses,
    network=st.sampled_from(Network),
    nonce=st.integers(0, 2**53 - 1),
    expires_ms=st.integers(0, 10**8).map(lambda minutes: minutes * 60_000),
    fee=st.none() | st.builds(Fee, builder=addresses, max_percent=rates),
    limits=any_limits,
    format=st.just(1),
)
any_terms = format_1_terms | st.builds(
    replace, format_1_terms, format=st.just(2), limits=format_2_limits
)


@given(any_terms)
def test_terms_survive_their_own_spelling(terms):
    message = terms.message()
    assert Terms.from_message(message) == terms
    assert list(message) == sorted(message)
    assert all(str(value).isascii() and len(str(value)) < 200 for value in message.values())


@given(any_terms, st.data())
def test_no_second_spelling_means_the_same(terms, data):
    message = terms.message()
    name = data.draw(st.sampled_from(list(message)[2:-2]))
    text, extra = message[name], data.draw(st.sampled_from(["", *" 0.,x+e\n\u0661"]))
    at = data.draw(st.integers(0, len(text)))
    edited = text[:at] + extra + text[at + data.draw(st.integers(0, 1)) :]
    try:
        same = Terms.from_message(message | {name: edited}) == terms
    except MandateError as error:
        assert error.code == "malformed"
    else:
        assert same == (edited == text)


@given(format_2_limits)
def test_a_limit_as_shown_can_be_typed_back(found):
    for name, limit in LIMITS.items():
        assert limit.unit.parse(limit.show(getattr(found, name))) == getattr(found, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("maxOrder", t) for t in ("0 USD", "100.0 USD", "0100 USD", "1e2 USD", "1.001 USD")),
        *(("maxOrder", t) for t in ("-1 USD", ".5 USD", "100USD", "\u0661 USD", "100 USD\n")),
        ("maxLeverage", "2.5x"),
        ("maxSlippage", "100%"),
        ("maxDailyLoss", "None"),
        *(("markets", t) for t in ("", "ETH, BTC", "BTC, BTC", "BTC,ETH", "BTC, all perps")),
        ("markets", "all xyz perps, xyz:TSLA"),
        ("markets", ", ".join(f"M{n}" for n in range(100, 134))),
        *(("expires", t) for t in ("2027-3-01 12:00 UTC", "2027-02-30 12:00 UTC", "2027-03-01")),
        ("fee", MESSAGE["fee"].lower()),
        ("fee", MESSAGE["fee"].replace("0.05", "0.101")),
        ("fee", MESSAGE["fee"].replace("0.05", "0.0005")),
        ("network", "Testnet"),
    ],
)
def test_a_misspelt_value_is_malformed(name, text):
    with pytest.raises(MandateError, match=name) as refusal:
        Terms.from_message(MESSAGE | {name: text})
    assert refusal.value.code == "malformed"


def test_terms_that_spelling_would_change_are_never_offered_for_signing():
    with pytest.raises(MandateError):
        replace(TERMS, expires_ms=TERMS.expires_ms + 1).typed_data()


@pytest.mark.parametrize(
    ("parse", "typed", "meant"),
    [
        *(
            (loose.dollars, t, "1000")
            for t in ("$1,000", "1000.00", " 1 000 usd", "1_000", "1000$")
        ),
        *((loose.dollars, t, "1000") for t in ("1\u00a0000", "USD 1000", "$ 1,000.00", "1'000")),
        (loose.dollars, ".50", "0.5"),
        (loose.dollars, "1,234,567.8", "1234567.8"),
        *((loose.leverage, text, "3") for text in ("3", "3x", "3X", "x3", "3.0", "3 \u00d7")),
        (loose.slippage, "0.50 %", "0.5"),
        (loose.fee_rate, "0.050%", "0.05"),
        (loose.count, "1,000", "1000"),
        (loose.dollars_or_none, "None", "None"),
        (loose.markets, "eth;btc, btc", "BTC, ETH"),
        (loose.markets, "XYZ:tsla kPEPE", "kPEPE, xyz:TSLA"),
        (loose.markets, "btc All  Perps all xyz perps", "all perps, all xyz perps"),
    ],
)
def test_what_people_type(parse, typed, meant):
    assert str(parse(typed)) == meant


@pytest.mark.parametrize(
    ("parse", "typed", "cause"),
    [
        *((loose.dollars, t, "comma") for t in ("1,5", "1.000,50", "0,500", "1,00")),
        (loose.dollars, "1.000", "separate thousands"),
        (loose.dollars, "0.001", "2 decimals"),
        *(
            (loose.dollars, t, "above zero")
            for t in ("0", "-5", "1e3", "NaN", "5k", "", "10\u00b2")
        ),
        (loose.dollars, "\u20ac100", "above zero"),
        (loose.dollars, "9" * 16, "15 digits"),
        (loose.dollars, "9" * 3000, "2000 characters"),
        (loose.leverage, "2.5x", "whole number"),
        (loose.slippage, "100", "under 100%"),
        (loose.fee_rate, "1%", "above 0.1%"),
        (loose.markets, " , ", "no market"),
        (loose.markets, "all", "not a market"),
        (loose.markets, "\x1b[2J", "not a market name"),
    ],
)
def test_what_cannot_be_read_names_its_cause(parse, typed, cause):
    with pytest.raises(MandateError, match=cause) as refusal:
        parse(typed)
    assert refusal.value.hint and refusal.value.message.isprintable()


def test_the_venue_settles_the_case_of_a_name():
    assert str(loose.markets("kpepe kas", LISTED)) == "KAS, kPEPE"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("BTCC", "BTC"), ("eth-perp", "ETH"), ("BTC/USDC", "BTC"), ("tsla", "xyz:TSLA")],
)
def test_a_near_miss_gets_a_suggestion(typed, meant):
    with pytest.raises(MandateError) as refusal:
        loose.markets(typed, LISTED)
    assert (refusal.value.code, refusal.value.hint) == ("unknown-market", f"did you mean {meant}?")


def test_the_card_gives_the_most_that_can_be_opened():
    terms = replace(TERMS, limits=limits(max_daily_orders=3), expires_ms=TERMS.nonce + 86_400_000)
    text = " ".join(card.card(terms).split())
    assert "300 USD a day, 600 USD over the 2 UTC days" in text
    for part in ("filled or not", "even yours, freezes it", "only its own orders", "into a vault"):
        assert part in text


def test_each_widening_is_marked():
    old = replace(TERMS, limits=limits(max_daily_loss_usd="50"))
    new = replace(old, fee=None, limits=limits(markets="BTC, SOL", max_order_usd="99"))
    marks = {name: wider for name, _, _, wider in card.changes(old, new)}
    assert marks == {"fee": False, "markets": True, "maxDailyLoss": True, "maxOrder": False}
    assert {name: wider for name, _, _, wider in card.changes(new, old)}["fee"]


def second(**changes):
    return replace(TERMS, format=2, limits=limits(**changes))


def closing(usd="60", **changes):
    return second(max_loss_usd=usd, closes_at_max_loss=True, **changes)


@pytest.mark.parametrize(
    "terms",
    [
        replace(closing(), format=1),
        replace(second(max_position_total_usd="9"), format=1),
        replace(second(), format=3),
        closing(None),
    ],
)
def test_terms_that_their_format_cannot_hold_are_not_signed(terms):
    with pytest.raises(MandateError, match="cannot be spelled"):
        terms.typed_data()


@pytest.mark.parametrize(
    ("old", "new", "is_wider"),
    [
        (closing(), second(max_loss_usd="60"), True),
        (closing(), second(max_loss_usd="10"), True),
        (closing(), second(), True),
        (second(max_loss_usd="60"), closing("61"), True),
        (second(max_loss_usd="60"), closing(), False),
        (second(), second(max_loss_usd="60"), False),
        (closing(), closing("59"), False),
    ],
)
def test_giving_up_the_close_out_is_wider_whatever_the_amount(old, new, is_wider):
    assert [(name, wider) for name, *_, wider in card.changes(old, new)] == [("maxLoss", is_wider)]


def test_going_back_to_format_1_shows_the_limits_that_are_lost():
    old = closing(max_position_total_usd="900")
    assert card.changes(old, replace(TERMS, limits=limits()))[1:] == [
        ("maxLoss", "close out at 60 USD lost", "none", True),
        ("maxPositionTotal", "900 USD in all markets", "none", True),
    ]


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (TERMS, "nothing bounds the loss"),
        (second(max_daily_loss_usd="5"), "nothing bounds the loss"),
        (second(max_loss_usd="60"), "Positions stay open, and their loss is not bounded"),
        (closing(), "keeps stops at Hyperliquid that do so with this computer off"),
        (closing(max_position_total_usd="1500"), "each 1% of a gap costs about 15 USD"),
    ],
)
def test_the_card_says_what_the_worst_case_is(terms, words):
    assert words in card.by_gravity(terms)[0][-1]


def test_the_card_warns_of_a_slippage_that_cannot_work():
    assert "Warning" not in card.card(second(max_slippage_percent="5"))
    assert "Warning: maxSlippage is 4.99" in card.card(second(max_slippage_percent="4.99"))


@pytest.mark.parametrize("name", ["max_order_usd", "max_position_total_usd"])
def test_a_cap_under_the_venues_minimum_is_refused(name):
    card.require_room_for_an_order(name, Decimal(10))
    with pytest.raises(MandateError, match=f"{LIMITS[name].flag} is 9.99"):
        card.require_room_for_an_order(name, Decimal("9.99"))


def test_the_card_gives_the_stops_in_the_owners_figures_and_names_their_gaps():
    text = " ".join(card.card(closing(max_position_total_usd="1500")).split())
    for part in (
        *("together lose about 60 USD", "With 1,500 USD of positions, they lie about 4% from"),
        *("more than 10%", "Funding goes on", "one leg of a hedge", "can fill with none"),
    ):
        assert part in text
    assert "four gaps" not in " ".join(card.card(second(max_loss_usd="60")).split())


def test_the_stops_share_only_what_the_loss_so_far_leaves():
    def said(lost):
        terms = second(max_loss_usd="200", closes_at_max_loss=True, max_position_total_usd="500")
        return " ".join(card.consequences(terms, Decimal(lost)))

    assert "lose about 109.83 USD at most, which brings the loss to 200 USD" in said("90.17")
    assert "about 22% from" in said("90.17") and "about 40% from" in said("0")
    assert "about 42% from" in said("-10") and "from the price" not in said("200")
