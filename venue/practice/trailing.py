"""How the trigger price of a trailing stop follows the best mark."""

from dataclasses import dataclass
from decimal import Decimal

from venue.practice.actions import TrailingStop
from venue.practice.wire import ZERO, shortest, show


@dataclass(slots=True)
class Trail:
    asked: TrailingStop
    best: Decimal | None = None  # None until the mark has reached the activation price.

    def follow(self, mark: Decimal) -> Decimal:
        """Takes a new mark and gives the trigger price, which is zero until the stop is active."""
        better = min if self.asked.is_buy else max
        if self.best is None and better(mark, Decimal(self.asked.activation_px or mark)) != mark:
            return ZERO
        self.best = better(mark, self.best or mark)
        distance = self.distance_from(self.best)
        return self.best + distance if self.asked.is_buy else self.best - distance

    def distance_from(self, price: Decimal) -> Decimal:
        percent, usd = self.asked.retracement.pct, self.asked.retracement.px
        return price * Decimal(percent[:-1]) / 100 if percent else Decimal(usd or 0)

    def condition(self) -> str:
        asked, percent = self.asked, self.asked.retracement.pct
        side = "below" if asked.is_buy else "above"
        start = f"{side} {asked.activation_px}" if asked.activation_px else "immediate"
        distance = f"{shortest(percent[:-1])}%" if percent else asked.retracement.px
        best = f", best {show(self.best)}" if self.best else ""
        return f"Activation {start}, retracement {distance}{best}"
