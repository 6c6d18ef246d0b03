"""A limit that is declared in one place and forgotten in another fails here."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import get_type_hints

import pytest

from agentkey.policy import parse_policy
from cli.commands import ceremonies, controls
from mandate import Limits, Narrowing, Source, Terms, card
from mandate.limits import LIMITS, MARKETS
from mandate.narrowing import Layers, describe_limits
from tests.mandate.test_terms import TERMS, closing, second
from tests.support.outside import PROJECT

each_limit = pytest.mark.parametrize(("name", "limit"), LIMITS.items(), ids=LIMITS)


def narrow_and_wide(limit):
    return map(limit.unit.parse, ("BTC", "BTC, ETH") if limit.unit is MARKETS else ("2", "3"))


def terms_with(name, value):
    return replace(TERMS, format=2, limits=replace(TERMS.limits, **{name: value}))


def test_the_public_classes_have_the_tables_limits_and_types():
    units = {name: limit.unit for name, limit in LIMITS.items()}
    signed = {name: u.type | None if u.may_be_none else u.type for name, u in units.items()}
    assert get_type_hints(Limits) == signed | {"closes_at_max_loss": bool}
    assert get_type_hints(Narrowing) == {name: unit.type | None for name, unit in units.items()}


@each_limit
def test_a_limit_is_signed_and_its_change_is_marked(name, limit):
    narrow, wide = (terms_with(name, value) for value in narrow_and_wide(limit))
    assert Terms.from_message(narrow.typed_data().message) == narrow
    was, now = narrow.message()[limit.field], wide.message()[limit.field]
    assert card.changes(narrow, wide) == [(limit.field, was, now, True)]
    assert card.changes(wide, narrow) == [(limit.field, now, was, False)]


@each_limit
def test_the_policy_narrows_a_limit_and_never_widens_it(name, limit):
    def in_force(signed, local):
        section = parse_policy(f'{limit.flag} = "{limit.show(local)}"').account
        return Layers(terms_with(name, signed), section, Narrowing()).narrowest[name]

    narrow, wide = narrow_and_wide(limit)
    assert in_force(wide, narrow) == (narrow, Source.POLICY)
    assert in_force(narrow, wide) == (narrow, Source.MANDATE)


@each_limit
def test_a_limit_has_its_flag_and_is_documented(name, limit):
    for command in (ceremonies.new, ceremonies.amend, ceremonies.rotate, controls.set_):
        assert {option.name: option.opts for option in command.params}[name] == [f"--{limit.flag}"]
    docs = "".join(path.read_text() for path in (PROJECT / "docs").glob("*.md"))
    assert limit.flag in docs and limit.field in docs


@each_limit
def test_a_rule_reads_the_limit(name, limit):
    sources = (path.read_text() for path in (PROJECT / "mandate").rglob("*.py"))
    rules = "".join(source for source in sources if "Rule." in source or "Use(" in source)
    assert re.search(rf"""[."]{name}\b""", rules)


@pytest.mark.parametrize(
    ("terms", "policy", "client", "closes_at", "shown"),
    [
        (closing(), None, None, 60, ("60 USD", "close")),
        (closing(), 40, None, 40, ("40 USD", "close")),
        (closing(), 90, 20, 60, ("20 USD", "stop")),
        (second(max_loss_usd="60"), 40, None, None, ("40 USD", "stop")),
        (second(), 40, None, None, ("40 USD", "stop")),
        (TERMS, 40, None, None, ("40 USD", "stop")),
    ],
)
def test_only_a_mandate_that_says_so_closes_out(terms, policy, client, closes_at, shown):
    layers = Layers(terms, *(Narrowing(max_loss_usd=n and Decimal(n)) for n in (policy, client)))
    described = describe_limits(layers)
    assert layers.close_out_usd == closes_at
    assert (described["max-loss"]["value"], described["at-max-loss"]["value"]) == shown


def test_format_1_describes_only_the_limits_that_it_has():
    described = describe_limits(Layers(TERMS, Narrowing(), Narrowing()))
    assert list(described) == [limit.flag for _, limit, _ in TERMS.signed_limits()]
    assert len(described) == 8
