"""`POST /practice`: the settings by which a person or a test steers the venue."""

from decimal import Decimal
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from mandate.errors import MandateError, printable
from venue.practice import access, book
from venue.practice.markets import BY_NAME
from venue.practice.state import State
from venue.practice.traffic import Fault
from venue.practice.wire import DAY_MS, HexAddress, Uint, address

Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,12}(\.[0-9]{1,8})?\Z")]
MAX_JUMP_MS = 3650 * DAY_MS


class Controls(Struct, forbid_unknown_fields=True, rename="camel"):
    marks: dict[str, Amount] = {}
    advance_ms: Annotated[int, Meta(ge=-MAX_JUMP_MS, le=MAX_JUMP_MS)] = 0
    balances: dict[HexAddress, Amount] = {}
    sub_accounts: dict[HexAddress, HexAddress] = {}
    prune_agents: list[HexAddress] = []
    cooldown_ms: Uint | None = None
    budget: Uint | UnsetType | None = UNSET
    feeds: bool | None = None
    freeze_info: bool | None = None
    faults: list[Fault] | None = None


def bad_control(message: str) -> MandateError:
    names = ", ".join(Controls.__struct_encode_fields__)
    return MandateError(
        "bad-control", printable(message), f"send a JSON object with any of {names}"
    )


def check(state: State, controls: Controls) -> None:
    """Runs before anything is applied, so that a refused request changes nothing."""
    for coin, mark in controls.marks.items():
        if coin not in BY_NAME:
            raise bad_control(f"there is no market named {coin}")
        if not Decimal(mark):
            raise bad_control(f"the mark of {coin} must be above zero")
    for user in (*controls.balances, *controls.sub_accounts, *controls.sub_accounts.values()):
        if address(user) in state.agent_owners:
            raise bad_control(f"{user} is or was an agent, so it cannot have an account")
    if state.now_ms() + controls.advance_ms < MAX_JUMP_MS:
        raise bad_control("the clock cannot go back that far")


def apply(state: State, controls: Controls) -> None:
    state.clock_offset_ms += controls.advance_ms
    if controls.cooldown_ms is not None:
        state.cooldown_ms = controls.cooldown_ms
    for user, master in controls.sub_accounts.items():
        sub = state.open_account(address(user))
        sub.master, sub.name = state.open_account(address(master)).address, sub.address[:10]
    for user, balance in controls.balances.items():
        account = state.open_account(address(user))
        account.cash = Decimal(balance)
        account.has_deposited = account.cash > 0
    for agent in controls.prune_agents:
        access.remove_agent(state, address(agent))
    for coin, mark in controls.marks.items():
        book.move_mark(state, coin, Decimal(mark))
