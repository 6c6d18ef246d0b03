import pytest

from mandate.ethereum import parse_address
from tests.support.cli import Cli
from tests.support.owner import Owner


@pytest.fixture
def owner():
    return Owner()


@pytest.fixture
def cli(tmp_path, venue):
    return Cli(tmp_path, venue.url)


@pytest.fixture
def other(tmp_path, venue):
    """A second computer."""
    return Cli(tmp_path / "other", venue.url)


@pytest.fixture
def live(cli, owner):
    """`cli`, after `mandate new`."""
    cli.new(owner)
    return cli


@pytest.fixture
def listed(venue, owner):
    """The addresses of the owner's agents, as the venue lists them now."""
    return lambda address=owner.address: [
        parse_address(agent["address"]) for agent in venue.info("extraAgents", user=address)
    ]
