"""Honest but rough trading: many callers, moving marks, a failing venue and a killed guardian."""

import http.client
import json
import random
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from hyperliquid.utils.types import Cloid

from tests.owner.audit.rig import GTC, Trading, run
from tests.support.guardians import guardian_process
from tests.support.practice import FAULTS


def trade(trading, seed, steps):
    dice, bot = random.Random(seed), trading.bot()
    for _ in range(steps):
        side, cloid = dice.choice(["buy", "sell"]), Cloid.from_int(dice.randrange(4))
        price, buys = dice.choice([3900, 3990, 4010, 4100]), side == "buy"
        stop = {"trigger": {"isMarket": dice.random() < 0.5, "triggerPx": price, "tpsl": "sl"}}
        wanted = {"market": "ETH", "side": side, "usd": dice.choice(["5", "40", "100", "101"])}
        exits = ("take_profit", "stop_loss")[:: 1 if buys else -1]
        match dice.randrange(10):
            case 0 | 1:
                trading.api("/v1/orders", wanted)
            case 2:
                trading.api("/v1/orders", wanted | dict(zip(exits, ("4040", "3960"), strict=True)))
            case 3:
                trading.api("/v1/close", {"market": "ETH"})
            case 4:
                bot.order("ETH", buys, 0.01, price, GTC, cloid=cloid)
            case 5:
                bot.modify_order(cloid, "ETH", buys, 0.01, price, GTC, cloid=cloid)
            case 6:
                bot.order("ETH", buys, 0.02, price, stop, reduce_only=dice.random() < 0.5)
            case 7:
                bot.cancel_by_cloid("ETH", cloid)
            case 8:
                trading.venue.control(marks={"ETH": str(dice.randrange(3940, 4060))})
            case 9 if dice.random() < 0.3:
                fault = dice.choice(FAULTS) | {"path": "/exchange", "count": 1}
                trading.venue.control(faults=[fault])


@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 12), *(pytest.param(n, 60, marks=pytest.mark.soak) for n in range(1, 9))],
)
def test_rough_honest_trading_gives_no_finding_even_while_it_goes_on(venue, tmp_path, seed, steps):
    terms = {"max_daily_orders": 150, "max_daily_notional_usd": "9000", "max_position_usd": "1500"}
    terms |= {"format": 2, "max_loss_usd": "150", "closes_at_max_loss": True}
    venue.control(stopFacts={"keepsCloid": seed % 2 == 1})
    trading = Trading(venue, tmp_path, **terms)

    def findings():
        return json.loads(run("audit", "--home", trading.home.path, "--json")[1])["findings"]

    for round_, killed in enumerate((True, False)):
        with guardian_process(trading.home, "--budget", 0) as guardian:
            trading.url = guardian.url
            with ThreadPoolExecutor(6) as pool:
                seeds = (f"{seed} {round_} {caller}" for caller in range(6))
                callers = [pool.submit(trade, trading, own, steps) for own in seeds]
                while not wait(callers, 0.3, FIRST_COMPLETED).done:
                    assert findings() == []
                if killed:
                    guardian.kill()
            for caller in callers:
                with suppress(*(OSError, http.client.HTTPException) * killed):
                    caller.result()
        assert findings() == []
    trading.url = None
    trading.advance(120_000)
    report = trading.audit(trading.export())
    assert (report["findings"], trading.audit(None)["findings"]) == ([], [])
    assert report["venue"]["orders"] > steps
