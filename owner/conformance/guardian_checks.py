"""The guardian and the owner's tools themselves, from the ceremony to the audit."""

import asyncio
from decimal import Decimal

from agentkey.policy import edit_policy
from mandate.terms import plain
from owner.audit.run import AuditOptions, run_audit
from owner.conformance.check import Check
from owner.conformance.outcome import require
from owner.conformance.probe import Probe, shown
from owner.conformance.rig import Rig, mandated
from owner.flatten import flatten


async def _place_and_cancel(rig: Rig, probe: Probe) -> None:
    resting = await rig.must("POST", "/v1/orders", rig.buy(price=plain(probe.price(-4))))
    await rig.must("DELETE", f"/v1/orders/{resting['oid']}")


async def _audit(probe: Probe) -> str:
    async with mandated(probe) as rig:
        async with rig.guarding():
            await rig.must("POST", "/v1/orders", rig.buy())
            rotating = asyncio.create_task(rig.ceremony("rotate"))
            try:
                while not rotating.done():
                    await _place_and_cancel(rig, probe)
                    await asyncio.wait([rotating], timeout=1)
            finally:
                await rotating
            await _place_and_cancel(rig, probe)
            closed = await rig.must("POST", "/v1/close", {"market": probe.perp.name})
        await probe.ended(closed["oid"])
        options = AuditOptions(
            files=(),
            journal=None,
            owner=None,
            since=None,
            until=None,
            known_agent=(probe.agent.address,),
            offline=False,
        )
        report, _, _ = await rig.run(run_audit, options)
    require(not report.findings, "; ".join(f"{f.code}: {f.message}" for f in report.findings))
    require(report.anchored_through, "no cloid at the venue anchors the journal")
    return f"{report.orders} orders and {report.fills} fills match {report.entries} entries"


async def _open_with_stop(rig: Rig, probe: Probe) -> None:
    await rig.must("POST", "/v1/orders", rig.buy(stop_loss=plain(probe.price(-10))))
    await rig.must("POST", "/v1/orders", rig.buy(price=plain(probe.price(-4))))


async def _require_flattens(rig: Rig, probe: Probe) -> str:
    require(await rig.run(flatten, None, True), rig.context.result)
    return rig.context.result.splitlines()[0]


async def _flatten(probe: Probe) -> str:
    async with mandated(probe) as rig, rig.guarding():
        await _open_with_stop(rig, probe)
        return await _require_flattens(rig, probe)


async def _flatten_alone(probe: Probe) -> str:
    async with mandated(probe) as rig:
        async with rig.guarding():
            await _open_with_stop(rig, probe)
        return await _require_flattens(rig, probe)


async def _loss_limit(probe: Probe) -> str:
    async def is_refused() -> object:
        error = (await rig.call("POST", "/v1/orders?preview=true", rig.buy())).get("error", {})
        return error.get("code") == "loss-limit-reached" and error.get("message")

    async def is_closed() -> bool:
        return not await probe.position_after(opened.status_timestamp)

    async with mandated(probe) as rig, rig.guarding():
        opened = await probe.ended((await rig.must("POST", "/v1/orders", rig.buy(usd="90")))["oid"])
        # The fee on 90 USD is about 0.04 USD, so the loss is past this limit.
        edit_policy(rig.context.home, None, {"max_loss_usd": Decimal("0.01")})
        refusal = await probe.until(is_refused, "the guardian still opens")
        await probe.until(is_closed, "the position is still open")
    return f"the position is closed, and an opening gets {shown(refusal)}"


CHECKS = (
    # An audit would report the other checks' orders if they came just before its mandate.
    Check("audit", "A bot trades through a rotation, and the audit finds nothing.", _audit),
    Check("flatten", "`flatten` closes a position and cancels every order.", _flatten),
    Check("flatten-alone", "`flatten` does so with the guardian stopped.", _flatten_alone),
    Check("loss-limit", "At the loss limit the guardian closes out and refuses.", _loss_limit),
)
