"""`kill -9` at each step of a ceremony, then the same command again."""

from contextlib import nullcontext

import pytest

from tests.owner.ceremony.dying import was_killed
from tests.owner.rig import BUILDER, FEE, fault, rest_an_order
from tests.support.cli import LIMITS, Cli
from tests.support.guardians import guardian_process, guardian_thread, sdk
from tests.support.owner import PASSWORD, Owner
from tests.support.trading import eventually


class RanToItsEnd(Exception):
    pass


def at_each_step(tmp_path, venue, story):
    """`story` gets a fresh owner and home, and a function that kills a command and repeats it."""
    for step in range(1, 100):
        cli, owner = Cli(tmp_path / str(step), venue.url), Owner()

        def kill_and_repeat(command, *flags, cli=cli, owner=owner, step=step):
            if not was_killed(cli, owner, (command, *flags), step):
                raise RanToItsEnd
            result = cli.ceremony(command, owner, *flags)
            assert result.status == 0, f"step {step}: {result.text}"

        try:
            story(cli, owner, kill_and_repeat)
        except RanToItsEnd:
            print(f"killed at each of {step - 1} steps")
            return step - 1
    pytest.fail("the command never ran to its end")


def assert_settled(cli, owner, venue, listed, approvals):
    """The home holds the one key that the venue knows, and no copy of any other."""
    assert listed(owner.address) == [cli.home.require_current().unseal(PASSWORD).address]
    assert [name for name, data in cli.files().items() if b"ciphertext" in data] == ["current.json"]
    sent = [r["type"] for r in venue.requests() if r.get("signer") == owner.address.lower()]
    assert sent.count("approveAgent") == approvals
    cli.ok("status", "--check")


def test_new(tmp_path, venue, listed):
    def story(cli, owner, kill_and_repeat):
        kill_and_repeat("new", "--owner", owner.address, *LIMITS, *FEE)
        assert_settled(cli, owner, venue, listed, approvals=1)
        assert venue.info("maxBuilderFee", user=owner.address, builder=BUILDER) == 50

    assert at_each_step(tmp_path, venue, story) >= 14


@pytest.mark.parametrize("guarded", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_rotate(tmp_path, venue, listed, guarded):
    def story(cli, owner, kill_and_repeat):
        cli.new(owner)
        secret = cli.json("client", "add", "bot", *cli.password)["secret"]
        with guardian_thread(cli.home) if guarded else nullcontext() as url:
            kill_and_repeat("rotate", "--max-order", "50")
            assert_settled(cli, owner, venue, listed, approvals=2)
            assert not guarded or "resting" in rest_an_order(sdk(url, secret, owner.address))
        assert [old.terms.limits.max_order_usd for old in cli.home.archive()] == [100, 50]

    assert at_each_step(tmp_path, venue, story) >= (6 if guarded else 11)


@pytest.mark.soak
@pytest.mark.parametrize("fee", [(), FEE])
def test_amend(tmp_path, venue, listed, fee):
    def story(cli, owner, kill_and_repeat):
        cli.new(owner)
        kill_and_repeat("amend", "--max-order", "50", *fee)
        assert_settled(cli, owner, venue, listed, approvals=1)
        assert (cli.terms.limits.max_order_usd, bool(cli.terms.fee)) == (50, bool(fee))

    assert at_each_step(tmp_path, venue, story) >= 7


def test_revoke(tmp_path, venue, listed):
    def story(cli, owner, kill_and_repeat):
        cli.new(owner, *FEE)
        kill_and_repeat("revoke", "--yes")
        assert listed(owner.address) == []
        assert venue.info("maxBuilderFee", user=owner.address, builder=BUILDER) == 0
        assert not any(b"ciphertext" in data for data in cli.files().values())
        assert cli.home.is_frozen()
        assert cli.findings() == {"key-not-listed": "mandate rotate"}

    assert at_each_step(tmp_path, venue, story) >= 10


def test_a_guardian_killed_in_the_swap_starts_again_on_the_new_key(live, owner, venue, listed):
    secret, old = live.json("client", "add", "bot", *live.password)["secret"], listed()
    live.ceremony("rotate", owner, "--offline")
    fault(venue, "/exchange", "delay", ms=3000, after=True, type="approveAgent")
    with guardian_process(live.home) as guardian, live.start("submit", *live.password) as submit:
        eventually(lambda: listed() != old)
        guardian.kill()
        assert submit.wait() == 1
        assert "mandate submit" in submit.text
    with guardian_thread(live.home) as url:
        assert "resting" in rest_an_order(sdk(url, secret, owner.address))
        live.ok("submit", *live.password)
        assert_settled(live, owner, venue, listed, approvals=2)
