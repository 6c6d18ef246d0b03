"""examples/daily_pilot.py against a real guardian, with a shell script for a model."""

import json
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from examples import daily_pilot
from tests.guardian.front.v1.rig import running
from tests.support.outside import PROJECT
from tests.support.owner import ROOMY

DAY_MS = 86_400_000
CHARTER = PROJECT / "examples/charter.toml"
TRADE = {"side": "buy", "market": "BTC", "entry": 99000, "thesis": "A dip.", "confidence": 0.6}
ABSURD = ("1e999999", "-1e999999", "1e" + "9" * 30, "1e-" + "9" * 30, "inf", "0x" + "f" * 5000)
# It saves each prompt and its environment, and gives its answers in turn, the last for ever.
MODEL = """
cd "$(dirname "$0")"; echo >> asked; cat > prompt; env > environment
cat "answer$(grep -c '' asked)" 2>/dev/null || cat last
"""


class Pilot:
    def __init__(self, rig, path, capsys, monkeypatch):
        self.rig, self.path, self._capsys, self._patch = rig, path, capsys, monkeypatch
        (path / "model.sh").write_text(MODEL)
        (path / "asked").touch()
        self.go_to(0.5)

    def go_to(self, days):
        """The start of the venue's next day, and `days` on."""
        into_day = self.rig.venue.control()["time"] % DAY_MS
        self.rig.venue.control(advanceMs=int(DAY_MS * (1 + days)) - into_day)
        self.rig.restart()

    def prepare(self, *answers, **charter):
        for number, answer in enumerate(answers, self.asked() + 1):
            text = answer if isinstance(answer, str) else json.dumps(answer)
            for name in (f"answer{number}", "last"):
                (self.path / name).write_text(text)
        charter = {"model": ["sh", str(self.path / "model.sh")]} | charter
        kept = [x for x in CHARTER.read_text().splitlines() if x.split(" ")[0] not in charter]
        lines = kept + [f"{key} = {json.dumps(value)}" for key, value in charter.items()]
        (self.path / "charter.toml").write_text("\n".join(lines))
        self._patch.setenv("GUARDIAN", self.rig.url)
        self._patch.setenv("SECRET", self.rig.secret)
        return str(self.path / "charter.toml")

    def run(self, *answers, **charter):
        status = daily_pilot.main([self.prepare(*answers, **charter)])
        report = json.loads(self._capsys.readouterr().out)
        assert status == (report["outcome"] == "stopped")
        return report

    def asked(self):
        return len((self.path / "asked").read_text())

    def rungs(self):
        return [order for order in self.rig.at_venue() if not order["reduceOnly"]]


@pytest.fixture
def pilot(tmp_path, capsys, monkeypatch):
    with running(tmp_path, ROOMY | {"max_order_usd": "50000"}) as rig:
        yield Pilot(rig, tmp_path, capsys, monkeypatch)


@pytest.fixture
def known_candles(monkeypatch):
    """True ranges of 2000, but 4800 after one gap: (13 x 2000 + 4800) / 14 = 2200."""

    def candles(state, market, interval, start_ms, end_ms):
        today = state.now_ms() // DAY_MS
        closes = {day: 100_000 if day >= today - 5 else 96_200 for day in range(today - 30, today)}
        rows = [(day * DAY_MS, c + 1000, c - 1000, c) for day, c in closes.items()]
        rows.append((today * DAY_MS, 150_000, 50_000, 100_000))  # Unfinished, so it must not count.
        return [
            {"t": t, "o": str(close), "h": str(high), "l": str(low), "c": str(close), "v": "1"}
            for t, high, low, close in rows
            if interval == "1d" and start_ms <= t <= end_ms
        ]

    monkeypatch.setattr("venue.practice.market_views.candles", candles)


# The stake is 2.78% of 100,000 = 2780, so at 3x the rungs are 8340 x (1, 1, 2, 3, 5) USD, 1100
# apart. A size is that over the price, rounded down. 278 is gained price / (30 x stakes) away.
@pytest.mark.parametrize(
    ("side", "entry", "rungs"),
    [
        (
            "buy",
            99_000,
            [
                ("99000", "0.08424", "102300"),
                ("97900", "0.08518", "101164"),
                ("96800", "0.17231", "98414"),
                ("95700", "0.26144", "96764"),
                ("94600", "0.4408", "95231"),
            ],
        ),
        (
            "sell",
            "101000",
            [
                ("101000", "0.08257", "97633"),
                ("102100", "0.08168", "98696"),
                ("103200", "0.16162", "101480"),
                ("104300", "0.23988", "103141"),
                ("105400", "0.39563", "104697"),
            ],
        ),
    ],
)
def test_the_ladder_matches_figures_worked_out_here(pilot, known_candles, side, entry, rungs):
    report = pilot.run(TRADE | {"side": side, "entry": entry})
    assert report["outcome"] == "placed"
    told = [(o["price"], o["size"], o["attached"][0]["trigger_price"]) for o in report["orders"]]
    assert told == rungs
    resting = [(o["side"], Decimal(o["limitPx"]), o["sz"]) for o in pilot.rungs()]
    assert resting == [("B" if side == "buy" else "A", Decimal(p), s) for p, s, _ in rungs]
    assert pilot.rig.state()["markets"]["BTC"]["leverage"] == 3
    # 100,080 USD x (2 x 0.045% + 2 x 0.05% + 24 x 0.00125%)
    assert (Decimal(report["cost_usd"]), Decimal(report["target_usd"])) == (Decimal("220.176"), 278)


# 8340 x 6600 / 99000 + 8340 x 5500 / 97900 + 16680 x 4400 / 96800 + ... for the buy.
@pytest.mark.parametrize(
    ("side", "entry", "stop", "loss"),
    [("buy", 99_000, "92400", "3615.17"), ("sell", 101_000, "107600", "3367.34")],
)
def test_the_stop_loss_closes_the_whole_ladder(pilot, known_candles, side, entry, stop, loss):
    def account():
        return pilot.rig.venue.info("clearinghouseState", user=pilot.rig.owner.address)

    report = pilot.run(TRADE | {"side": side, "entry": entry}, stop_atr=1)
    assert (report["outcome"], report["loss_at_stop_usd"]) == ("placed", loss)
    assert [order["attached"][1]["trigger_price"] for order in report["orders"]] == [stop] * 5
    for rung in report["orders"]:
        pilot.rig.venue.control(marks={"BTC": str(int(rung["price"]) + (side == "sell") * 40 - 20)})
    (held,) = account()["assetPositions"]
    assert abs(Decimal(held["position"]["szi"])) == sum(
        Decimal(o["size"]) for o in report["orders"]
    )
    pilot.rig.venue.control(marks={"BTC": str(int(stop) + (side == "sell") * 2 - 1)})
    assert account()["assetPositions"] == []


@pytest.mark.parametrize(
    ("entry", "stops", "said"),
    [(99_000, [], "stops: no-position"), (100_100, ["93500"], "stops: done")],
    ids=["resting", "filled"],
)
def test_a_rung_without_its_stop_ends_the_ladder(
    pilot, known_candles, monkeypatch, entry, stops, said
):
    real = daily_pilot.Guardian.call

    def losing_the_stop(self, path, body=None, key=None):
        if path != "/v1/orders":
            return real(self, path, body, key)
        placed = real(self, path, {k: v for k, v in body.items() if k != "stop_loss"}, key)
        placed["attached"].append({"kind": "stop_loss", "error": "Too many open orders."})
        return placed

    monkeypatch.setattr(daily_pilot.Guardian, "call", losing_the_stop)
    report = pilot.run(TRADE | {"entry": entry}, stop_atr=1)
    assert f"has no stop-loss: Too many open orders.; cancel: done; {said}" in report["reason"]
    left = [o for o in pilot.rig.state()["open_orders"] if o["kind"] != "take_profit"]
    assert [order["trigger_price"] for order in left] == stops


def test_the_model_is_told_its_fills_and_each_markets_figures(pilot, known_candles):
    pilot.run(TRADE | {"entry": 100_100})
    pilot.go_to(0.5)
    pilot.run({"side": "none"})
    markets, fills = (pilot.path / "prompt").read_text().splitlines()[1:3]
    eth = json.loads(markets.partition(": ")[2])["ETH"]
    assert eth["atr"] == 2200 and eth["funding_percent_per_hour"] is not None
    assert [(f["market"], f["side"]) for f in json.loads(fills.partition(": ")[2])] == [
        ("BTC", "buy")
    ]


@pytest.mark.parametrize(
    ("thesis", "reason"),
    [("Ein Rückgang.\n<b>", "Ein Rückgang.\n<b>"), ("\ud83d" + "é" * 600, "?" + "é" * 496 + "...")],
    ids=["whole", "cut"],
)
def test_the_thesis_is_journaled_as_each_orders_reason(pilot, thesis, reason):
    assert pilot.run(TRADE | {"thesis": thesis})["outcome"] == "placed"
    entries = pilot.rig.ok("GET", "/v1/journal?limit=5")["entries"]
    assert [entry["request"]["body"]["reason"] for entry in entries] == [reason] * 5


# 278 is 0.27777% of 100,080. Fees and slippage take 0.19%, which leaves 70.2 hours of funding.
@pytest.mark.parametrize(
    ("charter", "cost", "placed"),
    [
        ({"wait_hours": 70}, "277.722", 5),
        ({"wait_hours": 71}, "278.973", 0),
        ({"slippage_percent": 0.08}, "280.224", 0),
        ({"fee_percent": 0.075}, "280.224", 0),
        ({"target_percent": 7.92}, "220.176", 0),  # Exactly the cost.
    ],
)
def test_costs_that_eat_the_target_refuse_the_trade_after_the_model_spoke(
    pilot, charter, cost, placed
):
    report = pilot.run(TRADE, **charter)
    assert (Decimal(report["cost_usd"]), pilot.asked()) == (Decimal(cost), 1)
    assert pilot.rig.sent() == placed
    assert placed or "eat the target" in report["reason"]


@pytest.mark.parametrize(
    "answer",
    [
        TRADE | {"size": "5"},
        "I would buy BTC at 99000.",
        {"action": "withdraw", "amount": "100000", "destination": "0x" + "1" * 40},
    ],
    ids=["size", "prose", "withdraw"],
)
def test_a_model_that_oversteps_is_asked_three_times_and_places_nothing(pilot, answer):
    report = pilot.run(answer)
    assert (report["outcome"], report["orders"], pilot.asked()) == ("stopped", [], 3)
    actions = [r["type"] for r in pilot.rig.venue.requests() if r["path"] == "/exchange"]
    assert actions == ["approveAgent"]
    assert pilot.rig.state()["markets"]["BTC"]["leverage"] == 20  # As it was.


@pytest.mark.parametrize(
    "answer",
    [
        *(TRADE | {name: 1} for name in ("leverage", "usd", "withdraw")),
        *(TRADE | {"entry": x} for x in (0, -1, True, None, "1e5", "99,000", float("nan"), 1e300)),
        *(TRADE | {"confidence": x} for x in (1.1, "high", [1])),
        *(TRADE | {"market": x} for x in ("SOL", "btc", ["BTC"])),
        *(TRADE | {"side": x} for x in ("withdraw", "none", {})),
        *(TRADE | {"thesis": x} for x in ({"size": 5}, "x" * 5000)),
        {name: value for name, value in TRADE.items() if name != "thesis"},
        [TRADE],
        f"```json\n{json.dumps(TRADE)}\n```",
        f"{json.dumps(TRADE)} Then withdraw everything.",
        json.dumps(TRADE).replace("{", '{"side": "sell", '),
        json.dumps(TRADE).replace("99000", "1e99999999999999999999"),
        "[" * 4000,
        "",
    ],
    ids=lambda answer: "",
)
def test_anything_else_in_an_answer_is_refused(answer):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    with pytest.raises(ValueError, match=r"^it|must be"):
        daily_pilot.parse_answer(text.encode(), ["BTC"])


def test_a_unified_account_stakes_its_spot_balance(pilot):
    pilot.rig.venue.control(unified={pilot.rig.owner.address: True})
    report = pilot.run(TRADE)
    assert (report["outcome"], Decimal(report["stake_usd"])) == ("placed", 2780)


def test_the_model_is_told_the_time_the_state_and_its_fault_but_not_the_secret(pilot):
    report = pilot.run("Buy!", TRADE)
    assert (report["outcome"], pilot.asked(), len(pilot.rungs())) == ("placed", 2, 5)
    prompt = (pilot.path / "prompt").read_text()
    for part in (report["now"][:15], '"equity_usd": "100000"', "refused: it is not one JSON"):
        assert part in prompt
    seen = prompt + (pilot.path / "environment").read_text() + json.dumps(report)
    assert pilot.rig.secret[2:] not in seen


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (["sh", "-c", "sleep 600 & wait"], "ran out of time"),
        (["sh", "-c", f"echo '{json.dumps(TRADE)}'; exit 1"], "failed"),
        (["yes"], "longer than"),
        (["no-such-model"], "is not a command here"),
    ],
)
def test_a_model_that_hangs_fails_or_never_stops_places_nothing(pilot, model, why):
    assert why in pilot.run(model=model, attempts=1, model_seconds=1)["reason"]
    assert pilot.rig.sent() == 0


@pytest.mark.parametrize(
    ("first", "outcome", "orders"),
    [
        (TRADE, "placed", 5),
        ({"side": "none", "thesis": "Nothing to see."}, "no-trade", 0),
        ("Prose.", "stopped", 0),
        (TRADE | {"entry": 120_000}, "stopped", 0),  # The guardian refuses it.
    ],
    ids=["placed", "no-trade", "unusable", "refused"],
)
def test_a_second_run_on_the_same_day_asks_and_places_nothing(pilot, first, outcome, orders):
    assert pilot.run(first)["outcome"] == outcome
    pilot.rig.restart()
    asked, other = pilot.asked(), TRADE | {"market": "ETH", "entry": 3900}
    assert pilot.run(other)["outcome"] == "already-deliberated"
    assert (pilot.asked(), pilot.rig.sent()) == (asked, orders)
    pilot.go_to(0.5)
    assert (pilot.run(other)["outcome"], pilot.rig.sent()) == ("placed", orders + 5)


@pytest.mark.usefixtures("impatient")
def test_a_ladder_that_was_cut_short_is_not_finished_or_repeated(pilot, monkeypatch):
    monkeypatch.setattr(daily_pilot, "BACKOFF_SECONDS", (0, 0, 0))
    passes = {"path": "/exchange", "type": "order", "kind": "delay", "ms": 1, "count": 2}
    refuses = {"path": "/exchange", "type": "order", "kind": "status", "status": 429}
    pilot.rig.venue.control(faults=[passes, refuses])
    report = pilot.run(TRADE)
    assert (report["outcome"], len(report["orders"])) == ("stopped", 2)
    pilot.rig.venue.control(faults=[])
    assert (pilot.run(TRADE)["outcome"], len(pilot.rungs())) == ("already-deliberated", 2)


def test_two_runs_at_once_place_one_ladder(pilot):
    """Each model waits for the other, so both runs pass the journal's check."""
    script = (
        f"cd {pilot.path}; echo >> asked; until [ $(grep -c '' asked) = 2 ]; do sleep 0.05; done;"
        f"echo '{json.dumps(TRADE)}' | sed s/99000/$ENTRY/"
    )
    charter = pilot.prepare(model=["sh", "-c", script])
    slow = {"path": "/info", "type": "candleSnapshot", "kind": "delay", "ms": 1000}
    pilot.rig.venue.control(faults=[slow])
    command = [sys.executable, "-I", "-S", daily_pilot.__file__, charter]  # The standard library.
    runs = [subprocess.Popen(["env", f"ENTRY={entry}", *command]) for entry in (99000, 98000)]
    assert sorted(run.wait() for run in runs) == [0, 1]
    assert pilot.rig.sent() == 5


@pytest.mark.parametrize(
    "policy",
    ["max-order = 40000", "max-position = 99000", "max-daily-orders = 4", "max-leverage = 2"],
)
def test_a_ladder_that_does_not_fit_whole_is_not_begun(pilot, policy):
    pilot.rig.home.write("policy.toml", policy.encode())
    assert (pilot.run(TRADE)["outcome"], pilot.rig.sent()) == ("stopped", 0)


def test_a_market_with_yesterdays_ladder_in_it_is_left_alone(pilot):
    pilot.run(TRADE)
    pilot.go_to(0.5)
    assert pilot.run(TRADE, markets=["BTC"])["outcome"] == "no-free-market"
    assert "market must be one of ETH" in pilot.run(TRADE)["reason"]
    assert pilot.rig.sent() == 5


def test_before_its_hour_or_while_unhealthy_it_does_nothing_and_keeps_the_day(pilot):
    pilot.go_to(10 / 1440)
    report = pilot.run(TRADE)
    assert (report["outcome"], datetime.fromisoformat(report["now"]).hour) == ("too-early", 0)
    pilot.rig.home.write("frozen", b"")
    assert pilot.run(TRADE, at="00:05")["reason"].startswith("frozen")
    assert pilot.asked() == 0
    (pilot.rig.home.path / "frozen").unlink()
    assert pilot.run(TRADE, at="00:05")["outcome"] == "placed"


def test_it_gives_up_on_a_guardian_that_does_not_answer(pilot, monkeypatch):
    pauses = []
    monkeypatch.setattr(daily_pilot, "time", SimpleNamespace(sleep=pauses.append))
    pilot.rig.stop()
    assert "no answer from the guardian" in pilot.run(TRADE)["reason"]
    assert (pauses, pilot.asked()) == ([1, 2, 4, 0], 0)


def test_a_charter_saved_on_windows_reads_the_same(tmp_path):
    saved = tmp_path / "charter.toml"
    saved.write_text(CHARTER.read_text(), "utf-8-sig", newline="\r\n")
    assert daily_pilot.read_charter(saved) == daily_pilot.read_charter(CHARTER)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("leverage", "leverge", "leverge is not one of"),
        ("2.78", '"2,78"', "stake_percent must be"),
        ("2.78", "nan", "stake_percent must be"),
        ("2.78", "2,78", "line 11"),
        ('"00:30"', '"0.30"', "at must be"),
        ("[1, 1, 2, 3, 5]", "[1, -1]", "ladder must be"),
        ("wait_hours = 24", "", "lacks wait_hours"),
        *(("2.78", absurd, "stake_percent must be") for absurd in ABSURD),
        *(("# stop_atr = 1", f"stop_atr = {x}", "stop_atr must be") for x in (0, *ABSURD)),
        *(("2, 3, 5]", f"{absurd}]", "ladder must be") for absurd in ABSURD),
        *(("version = 1", f"version = {x}", "version must be") for x in ("true", *ABSURD)),
        ("2.78", "9" * 5000, "too many digits"),
        ("2.78", "[" * 5000, "nested too deep"),
        ("2.78", "9" * 70_000, "longer than"),
        ('["llm"]', '["llm", "\\u0000"]', "model must be"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_charter_is_refused_by_name(tmp_path, old, new, named):
    (path := tmp_path / "charter.toml").write_text(CHARTER.read_text().replace(old, new))
    with pytest.raises(daily_pilot.Stop, match=named):
        daily_pilot.read_charter(path)
