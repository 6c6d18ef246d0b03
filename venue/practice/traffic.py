"""The per-IP weight budget, the request log and faults switched on by hand."""

from collections import deque
from typing import Annotated, Literal

from msgspec import Meta

from venue.practice.wire import MINUTE_MS, Delay, Json, Setting

LOG_LENGTH = 2000


class Fault(Setting):
    path: Literal["/exchange", "/info"]
    kind: Literal["drop-reply", "drop-request", "status", "delay", "nonsense", "duplicate"]
    type: str | None = None
    status: int = 0
    ms: Delay = 0
    after: bool = False
    count: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.kind == "status" and not (self.status == 429 or 500 <= self.status <= 599):
            raise ValueError("a status fault needs a `status` of 429 or 5xx")
        if self.kind == "delay" and not self.ms:
            raise ValueError("a delay fault needs `ms`")

    @property
    def acts_first(self) -> bool:
        always = self.kind in ("drop-reply", "duplicate")
        return always or (self.after and self.kind != "drop-request")


class Traffic:
    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.log: deque[Json] = deque(maxlen=LOG_LENGTH)
        self.weight = 0
        self.set_budget(None)

    def set_budget(self, budget: int | None) -> None:
        self._budget = budget
        self._minute: deque[tuple[int, int]] = deque()  # When, and what weight.
        self._minute_weight = 0

    def has_room(self, weight: int, now_ms: int) -> bool:
        while self._minute and self._minute[0][0] <= now_ms - MINUTE_MS:
            self._minute_weight -= self._minute.popleft()[1]
        return self._budget is None or self._minute_weight + weight <= self._budget

    def charge(self, entry: Json, weight: int) -> None:
        entry["weight"] += weight
        self.weight += weight
        if self._budget is not None:
            self._minute.append((entry["time"], weight))
            self._minute_weight += weight

    def take_fault(self, path: str, kind: str) -> Fault | None:
        for fault in self.faults:
            if fault.path == path and fault.type in (None, kind) and fault.count != 0:
                fault.count = fault.count and fault.count - 1
                return fault
        return None
