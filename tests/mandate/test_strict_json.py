import pytest

from mandate import MandateError
from mandate.strict_json import MAX_DEPTH, load_json


@pytest.mark.parametrize(("opens", "closes"), [("[0, ", "]"), ('{"a": 0, "b": ', "}")])
def test_the_depth_limit_is_exact(opens, closes):
    assert load_json(opens * MAX_DEPTH + "1" + closes * MAX_DEPTH, "it", 1024)
    with pytest.raises(MandateError, match="nested over"):
        load_json(opens * (MAX_DEPTH + 1) + "1" + closes * (MAX_DEPTH + 1), "it", 1024)


@pytest.mark.parametrize("text", [rb'"\ud800"', rb'[{"\udc00": 1}]', b'{"a": ["\xed\xa0\x80"]}'])
def test_a_lone_surrogate_is_refused_wherever_it_stands(text):
    with pytest.raises(MandateError, match="not valid JSON"):
        load_json(text, "it", 1024)


def test_a_surrogate_pair_and_a_wide_integer_pass():
    assert load_json(rf'["\ud83d\ude00", {2**256}]', "it", 1024) == ["\U0001f600", 2**256]
