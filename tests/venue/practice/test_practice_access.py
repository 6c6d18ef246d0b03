import pytest

DAY = 86_400_000
NOBODY = "0x" + "0" * 40
BUILDER = "0x" + "ab" * 20
NOOP = {"type": "noop"}


def test_agent_trades_the_owners_account_and_has_none_of_its_own(owner, agent):
    agent.order(px="100000")
    assert owner.positions() == {"BTC": "0.01"}
    assert (agent.positions(), agent.equity()) == ({}, "0.0")
    assert agent.ask("userRole") == {"role": "agent", "data": {"user": owner.address}}
    assert agent.approve(BUILDER).startswith("Must deposit before performing actions.")


@pytest.mark.parametrize("how", ["revoke", "replace", "prune"])
def test_removed_agent_is_dead_even_after_being_queried(venue, owner, agent, how):
    if how == "prune":
        venue.control(pruneAgents=[agent.address])
    else:
        assert owner.approve(NOBODY if how == "revoke" else BUILDER) == "ok"
    assert agent.equity() == "0.0"
    assert agent.act("noop") == f"User or API Wallet {agent.address} does not exist."
    assert agent.approve(BUILDER).startswith("Must deposit")
    assert agent.ask("userRole") == {"role": "missing"}
    assert agent.address not in str(owner.ask("extraAgents"))


def test_first_signer_is_an_owner_and_later_ones_must_be_named(key):
    first, second = key(1), key(2)
    assert first.act("noop") == "ok"
    assert second.ask("userRole") == {"role": "user"}
    assert second.act("noop").endswith("does not exist.")
    assert second.equity() == "100000.0"
    second.order(px="100000")
    assert (first.positions(), second.positions()) == ({}, {"BTC": "0.01"})
    assert second.act("noop", vault=first.address).startswith("Vault not registered")


def test_queried_address_can_be_an_agent_but_a_used_one_cannot(owner, agent, key):
    other, queried = key(3), key(4)
    assert queried.equity() == "100000.0"
    assert other.approve(queried.address) == "ok"
    assert other.approve(agent.address, "two") == "Extra agent already used."
    assert owner.approve(agent.address) == "Extra agent already used."
    assert owner.approve(other.address, "two") == "Cannot use existing user address as agent"


def test_three_named_slots_and_an_unlisted_unnamed_one(owner, key):
    for byte, name in enumerate(["a", "b", "c", "", "c"], 10):
        assert owner.approve(key(byte).address, name) == "ok"
    assert owner.approve(BUILDER, "d").startswith("Too many extra agents")
    assert [agent["name"] for agent in owner.ask("extraAgents")] == ["a", "b", "c"]
    assert owner.approve(NOBODY, "d") == "Extra agent does not exist."
    assert owner.approve(BUILDER, "x" * 17).startswith("Extra agent name must be")


def test_term_is_bounded_and_expiry_is_lazy(venue, owner, key):
    agent, now, name = key(2), venue.control()["time"], "x" * 16
    for until in (now - 1, now + 180 * DAY + 3_600_000):
        refusal = owner.approve(agent.address, f"{name} valid_until {until}")
        assert refusal == "Agent valid_until already expired."
    until = now + 600_000
    assert owner.approve(agent.address, f"{name} valid_until {until}") == "ok"
    venue.control(advanceMs=DAY)
    assert agent.act("noop") == "ok"
    assert owner.ask("extraAgents") == [
        {"name": name, "address": agent.address, "validUntil": until}
    ]


def test_cool_down_follows_a_removal(venue, owner, agent):
    venue.control(cooldownMs=600_000)
    assert owner.approve(NOBODY) == "ok"
    assert owner.approve(BUILDER) == "User has pending agent removal"
    venue.control(advanceMs=600_000)
    assert owner.approve(BUILDER) == "ok"


def test_approval_envelope(venue, owner):
    mainnet = owner.agent_approval(BUILDER, "bot", mainnet=True)
    assert owner.send(mainnet) == "Mainnet and testnet require different signature."
    approval = owner.agent_approval(BUILDER, "bot")
    assert owner.send(approval | {"nonce": 1}) == "Nonce mismatch."
    assert owner.send(approval) == "ok"
    assert owner.send(approval).startswith("Invalid nonce: duplicate nonce")
    venue.control(balances={owner.address: "0"})
    assert owner.ask("userRole") == {"role": "missing"}
    assert owner.approve(NOBODY) == f"Must deposit before performing actions. User: {owner.address}"


def test_nonces_and_expiry(owner, agent):
    now = agent.nonce()
    assert "too low" in agent.send(agent.sign(NOOP, now - 2 * DAY - 60_000))
    assert "too high" in agent.send(agent.sign(NOOP, now + DAY + 600_000))
    assert agent.send(agent.sign(NOOP, expires=now - 60_000)) == "Action already expired"
    assert {agent.send(agent.sign(NOOP, now - 2 * step)) for step in range(100)} == {"ok"}
    assert "duplicate" in agent.send(agent.sign(NOOP, now))
    assert "too low" in agent.send(agent.sign(NOOP, now - 199))
    assert agent.send(agent.sign(NOOP, now - 197, expires=now + DAY)) == "ok"
    assert owner.send(owner.sign(NOOP, now + DAY // 2)) == "ok"
    assert agent.send(agent.sign(NOOP, now + DAY // 2)) == "ok"


def test_builder_fee(venue, owner, agent):
    def order(rate):
        builder = {"b": BUILDER, "f": rate}
        return agent.act("order", orders=[agent.spec(px="100000")], grouping="na", builder=builder)

    assert order(0) == "Builder fee has not been approved."
    assert owner.approve_builder(BUILDER, "0.0005%") == "Percentage is invalid."
    assert owner.approve_builder(BUILDER, "0.05%") == "ok"
    assert owner.ask("maxBuilderFee", builder=BUILDER) == 50
    assert owner.ask("approvedBuilders") == [BUILDER]
    assert order(51) == "Builder fee has not been approved."
    order(50)
    [fill] = owner.ask("userFills")
    assert (fill["builderFee"], fill["fee"]) == ("0.5", "0.95")
    assert owner.approve_builder(BUILDER, "0%") == "ok"
    assert owner.ask("approvedBuilders") == []
    venue.control(balances={BUILDER: "99"})
    assert owner.approve_builder(BUILDER, "0.05%").startswith("Builder has insufficient balance")


def test_sub_account_is_funded_and_traded_by_the_masters_agent(venue, owner, agent):
    assert owner.ask("subAccounts") is None
    sub = owner.act("createSubAccount", name="desk")
    assert agent.act("subAccountTransfer", subAccountUser=sub, isDeposit=True, usd=10**9) == "ok"
    agent.act("order", vault=sub, orders=[agent.spec(px="100000")], grouping="na")
    [listed] = owner.ask("subAccounts")
    assert listed["clearinghouseState"]["marginSummary"]["accountValue"] == "999.55"
    assert (owner.positions(), owner.equity()) == ({}, "99000.0")
    venue.control(subAccounts={BUILDER: owner.address})
    for user in (sub, BUILDER):
        assert venue.info("userRole", user=user)["data"] == {"master": owner.address}


def test_agent_can_pay_into_a_vault(owner, agent):
    def transfer(is_deposit, usd):
        return agent.act("vaultTransfer", vaultAddress=BUILDER, isDeposit=is_deposit, usd=usd)

    assert transfer(True, 5_000_000) == "ok"
    assert transfer(False, 5_000_001).startswith("Insufficient balance")
    [row] = owner.ask("userNonFundingLedgerUpdates", startTime=0)
    assert row["delta"] == {"type": "vaultDeposit", "vault": BUILDER, "usdc": "5.0"}
    assert owner.equity() == "99995.0"
