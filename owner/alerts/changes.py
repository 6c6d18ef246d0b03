"""Says what a new mandate, key or policy has changed."""

from contextlib import suppress

from account.conditions import Code, Condition, condition
from agentkey.home import Home
from agentkey.policy import parse_policy
from mandate.limits import LIMITS
from mandate.terms import Terms, spell_time
from mandate.walls import EXITS


def mandate_change(home: Home, nonce: int) -> Condition:
    held = [*home.readable_archive(), *(grant.mandate for grant in home.readable_grants())]
    by_nonce = {each.terms.nonce: each.terms for each in held if each.terms.nonce <= nonce}
    new, old = by_nonce.pop(nonce, None), by_nonce.get(max(by_nonce, default=0))
    title = "the key has changed" if old and new and old.agent != new.agent else None
    text = _differences(_of_mandate(old), _of_mandate(new)) if new else "its file cannot be read"
    remedy = "Only your wallet can sign one. If you did not, move your money to a new wallet."
    return condition(
        Code.SETTINGS_CHANGED,
        f"a new mandate is in force: {text}",
        title=title or "the mandate has changed",
        remedy=remedy,
    )


def policy_change(old: str | None, new: str | None) -> Condition:
    text = f"the policy has changed: {_differences(_of_policy(old), _of_policy(new))}"
    return condition(Code.SETTINGS_CHANGED, text, title="the policy has changed")


def _differences(old: dict[str, str], new: dict[str, str]) -> str:
    def shown(settings: dict[str, str], name: str) -> str:
        return settings.get(name, "own" if name.startswith(EXITS) else "none")

    changed = (name for name in old | new if old.get(name) != new.get(name))
    each = (f"{name} from {shown(old, name)} to {shown(new, name)}" for name in changed)
    return "; ".join(each) or "the limits are the same"


def _of_mandate(terms: Terms | None) -> dict[str, str]:
    if terms is None:
        return {}
    return {each.flag: each.show(getattr(terms.limits, name)) for name, each in LIMITS.items()} | {
        "at-max-loss": "close" if terms.limits.closes_at_max_loss else "stop",
        "the fee": str(terms.fee or "none"),
        "the account": terms.account,
        "the key": terms.agent[:10],
        "the term's end": spell_time(terms.expires_ms),
    }


def _of_policy(text: str | None) -> dict[str, str]:
    settings = {}
    with suppress(ValueError, RecursionError):
        policy = parse_policy(text or "")
        for client, section in [(None, policy.account), *policy.clients.items()]:
            values = ((limit, getattr(section, name)) for name, limit in LIMITS.items())
            shown = {limit.flag: limit.show(value) for limit, value in values if value is not None}
            for name, value in (shown | policy.walls_of(client).shown()).items():
                settings[name + (f" for {client}" if client else "")] = value
    return settings
