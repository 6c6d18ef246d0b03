"""`export --with-key` in one home, and `import` in another."""

import pytest

from agentkey.policy import read_policy
from tests.owner.rig import FEE
from tests.support.guardians import guardian_thread
from tests.support.owner import PASSWORD, Owner
from tests.support.phone import OWNER, Phone


@pytest.fixture
def file(live, other, owner):
    """After `live` has handed its key over to `other`."""
    live.ok("export", "--with-key", "--out", path := live.folder / "mandate.json")
    other.ok("import", path, "--owner", owner.address, *other.password)
    return path


def test_the_second_home_verifies_and_unseals_the_same_key(live, other, file):
    assert other.json("verify", file)["valid"]
    assert other.home.require_current().unseal(PASSWORD).address == live.terms.agent
    assert other.home.identity().agent_name == live.home.identity().agent_name
    assert other.json("status")["key"] == "listed"
    assert file.stat().st_mode & 0o077 == 0
    assert other.json("import", file)["status"] == "current"


def test_the_policy_and_a_freeze_move_with_the_key_but_not_with_a_rotation(live, other, owner):
    def move(giver, taker):
        giver.ok("export", "--with-key", "--out", path := giver.folder / "mandate.json")
        return taker.ok("import", path, "--owner", owner.address, *taker.password).out

    def max_order(cli):
        return read_policy(cli.home).account.max_order_usd

    live.ok("policy", "set", "--max-order", "50")
    live.ok("freeze")
    said = move(live, other)
    assert "The home is frozen" in said and "Alerts do not move" in said
    assert (max_order(other), other.home.is_frozen()) == (50, True)

    other.ok("policy", "set", "--max-order", "20")
    other.ok("unfreeze", *other.password)
    assert live.ceremony("rotate", owner).signed
    move(live, other)
    other.ok("submit", *other.password)
    assert (max_order(other), other.home.is_frozen()) == (20, False)

    move(other, live)
    assert max_order(live) == 20


def test_the_first_home_refuses_to_guard_and_says_what_to_run_there(live, file):
    live.fails("handed-over", "guard", "--port", "0", *live.password)
    assert "other machine" in live.fails("handed-over", "freeze")


def test_a_first_import_needs_the_owner_the_key_and_its_password(live, other, owner):
    live.ok("export", "--out", plain := live.folder / "plain.json")
    live.ok("export", "--with-key", "--out", file := live.folder / "mandate.json")
    other.fails("usage", "import", file, *other.password, status=2)
    other.fails("wrong-owner", "import", file, "--owner", OWNER, *other.password)
    other.fails("no-key", "import", plain, "--owner", owner.address, *other.password)
    other.fails("password-needed", "import", file, "--owner", owner.address)
    assert other.files() == {}


@pytest.mark.parametrize(("flags", "status"), [((), "current"), (FEE, "pending")])
def test_an_amendment_travels_without_the_key(live, other, owner, file, flags, status):
    assert "mandate import" in live.ceremony("amend", owner, "--max-order", "50", *flags).out
    live.ok("export", "--out", amended := live.folder / "amended.json")
    assert b"ciphertext" not in amended.read_bytes()
    assert other.json("import", amended)["status"] == status
    other.ok("submit", *other.password)
    assert other.terms.limits.max_order_usd == 50
    other.fails("superseded", "import", file)


def test_a_second_rotation_builds_on_the_one_made_elsewhere(live, other, owner, file, listed):
    for flags in (("--max-order", "50"), ("--restart",)):
        assert live.ceremony("rotate", owner, *flags).signed
        live.ok("export", "--with-key", "--out", file)
        other.ok("import", file)
        other.ok("submit", *other.password)
        assert listed() == [other.terms.agent]
        assert other.terms.limits.max_order_usd == 50


def test_another_homes_key_or_owner_is_not_imported(live, other, owner):
    other.new(owner)
    other.ok("export", "--with-key", "--out", file := other.folder / "mandate.json")
    before = live.files()
    live.fails("other-agent", "import", file)
    live.fails("wrong-owner", "import", file, "--owner", Owner().address)
    assert live.files() == before


def test_a_key_is_not_handed_over_while_it_is_guarded_or_if_the_file_is_not_written(live):
    with guardian_thread(live.home):
        live.fails("guardian-running", "export", "--with-key")
    for out in (live.folder / "absent" / "file", live.home.path / "current.json"):
        live.fails("usage", "export", "--with-key", "--out", out, status=2)
    assert not live.home.identity().handed_over


def test_the_pairing_goes_along(cli, other):
    cli.ok("pair", *Phone().sync())
    cli.new(Owner("0xac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"))
    document = cli.ok("export", "--with-key").out.encode()
    other.ok("import", "-", "--owner", OWNER, *other.password, stdin=document)
    assert other.files()["pairing.json"] == cli.files()["pairing.json"]
