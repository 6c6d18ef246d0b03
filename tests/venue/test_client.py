import socket

import pytest

from mandate import MandateError, Network
from mandate.approvals import agent_approval
from tests.support.owner import Owner
from tests.support.practice import FAULTS, Practice
from venue import client
from venue.account import is_listed, read_agents
from venue.approving import submit_approval
from venue.catalog import CatalogDraft, read_catalog
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.urls import parse_venue_url

AGENT = Owner().address


@pytest.fixture
def practice(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", (0.01, 0.01, 0.01))
    with Practice() as running:
        yield running


@pytest.fixture
async def venue(practice):
    async with Venue(practice.url) as connected:
        yield connected


def approval(practice, owner, name="bot", age_ms=0):
    now_ms = practice.control()["time"]
    return owner.sign(agent_approval(Network.TESTNET, AGENT, name, now_ms + 10**9, now_ms - age_ms))


def approve(venue, owner, signed):
    return submit_approval(
        venue, owner.address, signed, lambda: is_listed(venue, owner.address, AGENT)
    )


@pytest.mark.parametrize("fault", FAULTS, ids=str)
async def test_an_approval_gets_through_a_fault_under_one_nonce(practice, venue, fault):
    signed = approval(practice, owner := Owner())
    practice.control(faults=[{"path": "/exchange", "count": 1, **fault}])
    await approve(venue, owner, signed)
    await approve(venue, owner, signed)
    sent = [request for request in practice.requests() if request["path"] == "/exchange"]
    assert len(sent) <= 2
    assert {request.get("nonce") for request in sent} - {None} == {signed.data.message["nonce"]}
    assert [agent.name for agent in await read_agents(venue, owner.address)] == ["bot"]


@pytest.mark.parametrize(
    ("fault", "maybe_done", "tries"),
    [
        ({"kind": "status", "status": 429}, True, 4),
        ({"kind": "status", "status": 503}, True, 4),
        ({"kind": "drop-request"}, True, 4),
        ({"kind": "drop-reply", "count": 1}, True, 2),
        ({"kind": "nonsense"}, True, 1),
    ],
    ids=str,
)
async def test_doubt_is_told_from_a_definite_no(practice, venue, fault, maybe_done, tries):
    body = approval(practice, Owner()).exchange_body()
    practice.control(faults=[{"path": "/exchange", **fault}])
    with pytest.raises(VenueUnreachable) as failure:
        await venue.exchange(body)
    assert (failure.value.maybe_done, len(practice.requests())) == (maybe_done, tries)


async def test_a_silent_venue_times_out_in_doubt(practice):
    body = approval(practice, Owner()).exchange_body()
    practice.control(faults=[{"path": "/exchange", "kind": "delay", "ms": 1500}])
    async with Venue(practice.url, timeout_seconds=0.3) as venue:
        with pytest.raises(VenueUnreachable, match="no answer") as failure:
            await venue.exchange(body)
    assert failure.value.maybe_done


async def test_a_venue_that_is_down_did_nothing(practice):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with Venue(f"http://127.0.0.1:{closed.getsockname()[1]}") as venue:
            with pytest.raises(VenueUnreachable, match="no connection") as failure:
                await venue.exchange({})
    assert not failure.value.maybe_done


async def test_the_venues_own_words_come_with_a_hint(practice, venue):
    practice.control(balances={(owner := Owner()).address: "0"})
    with pytest.raises(MandateError, match="Must deposit before performing actions") as refusal:
        await approve(venue, owner, approval(practice, owner))
    assert "deposit USDC" in refusal.value.hint


async def test_an_approval_of_two_days_is_not_sent(practice, venue):
    with pytest.raises(MandateError) as refusal:
        await approve(venue, owner := Owner(), approval(practice, owner, age_ms=2 * 86_400_000))
    assert refusal.value.code == "approval-too-old"


async def test_a_list_of_markets_that_was_cut_short_goes_on_where_it_stopped(practice):
    draft, paid = CatalogDraft(), []

    def pay(kind):
        if paid[-1:] != ["refused"]:
            paid.append("refused")
            raise MandateError("rate-limited", "no room")
        paid.append(kind)

    async with Venue(practice.url, before_read=pay) as venue:
        for _ in range(3):
            with pytest.raises(MandateError):
                await read_catalog(venue, {"", "xyz"}, draft)
        assert "xyz:TSLA" in (await read_catalog(venue, {"", "xyz"}, draft)).by_name
    assert paid[1::2] == ["perpDexs", "meta", "meta"]


async def test_assets_are_numbered_as_the_venue_does(venue):
    perps = (await read_catalog(venue, {"", "xyz", "flx"})).by_name
    assert [perps[name].asset for name in ("BTC", "ETH", "xyz:TSLA")] == [3, 4, 110_000]
    assert perps["MATIC"].delisted and perps["xyz:TSLA"].usdc_collateral
    assert not perps["flx:GOLD"].usdc_collateral


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:8752",
        "http://example.com",
        "https://a:b@example.com",
        "http://[",
        "https://a:x",
    ],
)
def test_a_url_that_is_unsafe_or_no_url(url):
    with pytest.raises(MandateError, match="https"):
        parse_venue_url(url)
