"""A home as the first release stored it. These files are never rewritten."""

import shutil

from journal import file as ledger_file
from owner.ceremony import state
from owner.ceremony.pairing import paired_account
from tests.owner.rig import BUILDER
from tests.support.outside import PROJECT
from tests.support.owner import PASSWORD
from tests.support.phone import OWNER

AGENT = "0xa4E423f0a31e52383b862A4aFd29F6Fe26EA3B5C"
NEXT_AGENT = "0xA7C8A0aBde7AfAc84350b2Ec7B31Ed1c43b36e3e"


def test_every_file_of_the_sample_opens(cli):
    home = cli.home
    shutil.copytree(PROJECT / "tests/samples/home", home.path)
    assert (home.identity().owner, home.identity().last_listed) == (OWNER, AGENT)
    assert home.current().unseal(PASSWORD).address == AGENT
    assert home.current().fee_approval.data.message["builder"] == BUILDER
    assert home.pending().unseal(PASSWORD).address == NEXT_AGENT
    assert home.archive() == [home.current().mandate]
    assert paired_account(home, OWNER).path == "m/44'/60'/0'/0/0"

    rotation, revocation = state.load(home, state.CEREMONY), state.load(home, state.REVOCATION)
    assert (rotation.key.agent, rotation.signed("mandate").signer()) == (NEXT_AGENT, OWNER)
    assert [step.name for step in rotation.unsigned()] == ["approval", "fee"]
    assert revocation.unsigned()[0].data().message["agentName"] == home.identity().agent_name

    status = cli.json("status", "--offline")
    assert (status["frozen"], status["limits"]["max-order"]["value"]) == (True, "60 USD")
    assert "bot" in cli.ok("client", "list").out
    ledger_file.check_own(home)
    cli.ok("journal", "--verify")
    assert "order-too-large" in cli.ok("journal", "--refused").out
