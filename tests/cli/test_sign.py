"""`mandate sign` as the wallet, on a computer of its own."""

import json

import pytest
from eth_account import Account

from tests.owner.rig import FEE
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.owner import PASSWORD, Owner


@pytest.fixture
def requests(cli, owner):
    return cli.requests("new", "--owner", owner.address, *LIMITS, *FEE)


def keystore_of(owner, cli, password=PASSWORD):
    path = cli.folder / "owner.json"
    path.write_text(json.dumps(Account.encrypt(owner.secret, password, "pbkdf2", iterations=2)))
    return ("--keystore", path)


@pytest.mark.parametrize("ending", [".gif", ".json", pytest.param(".ur", marks=pytest.mark.soak)])
def test_its_answers_finish_a_ceremony(cli, other, owner, requests, listed, ending):
    flags = (*keystore_of(owner, other), *other.password, "--yes", "--out", other.folder / "out")
    signed = other.ok("sign", *(r.with_suffix(ending) for r in requests), *flags, "--json")
    assert signed.json["signer"] == owner.address
    assert "At most, the agent can open" in signed.err
    assert not other.home.path.exists()
    cli.ok("scan", *(other.folder / "out").glob("*.gif" if ending == ".gif" else "*.ur"))
    assert listed() == [cli.terms.agent]


def test_it_signs_format_2_and_refuses_a_format_that_it_does_not_know(cli, other, owner):
    requests = cli.requests("new", "--owner", owner.address, *LIMITS, *FORMAT_2)
    files = [request.with_suffix(".json") for request in requests]
    flags = (*keystore_of(owner, other), *other.password, "--yes", "--out", other.folder / "out")
    assert "close out at 60 USD lost" in other.ok("sign", *files, *flags).text
    cli.ok("scan", *(other.folder / "out").glob("*.ur"))
    assert cli.terms.format == 2
    known = files[0].read_text()
    for version in ("1", "3"):
        files[0].write_text(known.replace('"version": "2"', f'"version": "{version}"'))
        other.fails("not-signable", "sign", files[0], *flags)


def test_on_a_terminal_it_asks_first_and_shows_the_answer_as_a_code(cli, other, owner, requests):
    with other.start("sign", f"{requests[0]}.ur", *keystore_of(owner, other)) as terminal:
        terminal.answer("100 USD.*Sign this", "y")
        terminal.answer("password: ", PASSWORD)
        terminal.answer("Answer 1 of 1.*█", "")
        answer = terminal.expect(r"(?i)ur:eth-signature/\w+(?=\r)")[0]
        assert terminal.wait() == 0
    assert cli.json("scan", answer)["missing"] == ["2-approval", "3-fee"]


def test_what_it_refuses(other, owner, requests):
    request, keystore = f"{requests[1]}.ur", keystore_of(owner, other)
    unattended = (*keystore, *other.password, "--yes")
    other.fails("usage", "sign", request, *keystore, *other.password, status=2)
    withdrawal = json.loads(requests[1].with_suffix(".json").read_text())
    withdrawal["primaryType"] = "HyperliquidTransaction:Withdraw"
    assert other.run("sign", json.dumps(withdrawal), *unattended).status == 1
    keystore_of(Owner(), other)
    other.fails("wrong-signer", "sign", request, *unattended)
    other.password_file.write_text("not it")
    other.fails("wrong-password", "sign", request, *unattended)
    for content, cause in [("{}", "`version`"), ("{,}", "JSON"), (owner.secret.hex(), "JSON")]:
        keystore[1].write_text(content)
        line = other.fails("bad-keystore", "sign", request, *unattended)
        assert cause in line
        assert owner.secret.hex()[:12] not in line


@pytest.mark.parametrize("sealed_with", ["caf\u00e9", "cafe\u0301"])
def test_an_accent_may_be_typed_in_two_parts(other, owner, requests, sealed_with):
    other.password_file.write_text("cafe\u0301")
    flags = (*keystore_of(owner, other, sealed_with), *other.password, "--yes")
    assert other.json("sign", f"{requests[0]}.ur", *flags)["signer"] == owner.address
