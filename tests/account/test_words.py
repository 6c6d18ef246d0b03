from decimal import Decimal

from account.words import order_in_words, position_in_words


def test_a_stop_for_a_whole_position_has_no_size_and_gives_its_trigger():
    said = order_in_words("BTC", False, Decimal(0), Decimal(72000), Decimal("80000.0"))
    assert said == "sell the whole position in BTC if the mark reaches 80000"


def test_a_markets_name_stays_text():
    said = position_in_words("B\x1b[2J", Decimal("-0.50"), Decimal(5000))
    assert "\x1b" not in said
    assert said.startswith("short 0.5 B") and said.endswith(" worth 5,000.00 USD")
