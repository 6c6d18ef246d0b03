"""schemathesis, pointed at a guardian of this test's own on loopback."""

import subprocess
import sys
from pathlib import Path
from typing import get_args

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.front.v1.schemas import Amount
from guardian.front.v1.table import ROUTES
from tests.guardian.front.v1.rig import BUY, running
from tests.support.owner import ROOMY

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,response_headers_conformance,"
    "negative_data_rejection,missing_required_header,ignored_auth"
)


AMOUNTS = st.from_regex(get_args(Amount)[1].pattern.strip("^$"), fullmatch=True)
PRICES = AMOUNTS | st.integers(70_000, 130_000).map(str)


@pytest.mark.parametrize("examples", [80, pytest.param(1000, marks=pytest.mark.soak)])
def test_orders_in_a_real_market_get_documented_answers_whatever_their_amounts(tmp_path, examples):
    """schemathesis seldom spells a market's name, so it rarely gets this far."""
    with running(tmp_path, ROOMY | {"max_order_usd": "1000000"}) as rig:
        document, seen = rig.ok("GET", "/openapi.json"), set()
        responses = document["paths"]["/v1/orders"]["post"]["responses"]

        @settings(max_examples=examples)
        @given(
            st.fixed_dictionaries(
                {"market": st.just("BTC"), "side": st.sampled_from(["buy", "sell"])},
                optional={"reduce_only": st.booleans()}
                | dict.fromkeys(("price", "take_profit", "stop_loss"), PRICES),
            ),
            st.dictionaries(st.sampled_from(["usd", "size"]), PRICES, min_size=1, max_size=1),
        )
        def check(order, amount):
            status, answer = rig.order(order | amount)
            schema = responses[str(status)]["content"]["application/json"]["schema"]
            jsonschema_rs.validate(schema | {"components": document["components"]}, answer)
            seen.add(status)

        check()
    assert seen == {200, 403, 409}


def test_the_answers_of_a_whole_trade_are_as_documented(rig):
    document = rig.ok("GET", "/openapi.json")
    oid = rig.placed(BUY | {"stop_loss": "90000"})["oid"]
    rig.placed(BUY | {"price": "90000"})
    for method, path, fields in (
        ("POST", "/v1/stops", {"stop_loss": "95000", "take_profit": "105000"}),
        ("POST", "/v1/close", {"percent": 50}),
        ("GET", "/v1/state", None),
        ("POST", "/v1/cancel", {}),
        ("GET", "/v1/orders/{id}", None),
        ("GET", "/v1/markets/{market}?candles=2", None),
        ("GET", "/v1/fills", None),
    ):
        body = None if fields is None else {"market": "BTC"} | fields
        answer = rig.ok(method, path.format(id=oid, market="BTC"), body)
        response = document["paths"][path.partition("?")[0]][method.lower()]["responses"]["200"]
        schema = response["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": document["components"]}, answer)


@pytest.mark.parametrize(
    ("phases", "examples"),
    [
        ("examples,fuzzing", 6),
        pytest.param("examples,coverage,fuzzing", 200, marks=pytest.mark.soak),
    ],
)
def test_schemathesis_finds_no_server_error_or_mismatch(tmp_path, phases, examples):
    with running(tmp_path, ROOMY) as rig:
        # So that the lists in the answers are not all empty.
        rig.placed({"market": "BTC", "side": "buy", "usd": "50", "stop_loss": "90000"})
        oid = rig.state()["open_orders"][0]["oid"]
        known = f'[dictionaries.ids]\nvalues = ["{oid}"]\n[parameters]\n'
        known += '"path.id" = {dictionary = "ids", probability = 0.3}\n'
        known += '"path.market" = {dictionary = "markets", probability = 0.5}\n'
        known += '"body.market" = {dictionary = "markets", probability = 0.5}\n'
        known += '[dictionaries.markets]\nvalues = ["BTC", "ETH"]'
        (tmp_path / "schemathesis.toml").write_text(known)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{rig.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {rig.secret}", "--checks", CHECKS, "--seed", "1"]
        command += ["--phases", phases, "--max-examples", str(examples), "--no-color"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"Tested: {len(ROUTES)}" in run.stdout
