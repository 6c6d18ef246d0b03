"""From what the owner asked for to the terms, and the requests that the wallet will sign."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import click

from cli.context import Context
from cli.limit_flags import ask_limit
from mandate import loose
from mandate.approvals import agent_approval, fee_approval
from mandate.ethereum import Address, parse_address
from mandate.limits import LIMITS
from mandate.terms import DAY_MS, MAX_TERM_MS, MINUTE_MS, Fee, Limits, Network, Terms
from owner.ceremony.state import Step

DEFAULT_DAYS = 90


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    """A ceremony's flags. None means not given."""

    limits: Mapping[str, Any] = field(default_factory=dict)  # As typed.
    owner: Address | None = None
    network: Network | None = None
    sub_account: Address | None = None
    days: int | None = None
    fee_rate: str | None = None
    fee_recipient: str | None = None
    offline: bool = False
    restart: bool = False
    yes: bool = False


def first_limits(context: Context, given: dict[str, Any], url: str | None) -> Limits:
    missing = [name for name, limit in LIMITS.items() if name not in given and not limit.default]
    if missing and not context.interactive:
        flags = ", ".join(f"--{LIMITS[name].flag}" for name in missing)
        raise click.UsageError(f"these limits have no default: {flags}")
    given = given | {name: ask_limit(context, name, url) for name in missing}
    defaults = {name: limit.default(given) for name, limit in LIMITS.items() if limit.default}
    return Limits(**(defaults | given))


def wished_fee(wishes: Wishes, before: Fee | None) -> Fee | None:
    rate, recipient = wishes.fee_rate, wishes.fee_recipient
    if rate is None and recipient is None:
        return before
    if rate is not None and rate.strip().lower() == "none":
        return None
    percent, builder = (before.max_percent, before.builder) if before else (None, None)
    percent = percent if rate is None else loose.fee_rate(rate)
    builder = builder if recipient is None else parse_address(recipient.strip())
    if percent is None or builder is None:
        raise click.UsageError("--fee-rate and --fee-recipient go together")
    return Fee(builder=builder, max_percent=percent)


def expiry_ms(nonce: int, days: int) -> int:
    # The venue counts its 180 days from a moment that we cannot see.
    end_ms = nonce + min(days * DAY_MS, MAX_TERM_MS - 60 * MINUTE_MS)
    return end_ms - end_ms % MINUTE_MS


def as_wished(terms: Terms, wishes: Wishes, given: Mapping[str, Any]) -> Terms:
    """`terms`, changed only where a flag says so."""
    return replace(
        terms,
        account=wishes.sub_account or terms.account,
        expires_ms=expiry_ms(terms.nonce, wishes.days) if wishes.days else terms.expires_ms,
        fee=wished_fee(wishes, terms.fee),
        limits=replace(terms.limits, **given),
    )


def steps_for(terms: Terms, agent_name: str | None, *, approves_fee: bool) -> list[Step]:
    """Without `agent_name`, the key keeps the approval that it has."""
    steps = [Step.of("mandate", terms.typed_data())]
    if agent_name:
        nonce = terms.nonce + 1  # Above the fee's, which is submitted first.
        approval = agent_approval(terms.network, terms.agent, agent_name, terms.expires_ms, nonce)
        steps.append(Step.of("approval", approval))
    if terms.fee and approves_fee:
        fee = fee_approval(terms.network, terms.fee.builder, terms.fee.max_percent, terms.nonce)
        steps.append(Step.of("fee", fee))
    return steps
