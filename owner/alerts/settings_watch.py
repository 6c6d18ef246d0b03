"""Says which limits a new mandate or a change of the policy has widened."""

from collections.abc import Iterator

from agentkey.clients import read_clients
from agentkey.home import Home
from agentkey.policy import read_policy
from mandate.errors import MandateError
from mandate.limits import LIMITS
from mandate.narrowing import Layers
from mandate.walls import EXITS, STOP_WITHIN, Walls
from owner.alerts.alert import Alert


def read_limits(home: Home) -> dict[str | None, Layers]:
    """By client, and the account's under None. Empty if a file cannot be read."""
    try:
        terms, policy = home.require_current().mandate.terms, read_policy(home)
        names = [None, *(client.name for client in read_clients(home))]
    except MandateError:
        return {}
    return {
        name: Layers(terms, policy.account, policy.of_client(name), policy.walls_of(name))
        for name in names
    }


def _lowered(old: Walls, new: Walls) -> Iterator[str]:
    if old.own_exits and not new.own_exits:
        yield f"{EXITS} from own to any"
    if old.stop_within_percent and (new.stop_within_percent or 100) > old.stop_within_percent:
        was, now = old.shown()[STOP_WITHIN], new.shown().get(STOP_WITHIN, "none")
        yield f"{STOP_WITHIN} from {was} to {now}"


class SettingsWatch:
    def __init__(self, home: Home) -> None:
        self._home, self._limits = home, read_limits(home)

    def change(self, *, is_mandate: bool) -> Alert:
        before, self._limits = self._limits, read_limits(self._home)
        widened: dict[str, str] = {}
        for client, now in self._limits.items():
            for name, (old, _) in before.get(client, now).narrowest.items():
                limit, new = LIMITS[name], now.narrowest[name][0]
                if limit.is_wider(new, old):
                    change = f"{limit.flag} from {limit.show(old)} to {limit.show(new)}"
                    widened.setdefault(change, f" for {client}" if client else "")
            for change in _lowered(before.get(client, now).walls, now.walls):
                widened[f"{change} for {client}"] = ""
        what = "A new mandate is in force" if is_mandate else "The policy has changed"
        if not widened:  # A change that was made while no guardian ran cannot be compared.
            return Alert("warning", "limits-changed", what, f"{what}.", "mandate policy show")
        text = f"{what}, and widens {'; '.join(map(''.join, widened.items()))}."
        return Alert("warning", "limit-widened", "A limit is wider", text, "mandate policy show")
