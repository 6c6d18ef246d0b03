"""Runs the checks: makes sure of the venue and the account first, and cleans up last."""

import asyncio
import signal
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from account.catalog import Catalog, Perp
from mandate.errors import MandateError, printable
from mandate.terms import Network
from owner.conformance import (
    backstop_checks,
    feed_checks,
    fill_checks,
    guardian_checks,
    key_checks,
    order_checks,
    stop_checks,
)
from owner.conformance.check import Check
from owner.conformance.clean_up import clean_up, flatten, what_is_there
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import NotChecked, NotHeld, Outcome, Result
from owner.conformance.probe import Probe
from owner.conformance.transcript import RecordingVenue
from venue.account import read_equity
from venue.catalog import read_catalog
from venue.urls import OFFICIAL_URLS

CHECKS = (
    *guardian_checks.CHECKS,
    *order_checks.CHECKS,
    *fill_checks.CHECKS,
    *stop_checks.CHECKS,
    *backstop_checks.CHECKS,
    *feed_checks.CHECKS,
    *key_checks.CHECKS,
)
NEEDED_USDC = 100
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    url: str
    market: str
    checks: Collection[Check]  # With none, the run only cleans up.
    patience_seconds: float
    weight_per_minute: int | None
    # Is shown what a run with no checks would take away, and may raise to stop it.
    confirm_removal: Callable[[list[str]], None] = lambda found: None


@dataclass(slots=True)
class Report:
    results: list[Result] = field(default_factory=list)
    stopped: MandateError | None = None  # Why the checks did not all run.
    left: list[str] = field(default_factory=list)  # What the venue showed after the clean-up.

    @property
    def passed(self) -> bool:
        failed = any(r.outcome in (Outcome.NOT_HELD, Outcome.ERROR) for r in self.results)
        return not (failed or self.stopped or self.left)


def choose_checks(names: Collection[str]) -> list[Check]:
    wanted = {name for typed in names for name in typed.lower().replace(",", " ").split()}
    if unknown := wanted - {check.name for check in CHECKS}:
        known = ", ".join(check.name for check in CHECKS)
        raise MandateError("usage", f"no check is named '{printable(min(unknown), 40)}': {known}")
    return [check for check in CHECKS if check.name in wanted or not wanted]


def refuse_mainnet(url: str) -> None:
    if (urlsplit(url).hostname or "").rstrip(".") == urlsplit(
        OFFICIAL_URLS[Network.MAINNET]
    ).hostname:
        raise _mainnet(f"{url} is Mainnet")


def _mainnet(why: str) -> MandateError:
    message = f"{why}, and the checks place orders"
    return MandateError("mainnet-refused", message, "drop --venue-url and MANDATE_VENUE_URL")


async def run_checks(
    plan: Plan, owner: ThrowawayKey, tell: Callable[[Result], None], say: Callable[[str], None]
) -> Report:
    refuse_mainnet(plan.url)
    report, loop = Report(), asyncio.get_running_loop()
    async with RecordingVenue(plan.url, plan.weight_per_minute) as venue:
        probe = await _prepare(venue, owner, plan)
        checking = asyncio.create_task(_check_all(probe, plan.checks, report, tell))

        def stop() -> None:
            if not checking.cancelling():  # Pressing Ctrl-C again must not cut the clean-up short.
                checking.cancel()
            say("Stopping. Please wait for the clean-up.")

        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop)
        try:
            await checking
        except asyncio.CancelledError:
            report.stopped = MandateError("interrupted", "the run was interrupted")
        except NotHeld as failure:
            report.stopped = MandateError("venue-refused", f"no agent was approved: {failure}")
        except MandateError as error:
            report.stopped = error
        finally:
            report.left = await clean_up(probe)
    return report


async def _prepare(venue: RecordingVenue, owner: ThrowawayKey, plan: Plan) -> Probe:
    """Only reads, so a refusal here leaves nothing to clean up."""
    catalog = await read_catalog(venue, [""])
    if (first := catalog.perps.get(0)) and first.name == "BTC":  # Testnet's first is SOL.
        raise _mainnet(f"{plan.url} lists its markets as Mainnet does")
    probe = Probe(venue, owner, catalog, _perp(catalog, plan.market), plan.patience_seconds)
    await probe.set_clock()
    found = await what_is_there(probe)
    if not plan.checks:
        if found:
            plan.confirm_removal(found)
        return probe
    if found:
        message = f"the checks need an empty account, and {owner.address} has {'; '.join(found)}"
        hint = "name a new file with --keystore, or use --clean-up if an earlier run left all that"
        raise MandateError("account-in-use", message, hint)
    if (equity := await read_equity(venue, probe.user)) < NEEDED_USDC:
        message = f"{owner.address} has {equity:.2f} USDC for perps, and needs {NEEDED_USDC}"
        raise MandateError("account-unfunded", message, "send it test USDC on Testnet")
    await probe.look_at_market()
    return probe


def _perp(catalog: Catalog, typed: str) -> Perp:
    for perp in catalog.perps.values():
        if perp.name.lower() == typed.strip().lower() and not perp.delisted:
            return perp
    message = f"the venue's first dex has no live perp named '{printable(typed, 40)}'"
    raise MandateError("unknown-market", message, "give one such as ETH with --market")


async def _check_all(
    probe: Probe, checks: Collection[Check], report: Report, tell: Callable[[Result], None]
) -> None:
    if checks:
        await probe.new_agent()
    for check in checks:
        report.results.append(result := await _check(probe, check))
        tell(result)
        if probe.has_traded and (left := await flatten(probe)):
            message = f"the next check needs a flat account, and it has {'; '.join(left)}"
            raise MandateError("not-flat", message)


async def _check(probe: Probe, check: Check) -> Result:
    (answers := probe.venue.answers).clear()
    try:
        await probe.venue.make_room()
        await probe.look_at_market()
        answers.clear()
        detail = await check.run(probe)
        outcome = Outcome.NOTED if check.is_question else Outcome.HELD
    except NotHeld as failure:
        outcome, detail = Outcome.NOTED if check.is_question else Outcome.NOT_HELD, str(failure)
    except NotChecked as reason:
        outcome, detail = Outcome.NOT_CHECKED, str(reason)
    except MandateError as error:
        outcome, detail = Outcome.ERROR, error.message
    return Result(check.name, check.claim, outcome, printable(detail, 600), list(answers))
