"""What the alerts process remembers across a restart. Only that process writes it."""

from decimal import Decimal
from typing import Literal

import msgspec

from agentkey.folder import write_atomically
from agentkey.home import Home
from guardian.companions import ALERT_STATE
from mandate.errors import MandateError
from owner.alerts.alert import Alert
from owner.alerts.destinations import Destination


class Waiting(msgspec.Struct, eq=False):
    alert: Alert
    to: list[str]  # The ids of the destinations that have not taken it yet.


class Repeats(msgspec.Struct, rename="camel"):
    """The alerts of one code that have been held back since the last one was sent."""

    latest: Alert
    sent_ms: int
    pause_ms: int
    told_subjects: list[str]
    counts: dict[str, int] = {}  # By subject.


class Told(msgspec.Struct, rename="camel"):
    """What the owner last heard of a condition."""

    stage: str | None = None  # None if that was its end.
    end: Alert | None = None  # Held back, because the condition keeps coming and going.
    ends_ms: list[int] = []  # When its last ends were told.


class Seen(msgspec.Struct, rename="camel"):
    """The account when the guardian last answered."""

    at_ms: int
    profit_usd: Decimal
    open: str


class State(msgspec.Struct, kw_only=True, rename="camel"):
    format: Literal["agent-mandate-alert-state/1"] = "agent-mandate-alert-state/1"
    destinations: list[Destination] = []  # As last read, so that a removal is noticed.
    removed: list[Destination] = []  # These are still to be told of their own removal.
    failing_since_ms: dict[str, int] = {}  # By a destination's id.
    waiting: list[Waiting] = []
    repeats: dict[str, Repeats] = {}  # By code and level.
    conditions: dict[str, Told] = {}  # By code and subject.
    told: list[str] = []  # What must not be told when the journal brings it, oldest first.
    journal_id: str | None = None
    journal_seq: int = 0  # The last entry that was read.
    seen: Seen | None = None
    policy: str | None = None  # Its text, as of that entry.
    failed_exits: dict[str, tuple[int, str]] = {}  # By market: when, and the text.
    summary_profit_usd: Decimal | None = None
    summary_day: int = 0
    approved: int = 0  # Requests since the last summary, like `refused`.
    refused: int = 0


def read_state(home: Home) -> State:
    path = home.path / ALERT_STATE
    try:
        return msgspec.json.decode(path.read_bytes(), type=State)
    except FileNotFoundError:
        return State()
    except (OSError, ValueError):
        message = f"{path} is damaged or cannot be read"
        raise MandateError("damaged-file", message, "restart the guardian") from None


def write_state(home: Home, state: State) -> None:
    path = home.path / ALERT_STATE
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(path, msgspec.json.encode(state))
